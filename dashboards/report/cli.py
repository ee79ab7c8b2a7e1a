"""The `sglang-report` command: reads Prometheus or the exporter, and writes the report."""

import asyncio
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from math import ceil, floor

from aiohttp import ClientSession

from dashboards.report import output
from dashboards.report.prometheus import Prometheus
from dashboards.report.request import PROGRAM, Request, read_request
from dashboards.report.sources import FromExporter, FromPrometheus, ReportSource, wait_for
from exporter.command import Failure, run
from exporter.model import ReadError, Reason
from exporter.report.account import ReportData
from exporter.report.document import written
from exporter.report.period import Period, stamp
from exporter.sources.http import open_session

# In a range longer than this many seconds, its last scrape is not worth waiting for.
SHORT = 3600


def main(argv: Sequence[str] | None = None) -> int:
    return run(PROGRAM, _report, sys.argv[1:] if argv is None else argv)


def _report(argv: Sequence[str]) -> int:
    request = read_request(list(argv), time.time())
    output.check_free(request.path, request.form == "md")
    found, before, code = asyncio.run(_read(request))
    folder = output.charts_folder(request.path).name
    earlier = before.account if before else None
    output.save(
        request.path,
        *written(found, earlier, request.objectives, request.zone, request.form, folder),
    )
    print(request.path)
    return code


class _Progress:
    """Silent for a report that takes a moment."""

    def __init__(self) -> None:
        self._next = time.monotonic() + 1

    def __call__(self, done: int, asked: int) -> None:
        if time.monotonic() >= self._next:
            self._next = time.monotonic() + (0.2 if sys.stderr.isatty() else 2)
            end = "\x1b[K\r" if sys.stderr.isatty() else "\n"
            print(f"reading: {done} of {asked} queries", end=end, file=sys.stderr, flush=True)


async def _read(request: Request) -> tuple[ReportData, ReportData | None, int]:
    """The last is the command's exit code."""
    async with open_session() as session:
        source, code = await _source(session, request), 0
        try:
            if request.command:
                await source.newest()  # a benchmark is not run for a report that cannot be had
                request, code = await asyncio.to_thread(_run, request)
            if request.command or (request.period.seconds <= SHORT and not request.ends_now):
                await wait_for(source, request.period.end, 2)
            found = await _found(source, request, request.period, request.form != "json")
            before = (
                await _found(source, request, request.earlier, False) if request.earlier else None
            )
            return found, before, code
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


def _run(request: Request) -> tuple[Request, int]:
    began = time.time()
    try:
        code = subprocess.call(request.command)
    except OSError as error:
        raise Failure(f"cannot run {request.command[0]}: {error.strerror}") from None
    period = Period(floor(began), ceil(time.time()))
    earlier = period.previous() if request.compares_previous else request.earlier
    return replace(request, period=period, earlier=earlier), code if code >= 0 else 128 - code


async def _found(source: ReportSource, request: Request, span: Period, draw: bool) -> ReportData:
    if found := await source.read(span, request.objectives, draw):
        return found
    whose = " of that name" if request.names else ""
    when = f"from {stamp(span.start, request.zone)} to {stamp(span.end, request.zone)}"
    which = "" if span is request.period else ", the range to compare with"
    raise Failure(f"{source.name} has no data on any SGLang worker{whose} {when}{which}")
