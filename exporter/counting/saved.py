"""A worker's or a router's counts, as they are stored for the next run of the exporter."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from exporter.counting.settlement import TokenTotal
from exporter.model import Distribution, Page, Role, Series, Value
from exporter.signals.catalog import METRICS
from exporter.signals.declare import Points

Levels = list[tuple[str, Mapping[str, str], Value]]  # family, labels and value
Values = list[tuple[str, tuple[str, ...], Value]]  # the same, of our own metrics


@dataclass(frozen=True)
class SavedCounts:
    page: Levels
    loads: Levels
    totals: Values
    settled: dict[str, TokenTotal] = field(default_factory=dict)
    identity: tuple[str, Role] | None = None


def pack_page(page: Page) -> Levels:
    return [(series.name, series.labels, value) for series, value in page.items()]


def unpack_page(levels: Levels) -> Page:
    return {Series.of(name, labels): value for name, labels, value in levels}


def pack_points(points: Points) -> Values:
    return [(metric.name, labels, value) for (metric, labels), value in points.items()]


def unpack_points(values: Values) -> Points:
    """A metric that has gone, or whose bounds have changed, starts again."""
    return {
        (METRICS[name], labels): value
        for name, labels, value in values
        if name in METRICS
        and (not isinstance(value, Distribution) or value.bounds == METRICS[name].bounds)
    }
