"""The lines of the report's charts, from Prometheus. They are named as the history names them."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence

from dashboards import figures
from dashboards.queries import WORKER, Scope, matching, total
from dashboards.report.growth import Growth, coarse
from dashboards.report.prometheus import Prometheus, TimeSeries
from exporter.counting.window import quantile
from exporter.report.period import Period, Samples
from exporter.signals import traffic
from exporter.signals.charts import CHARTS
from exporter.signals.declare import Merge, Metric
from exporter.signals.figures import ChartLine, Shape, lines_on


async def chart_lines(
    source: Prometheus, s: Scope, period: Period, growth: Growth
) -> dict[str, Samples]:
    step = period.chart_step
    window = max(60, step, round(4 * growth.scrape))
    s, slow = s.over(f"{window}s"), coarse(s, period, window + step * period.is_long)
    queries, drawn = {}, dict[str, Samples]()
    shown = (line for name, chart in CHARTS.items() if chart.in_report for line in lines_on(name))
    for line in shown:
        figure, series = line.figure, line.figure.series
        if series and figure.shape is Shape.SPREAD:
            if source.is_large:
                buckets = await growth.buckets(series.metric)
                drawn[line.series] = _percentile(line, buckets, growth.fleet_step, step)
            else:
                queries[line.series] = _percentile_query(slow, series.metric, line.percentile)
        elif series and figure.shape is Shape.FLOW:
            rate = total(growth.once(s.rate(series.metric, **matching(series)), series.metric))
            queries[line.series] = rate if source.is_large else s.live(rate, series.metric)
        elif series and figure.is_gauge and figure.across is Merge.SUM:
            level = s.now(series.metric, **matching(series))
            queries[line.series] = total(growth.once(level, series.metric))
        else:
            queries[line.series] = figures.line(s, figure)
    found = await asyncio.gather(*(source.lines(expr, period, step) for expr in queries.values()))
    return drawn | {
        name: some[0].samples for name, some in zip(queries, found, strict=True) if some
    }


def _percentile_query(s: Scope, metric: Metric, percentile: int) -> str:
    """Copies of a worker leave its percentiles as they are."""
    rates = s.rate(metric, "_bucket")
    if real := traffic.STANDS_IN_FOR.get(metric):
        rates += f" unless on ({WORKER}) {s.during('last_over_time', real, '_count')}"
    return f"histogram_quantile({percentile / 100}, {total(rates, 'le')}) >= 0"


def _percentile(line: ChartLine, buckets: Sequence[TimeSeries], span: int, step: int) -> Samples:
    """Each stands for its whole `span`, with a point at each `step`."""
    bounds, share = line.figure.bounds, line.percentile / 100
    counts: dict[float, list[float]] = defaultdict(list)
    for _, samples in sorted(buckets, key=lambda each: float(each.labels["le"])):
        for at, count in samples:
            counts[at].append(count)
    whole = sorted(
        (at, some) for at, some in counts.items() if len(some) > len(bounds) and some[-1] > 0
    )
    before = range(0, span, step)[::-1]
    return [(at - back, quantile(share, bounds, some)) for at, some in whole for back in before]
