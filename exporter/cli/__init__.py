"""The `sglang-exporter` command. Each subcommand is a module with `main(argv)`."""

import sys
from collections.abc import Sequence
from importlib import import_module

from exporter.command import run

COMMANDS = {
    "status": "show workers, states and GPUs from a running exporter",
    "wait": "wait until the targets serve; fail if one hangs or dies",
    "incidents": "list what went wrong, or show one incident and its evidence",
    "why": "say why it is slower than usual, now or in a past range",
    "capacity": "say how much more the workers can take, and what a given rate needs",
    "maintenance": "say that stops are planned for a time, as in `maintenance 30m`",
    "notify": "send a test message to each --notify.url",
    "stacks": "show where each scheduler on this host is",
    "record": "save a few minutes of the targets' answers, for a bug report",
    "demo": "serve a recorded deployment, faults included, in a loop",
}


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    name = words.pop(0) if words and words[0] in COMMANDS else "serve"
    return run("sglang-exporter", import_module(f"exporter.cli.{name}").main, words)
