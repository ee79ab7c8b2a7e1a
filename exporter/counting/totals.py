"""Our counters and histograms: they start at 0 and only ever grow."""

from itertools import accumulate
from operator import add, sub

from exporter.counting.buckets import EvenSpreader, is_finer
from exporter.counting.placement import BucketRefiner
from exporter.model import Distribution, Page
from exporter.signals.declare import Key, Kind, Points, Take
from exporter.signals.plan import Wire, Wires

Bounds = tuple[float, ...]


class RunningTotals:
    def __init__(self, refine: bool) -> None:
        self._refine = refine
        self.points: Points = {}
        # A difference of two counters can dip when one is read a moment before the other.
        self._owed: dict[Key, float] = {}
        self._placers: dict[Key, tuple[Bounds, BucketRefiner | EvenSpreader]] = {}

    def add(self, counted: dict[Key, Wires], grown: Page) -> None:
        points = self.points = dict(self.points)
        for key, wires in counted.items():
            metric = key[0]
            if key not in points:
                empty = Distribution(metric.bounds, (0.0,) * (len(metric.bounds) + 1), 0.0)
                points[key] = 0.0 if metric.kind is Kind.COUNTER else empty
            live = [wire for wire in wires if wire.series in grown]
            if not live:
                continue
            now = points[key]
            if isinstance(now, float):
                change = _amounts(live, grown)[0] - self._owed.pop(key, 0.0)
                points[key] = now + max(change, 0.0)
                if change < 0:
                    self._owed[key] = -change
            elif metric.kind is Kind.SUMMARY:
                total, count = _amounts(live, grown)
                points[key] = Distribution((), (now.cumulative[0] + count,), now.total + total)
            else:
                points[key] = self._observe(key, now, live, grown)

    def _observe(self, key: Key, now: Distribution, wires: list[Wire], grown: Page) -> Distribution:
        for bounds, (counts, total) in _new_samples(wires, grown).items():
            cumulative = now.cumulative
            if any(counts):
                if self._placers.get(key, (None,))[0] != bounds:
                    refine = self._refine and is_finer(now.bounds, bounds)
                    placer = BucketRefiner if refine else EvenSpreader
                    self._placers[key] = bounds, placer(bounds, now.bounds)
                placed = self._placers[key][1].place(counts, total)
                cumulative = tuple(map(add, cumulative, accumulate(placed)))
            now = Distribution(now.bounds, cumulative, now.total + total)
        return now


def growth(wires: Wires, grown: Page) -> float:
    return _amounts([wire for wire in wires if wire.series in grown], grown)[0]


def _amounts(wires: list[Wire], grown: Page) -> tuple[float, float]:
    """The growth of a sum, and of the count that goes with it."""
    total = count = 0.0
    for series, read, scale in wires:
        value = grown[series]
        if isinstance(value, Distribution):
            total += scale * (value.cumulative[-1] if read.take is Take.COUNT else value.total)
            count += value.cumulative[-1]
        elif read.take is Take.SAMPLES:
            count += value
        else:
            total += scale * value
    return total, count


def _new_samples(wires: list[Wire], grown: Page) -> dict[Bounds, tuple[list[float], float]]:
    """Counts per bucket and their sum, in our units, with all series of equal bounds added."""
    merged: dict[Bounds, tuple[list[float], float]] = {}
    for series, _, scale in wires:
        value = grown[series]
        assert isinstance(value, Distribution)
        bounds = value.bounds if scale == 1 else tuple(round(b * scale, 9) for b in value.bounds)
        counts, total = _per_bucket(value.cumulative), value.total * scale
        if bounds in merged:
            counts, total = list(map(add, counts, merged[bounds][0])), total + merged[bounds][1]
        merged[bounds] = counts, total
    return merged


def _per_bucket(cumulative: tuple[float, ...]) -> list[float]:
    """SGLang can take a sample out of a bucket; the count is kept and the buckets give way."""
    counts = list(map(sub, cumulative, (0.0, *cumulative)))
    if min(counts) < 0:
        level = list(accumulate((min(max(c, 0.0), cumulative[-1]) for c in cumulative), max))
        counts = list(map(sub, level, (0.0, *level)))
    return counts
