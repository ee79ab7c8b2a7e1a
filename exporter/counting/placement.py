"""Estimates where, inside their coarse buckets, the new samples of each poll lie.

Recent counts give a smooth prior. The sums, poll after poll, teach each bucket's inner mean and
spread. What the current sum leaves unexplained is shared among the buckets by their variance.
"""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, compress
from math import exp, log, sqrt
from statistics import NormalDist
from typing import NamedTuple

from exporter.counting.buckets import SourceBucket, normal_masses, source_buckets

# Powers of two add up exactly in floats.
STEPS_PER_SAMPLE = 256
# Successive multiples of this cover [0, 1) evenly, so rounding favours no cell.
GOLDEN = (sqrt(5) - 1) / 2
# A poll's sum is the difference of two large floats.
SUM_SLACK = 1e-6

COUNT_MEMORY = 0.9
# Priors are costly, so they are kept until this share of the recent samples is newer.
STALE = 0.35
# Samples imagined beyond each end, which keeps normal scores finite.
PSEUDO_COUNT = 0.3
# Normal scores per unit of log value, where the counts do not tell.
DEFAULT_SLOPE = 2.25
# Samples above the first bucket at which their slope counts as much as the default.
SLOPE_SAMPLES = 10.0
# Variance of a bucket's true mean about the prior's, as a share of the prior's variance.
MEAN_DOUBT = 0.2
OPEN_MEAN_DOUBT = 1.0
# Share of that variance which returns with each poll, since workloads move.
DRIFT = 0.05
# A squared normal score above this is taken as a change of workload.
SURPRISE = 9.0
# An open-ended bucket is learned afresh when its mean moves by this factor.
JUMP = 6.0
SPREAD_MEMORY = 0.93
# Log-likelihood ratio at which a narrow spread is half believed.
SPREAD_EVIDENCE = 1.2

_score = NormalDist().inv_cdf


class _Prior(NamedTuple):
    weights: list[float]
    mean: float
    variance: float
    mean_variance: float


@dataclass(slots=True)
class _Belief:
    """What past sums say about one bucket."""

    mean: float
    prior_mean: float
    # Variance of `mean`, as a share of what it is before any sum is seen.
    doubt: float = 1.0
    # Variance of the samples, as a share of the prior's.
    spread: float = 1.0
    spread_sum: float = 0.0
    spread_polls: float = 0.0

    def follow(self, prior_mean: float) -> None:
        """Move with the prior, to the extent that sums have not settled the mean."""
        self.mean += self.doubt * (prior_mean - self.prior_mean)
        self.prior_mean = prior_mean
        self.doubt += DRIFT * self.spread * (1 - self.doubt)

    def learn_spread(self, surprise: float, share: float) -> None:
        """`share` is the part of the sum's variance that this bucket's samples account for."""
        keep = SPREAD_MEMORY**share
        seen = min(surprise, SURPRISE) * self.spread
        self.spread_sum = self.spread_sum * keep + share * seen
        self.spread_polls = self.spread_polls * keep + share
        ratio = min(max(self.spread_sum / self.spread_polls, 1e-3), 1.0)
        # Sums are noisy, so the prior's spread stands until they clearly contradict it.
        evidence = self.spread_polls / 2 * (ratio - 1 - log(ratio))
        self.spread = 1 - (1 - ratio) / (1 + exp(3 * (SPREAD_EVIDENCE - evidence)))


