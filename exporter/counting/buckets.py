"""How the samples of one source bucket divide among the grid cells that overlap it."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from functools import lru_cache
from itertools import compress, pairwise
from math import erfc, exp, inf, log, log1p, sqrt
from operator import mul, sub

# The overflow bucket is modelled as ending at this multiple of the highest bound.
OVERFLOW_REACH = 4.0
# Midpoints cannot represent a deviation below this share of a piece's width.
NARROW = 0.5
TILT_STEPS = 5
TILT_TOLERANCE = 0.05


class SourceBucket:
    """A source bucket, cut into pieces at the grid's bounds. Shared, so never modified."""

    def __init__(self, low: float, high: float, grid: tuple[float, ...]) -> None:
        self.low, self.high = low, high
        inner = grid[bisect_right(grid, low) : bisect_left(grid, high)]
        self.edges = (low, *inner, high)
        self.first_cell = bisect_left(grid, self.edges[1])
        self.middles = [(a + b) / 2 for a, b in pairwise(self.edges)]
        self.squares = [(a * a + a * b + b * b) / 3 for a, b in pairwise(self.edges)]
        self.log_middles = [log(x) if x else -inf for x in self.middles]
        self.log_width = log1p((high - low) / low) if 0 < low < high else inf
        self.log_edges = [log(x / (low or high)) if x else -inf for x in self.edges]

    def piece(self, value: float) -> int:
        return bisect_left(self.edges, value, 1, len(self.middles)) - 1

    def moments(self, weights: list[float]) -> tuple[float, float]:
        mass = sum(weights)
        mean = sum(map(mul, weights, self.middles)) / mass
        variance = sum(map(mul, weights, self.squares)) / mass - mean * mean
        return mean, max(variance, 1e-12 * mean * mean)

    def fit(
        self, prior: list[float], mean: float, deviation: float, pull: float, squeeze: float
    ) -> list[float]:
        """Reshape `prior` to have about this mean and deviation.

        `pull` and `squeeze` are precisions that draw it towards the mean, in the value and in
        its logarithm. Tilting in the logarithm turns a log-normal into another log-normal.
        """
        if len(prior) == 1:
            return prior
        piece = self.piece(mean)
        if deviation < NARROW * (self.edges[piece + 1] - self.edges[piece]):
            return normal_masses([(edge - mean) / deviation for edge in self.edges])
        # No tilt moves the mean as far as an outer midpoint.
        x = self.middles
        mean = min(max(mean, 0.9 * x[0] + 0.1 * x[1]), 0.9 * x[-1] + 0.1 * x[-2])
        log_mean = log(mean)
        gaps = [middle - mean for middle in x]
        logs = [middle - log_mean for middle in self.log_middles]
        weights = [
            weight * exp(-0.5 * (pull * gap * gap + squeeze * u * u)) + 1e-100
            for weight, gap, u in zip(prior, gaps, logs, strict=True)
        ]
        limit = min(2 * mean / deviation, 100 / (logs[-1] - logs[0] + 1e-9))
        for _ in range(TILT_STEPS):
            mass = sum(weights)
            moments = list(map(mul, weights, gaps))
            miss = sum(moments) / mass
            if abs(miss) < TILT_TOLERANCE * deviation:
                break
            slope = (sum(map(mul, moments, logs)) - miss * sum(map(mul, weights, logs))) / mass
            step = -miss / max(slope, abs(miss) / limit)
            weights = [weight * exp(step * u) for weight, u in zip(weights, logs, strict=True)]
        return weights


def normal_masses(scores: list[float]) -> list[float]:
    """Positive weights in proportion to the normal probability between ascending scores."""
    below = [erfc(score * -sqrt(0.5)) for score in scores]
    return [mass if mass > 1e-60 else 1e-60 for mass in map(sub, below[1:], below)]


@lru_cache(maxsize=64)
def source_buckets(source: tuple[float, ...], grid: tuple[float, ...]) -> tuple[SourceBucket, ...]:
    top = OVERFLOW_REACH * max((0.0, *source, *grid)) or 1.0
    edges = [max(edge, 0.0) for edge in (0.0, *source, top)]
    return tuple(SourceBucket(low, high, grid) for low, high in pairwise(edges))


def is_finer(grid: tuple[float, ...], source: tuple[float, ...]) -> bool:
    """Whether the grid cuts any of the source's buckets. If not, there is nothing to estimate."""
    return any(len(span.middles) > 1 for span in source_buckets(source, grid))


class EvenSpreader:
    """Spreads each bucket's samples evenly, so percentiles are as SGLang's own buckets give."""

    def __init__(self, source: tuple[float, ...], grid: tuple[float, ...]) -> None:
        self._spans, self._cells = source_buckets(source, grid), len(grid) + 1

    def place(self, counts: Sequence[float], total: float) -> list[float]:
        cells = [0.0] * self._cells
        for span, count in compress(zip(self._spans, counts, strict=True), counts):
            dealt, width = 0.0, span.high - span.low
            for cell, edge in enumerate(span.edges[1:], span.first_cell):
                # In 256ths, which add up exactly in floats.
                reached = (
                    count * (edge - span.low) / width * 256 // 1 / 256
                    if edge < span.high
                    else count
                )
                cells[cell], dealt = cells[cell] + reached - dealt, reached
        return cells
