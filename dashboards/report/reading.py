"""Reads what a request asks for: a range with its launches and models, or the run of a command."""

import asyncio
import subprocess
import sys
import time
from dataclasses import replace
from math import ceil, floor

from dashboards.report import runfiles
from dashboards.report.edges import POLL_LAG
from dashboards.report.request import PROGRAM, Request
from dashboards.report.sources import ReportSource, wait_for
from exporter.command import Failure
from exporter.report.account import Account, Command, Found, ReportData, account_of, models_in
from exporter.report.arguments import recorded
from exporter.report.launches import launch_periods
from exporter.report.period import Period, stamp
from exporter.report.runs import KeptRun
from exporter.report.traffic import traffic_in
from exporter.signals.figures import FATES

# In a range longer than this many seconds, its last scrape is not worth waiting for.
SHORT = 3600


async def of_range(source: ReportSource, request: Request) -> ReportData:
    if request.period.seconds <= SHORT and not request.ends_now:
        await wait_for(source, request.period.end, 2)
    found = await _found(source, request, request.period)
    return await _with_parts(source, request, found, request.period)


async def of_earlier(source: ReportSource, request: Request, period: Period) -> Account:
    found = await _found(source, request, period, is_earlier=True)
    return (await _with_models(source, request, found, period, False)).account


async def of_command(source: ReportSource, request: Request) -> ReportData:
    """A named run is kept as soon as it has been read."""
    await source.newest()  # a benchmark is not run for a report that cannot be had
    ran, code = await asyncio.to_thread(_run, request)
    await wait_for(source, ran.end, 2)
    lines, step = await source.activity(ran)
    traffic, polled = traffic_in(lines, step, ran) or (None, ran)
    command = Command(request.name, *recorded(request.command), code, ran, traffic)
    found = await _found(source, request, polled)
    data = await _with_parts(source, request, found, polled)
    if traffic is None:
        if request.name:
            print(f"{PROGRAM}: no worker saw traffic, so no run is kept", file=sys.stderr)
        return replace(data, account=replace(data.account, command=command))
    # A call stays open for a moment after its last token, so its outcome can come a poll later.
    settled = Period(polled.start, polled.end + ceil(step + POLL_LAG))
    await wait_for(source, settled.end - 1, 1)
    if later := await source.read(settled, False):
        sums = later.reading.summary.totals.sums
        found.reading.summary.totals.sums |= {name: sums[name] for name in FATES if name in sums}
    run = KeptRun.of(command, data.account, found.reading)
    if request.name:
        runfiles.save(run)
    return replace(data, account=run.account(request.objectives))


def _run(request: Request) -> tuple[Period, int]:
    began = time.time()
    try:
        code = subprocess.call(request.command, stdout=sys.stderr if request.prints else None)
    except OSError as error:
        raise Failure(f"cannot run {request.command[0]}: {error.strerror}") from None
    return Period(floor(began), ceil(time.time())), code if code >= 0 else 128 - code


async def _with_parts(
    source: ReportSource, request: Request, found: Found, period: Period
) -> ReportData:
    launches = [
        account_of(own.reading, launch, request.objectives)
        for launch in launch_periods(found.reading.summary.spells)
        if (own := await source.read(launch, False))
    ]
    data = await _with_models(source, request, found, period, request.form != "json")
    return replace(data, launches=launches)


async def _with_models(
    source: ReportSource, request: Request, found: Found, period: Period, draw: bool
) -> ReportData:
    models = {
        name: ReportData(account_of(own.reading, period, request.objectives), own.lines, own.step)
        for name in models_in(found.reading.summary)
        if (own := await source.read(period, draw, model=name))
    }
    account = account_of(found.reading, period, request.objectives)
    return ReportData(account, found.lines, found.step).with_models(models)


async def _found(
    source: ReportSource, request: Request, span: Period, is_earlier: bool = False
) -> Found:
    if found := await source.read(span, request.form != "json" and not is_earlier):
        return found
    whose = " of that name" if request.names else ""
    when = f"from {stamp(span.start, request.zone)} to {stamp(span.end, request.zone)}"
    which = ", the range to compare with" if is_earlier else ""
    raise Failure(f"{source.name} has no data on any SGLang worker{whose} {when}{which}")
