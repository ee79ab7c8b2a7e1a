"""What all commands share: a failure is one line and a non-zero exit."""

import argparse
import io
import json
import resource
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NoReturn

import msgspec

from exporter.config.settings import ConfigError
from exporter.words import printable


class Failure(Exception):
    """One line that names the cause."""


class Parser(argparse.ArgumentParser):
    def __init__(self, prog: str, description: str | None, epilog: str | None = None) -> None:
        super().__init__(
            prog,
            description=description,
            epilog=epilog,
            allow_abbrev=False,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )

    def error(self, message: str) -> NoReturn:
        raise ConfigError(f"{message} (see --help)")

    def read(self, argv: Sequence[str]) -> argparse.Namespace:
        args, rest = self.parse_known_args(argv)
        if rest:  # only a flag's name is repeated: a value may be a key
            flags = [word.partition("=")[0] for word in rest if word.startswith("-")]
            self.error(
                f"unknown flag {flags[0]}"
                if flags
                else "unknown command, or a value without its flag"
            )
        return args


def print_json(data: object) -> None:
    """On one line, and in ASCII, so that no name can steer a terminal."""
    print(json.dumps(msgspec.to_builtins(data)), flush=True)


def run(program: str, main: Callable[[Sequence[str]], int], argv: Sequence[str]) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # Each worker takes a few connections, and systemd allows only 1024 unless asked.
    with suppress(ValueError):
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    try:
        return main(argv)
    except (ConfigError, Failure) as error:
        print(f"{program}: {printable(str(error))}", file=sys.stderr)
        return 2 if isinstance(error, ConfigError) else 1
    except KeyboardInterrupt:
        return 130
