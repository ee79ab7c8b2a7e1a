"""Says how much more the workers of a running exporter can take, and what a given rate needs."""

import asyncio
from argparse import ArgumentTypeError
from collections.abc import Sequence
from dataclasses import replace

from exporter.cli.remote import add_exporter_flags, exporter_of, read_once
from exporter.command import Failure, Parser, print_json
from exporter.model import Role
from exporter.snapshot import Status
from exporter.speed.headroom import headroom
from exporter.speed.latency import expectations
from exporter.speed.sides import Side, sides_of, what_if
from exporter.words import printable

OTHER_REQUESTS = "Such requests were not measured: the costs are scaled from today's requests."


def _amount(text: str) -> float:
    try:
        if 0.001 <= float(text) <= 1e7:
            return float(text)
    except ValueError:
        pass
    raise ArgumentTypeError(
        "must be a number from 0.001 to 10000000, in digits, such as 2.5 or 4000"
    )


def _share(text: str) -> float:
    try:
        share = float(text[:-1]) / 100 if text.endswith("%") else float(text)
        if 0 <= share <= 1:
            return share
    except ValueError:
        pass
    raise ArgumentTypeError("must be a share from 0 to 1, such as 0.4 or 40%")


def _kind(sides: Sequence[Side]) -> list[str]:
    mixes = [side.model.mix for side in sides if side.model]
    if len(mixes) < len(sides):
        return []
    said = f"{mixes[0].prompt:,.0f} prompt tokens ({mixes[0].cached_share:.0%} cached)"
    if sides[-1].role is not Role.PREFILL:
        said += f" and {mixes[-1].output:,.0f} output tokens"
    return [f"For requests of {said}:"]


def main(argv: Sequence[str]) -> int:
    parser = Parser("sglang-exporter capacity", __doc__)
    add = parser.add_argument
    add("url", nargs="?", help="the exporter, as with --url")
    add("--rate", type=_amount, metavar="R", help="requests a second to plan for")
    add("--prompt", type=_amount, metavar="TOKENS", help="another mean prompt length")
    add("--output", type=_amount, metavar="TOKENS", help="another mean output length")
    add("--hit-rate", type=_share, metavar="SHARE", help="another cached share of prompt tokens")
    add("--json", action="store_true", help="as `capacity` in /api/status")
    add_exporter_flags(parser)
    args = parser.read(argv)
    if args.output and args.output < 2:
        parser.error("--output must be at least 2 tokens")
    if args.prompt and args.prompt < 1:
        parser.error("--prompt must be at least 1 token")
    status = asyncio.run(read_once(exporter_of(args, args.url), "/api/status", Status))
    found, goal, answers = sides_of(status.workers), status.objectives, []
    if not found:
        raise Failure("no worker of a known model is being read: see `sglang-exporter status`")
    for (deployment, model), sides in found.items():
        other = args.prompt, args.output, args.hit_rate
        sides = [what_if(side, *other, goal) for side in sides]
        answer = headroom(deployment, model, sides, goal, args.rate)
        known = answer.estimate or answer.objective
        speed = expectations(sides, args.rate) if args.rate and known else ()
        unseen = [OTHER_REQUESTS] if known and other != (None, None, None) else []
        answers.append(answer := replace(answer, sentences=(*answer.sentences, *speed, *unseen)))
        if not args.json:
            print(printable(f"{deployment}: {model}"))
            print(*(f"  {line}" for line in (*_kind(sides), *answer.sentences)), sep="\n")
    if args.json:
        print_json(answers)
    return 0
