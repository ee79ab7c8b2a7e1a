"""A figure's row as PromQL, and as a panel."""

from collections.abc import Iterable

from dashboards.panels import Panel, Queries, graph
from dashboards.queries import Scope, highest, labelled, matching, ratio, total
from exporter.signals.charts import Unit
from exporter.signals.declare import Merge
from exporter.signals.figures import FIGURES, Figure, Shape
from exporter.signals.traffic import STANDS_IN_FOR

GRAFANA_UNITS = {  # of a value, and of its rate
    Unit.COUNT: ("short", "short"),
    Unit.NUMBER: ("short", "short"),
    Unit.SECONDS: ("s", "percentunit"),
    Unit.BYTES: ("bytes", "Bps"),
    Unit.SPEED: ("Bps", "Bps"),
    Unit.RATIO: ("percentunit", "percentunit"),
    Unit.WATTS: ("watt", "watt"),
    Unit.CELSIUS: ("celsius", "celsius"),
    Unit.JOULES: ("joule", "watt"),
}
_ACROSS = {Merge.SUM: "sum", Merge.MAX: "max", Merge.MEAN: "avg"}


def line(s: Scope, figure: Figure, percentile: int = 50) -> str:
    """What the history draws of it, for all that the scope holds."""
    if not (series := figure.series):
        parts = (labelled(line(s, FIGURES[name]), "part", name) for name in figure.larger_of)
        return highest(" or ".join(parts))
    metric, where = series.metric, matching(series)
    if figure.is_gauge:
        level = s.now(metric, **where)
        return total(
            ratio(level, s.now(figure.per)) if figure.per else level, how=_ACROSS[figure.across]
        )
    if figure.shape is Shape.SPREAD:
        return s.quantile(percentile / 100, metric, unless=STANDS_IN_FOR.get(metric))
    if figure.shape in (Shape.MEAN, Shape.STAGE):
        return s.mean(metric, **where)
    rates = (
        labelled(s.rate(each.metric, each.part, **matching(each)), "part", str(n))
        for n, (_, each) in enumerate(figure.stored())
    )
    return total(" or ".join(rates))


def panel(s: Scope, figure: Figure) -> Panel:
    is_rate = figure.shape in (Shape.FLOW, Shape.COUNT)
    plain = figure.name.replace("_", " ").capitalize()
    name = figure.title or (figure.drawn.label if figure.drawn else plain)
    queries: Queries = {name: line(s, figure)}
    if figure.shape is Shape.SPREAD:
        queries = {f"p{p}": line(s, figure, p) for p in (50, 99)}
    about = " ".join(dict.fromkeys(series.metric.help for _, series in figure.stored()))
    unit = GRAFANA_UNITS[figure.unit][is_rate]
    title = f"{name}, a second" if is_rate else name
    return graph(title, about or f"{name}.", queries, unit=unit, empty="No data")


def lacking_from(boards: Iterable[str]) -> list[Figure]:
    """The figures of whose metrics these boards, as JSON, show nothing."""
    text = "".join(boards)
    return [
        figure
        for figure in FIGURES.values()
        if any(series.metric.name not in text for _, series in figure.stored())
    ]
