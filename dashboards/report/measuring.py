"""Fills a period's totals from Prometheus. The history fills the same record."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from math import ceil

from dashboards import capacity, fleet, limit
from dashboards.queries import MODEL, WORKER, Scope, highest, matching, total
from dashboards.report.coverage import unseen
from dashboards.report.growth import Growth
from dashboards.report.prometheus import MOST_POINTS, Prometheus
from exporter.health.spans import FindingSpan
from exporter.report.period import Period
from exporter.signals import gpu, health, traffic
from exporter.signals.capacity import GPUS
from exporter.signals.figures import CAPACITIES, FLOWS, GPU_SECONDS, Shape, shaped
from exporter.signals.limit import NOT_KNOWN, Bottleneck
from exporter.storage.answer import RangeTotals

VERDICTS = 240  # moments at which the wall's verdict is asked for
MOST_GAPS = 20
_FLOWS = [pair for figure in FLOWS.values() for pair in figure.stored()]
_SPREADS = [pair for figure in shaped(Shape.SPREAD).values() for pair in figure.stored()]


class Measuring:
    def __init__(self, source: Prometheus, s: Scope, period: Period, growth: Growth) -> None:
        self._source, self._s, self._period, self._growth = source, s, period, growth

    async def totals(self, gaps: Sequence[FindingSpan], scrape: float) -> RangeTotals:
        workers = await self._workers()
        late, peaks, counts, sums = await asyncio.gather(
            self._late(gaps),
            self._peaks(max(60, round(4 * scrape))),
            self._counts(),
            self._sums(workers),
        )
        sums |= await self._limits(gaps) | await self._room(gaps)
        return RangeTotals(sums, late, peaks, counts)

    async def _workers(self) -> set[tuple[str, ...]]:
        """Those of the scope's model: restarts and energy have no such label."""
        seen = f"last_over_time({self._s.nodes(health.INFO)}[{self._period.seconds + 60}s])"
        rows = await self._source.rows(seen, self._period.end)
        return {(r.labels["deployment"], r.labels["host"], r.labels["worker"]) for r in rows}

    async def _sums(self, workers: Collection[tuple[str, ...]]) -> dict[str, float]:
        summed = shaped(Shape.FLOW, Shape.COUNT, Shape.MEAN, Shape.STAGE).values()
        stored = [pair for figure in summed for pair in figure.stored()]
        wanted = list({(series.metric, series.part) for _, series in stored})
        found = await asyncio.gather(*(self._growth.of(*each) for each in wanted))
        grown, is_ours = dict(zip(wanted, found, strict=True)), await self._ours(workers)
        sums: dict[str, float] = defaultdict(float)
        for name, series in stored:
            for labels, value in grown[series.metric, series.part]:
                if series.matches(labels) and ("model" in series.metric.scope or is_ours(labels)):
                    sums[name] += value
        return dict(sums)

    async def _ours(self, workers: Collection[tuple[str, ...]]) -> Callable[[dict[str, str]], bool]:
        """Whether a series without a model is of these workers, their GPUs or their routers."""
        seen = self._s.over(f"{self._period.seconds}s").during("last_over_time", gpu.WORKER_INFO)
        cards = {
            (labels["host"], labels["gpu"])
            for labels, _ in await self._source.rows(seen, self._period.end)
            if (labels["deployment"], labels["host"], labels["worker"]) in workers
        }
        names, deployments = {worker[1:] for worker in workers}, {worker[0] for worker in workers}

        def is_ours(labels: dict[str, str]) -> bool:
            if "worker" in labels:
                return (labels["host"], labels["worker"]) in names
            if "gpu" in labels:
                return (labels["host"], labels["gpu"]) in cards
            return "deployment" not in labels or labels["deployment"] in deployments

        return is_ours

    async def _late(self, gaps: Sequence[FindingSpan]) -> dict[str, float]:
        period, late = self._period, defaultdict[str, float](float)
        inner = [g for g in gaps if not g.host and period.start < g.start and g.end < period.end]
        for gap in sorted(inner, key=lambda gap: gap.start - gap.end)[:MOST_GAPS]:
            for name, series in _FLOWS:
                rows = await self._growth.across(
                    series.metric, Period(int(gap.start), int(gap.end))
                )
                late[name] += sum(row.value for row in rows if series.matches(row.labels))
        return dict(late)

    async def _peaks(self, window: int) -> dict[str, float]:
        """A window must lie inside the period."""
        period, peaks = self._period, {}
        # Stores limit the points of a subquery, so over weeks only some minutes are looked at.
        points = 500 if self._source.is_large else 2 * MOST_POINTS
        step = max(ceil(period.seconds / points), 5)
        for name, series in _FLOWS if period.seconds > window else ():
            rates = self._s.over(f"{window}s").rate(series.metric, **matching(series))
            each = total(self._growth.once(rates, series.metric))
            span = f"[{period.seconds - window}s:{step}s]"
            if peak := await self._source.value(f"max_over_time({each}{span})", period.end):
                peaks[name] = peak
        return peaks

    async def _counts(self) -> dict[str, list[float]]:
        counts = {}
        for name, series in _SPREADS:
            without = traffic.STANDS_IN_FOR.get(series.metric)
            by_bound: dict[float, float] = defaultdict(float)
            for labels, value in await self._growth.of(series.metric, "_bucket", without):
                by_bound[float(labels["le"])] += value
            if by_bound:
                counts[name] = [by_bound[b] for b in (*series.metric.bounds, float("inf"))]
        return counts

    async def _room(self, gaps: Sequence[FindingSpan]) -> dict[str, float]:
        s, period, sums = self._s, self._period, defaultdict[str, float](float)
        step = max(period.seconds // VERDICTS, 5)
        gpus = total(fleet.of_model(s, highest(s.now(GPUS), WORKER)))
        rates = (
            capacity.rate(s),
            capacity.bound(s, "lower"),
            capacity.bound(s, "upper"),
            f"{capacity.objective_rate(s)} and {capacity.rate(s)}",
        )
        wanted = {**dict(zip(CAPACITIES, rates, strict=True)), GPU_SECONDS: gpus}
        wanted["ceiling"] = f"{capacity.ceiling(s)} and on ({MODEL}) {rates[0]}"
        found = await asyncio.gather(
            *(self._source.lines(e, period, step) for e in wanted.values())
        )
        for name, lines in zip(wanted, found, strict=True):
            for labels, samples in lines:
                key = f"{name}.{labels['role']}.{labels[name]}" if name == "ceiling" else name
                for value in (
                    v for at, v in samples if at > period.start and not unseen(at, "", gaps)
                ):
                    sums[key] += value * step
                    if name in CAPACITIES:
                        sums[f"{name}.seconds"] += step
        return dict(sums)

    async def _limits(self, gaps: Sequence[FindingSpan]) -> dict[str, float]:
        period = self._period
        step = max(period.seconds // VERDICTS, 5)
        lines = await self._source.lines(limit.verdict(self._s.over("1m")), period, step)
        said = {at: Bottleneck(int(code)).cause for line in lines for at, code in line.samples}
        moments = (at for at in range(period.end, period.start, -step) if not unseen(at, "", gaps))
        seen = Counter(said.get(at, NOT_KNOWN) for at in moments)
        return {f"limit.{cause}": float(count * step) for cause, count in seen.items()}
