"""What happened to one subject in one step of time. Steps merge without loss into longer ones."""

from collections.abc import Sequence
from itertools import accumulate
from operator import add, sub
from typing import NamedTuple

from msgspec import Struct

# Counts between SGLang's own bounds are estimates, and are kept in sixteenths.
PARTS = 16
Counts = tuple[int, list[int]]  # the first bucket that is not empty, and the counts from there


class Subject(NamedTuple):
    kind: str  # deployment, model, worker, gpu or host
    deployment: str = ""
    model: str = ""
    host: str = ""
    name: str = ""


class Sample(Struct):
    seconds: float = 0.0  # for which the exporter was polling
    sums: dict[str, float] = {}
    # What a counter caught up with after a gap. It is in totals, but in no rate.
    late: dict[str, float] = {}
    levels: dict[str, float] = {}  # of gauges, in one poll's sample
    peaks: dict[str, float] = {}  # of gauges, and of a minute's rates
    counts: dict[str, Counts] = {}

    def add(self, other: "Sample") -> None:
        """A gauge becomes its peak, its area in `sums`, and the time for which it was known."""
        sums, peaks = self.sums, self.peaks
        self.seconds += other.seconds
        for mine, theirs in ((sums, other.sums), (self.late, other.late)):
            for name, value in theirs.items():
                mine[name] = mine.get(name, 0) + value
        for name, value in other.levels.items():
            sums[name] = sums.get(name, 0) + value * other.seconds
            sums[f"{name}.seconds"] = sums.get(f"{name}.seconds", 0) + other.seconds
        for name, value in (other.peaks | other.levels).items():
            peaks[name] = max(peaks.get(name, value), value)
        for name, counts in other.counts.items():
            self.counts[name] = added(self.counts[name], counts) if name in self.counts else counts

    def mean(self, name: str) -> float | None:
        seconds = self.sums.get(f"{name}.seconds")
        return self.sums[name] / seconds if seconds else self.levels.get(name)

    def peak(self, name: str) -> float | None:
        return self.peaks.get(name, self.levels.get(name))


def counts_between(before: Sequence[float], after: Sequence[float]) -> Counts | None:
    """Of two cumulative histograms."""
    exact = list(map(sub, after, before))
    empty = exact.count(0.0)  # most buckets are below the new samples, or above them
    grown = [round(PARTS * count) for count in exact[empty : exact.index(exact[-1]) + 1]]
    if not grown or grown[-1] <= 0:
        return None
    first, last = grown.count(0), grown.index(grown[-1])
    return empty + first, list(map(sub, grown[first : last + 1], (0, *grown[first:last])))


def added(one: Counts, other: Counts) -> Counts:
    (first, counts), (second, more) = sorted((one, other))
    at = second - first
    counts = counts + [0] * (at + len(more) - len(counts))
    counts[at : at + len(more)] = map(add, counts[at : at + len(more)], more)
    return first, counts


def cumulative(counts: Counts, buckets: int) -> list[float]:
    first, some = counts
    running = [count / PARTS for count in accumulate(some)]
    return [0.0] * first + running + running[-1:] * (buckets - first - len(some))
