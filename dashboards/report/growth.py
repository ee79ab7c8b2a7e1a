"""How much a counter grew in a period, by Prometheus. Each worker counts once."""

import json
from collections import defaultdict
from collections.abc import Sequence

from dashboards import fleet
from dashboards.queries import WORKER, Scope, highest, labels_of, total
from dashboards.report import edges
from dashboards.report.prometheus import Instant, Prometheus, TimeSeries
from exporter.report.period import Period, Samples
from exporter.signals import health, traffic
from exporter.signals.declare import Metric

# Up to this many samples of a metric are fetched and added here. More are left to Prometheus,
# whose answer can be off by a scrape at each end: by then the period is long.
MOST_SAMPLES = 200_000
FLEET_STEPS = 60
_ACTIVITY = (traffic.GENERATED_TOKENS, traffic.PREFILL_TOKENS, traffic.FINISHED)


def coarse(s: Scope, period: Period, seconds: int) -> Scope:
    """Histograms have hundreds of series, so over weeks they are read at intervals."""
    return s.over(f"{seconds}s:{period.chart_step // 2}s" if period.is_long else f"{seconds}s")


def _identity(metric: Metric) -> list[str]:
    """Two exporters may give one worker different deployments."""
    return sorted(labels_of(metric) - ({"deployment"} if "worker" in metric.scope else set()))


