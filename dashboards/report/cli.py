"""Writes a report on an SGLang deployment, from a Prometheus that scrapes sglang-exporter."""

import asyncio
import os
import sys
import time
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import replace
from datetime import tzinfo
from pathlib import Path
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import msgspec

from dashboards import thresholds
from dashboards.report import formats, output, story
from dashboards.report.charts import Chart, charts
from dashboards.report.gather import Account, gather, scope_of
from dashboards.report.period import Period, local, make_period, parse_time, stamp
from dashboards.report.prometheus import Prometheus
from dashboards.report.sections import sections
from dashboards.thresholds import Thresholds
from exporter.cli.common import Failure, Parser, run
from exporter.config.address import basic_login, parse_address
from exporter.config.load import trust
from exporter.config.settings import ConfigError, parse_duration
from exporter.config.target import Access, Target
from exporter.model import ReadError, Reason
from exporter.sources.http import open_session

PROGRAM = "sglang-report"
FORMATS = ("md", "html", "json")


def main(argv: Sequence[str] | None = None) -> int:
    return run(PROGRAM, _report, sys.argv[1:] if argv is None else argv)


def _parser() -> Parser:
    parser = Parser(
        PROGRAM,
        __doc__,
        "A TIME is 2026-03-01T14:00 with or without a zone, now-2h, or Unix seconds.",
    )
    add = parser.add_argument
    add("--prometheus", default="127.0.0.1:9090", metavar="URL", help="default: %(default)s")
    add("--since", metavar="DURATION", help="how far back from --to (default: 24h)")
    add("--from", dest="start", metavar="TIME")
    add("--to", default="now", metavar="TIME", help="default: now")
    add("--compare", metavar="previous|TIME..TIME", help="put an earlier range beside it")
    add("--deployment", metavar="NAME", help="only this deployment")
    add("--model", metavar="NAME", help="only this model")
    add("--format", choices=(*FORMATS, "markdown"), help="default: by --out's ending, or md")
    add(
        "--out",
        default=".",
        metavar="PATH",
        help="a folder or a new file (default: here)",
    )
    add("--timezone", metavar="ZONE", help="such as Europe/Berlin (default: the local one)")
    add(
        "--thresholds",
        type=Path,
        default=thresholds.DEFAULTS,
        metavar="FILE",
        help="the objectives",
    )
    add("--username", metavar="NAME", help="for basic authentication, with --password-file")
    add("--password-file", type=Path, metavar="FILE")
    add("--bearer-token-file", type=Path, metavar="FILE")
    add("--ca-file", type=Path, metavar="FILE", help="a private CA to trust")
    return parser


def _report(argv: Sequence[str]) -> int:
    args, now = _parser().read(argv), time.time()
    try:
        zone = _zone(args.timezone) if args.timezone else None
        period, earlier = _periods(args, zone, now)
        target, objectives = _target(args), thresholds.load(args.thresholds)
    except OSError as error:
        raise ConfigError(f"cannot read {error.filename}: {error.strerror}") from None
    except ValueError as error:
        raise ConfigError(str(error)) from None
    if not f"{args.deployment}{args.model}".isprintable():
        raise ConfigError("--deployment and --model take plain text")
    ending = next((each for each in FORMATS if args.out.endswith(f".{each}")), "md")
    form = (args.format or ending).replace("markdown", "md")
    name = f"sglang-report-{local(now, zone):%Y%m%d-%H%M%S}.{form}"
    path = Path(args.out, name if os.path.isdir(args.out) or args.out.endswith("/") else "")
    output.check_free(path, form == "md")

    account, before, drawn = asyncio.run(
        _read(args, target, period, earlier, objectives, zone, form != "json")
    )
    summary = story.summary(account, objectives.objective_ratio)
    span = f"{stamp(period.start, zone)} to {stamp(period.end, zone)}"
    body, files = sections(account, before, drawn, zone), {}
    if form == "json":
        warning = before and story.unlike(before.figures, account.figures)
        data = {
            "summary": summary,
            **msgspec.to_builtins(account),
            "before": before,
            "warning": warning,
        }
        text = msgspec.json.format(msgspec.json.encode(data)).decode() + "\n"
    elif form == "html":
        text = formats.html(span, summary, body)
    else:
        text = formats.markdown(span, summary, body, output.charts_folder(path).name)
        files = {f"{chart.name}.svg": chart.svg for chart in drawn}
    output.save(path, text, files)
    print(path)
    return 0


