"""Queries to Prometheus, a few at a time and each within its limit on points."""

import asyncio
import json
import re
from collections import defaultdict
from collections.abc import Callable
from math import isfinite
from typing import NamedTuple

from aiohttp import ClientSession
from msgspec import Struct

from exporter.config.target import Target
from exporter.report.period import Period, Samples
from exporter.sources.answers import decode
from exporter.sources.http import fetch

MOST_POINTS = 10_000  # Prometheus refuses over 11,000 a series
STRETCH = 6 * 3600
AT_ONCE = 4
TIMEOUT = 180.0
SOME_HOSTS, MOST_NAMED = "\0", 40
_SPECIAL = re.compile(r"[\\.+*?()|\[\]{}^$]")


class Instant(NamedTuple):
    labels: dict[str, str]
    value: float


class TimeSeries(NamedTuple):
    labels: dict[str, str]
    samples: Samples


class _Series(Struct):
    metric: dict[str, str]
    value: tuple[float, str] | None = None
    values: list[tuple[float, str]] = []


class _Data(Struct):
    result: list[_Series]


class _Answer(Struct):
    data: _Data


def as_pattern(name: str) -> str:
    """A name stays text: it is escaped as a pattern, and that as a PromQL string."""
    return json.dumps(_SPECIAL.sub(r"\\\g<0>", name), ensure_ascii=False)[1:-1]


class Prometheus:
    def __init__(
        self, session: ClientSession, target: Target, progress: Callable[[int, int], None]
    ) -> None:
        """`progress` is told how many queries are done, of how many asked so far."""
        self._session, self._target, self._progress = session, target, progress
        self._turns = asyncio.Semaphore(AT_ONCE)
        self._asked = self._done = 0
        self.is_large = False  # too many hosts to look at each one at every scrape

    async def rows(self, expr: str, at: float) -> list[Instant]:
        found = await self._ask("query", query=expr, time=str(at))
        rows = (Instant(each.metric, float(each.value[1])) for each in found if each.value)
        return [row for row in rows if isfinite(row.value)]

    async def value(self, expr: str, at: float) -> float | None:
        return next((row.value for row in await self.rows(expr, at)), None)

    async def samples(self, series: str, start: float, end: float) -> list[TimeSeries]:
        """As they were scraped."""
        found = await self._ask("query", query=f"{series}[{round(end - start)}s]", time=str(end))
        lines = (
            TimeSeries(each.metric, [(at, float(text)) for at, text in each.values])
            for each in found
        )
        return [line for line in lines if line.samples]

    async def lines(self, expr: str, period: Period, step: int, clue: str = "") -> list[TimeSeries]:
        """Over a long period or a large fleet, `expr` is asked only for the hosts on which `clue`
        finds something in a STRETCH. Their names then take the place of SOME_HOSTS in it."""
        first = period.end - period.seconds // step * step  # the last point is the period's end
        span = MOST_POINTS * step
        hosts = {start: {".*"} for start in range(first, period.end + 1, span)}
        if clue and (period.is_long or self.is_large):
            span, hosts = STRETCH, defaultdict(set)
            whole = Period(period.start - STRETCH, period.end)
            for labels, clues in await self.lines(f"group by (host) ({clue})", whole, STRETCH):
                for at in (at for at, _ in clues if at >= first):
                    hosts[int(at) - span + step].add(as_pattern(labels.get("host", "")))
        parts = (
            self._ask(
                "query_range",
                query=expr.replace(
                    SOME_HOSTS, "|".join(names) if len(names) <= MOST_NAMED else ".*"
                ),
                start=str(max(start, first)),
                end=str(min(start + span - step, period.end)),
                step=str(step),
            )
            for start, names in sorted(hosts.items())
        )
        joined: dict[tuple[tuple[str, str], ...], Samples] = defaultdict(list)
        for part in await asyncio.gather(*parts):
            for each in part:
                samples = ((at, float(text)) for at, text in each.values)
                joined[tuple(sorted(each.metric.items()))] += [s for s in samples if isfinite(s[1])]
        return [
            TimeSeries(dict(labels), samples)
            for labels, samples in sorted(joined.items())
            if samples
        ]

    async def _ask(self, endpoint: str, **form: str) -> list[_Series]:
        self._asked += 1
        path = f"/api/v1/{endpoint}"
        async with self._turns:
            body = await fetch(self._session, self._target, path, TIMEOUT, form)
        self._done += 1
        self._progress(self._done, self._asked)
        return decode(body, _Answer, path).data.result
