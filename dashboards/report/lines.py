"""The lines of the report's charts, from Prometheus. They are named as the history names them."""

import asyncio

from dashboards.queries import WORKER, Scope, total
from dashboards.report.growth import Growth, coarse
from dashboards.report.period import Period
from dashboards.report.prometheus import Prometheus, Samples
from exporter.signals import traffic
from exporter.signals.figures import FLOWS, LEVELS, SPREADS


async def chart_lines(
    source: Prometheus, s: Scope, period: Period, growth: Growth
) -> dict[str, Samples]:
    step = period.chart_step
    window = max(60, step, round(4 * growth.scrape))
    s, slow = s.over(f"{window}s"), coarse(s, period, window + step * period.is_long)
    queries = {
        name: s.live(total(growth.once(s.rate(f.metric, **f.where), f.metric)), f.metric)
        for name, f in FLOWS.items()
    }
    for name, figure in LEVELS.items():
        where = {label: f"~{pattern}" for label, pattern in figure.where.items()}
        if name.startswith("waiting"):
            queries[name] = total(growth.once(s.now(figure.metric, **where), figure.metric))
    for name in ("ttft", "tpot", "itl"):
        metric = SPREADS[name].metric
        rates = slow.rate(metric, "_bucket")
        if real := traffic.STANDS_IN_FOR.get(metric):
            rates += f" unless on ({WORKER}) {slow.during('last_over_time', real, '_count')}"
        for p in (50, 99):  # copies of a worker leave its percentiles as they are
            queries[f"{name}_p{p}"] = f"histogram_quantile({p / 100}, {total(rates, 'le')}) >= 0"
    found = await asyncio.gather(*(source.lines(expr, period, step) for expr in queries.values()))
    return {name: some[0].samples for name, some in zip(queries, found, strict=True) if some}
