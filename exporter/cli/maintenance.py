"""Tells the exporters on this host that stops are planned from now on. A planned restart opens no
incident and pages nobody. Run it as the exporter's user, or as root.
"""

import os
import time
from collections.abc import Sequence
from pathlib import Path

from exporter.command import Failure, Parser, print_json
from exporter.config import settings
from exporter.config.load import add_flags, load_config
from exporter.config.settings import ConfigError, parse_long_duration
from exporter.incidents.record import stamp
from exporter.storage import maintenance
from exporter.storage.database import NAME
from exporter.storage.folder import folder_of

LONGEST = 7 * 86400
# Where the systemd unit and the container image keep their folders
USUAL = Path("/var/lib/sglang-exporter")


def main(argv: Sequence[str]) -> int:
    parser = Parser("sglang-exporter maintenance", __doc__)
    parser.add_argument("length", metavar="DURATION", help="as in 30m, or `off` to end it")
    parser.add_argument("--json", action="store_true", help="print until when, as Unix time")
    add_flags(parser, settings.STORAGE[:1])
    args = parser.read(argv)
    seconds, config = _seconds(args.length), load_config(args)
    bases = [folder_of(config).parent]
    bases += [] if config.storage_path else [USUAL, *USUAL.glob("*/")]
    # Each exporter has a folder of its own under its --storage.path.
    used = [base for base in dict.fromkeys(bases) if _is_used(base)]
    if not used:
        raise Failure(
            f"no exporter keeps its files in {bases[0]}: run this as the exporter's user, and "
            "give the same --storage.path or --config.file"
        )
    now = time.time()
    for base in used:
        try:
            maintenance.write(base, now, seconds)
        except OSError as error:
            raise Failure(f"cannot write in {base}: {error.strerror}") from None
    if args.json:
        print_json({"until": now + seconds if seconds else None})
    elif seconds:
        print(f"Stops are planned until {stamp(now + seconds)}.")
    else:
        print("Maintenance is over.")
    return 0


def _seconds(text: str) -> float:
    try:
        seconds = 0.0 if text == "off" else parse_long_duration(text)
    except ValueError:
        raise ConfigError(f"{text!r} is not a duration with a unit: write 30m, 2h or off") from None
    if seconds > LONGEST:
        raise ConfigError("maintenance lasts 7 days at most, so that it cannot be forgotten")
    return seconds


def _is_used(base: Path) -> bool:
    return any(os.path.exists(folder / NAME) for folder in base.glob("*/"))
