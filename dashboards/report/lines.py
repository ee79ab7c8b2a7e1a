"""The lines of the report's charts, from Prometheus. They are named as the history names them."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence

from dashboards.queries import WORKER, Scope, total
from dashboards.report.growth import Growth, coarse
from dashboards.report.prometheus import Prometheus, TimeSeries
from exporter.counting.window import quantile
from exporter.report.period import Period, Samples
from exporter.signals import traffic
from exporter.signals.figures import FLOWS, LEVELS, SPREADS


async def chart_lines(
    source: Prometheus, s: Scope, period: Period, growth: Growth
) -> dict[str, Samples]:
    step = period.chart_step
    window = max(60, step, round(4 * growth.scrape))
    s, slow = s.over(f"{window}s"), coarse(s, period, window + step * period.is_long)
    queries = {}
    for name, flow in FLOWS.items():
        rate = total(growth.once(s.rate(flow.metric, **flow.where), flow.metric))
        queries[name] = rate if source.is_large else s.live(rate, flow.metric)
    for name, figure in LEVELS.items():
        where = {label: f"~{pattern}" for label, pattern in figure.where.items()}
        if name.startswith("waiting"):
            queries[name] = total(growth.once(s.now(figure.metric, **where), figure.metric))
    drawn: dict[str, Samples] = {}
    for name in ("ttft", "tpot", "itl"):
        metric = SPREADS[name].metric
        if source.is_large:
            drawn |= _percentiles(
                name, metric.bounds, await growth.buckets(metric), growth.fleet_step, step
            )
            continue
        rates = slow.rate(metric, "_bucket")
        if real := traffic.STANDS_IN_FOR.get(metric):
            rates += f" unless on ({WORKER}) {slow.during('last_over_time', real, '_count')}"
        for p in (50, 99):  # copies of a worker leave its percentiles as they are
            queries[f"{name}_p{p}"] = f"histogram_quantile({p / 100}, {total(rates, 'le')}) >= 0"
    found = await asyncio.gather(*(source.lines(expr, period, step) for expr in queries.values()))
    return drawn | {
        name: some[0].samples for name, some in zip(queries, found, strict=True) if some
    }


def _percentiles(
    name: str, bounds: Sequence[float], buckets: Sequence[TimeSeries], span: int, step: int
) -> dict[str, Samples]:
    """Each stands for its whole `span`, with a point at each `step`."""
    counts: dict[float, list[float]] = defaultdict(list)
    for _, samples in sorted(buckets, key=lambda line: float(line.labels["le"])):
        for at, count in samples:
            counts[at].append(count)
    whole = sorted(
        (at, some) for at, some in counts.items() if len(some) > len(bounds) and some[-1] > 0
    )
    before = range(0, span, step)[::-1]
    return {
        f"{name}_p{p}": [
            (at - back, quantile(p / 100, bounds, some)) for at, some in whole for back in before
        ]
        for p in (50, 99)
        if whole
    }
