"""Wires upstream series to our signals.

The wiring depends on which series a worker has, not on their values, so it is worked out only when
a new one appears. A poll then just follows it.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from exporter.model import Distribution, Page, Role, Series
from exporter.signals.declare import Key, Kind, Merge, Points, Ranks, Read, Signal
from exporter.signals.ranks import RankLayout, group_of, is_cache, rank_of
from exporter.signals.survey import PageFacts


class Wire(NamedTuple):
    series: Series
    read: Read
    scale: float


Wires = tuple[Wire, ...]
Families = Mapping[str, list[Series]]


class Gauge(NamedTuple):
    key: Key
    choices: tuple[Wires, ...]
    merge: Merge
    only_if: Wires | None


@dataclass(frozen=True)
class Plan:
    counted: dict[Key, Wires]  # no wires: nothing has happened yet, so the count is 0
    gauges: tuple[Gauge, ...]
    counts: dict[str, Wires]  # what is not exported as it is, as far as the page has it

    def read_gauges(self, page: Page) -> Points:
        points: Points = {}
        for key, choices, merge, only_if in self.gauges:
            if only_if is not None and not any(_values(only_if, page)):
                continue
            for wires in choices:
                if values := _values(wires, page):
                    points[key] = merge.of(values)
                    break
        return points

    def level(self, name: str, page: Page) -> float:
        """The highest reading of a gauge among `counts`, or 0."""
        return max(_values(self.counts.get(name, ()), page), default=0.0)

    def total(self, name: str, page: Page) -> float | None:
        """The sum of one of `counts`, as it stands."""
        if name not in self.counts:
            return None
        values = (page.get(wire.series, 0.0) for wire in self.counts[name])
        sizes = (v.cumulative[-1] if isinstance(v, Distribution) else v for v in values)
        return sum(size for size in sizes if size > 0) + 0.0

    def scaled(self, key: Key, factor: float) -> "Plan":
        if key not in self.counted:
            return self
        wires = tuple(wire._replace(scale=wire.scale * factor) for wire in self.counted[key])
        return replace(self, counted=self.counted | {key: wires})


def _values(wires: Wires, page: Page) -> list[float]:
    """Every wire's value, or none: a sum that lacks one DP group would be a wrong number."""
    values = []
    for series, read, scale in wires:
        value = page.get(series)
        if not isinstance(value, float) or not value >= 0:
            return []
        if value or not read.positive:
            values.append(value * scale)
    return values


def make_plan(
    signals: Iterable[Signal],
    counts: Mapping[str, Read],
    known: Collection[Series],
    role: Role,
    survey: PageFacts,
) -> Plan:
    dead = survey.dead(role)
    families: dict[str, list[Series]] = defaultdict(list)
    for series in known:
        partial = survey.loads_partial and series.name.startswith("loads.")
        if series.name not in dead and not partial:
            families[series.name].append(series)
    counted: dict[Key, Wires] = {}
    gauges: list[Gauge] = []
    for signal in signals:
        if role not in signal.owners:
            continue
        if signal.metric.kind is Kind.GAUGE:
            gauges += _gauges(signal, families, survey.layout)
        else:
            counted |= _counted(signal, families, survey)
    wired = {name: tuple(_wires(read, families, survey.layout)) for name, read in counts.items()}
    return Plan(counted, tuple(gauges), {name: wires for name, wires in wired.items() if wires})


def _counted(signal: Signal, families: Families, survey: PageFacts) -> dict[Key, Wires]:
    reads = [read for read in signal.reads if _is_ours(read, survey.layout)]
    offered = [read for read in reads if read.family in families]
    # Most series appear on first use. Starting them at 0 lets Prometheus see that first use.
    coming = [read for read in reads if read.since <= survey.release and not read.optional]
    coming = [read for read in coming if not read.beside or read.beside in families]
    for read in offered or coming:
        wired = _by_key(signal, read, families, survey.layout)
        if wired or read.since <= survey.release:
            starts = [(value,) for value in read.usual] if read.by else [signal.values]
            return {(signal.metric, values): () for values in starts} | wired
    return {}


def _gauges(signal: Signal, families: Families, layout: RankLayout) -> list[Gauge]:
    choices: dict[Key, list[Wires]] = defaultdict(list)
    for read in signal.reads:
        for key, wires in _by_key(signal, read, families, layout).items():
            choices[key].append(wires)
    only_if = tuple(_wires(signal.only_if, families, layout)) if signal.only_if else None
    return [Gauge(key, tuple(wires), signal.merge, only_if) for key, wires in choices.items()]


def _is_ours(read: Read, layout: RankLayout) -> bool:
    """Whether a node can have anything to say: a follower has no front end, and may not lead."""
    if read.ranks is Ranks.EVERY_GROUP:
        return layout.whole
    if not layout.follower or read.ranks is Ranks.ALL:
        return True
    return read.ranks is Ranks.LEADERS and bool(layout.leaders)


def _by_key(signal: Signal, read: Read, families: Families, layout: RankLayout) -> dict[Key, Wires]:
    wires = list(_wires(read, families, layout))
    if signal.merge is Merge.MEAN and signal.metric.kind is Kind.COUNTER:
        wires = [wire._replace(scale=wire.scale / len(wires)) for wire in wires]
    grouped: dict[Key, list[Wire]] = defaultdict(list)
    for wire in wires:
        values = (wire.series.labels[read.by],) if read.by else signal.values
        grouped[signal.metric, values].append(wire)
    return {key: tuple(wires) for key, wires in grouped.items()}


def _wires(read: Read, families: Families, layout: RankLayout) -> Iterator[Wire]:
    for term in read.terms:
        for series in families.get(term.family, ()):
            if term.matches(series.labels) and (weight := _weight(series, term.ranks, layout)):
                yield Wire(series, term, term.scale * weight)


def _weight(series: Series, ranks: Ranks, layout: RankLayout) -> float:
    if ranks in (Ranks.FRONT, Ranks.ALL):
        return 1.0
    if is_cache(series):
        return layout.cache_weight(series)
    if series.name.startswith("loads."):
        # The first node answers for every DP group, but a follower exports those that it leads.
        return float(layout.leads(group_of(series)))
    rank = rank_of(series)
    return float(rank is None or rank in layout.leaders)
