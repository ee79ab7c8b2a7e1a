"""The two places that a report can be read from. Each fills the same records."""

import asyncio
import time
from collections.abc import Mapping
from dataclasses import replace
from math import inf
from typing import Protocol
from urllib.parse import urlencode

from aiohttp import ClientSession

from dashboards.queries import Scope
from dashboards.report.edges import POLL_LAG
from dashboards.report.gather import read_activity, read_prometheus, scope_of
from dashboards.report.lines import chart_lines
from dashboards.report.prometheus import Prometheus
from exporter.config.target import Target
from exporter.report.account import Found, watched
from exporter.report.history import from_history, lines_of
from exporter.report.period import Period, Samples
from exporter.signals import health
from exporter.sources.answers import decode
from exporter.sources.http import fetch
from exporter.storage.answer import History

LONGEST_WAIT = 150.0


class ReportSource(Protocol):
    name: str

    async def newest(self) -> float | None:
        """The time up to which it has data."""

    async def read(self, period: Period, draw: bool, **names: str) -> Found | None: ...

    async def activity(self, period: Period) -> tuple[Mapping[str, Samples], float]:
        """The rates that show traffic, up to the reading after the period, and their step."""


async def wait_for(source: ReportSource, moment: float, readings: int) -> None:
    """The last requests of a period show only in a later poll, and a still later scrape."""
    seen, deadline = set[float](), moment + LONGEST_WAIT
    while time.time() < deadline and (newest := await source.newest()):
        seen |= {newest} if newest >= moment else set()
        if len(seen) >= readings or newest < time.time() - LONGEST_WAIT:
            return
        await asyncio.sleep(0.5)


class FromPrometheus:
    def __init__(self, source: Prometheus, s: Scope, address: str) -> None:
        self._source, self._s, self.name = source, s, f"Prometheus at {address}"

    async def newest(self) -> float | None:
        scraped = await self._source.value(
            f"min(timestamp({Scope('').now(health.BUILD)}))", time.time()
        )
        return scraped and scraped - POLL_LAG

    async def read(self, period: Period, draw: bool, **names: str) -> Found | None:
        s = replace(self._s, match={**self._s.match, **scope_of(**names).match})
        found = await read_prometheus(self._source, s, period)
        if found is None:
            return None
        reading, growth = found
        span = watched(period, [each for each in reading.spans if each.kind == "gap"])
        lines = await chart_lines(self._source, s, span, growth) if draw else {}
        return Found(reading, lines, span.chart_step)

    async def activity(self, period: Period) -> tuple[Mapping[str, Samples], float]:
        return await read_activity(self._source, self._s, period)


class FromExporter:
    def __init__(self, session: ClientSession, target: Target, names: Mapping[str, str]) -> None:
        self._session, self._target, self._names = session, target, names
        self.name = f"the exporter at {target.address.name}"

    async def _ask(self, **query: object) -> History:
        path = f"/api/history?{urlencode({**self._names, **query})}"
        return decode(await fetch(self._session, self._target, path, 90), History, "/api/history")

    async def newest(self) -> float | None:
        return (await self._ask(range="1s")).newest

    async def read(self, period: Period, draw: bool, **names: str) -> Found | None:
        query = {"from": period.start, "to": period.end, "summary": 1, **names}
        return from_history(await self._ask(**query))

    async def activity(self, period: Period) -> tuple[Mapping[str, Samples], float]:
        history = await self._ask(**{"from": period.start, "to": period.end + LONGEST_WAIT})
        ended = next((at for at in history.times if at >= period.end), inf)
        lines = lines_of(history).items()
        return {
            name: [each for each in some if each[0] <= ended] for name, some in lines
        }, history.step