class Growth:
    def __init__(self, source: Prometheus, s: Scope, period: Period, scrape: float) -> None:
        """`scrape` is the usual time between two scrapes."""
        self._source, self._s, self._period = source, s, period
        self.scrape = scrape
        self._pad = round(3 * scrape + 2 * edges.POLL_LAG)
        self._scrapes = (period.seconds + 2 * self._pad) / scrape
        self._edges: dict[edges.Scraper, tuple[float, float]] = {}
        self._doubles: set[tuple[str, str]] = set()  # by host and worker
        self._shared = False
        self._buckets: dict[Metric, list[TimeSeries]] = {}

    async def prepare(self) -> None:
        whole, end = self._s.over(f"{self._period.seconds}s"), self._period.end
        activity = []
        for series in map(self._s.now, _ACTIVITY):
            activity += (
                await self._raw(series, self._period) if await self._is_small(series) else []
            )
        self._edges = edges.edges(activity, self._period.start, end)
        polls = whole.during("last_over_time", health.POLLS)
        self._shared = bool(await self._source.rows(f"count by (host, worker) ({polls}) > 1", end))
        # A worker that is also watched from afar has another address there, but the same start.
        starts = fleet.with_port(whole.during("last_over_time", health.START_TIME))
        near = await self._source.rows(whole.during("last_over_time", health.RESIDENT), end)
        here = {(row.labels["host"], row.labels["worker"]) for row in near}
        names: dict[tuple[str, int], set[tuple[str, str]]] = defaultdict(set)
        for labels, started in await self._source.rows(starts, end):
            names[labels["port"], round(started * 10)].add((labels["host"], labels["worker"]))
        self._doubles = {name for some in names.values() if some & here for name in some - here}

    def once(self, expr: str, metric: Metric) -> str:
        """For a rate or a gauge."""
        if not (self._shared or self._doubles or "worker" not in metric.scope):
            return f"({expr})"
        return highest(self._without_doubles(expr), ", ".join(_identity(metric)))

    def is_double(self, host: str, worker: str) -> bool:
        return (host, worker) in self._doubles

    def _without_doubles(self, expr: str) -> str:
        if not self._doubles:
            return expr
        names = (f"host={json.dumps(host)}, worker={json.dumps(w)}" for host, w in self._doubles)
        polls = " or ".join(
            f"last_over_time({health.POLLS.name}{{{n}}}[{self._period.seconds}s])" for n in names
        )
        return f"({expr} unless on (host, worker) ({polls}))"

    async def of(self, metric: Metric, part: str, without: Metric | None = None) -> list[Instant]:
        """`without` leaves out the workers that have that histogram."""
        series = self._s.now(metric, part)
        if part == "_bucket" and self._source.is_large:
            lines = await self.buckets(metric)
            return [
                Instant(labels, sum(value for _, value in samples)) for labels, samples in lines
            ]
        if not await self._is_small(series):
            return await self._source.rows(self._query(metric, part, without), self._period.end)
        lines = await self._raw(series, self._period)
        others = await self._raw(self._s.now(without, "_count"), self._period) if without else []
        skipped = self._doubles | {(each.labels["host"], each.labels["worker"]) for each in others}
        return self._add(metric, lines, skipped, self._period, self._edges)

    async def buckets(self, metric: Metric) -> list[TimeSeries]:
        """For a fleet, whose histograms are costly to read: each bound's growth in each of
        FLEET_STEPS steps. The totals and the charts both come from these."""
        if metric not in self._buckets:
            period, step = self._period, self.fleet_step
            # Two samples a step apart, so that nothing between them is read.
            grown = self._s.over(f"{2 * step}s:{step}s").during("irate", metric, "_bucket")
            if real := traffic.STANDS_IN_FOR.get(metric):
                grown += f" unless on ({WORKER}) {self._s.now(real, '_count')}"
            grown = self.once(grown, metric)
            steps = Period(period.start + step, period.end)
            self._buckets[metric] = await self._source.lines(
                f"{total(grown, 'le')} * {step}", steps, step
            )
        return self._buckets[metric]

    @property
    def fleet_step(self) -> int:
        return max(self._period.seconds // FLEET_STEPS, 1)

    async def across(self, metric: Metric, gap: Period) -> list[Instant]:
        """What was served between the scrapes on either side of a gap."""
        return self._add(metric, await self._raw(self._s.now(metric), gap), self._doubles, gap, {})

    def _add(
        self,
        metric: Metric,
        lines: Sequence[TimeSeries],
        skipped: set[tuple[str, str]],
        period: Period,
        ends: dict[edges.Scraper, tuple[float, float]],
    ) -> list[Instant]:
        names = _identity(metric)
        copies: dict[tuple[str, ...], list[tuple[Samples, float, float]]] = defaultdict(list)
        for line in _from_zero(lines) if "code" in names else lines:
            if (line.labels.get("host"), line.labels.get("worker")) not in skipped:
                start, end = ends.get(edges.scraper_of(line), (period.start, period.end))
                copies[tuple(line.labels.get(n, "") for n in names)].append(
                    (line.samples, start, end)
                )
        return [
            Instant(dict(zip(names, key, strict=True)), edges.once(c)) for key, c in copies.items()
        ]

    def _query(self, metric: Metric, part: str, without: Metric | None) -> str:
        period, names = self._period, ", ".join(_identity(metric))
        whole = self._s.over(f"{period.seconds}s")
        scope = coarse(self._s, period, period.seconds) if part == "_bucket" else whole
        grown = scope.during("increase", metric, part)
        if "code" in metric.labels:
            grown = f"({_with_first_errors(whole, metric, grown)})"
        if without:
            others = whole.during("last_over_time", without, "_count")
            grown = f"({grown} unless on ({WORKER}) {others})"
        grown = self._without_doubles(grown)
        if "worker" not in metric.scope:
            return highest(grown, names)
        if self._shared:  # copies that ran at once are averaged, and those that took turns added
            copies = f"count by (host, worker) ({self._s.now(health.POLLS)})"
            mean = f"avg_over_time({copies}[{period.seconds}s:{period.chart_step}s])"
            grown = f"{total(grown, names)} / on (host, worker) group_left () {mean}"
        return total(grown, "le" if part == "_bucket" else names)

    async def _is_small(self, series: str) -> bool:
        if self._scrapes > MOST_SAMPLES or self._source.is_large:
            return False
        step = self._period.chart_step
        present = f"count(last_over_time({series}[{step}s]))"
        most = f"max_over_time({present}[{self._period.seconds + self._pad}s:{step}s])"
        return (
            await self._source.value(most, self._period.end) or 0
        ) * self._scrapes <= MOST_SAMPLES

    async def _raw(self, series: str, period: Period) -> list[TimeSeries]:
        return await self._source.samples(series, period.start - self._pad, period.end + self._pad)


def _from_zero(lines: Sequence[TimeSeries]) -> list[TimeSeries]:
    """A status code's series begins with its first errors. Before that, it was 0."""

    def owner(line: TimeSeries) -> frozenset[tuple[str, str]]:
        return frozenset(item for item in line.labels.items() if item[0] != "code")

    scrapes = {owner(line): line.samples for line in lines if line.labels["code"] == "200"}
    return [
        TimeSeries(
            line.labels,
            [(at, 0.0) for at, _ in scrapes.get(owner(line), ()) if at < line.samples[0][0]][-1:]
            + line.samples,
        )
        for line in lines
    ]


def _with_first_errors(s: Scope, metric: Metric, grown: str) -> str:
    """As `_from_zero`: a code with fewer samples than its 200 began inside the window."""
    samples, usual = (
        s.during("count_over_time", metric),
        s.during("count_over_time", metric, code="200"),
    )
    newer = f"({samples} < ignoring (code) group_left () {usual})"
    return f"{s.during('max_over_time', metric)} and {newer} or {grown}"
