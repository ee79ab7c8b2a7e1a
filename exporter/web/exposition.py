"""Writes groups of series as Prometheus text.

prometheus-client writes the headers. Having it write every line would cost more than all the
polling.
"""

from collections import defaultdict
from collections.abc import Iterable
from functools import cache, lru_cache

from prometheus_client import generate_latest
from prometheus_client.core import Metric as Family
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from exporter.model import Distribution, Labels
from exporter.signals.declare import Group, Kind, Metric

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_ESCAPES = str.maketrans({"\\": r"\\", "\n": r"\n", '"': r"\""})


def render(groups: Iterable[Group]) -> bytes:
    text = Exposition()
    text.add(groups)
    return text.finish()


class Exposition:
    """A page that is written in several goes."""

    def __init__(self) -> None:
        self._lines: dict[Metric, list[str]] = defaultdict(list)

    def add(self, groups: Iterable[Group]) -> None:
        lines = self._lines
        for group in groups:
            common = _label_text(group.labels)
            for (metric, values), value in group.points.items():
                labels = common + _further(metric, values) if values else common
                if isinstance(value, Distribution):
                    lines[metric].append(_distribution(metric, labels, value))
                else:
                    lines[metric].append(f"{metric.name}{{{labels}}} {value:.15g}\n")

    def finish(self) -> bytes:
        in_order = sorted(self._lines, key=lambda metric: metric.name)
        return b"".join((_header(m) + "".join(self._lines[m])).encode() for m in in_order)


def _distribution(metric: Metric, labels: str, value: Distribution) -> str:
    name, count = metric.name, value.cumulative[-1]
    text = f"{name}_sum{{{labels}}} {value.total!r}\n{name}_count{{{labels}}} {count!r}\n"
    if metric.kind is Kind.SUMMARY:
        return text
    start = f"{name}_bucket{{{labels}"
    counts = map(repr, value.cumulative)
    buckets = f"\n{start}".join(map("".join, zip(_bucket_labels(metric), counts, strict=True)))
    return f"{start}{buckets}\n{text}"


class _One(Collector):
    def __init__(self, family: Family) -> None:
        self._family = family

    def collect(self) -> list[Family]:
        return [self._family]


def _header(metric: Metric) -> str:
    name = metric.name.removesuffix("_total") if metric.kind is Kind.COUNTER else metric.name
    return generate_latest(_One(Family(name, metric.help, metric.kind))).decode()


@cache
def _bucket_labels(metric: Metric) -> tuple[str, ...]:
    return tuple(f',le="{floatToGoString(bound)}"}} ' for bound in (*metric.bounds, "inf"))


@lru_cache(maxsize=4096)
def _further(metric: Metric, values: tuple[str, ...]) -> str:
    text = _label_text(tuple(zip(metric.labels, values, strict=True)))
    return f",{text}" if text else ""


def _label_text(labels: Labels) -> str:
    """Not cached, because the names of workers come and go."""
    return ",".join(
        [f'{name}="{text.translate(_ESCAPES)}"' for name, text in sorted(labels) if text]
    )
