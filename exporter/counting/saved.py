"""A worker's or a router's counts, as they are stored for the next run of the exporter."""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import starmap

import msgspec

from exporter.counting.settlement import TokenTotal
from exporter.model import Distribution, Page, Role, Series, Value
from exporter.signals.catalog import METRICS
from exporter.signals.declare import Points

Levels = list[tuple[str, Mapping[str, str], Value]]  # family, labels and value
Values = list[tuple[str, tuple[str, ...], Value]]  # the same, of our own metrics


@dataclass(frozen=True)
class PackedPage:
    series: bytes  # compressed MessagePack of each one's family and labels
    values: list[Value]


@dataclass(frozen=True)
class SavedCounts:
    page: PackedPage | Levels  # version 0.1.0 stored the latter
    loads: PackedPage | Levels
    totals: Values
    settled: dict[str, TokenTotal] = field(default_factory=dict)
    identity: tuple[str, Role] | None = None


class PagePacker:
    """A page is saved at every poll, and most of it is labels that seldom change."""

    def __init__(self) -> None:
        self._series: list[Series] | None = None
        self._packed = b""

    def pack(self, page: Page) -> PackedPage:
        if (series := list(page)) != self._series:
            names = msgspec.msgpack.encode([(each.name, each.labels) for each in series])
            self._series, self._packed = series, zlib.compress(names, 1)
        return PackedPage(self._packed, list(page.values()))


def unpack_page(page: PackedPage | Levels) -> Page:
    if not isinstance(page, PackedPage):
        return {Series.of(name, labels): value for name, labels, value in page}
    series = starmap(Series.of, msgspec.msgpack.decode(zlib.decompress(page.series)))
    return dict(zip(series, page.values, strict=True))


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