def _zone(name: str) -> tzinfo:
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, OSError, ValueError):
        raise ValueError(f"{name!r} is not a time zone: write UTC or Europe/Berlin") from None


def _periods(args: Namespace, zone: tzinfo | None, now: float) -> tuple[Period, Period | None]:
    if args.since and args.start:
        raise ValueError("--since and --from are both given: keep one")
    end = min(parse_time(args.to, zone, now), now)
    start = (
        parse_time(args.start, zone, now)
        if args.start
        else end - parse_duration(args.since or "24h")
    )
    period = make_period(start, end)
    if args.compare in (None, "previous"):
        return period, period.previous() if args.compare else None
    first, dots, last = args.compare.partition("..")
    if not dots:
        raise ValueError("--compare takes `previous`, or two times as FROM..TO")
    return period, make_period(parse_time(first, zone, now), min(parse_time(last, zone, now), now))


def _target(args: Namespace) -> Target:
    try:
        address = parse_address(args.prometheus, 9090)
    except ValueError as error:
        raise ValueError(f"--prometheus {error}".replace("30000", "9090")) from None
    if bool(args.username) != bool(args.password_file):
        raise ValueError("--username and --password-file go together")
    if args.username:
        address = replace(address, login=basic_login(args.username, _secret(args.password_file)))
    token = args.bearer_token_file and _secret(args.bearer_token_file)
    return Target(address, Access(token, args.ca_file and trust(args.ca_file)))


def _secret(path: Path) -> str:
    secret = path.read_text("utf-8-sig", "replace").strip()
    if not (secret and secret.isprintable()):
        raise ValueError(f"{path} must hold one line of text")
    return secret


class _Progress:
    """Silent for a report that takes a moment."""

    def __init__(self) -> None:
        self._next = time.monotonic() + 1

    def __call__(self, done: int, asked: int) -> None:
        if time.monotonic() >= self._next:
            self._next = time.monotonic() + (0.2 if sys.stderr.isatty() else 2)
            end = "\x1b[K\r" if sys.stderr.isatty() else "\n"
            print(f"reading: {done} of {asked} queries", end=end, file=sys.stderr, flush=True)


async def _read(
    args: Namespace,
    target: Target,
    period: Period,
    earlier: Period | None,
    objectives: Thresholds,
    zone: tzinfo | None,
    with_charts: bool,
) -> tuple[Account, Account | None, list[Chart]]:
    s = scope_of(deployment=args.deployment, model=args.model)
    async with open_session() as session:
        source = Prometheus(session, target, _Progress())

        async def account_of(span: Period) -> Account:
            if account := await gather(source, s, span, objectives):
                return account
            whose = " of that name" if s.match else ""
            when = f"from {stamp(span.start, zone)} to {stamp(span.end, zone)}"
            which = "" if span is period else ", the range to compare with"
            raise Failure(f"Prometheus has no data on any SGLang worker{whose} {when}{which}")

        try:
            account = await account_of(period)
            before = await account_of(earlier) if earlier else None
            return account, before, await charts(source, s, account, zone) if with_charts else []
        except ReadError as error:
            cause = error.problem.detail
            if error.problem.reason == Reason.UNAUTHORIZED:
                cause = "it refuses access: see --username and --bearer-token-file"
            raise Failure(f"cannot query Prometheus at {target.address.name}: {cause}") from None
        finally:
            if sys.stderr.isatty():
                print("\x1b[K", end="", file=sys.stderr)
