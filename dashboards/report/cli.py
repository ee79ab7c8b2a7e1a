"""The `sglang-report` command: reads Prometheus or the exporter, and writes the report."""

import asyncio
import json
import sys
import time
from collections.abc import Sequence
from contextlib import suppress

from aiohttp import ClientSession

from dashboards.report import output, reading, runfiles
from dashboards.report.prometheus import Prometheus
from dashboards.report.request import PREVIOUS, PROGRAM, Request, read_request
from dashboards.report.sources import FromExporter, FromPrometheus, ReportSource
from exporter.command import Failure, print_json, run
from exporter.model import ReadError, Reason
from exporter.report.account import Account, ReportData
from exporter.report.document import written
from exporter.report.period import Period
from exporter.report.side_by_side import side_by_side
from exporter.sources.http import open_session

MOST_PRINTED = 20  # of each list in --json


def main(argv: Sequence[str] | None = None) -> int:
    return run(PROGRAM, _report, sys.argv[1:] if argv is None else argv)


def _report(argv: Sequence[str]) -> int:
    request = read_request(list(argv), time.time())
    if not request.prints:
        output.check_free(request.path, request.form == "md")
    zone, form, folder = request.zone, request.form, output.charts_folder(request.path).name
    if request.all_runs:
        runs, notes = runfiles.kept(request.objectives)
        if not runs:
            cure = "make one with --name NAME -- COMMAND"
            raise Failure(notes[0] if notes else f"this folder has no runs: {cure}")
        (text, charts), code = side_by_side(runs, notes, zone, form, folder), 0
    else:
        found, before = _accounts(request)
        most = MOST_PRINTED if request.prints else None
        text, charts = written(found, before, request.objectives, zone, form, folder, most)
        code = _exit_code(request, found.account)
    if request.prints:
        print_json(json.loads(text))
    else:
        output.save(request.path, text, charts)
        print(request.path)
    return code


def _exit_code(request: Request, account: Account) -> int:
    if not (request.command and account.command):
        return 0
    return account.command.exit_code or int(bool(request.name) and not account.command.traffic)


def _accounts(request: Request) -> tuple[ReportData, Account | None]:
    """Whatever can fail is tried before a command is run."""
    own = None
    if request.name and request.command:
        runfiles.check_free(request.name)
    elif request.name:
        own = runfiles.named(request.name, request.objectives)
    earlier = _earlier(request, own)
    if own and (earlier is None or isinstance(earlier, Account)):
        return ReportData(own, {}, 0), earlier
    return asyncio.run(_read(request, own, earlier))


def _earlier(request: Request, own: Account | None) -> Account | Period | str | None:
    """What comes before a run is the folder's last run, if it has one."""
    if request.earlier == PREVIOUS and (request.command or own):
        runs = runfiles.kept(request.objectives)[0]
        runs = [each for each in runs if not own or each.period.start < own.period.start]
        if request.name and not runs:
            print(f"{PROGRAM}: this folder has no earlier run to compare with", file=sys.stderr)
            return None
        return runs[-1] if runs else PREVIOUS
    if isinstance(request.earlier, str) and request.earlier != PREVIOUS:
        return runfiles.named(request.earlier, request.objectives)
    return request.earlier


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
    request: Request, own: Account | None, earlier: Account | Period | str | None
) -> tuple[ReportData, Account | None]:
    async with open_session() as session:
        source = await _source(session, request)
        try:
            read = reading.of_command if request.command else reading.of_range
            found = ReportData(own, {}, 0) if own else await read(source, request)
            if isinstance(earlier, str):
                earlier = found.account.period.previous()
            if isinstance(earlier, Period):
                earlier = await reading.of_earlier(source, request, earlier)
            return found, earlier
        except ReadError as error:
            raise Failure(f"cannot query {source.name}: {_cause(error, request)}") from None
        finally:
            if sys.stderr.isatty():
                print("\x1b[K", end="", file=sys.stderr)


async def _source(session: ClientSession, request: Request) -> ReportSource:
    if request.exporter:
        return FromExporter(session, request.exporter, request.names)
    target = request.prometheus
    prometheus = FromPrometheus(
        Prometheus(session, target, _Progress()), request.scope, target.address.name
    )
    if request.fallback is None:
        return prometheus
    # Port 9090 may be closed, or be another program's, or a Prometheus's that scrapes no exporter.
    local = FromExporter(session, request.fallback, request.names)
    with suppress(ReadError):
        if await prometheus.newest():
            return prometheus
    with suppress(ReadError):
        await local.newest()
        return local
    return prometheus


def _cause(error: ReadError, request: Request) -> str:
    reason, detail = error.problem
    if reason == Reason.UNAUTHORIZED:
        return "it refuses access: see --username and --bearer-token-file"
    if request.exporter and reason in (Reason.NOT_FOUND, Reason.HTTP_ERROR):
        return "it gives no history: see its log, and its --storage.size"
    if request.fallback and reason != "clash":
        local = f"no exporter with a history answers on {request.fallback.address.name}"
        return f"{detail}, and {local}: give --exporter or --prometheus"
    return detail
