"""Fills a period's totals from Prometheus. The history fills the same record."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from math import ceil

from dashboards import capacity, fleet, limit
from dashboards.queries import MODEL, WORKER, Scope, highest, total
from dashboards.report.growth import Growth
from dashboards.report.prometheus import MOST_POINTS, Instant, Prometheus
from dashboards.report.timeline import unseen
from exporter.health.spans import FindingSpan
from exporter.report.period import DAY, Period
from exporter.signals import gpu, health, router, traffic
from exporter.signals.capacity import GPUS
from exporter.signals.figures import CAPACITIES, FLOWS, GPU_SECONDS, SPREADS, SUMS
from exporter.signals.limit import NOT_KNOWN, Bottleneck
from exporter.storage.answer import RangeTotals

VERDICTS = 240  # moments at which the wall's verdict is asked for
MOST_GAPS = 20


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
        sums |= await self._energy(workers) | await self._limits(gaps) | await self._room(gaps)
        sums |= await self._router_errors({deployment for deployment, *_ in workers})
        return RangeTotals(sums, late, peaks, counts)

    async def _workers(self) -> set[tuple[str, ...]]:
        """Those of the scope's model: restarts and energy have no such label."""
        seen = f"last_over_time({self._s.nodes(health.INFO)}[{self._period.seconds + 60}s])"
        rows = await self._source.rows(seen, self._period.end)
        return {(r.labels["deployment"], r.labels["host"], r.labels["worker"]) for r in rows}

    async def _sums(self, workers: Collection[tuple[str, ...]]) -> dict[str, float]:
        wanted = list({(figure.metric, figure.part) for figure in SUMS.values()})
        found = await asyncio.gather(*(self._growth.of(*each) for each in wanted))
        grown, ours = dict(zip(wanted, found, strict=True)), {worker[1:] for worker in workers}
        sums = {}
        for name, figure in SUMS.items():
            rows = [row for row in grown[figure.metric, figure.part] if figure.matches(row.labels)]
            if figure.metric is health.RESTARTS:
                rows = [row for row in rows if (row.labels["host"], row.labels["worker"]) in ours]
            if rows:
                sums[name] = sum(row.value for row in rows)
        return sums

    async def _late(self, gaps: Sequence[FindingSpan]) -> dict[str, float]:
        period, late = self._period, defaultdict[str, float](float)
        inner = [g for g in gaps if not g.host and period.start < g.start and g.end < period.end]
        for gap in sorted(inner, key=lambda gap: gap.start - gap.end)[:MOST_GAPS]:
            for name, figure in FLOWS.items():
                rows = await self._growth.across(
                    figure.metric, Period(int(gap.start), int(gap.end))
                )
                late[name] += sum(row.value for row in rows if figure.matches(row.labels))
        return dict(late)

    async def _peaks(self, window: int) -> dict[str, float]:
        """A window must lie inside the period."""
        period, peaks = self._period, {}
        # Stores limit the points of a subquery, so over weeks only some minutes are looked at.
        points = 500 if self._source.is_large else 2 * MOST_POINTS
        step = max(ceil(period.seconds / points), 5)
        for name, figure in FLOWS.items() if period.seconds > window else ():
            rates = self._s.over(f"{window}s").rate(figure.metric, **figure.where)
            each = total(self._growth.once(rates, figure.metric))
            span = f"[{period.seconds - window}s:{step}s]"
            if peak := await self._source.value(f"max_over_time({each}{span})", period.end):
                peaks[name] = peak
        return peaks

    async def _counts(self) -> dict[str, list[float]]:
        counts = {}
        for name, figure in SPREADS.items():
            without = traffic.STANDS_IN_FOR.get(figure.metric)
            by_bound: dict[float, float] = defaultdict(float)
            for labels, value in await self._growth.of(figure.metric, "_bucket", without):
                by_bound[float(labels["le"])] += value
            if by_bound:
                counts[name] = [by_bound[b] for b in (*figure.metric.bounds, float("inf"))]
        return counts

    async def _energy(self, workers: Collection[tuple[str, ...]]) -> dict[str, float]:
        ties = self._s.over(f"{self._period.seconds}s").during("last_over_time", gpu.WORKER_INFO)
        cards = {
            (labels["host"], labels["gpu"])
            for labels, _ in await self._source.rows(ties, self._period.end)
            if (labels["deployment"], labels["host"], labels["worker"]) in workers
        }
        rows = await self._growth.of(gpu.ENERGY)
        used = [row.value for row in rows if (row.labels["host"], row.labels["gpu"]) in cards]
        return {"energy": sum(used)} if used else {}

    async def _router_errors(self, deployments: set[str]) -> dict[str, float]:
        """Most routers count the 503s of readiness probes too, so those are weighed apart."""
        s = self._s.only("deployment")
        rows = await self._growth.of(router.RESPONSES, code="~5..|200")
        rows = [row for row in rows if row.labels["code"] not in ("200", "503")]
        rows += await self._refusals(s)
        failed: dict[tuple[str, ...], float] = defaultdict(float)
        for labels, value in (row for row in rows if row.labels["deployment"] in deployments):
            key = labels["host"], labels["router"], labels.get("code", "503")
            failed[key] = max(failed[key], value)  # however many exporters read that router
        return {"router_errors": sum(failed.values())} if failed else {}

    async def _refusals(self, s: Scope) -> list[Instant]:
        """They are looked for scrape by scrape, so a day at a time, and only on days with 503s."""
        period, sums = self._period, defaultdict[tuple[tuple[str, str], ...], float](float)
        for end in range(period.end, period.start, -DAY):
            day = s.over(f"{min(DAY, end - period.start)}s")
            changes = s.over(f"{DAY + 120}s").during("changes", router.RESPONSES, code="503")
            some = f"count({changes} > 0)"
            if await self._source.value(some, end):
                for labels, value in await self._source.rows(fleet.refusals(day), end):
                    sums[tuple(labels.items())] += value
        return [Instant(dict(labels), value) for labels, value in sums.items()]

    async def _room(self, gaps: Sequence[FindingSpan]) -> dict[str, float]:
        s, period, sums = self._s, self._period, defaultdict[str, float](float)
        step = max(period.seconds // VERDICTS, 5)
        gpus = total(fleet.of_model(s, highest(s.now(GPUS), WORKER)))
        rates = (
            capacity.rate(s),
            capacity.bound(s, "lower"),
            capacity.bound(s, "upper"),
            capacity.objective_rate(s),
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