class BucketRefiner:
    """Moves one histogram's new samples from the `source` bounds onto the `grid` bounds."""

    def __init__(self, source: tuple[float, ...], grid: tuple[float, ...]) -> None:
        self._grid = grid
        self._spans = source_buckets(source, grid)
        self._recent = [0.0] * len(self._spans)
        self._beliefs: dict[int, _Belief] = {}
        self._priors: dict[int, _Prior] = {}
        self._newer = 0.0
        self._dither = 0.5

    def place(self, counts: Sequence[float], total: float) -> list[float]:
        """Counts per grid cell, from counts per source bucket (not cumulative) and their sum."""
        cells = [0.0] * (len(self._grid) + 1)
        self._recent = [r * COUNT_MEMORY + n for r, n in zip(self._recent, counts, strict=True)]
        occupied = {}
        least = most = 0.0
        for index, count in compress(enumerate(counts), counts):
            span = self._spans[index]
            if span.low == span.high or count < 1 / STEPS_PER_SAMPLE:  # nothing to divide
                cells[span.first_cell] += count
                total -= count * span.high
            else:
                occupied[index] = count
                least += count * span.low
                most += count * span.high
        if total == 0 and occupied == {0: 1}:
            cells[bisect_left(self._grid, 0.0)] += occupied.pop(0)
        if not occupied:
            return cells

        possible = least * (1 - SUM_SLACK) < total <= most * (1 + SUM_SLACK)
        if possible:
            self._locate(occupied, total, least)
        self._refresh_priors(occupied)
        if possible:
            weights = self._posteriors(occupied, total)
        else:
            weights = {index: self._priors[index].weights for index in occupied}
            if (overflow := len(counts) - 1) in occupied and total > most:
                weights[overflow] = [0.0] * (len(weights[overflow]) - 1) + [1.0]

        lone = sum(occupied.values()) == 1 and possible
        self._dither = (self._dither + GOLDEN) % 1
        for index, count in occupied.items():
            span = self._spans[index]
            if lone:
                cells[span.first_cell + span.piece(total)] += 1
            else:
                self._deal(count, weights[index], cells, span.first_cell)
        return cells

    def _deal(self, count: float, weights: list[float], cells: list[float], cell: int) -> None:
        """Add exactly `count` to `cells`, in whole steps, starting at `cell`."""
        running = list(accumulate(weights))
        scale, dither, dealt = count * STEPS_PER_SAMPLE / running.pop(), self._dither, 0.0
        for weight in running:
            reached = (weight * scale + dither) // 1 / STEPS_PER_SAMPLE
            if reached >= count:
                break
            cells[cell] += reached - dealt
            cell, dealt = cell + 1, reached
        cells[cell] += count - dealt

    def _locate(self, occupied: dict[int, float], total: float, least: float) -> None:
        """Find the scale of an open-ended bucket, which may be far from its only bound."""
        index = max(occupied)
        if self._is_open(index):
            span, belief = self._spans[index], self._beliefs.get(index)
            mean = _inside(span, span.low + (total - least) / occupied[index])
            if belief is None or not 1 / JUMP < mean / belief.mean < JUMP:
                self._beliefs[index] = _Belief(mean, mean)
                self._priors.pop(index, None)

    def _refresh_priors(self, occupied: dict[int, float]) -> None:
        """Interpolate recent counts as normal score against log value, exact for log-normals."""
        self._newer = self._newer * COUNT_MEMORY + sum(occupied.values())
        if self._newer > STALE * sum(self._recent):
            self._priors, self._newer = {}, 0.0
        missing = occupied.keys() - self._priors.keys()
        if not missing:
            return
        below = list(accumulate(self._recent, initial=PSEUDO_COUNT))
        whole = below[-1] + PSEUDO_COUNT + 1e-12 * below[-1]
        # Only the buckets in `missing` and their neighbours are needed.
        near = range(max(min(missing) - 1, 0), min(max(missing) + 3, len(below)))
        scores = {index: _score(below[index] / whole) for index in near}
        # Padded, so that bucket i has slope i + 1. Open-ended buckets have no slope of their own.
        slopes = [0.0] * (len(below) + 1)
        for index, span in zip(near[:-1], self._spans[near.start : -1], strict=False):
            slopes[index + 1] = (scores[index + 1] - scores[index]) / span.log_width

        for index in missing:
            span, start, end = self._spans[index], scores[index], scores[index + 1]
            before, own, after = slopes[index : index + 3]
            if self._is_open(index):
                slope, score = DEFAULT_SLOPE, start if span.low else end
                beyond = below[-1] - below[index + 1]
                if after:
                    slope += (after - slope) * beyond / (beyond + SLOPE_SAMPLES)
                if index in self._beliefs and beyond < 1:
                    # Counts cannot say how far beyond the bound the samples lie; the mean can.
                    mean = self._beliefs[index].mean
                    implied = slope * log((span.low or span.high) / mean) + 0.5 / slope
                    score = min(score, implied) if span.low else max(score, implied)
                curve = [score + slope * t for t in span.log_edges]
            else:
                # A cubic whose end slopes are harmonic means is monotone.
                left = own if self._is_open(index - 1) else 2 * own * before / (own + before + 1e-9)
                right = own if self._is_open(index + 1) else 2 * own * after / (own + after + 1e-9)
                square = (3 * own - 2 * left - right) / span.log_width
                cube = (left + right - 2 * own) / span.log_width**2
                curve = [start + t * (left + t * (square + t * cube)) for t in span.log_edges]
            weights = normal_masses(curve)
            mean, variance = span.moments(weights)
            doubt = OPEN_MEAN_DOUBT if self._is_open(index) else MEAN_DOUBT
            self._priors[index] = _Prior(weights, mean, variance, doubt * variance)

    def _is_open(self, index: int) -> bool:
        return index == len(self._spans) - 1 or not self._spans[index].low

    def _posteriors(self, occupied: dict[int, float], total: float) -> dict[int, list[float]]:
        """One Kalman step on the buckets' means, with the sum as the measurement."""
        rows = []
        miss, noise, doubt_unit, doubt = total, 0.0, 0.0, 0.0
        for index, count in occupied.items():
            prior, mean, variance, unit = self._priors[index]
            belief = self._beliefs.get(index)
            if belief is None:
                belief = self._beliefs[index] = _Belief(mean, mean)
            belief.follow(mean)
            miss -= count * belief.mean
            noise += count * variance * belief.spread
            doubt_unit += count * count * unit
            doubt += count * count * unit * belief.doubt
            rows.append((index, count, belief, prior, variance, unit))
        surprise = miss * miss / (noise + doubt)
        reopened = (miss * miss - noise - doubt) / doubt_unit if surprise > SURPRISE else 0.0
        sum_variance = noise + doubt + reopened * doubt_unit

        posteriors = {}
        for index, count, belief, prior, variance, unit in rows:
            span = self._spans[index]
            belief.doubt += reopened
            scatter, unsure = variance * belief.spread, unit * belief.doubt
            # One sample's variance, its covariance with the sum, and the other samples' variance.
            own, shared = scatter + unsure, scatter + count * unsure
            others = max(sum_variance - 2 * shared + own, 1e-9 * sum_variance)
            mean = _inside(span, belief.mean + miss * shared / sum_variance)
            deviation = sqrt(max(own - shared * shared / sum_variance, 1e-12 * mean * mean))
            squeeze = (1 / scatter - 1 / variance) * mean * mean
            posteriors[index] = span.fit(prior, mean, deviation, 1 / others, squeeze)

            gain = count * unsure / sum_variance
            belief.mean = _inside(span, belief.mean + gain * miss)
            belief.doubt = min(belief.doubt * max(1 - count * gain, 0.0), 1.0)
            belief.learn_spread(surprise, count * scatter / sum_variance)
        return posteriors


def _inside(span: SourceBucket, value: float) -> float:
    if span.middles[0] < value < span.high:
        return value
    return min(max(value, span.low, 1e-3 * span.edges[1]), span.high)
