"""What the command line asks for."""

import os
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import tzinfo
from pathlib import Path
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from dashboards.queries import Scope
from dashboards.report.gather import scope_of
from exporter.command import Parser
from exporter.config import thresholds
from exporter.config.access import add_access_flags, target_of
from exporter.config.address import Address, parse_address
from exporter.config.settings import ConfigError, parse_duration
from exporter.config.target import Config, Target
from exporter.config.thresholds import Thresholds
from exporter.report.period import Period, local, make_period, parse_time

PROGRAM = "sglang-report"
FORMATS = ("md", "html", "json")
PREVIOUS, LONGEST_NAME = "previous", 60


@dataclass(frozen=True)
class Request:
    prometheus: Target
    scope: Scope
    period: Period
    earlier: Period | str | None  # or PREVIOUS, or the name of a run
    objectives: Thresholds
    zone: tzinfo | None
    form: str
    path: Path
    exporter: Target | None  # read instead of Prometheus
    fallback: Target | None  # the exporter to read if there is no Prometheus
    names: dict[str, str]  # the deployment and the model
    command: Sequence[str]  # the period is then the time of its traffic
    name: str  # of the run to keep or, without a command, of the one to read
    all_runs: bool
    prints: bool  # JSON, in place of a file
    ends_now: bool


def read_request(argv: Sequence[str], now: float) -> Request:
    words, command = (
        (argv[: argv.index("--")], argv[argv.index("--") + 1 :]) if "--" in argv else (argv, ())
    )
    args = _parser().read(words)
    _check(args, command if "--" in argv else None)
    try:
        zone = _zone(args.timezone) if args.timezone else None
        period, earlier = _periods(args, zone, now)
    except ValueError as error:
        raise ConfigError(str(error)) from None
    if not f"{args.deployment}{args.model}".isprintable():
        raise ConfigError("--deployment and --model take plain text")
    ending = next((each for each in FORMATS if args.out.endswith(f".{each}")), "md")
    form = "json" if args.json else (args.format or ending).replace("markdown", "md")
    name = f"sglang-{'runs' if args.runs else 'report'}-{local(now, zone):%Y%m%d-%H%M%S}.{form}"
    names = {"deployment": args.deployment, "model": args.model}
    host, port = Config().listen
    given = args.exporter and _address("exporter", args.exporter, port)
    prometheus = given or _address("prometheus", args.prometheus or "127.0.0.1", 9090)
    return Request(
        target_of(prometheus, args),
        scope_of(**names),
        period,
        earlier,
        thresholds.load(args.thresholds),
        zone,
        form,
        Path(args.out, name if os.path.isdir(args.out) or args.out.endswith("/") else ""),
        exporter=target_of(given, args) if given else None,
        fallback=None if given or args.prometheus else Target(Address(host, port)),
        names={name: value for name, value in names.items() if value},
        command=command,
        name=args.name or "",
        all_runs=args.runs,
        prints=args.json,
        ends_now=args.to == "now",
    )


def _check(args: Namespace, command: Sequence[str] | None) -> None:
    has_range, name = args.since or args.start or args.to != "now", args.name
    if args.prometheus and args.exporter:
        raise ConfigError("--prometheus and --exporter are both given: keep one")
    if command is not None and (not command or has_range):
        raise ConfigError("give a command after --, and no --since, --from or --to beside it")
    if args.json and (args.out != "." or args.format not in (None, "json")):
        raise ConfigError("--json prints the report: for a file, give --format json instead")
    if args.runs and any((command, has_range, name, args.compare, args.model, args.deployment)):
        raise ConfigError(
            "--runs shows all the runs of this folder: give it only the output's flags"
        )
    if name is not None and has_range:
        raise ConfigError("a run has its own time: give no --since, --from or --to beside --name")
    if name is not None and not _is_name(name):
        rule = f"up to {LONGEST_NAME} bytes of plain text, without / or .., and not `{PREVIOUS}`"
        raise ConfigError(f"--name takes {rule}")


def _is_name(text: str) -> bool:
    is_plain = text.isprintable() and text == text.strip() and "/" not in text and ".." not in text
    return is_plain and 0 < len(text.encode()) <= LONGEST_NAME and text != PREVIOUS


def _address(flag: str, text: str, port: int) -> Address:
    try:
        return parse_address(text, port)
    except ValueError as error:
        raise ConfigError(f"--{flag} {error}") from None


def _parser() -> Parser:
    parser = Parser(
        PROGRAM,
        "Writes a report on an SGLang deployment, from Prometheus or from the exporter's history.",
        "A TIME is 2026-03-01T14:00 with or without a zone, now-2h, or Unix seconds.\n"
        "After --, give a command: the report then covers the time in which it sent traffic.",
    )
    add = parser.add_argument
    add("--prometheus", metavar="URL", help="default: 127.0.0.1:9090, or else the local exporter")
    add("--exporter", metavar="URL", help="read this exporter's history instead")
    add("--since", metavar="DURATION", help="how far back from --to (default: 24h)")
    add("--from", dest="start", metavar="TIME")
    add("--to", default="now", metavar="TIME", help="default: now")
    add("--name", help="keep the command's run in this folder; without a command, show that run")
    add("--runs", action="store_true", help="put the runs of this folder side by side")
    add("--compare", metavar="NAME|previous|TIME..TIME", help="put a run or a range beside it")
    add("--json", action="store_true", help="print it as JSON, and write no report")
    add("--deployment", metavar="NAME", help="only this deployment")
    add("--model", metavar="NAME", help="only this model")
    add("--format", choices=(*FORMATS, "markdown"), help="default: by --out's ending, or md")
    add(
        "--out",
        default=".",
        metavar="PATH",
        help="an existing folder, or a new file (default: here)",
    )
    add("--timezone", metavar="ZONE", help="such as Europe/Berlin (default: the local one)")
    add("--thresholds", type=Path, metavar="FILE", help="the objectives")
    add_access_flags(parser)
    return parser


def _zone(name: str) -> tzinfo:
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, OSError, ValueError):
        raise ValueError(f"{name!r} is not a time zone: write UTC or Europe/Berlin") from None


def _periods(
    args: Namespace, zone: tzinfo | None, now: float
) -> tuple[Period, Period | str | None]:
    if args.since and args.start:
        raise ValueError("--since and --from are both given: keep one")
    end = min(parse_time(args.to, zone, now), now)
    start = (
        parse_time(args.start, zone, now)
        if args.start
        else end - parse_duration(args.since or "24h")
    )
    period = make_period(start, end)
    if args.compare in (None, PREVIOUS) or _is_name(args.compare):
        return period, args.compare
    first, dots, last = args.compare.partition("..")
    if not dots:
        raise ValueError("--compare takes a run's name, `previous`, or two times as FROM..TO")
    return period, make_period(parse_time(first, zone, now), min(parse_time(last, zone, now), now))
