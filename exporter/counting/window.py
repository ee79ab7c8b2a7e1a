"""The ready-made gauges: rates and percentiles over the last window."""

from bisect import bisect_left
from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Sequence
from operator import add, sub
from typing import NamedTuple

from exporter.model import Distribution
from exporter.signals import health, kv, traffic
from exporter.signals.capacity import Objectives
from exporter.signals.declare import Key, Points

PERCENTILES = (50, 90, 95, 99)
_RATES: dict[Key, Key] = {
    (traffic.PREFILL_TOKENS, ("computed",)): (health.PREFILL_THROUGHPUT, ("computed",)),
    (traffic.PREFILL_TOKENS, ("cached",)): (health.PREFILL_THROUGHPUT, ("cached",)),
    (traffic.GENERATED_TOKENS, ()): (health.DECODE_THROUGHPUT, ()),
    (kv.TRANSFER_BYTES, ()): (health.TRANSFER_THROUGHPUT, ()),
}
_TTFT: Key = (traffic.TTFT, ())
_TPOT: Key = (traffic.TPOT, ())
_ITL: Key = (traffic.ITL, ())
_WHOLE: Key = (traffic.DURATION, ())
_KEPT = (*_RATES, _TTFT, _TPOT, _ITL, _WHOLE)


class WindowEnds(NamedTuple):
    """A worker's totals at the start of the window, and now."""

    seconds: float
    first: Points
    last: Points


class Window:
    """One worker's totals as they were at each recent poll."""

    def __init__(self, length: float, longest_gap: float) -> None:
        self._length, self._longest_gap = length, longest_gap
        self._past: deque[tuple[float, Points]] = deque()

    def add(self, now: float, totals: Points) -> None:
        past = self._past
        if past and now - past[-1][0] > self._length + self._longest_gap:
            past.clear()
        past.append((now, {key: totals[key] for key in _KEPT if key in totals}))
        # Keep the reading nearest to the window's start.
        while len(past) > 2 and (past[0][0] + past[1][0]) / 2 <= now - self._length:
            past.popleft()

    def ends(self) -> WindowEnds | None:
        if not self._past or self._past[-1][0] <= self._past[0][0]:
            return None
        (start, first), (end, last) = self._past[0], self._past[-1]
        return WindowEnds(end - start, first, last)


def _samples(windows: Iterable[WindowEnds]) -> dict[Key, list[float]]:
    """The cumulative counts of each latency in the window."""
    samples: dict[Key, list[float]] = {}
    for _, first, last in windows:
        for key, value in last.items():
            if (
                isinstance(value, Distribution)
                and (traffic.STANDS_IN_FOR.get(key[0]), ()) not in last
            ):
                new = list(value.cumulative)
                if isinstance(before := first.get(key), Distribution):
                    new = list(map(sub, new, before.cumulative))
                samples[key] = list(map(add, samples[key], new)) if key in samples else new
    return samples


def are_missed(windows: Iterable[WindowEnds], goal: Objectives) -> bool:
    """One slow request among many is not yet a miss: a window holds too few to tell."""
    for key, counts in _samples(windows).items():
        if key == _WHOLE:
            continue
        limit = goal.ttft_seconds if key == _TTFT else goal.tpot_seconds
        slow = counts[-1] - counts[bisect_left(key[0].bounds, limit)]
        if slow > max((1 - goal.share) * counts[-1], min(1.5, counts[-1] / 2), 0.5):
            return True
    return False


def ready_made(windows: Collection[WindowEnds]) -> Points:
    """Adds up the workers of one model."""
    rates: dict[Key, float] = defaultdict(float)
    for seconds, first, last in windows:
        for key, value in last.items():
            if isinstance(value, float):
                before = first.get(key)
                rates[_RATES[key]] += (
                    value - (before if isinstance(before, float) else 0)
                ) / seconds
    samples = _samples(windows)
    points: Points = dict(rates)
    for key, metric, basis in (
        (_TTFT, health.TTFT_PERCENTILE, ()),
        (_TPOT, health.TPOT_PERCENTILE, ("request",)),
        (_ITL, health.TPOT_PERCENTILE, ("token",)),
        (_WHOLE, health.DURATION_PERCENTILE, ()),
    ):
        if key in samples and samples[key][-1] >= 0.5:
            for percentile in PERCENTILES:
                value = quantile(percentile / 100, key[0].bounds, samples[key])
                points[metric, (str(percentile), *basis)] = value
    return points


def quantile(share: float, bounds: Sequence[float], cumulative: Sequence[float]) -> float:
    """As PromQL's histogram_quantile, so that the gauges agree with the dashboards."""
    rank = share * cumulative[-1]
    index = bisect_left(cumulative, rank)
    if index == len(bounds):
        return bounds[-1]
    low, below = (bounds[index - 1], cumulative[index - 1]) if index else (0.0, 0.0)
    return low + (bounds[index] - low) * (rank - below) / (cumulative[index] - below)
