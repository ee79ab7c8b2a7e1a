"""How far `histogram_quantile` lands from the truth, on our grid and on SGLang's buckets."""

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from itertools import accumulate, product
from random import Random
from statistics import fmean

from exporter.counting.placement import BucketRefiner
from exporter.counting.window import quantile
from exporter.signals.bounds import TTFT
from tests.support.captures import NAMES, capture

Bounds = tuple[float, ...]
Polls = Sequence[Sequence[float]]
# Draws one sample, with a median near 1, at a time given in seconds.
Shape = Callable[[Random, float], float]

POLL_SECONDS = 5
TIMED_CAPTURES = [name for name in NAMES if any(r["ttft"] for r in capture(name).requests)]
WINDOW_SECONDS = (60, 300)
QUANTILES = (0.5, 0.9, 0.99)
MEDIANS = (0.03, 0.07, 0.15, 0.33, 0.7, 1.5, 3.4, 8.0)
RATES = (0.5, 2.0, 10.0, 50.0)
SGLANG_TTFT: Bounds = (0.1, 0.2, 0.4, 0.6, 0.8, 1, 2, 4, 6, 8, 10, 20, 40, 60, 80, 100, 200, 400)
SHAPES: dict[str, Shape] = {
    "log-normal": lambda rng, _: rng.lognormvariate(0, 0.6),
    "gamma": lambda rng, _: rng.gammavariate(3, 1 / 2.674),
    "two-peaked": lambda rng, _: rng.lognormvariate(0, 0.2) * (0.9 if rng.random() < 0.7 else 5),
    "nearly constant": lambda rng, _: rng.lognormvariate(0, 0.03),
    "shifting": lambda rng, t: rng.lognormvariate(0.7 * math.sin(t / 40), 0.35),
}
# None of the estimator's constants was chosen with these in view.
OTHER_SHAPES: dict[str, Shape] = {
    "beta": lambda rng, _: 3.8 * rng.betavariate(2, 5),
    "half-normal": lambda rng, _: abs(rng.gauss(0, 1.48)),
    "cache hit or miss": lambda rng, _: rng.gammavariate(9, 0.02 if rng.random() < 0.4 else 0.16),
    "saw-tooth queue": lambda rng, t: 0.3 + t % 90 / 70 + rng.expovariate(10),
}


def simulate(shape: Shape, median: float, rate: float, seed: str, seconds: int = 600) -> Polls:
    """The new samples of each poll, from Poisson arrivals."""
    rng = Random(seed)
    polls: list[list[float]] = [[] for _ in range(seconds // POLL_SECONDS)]
    now = 0.0
    while (now := now + rng.expovariate(rate)) < len(polls) * POLL_SECONDS:
        polls[int(now // POLL_SECONDS)].append(median * shape(rng, now))
    return polls


def bucket_counts(bounds: Bounds, samples: Sequence[float]) -> list[float]:
    counts = [0.0] * (len(bounds) + 1)
    for sample in samples:
        counts[bisect_left(bounds, sample)] += 1
    return counts


def mean_error(polls: Polls, bounds: Bounds, histograms: Polls) -> float:
    """Mean relative error over the quantiles and windows, each window length weighing the same."""
    by_length = []
    for seconds in WINDOW_SECONDS:
        length = seconds // POLL_SECONDS
        errors = []
        for start in range(0, len(polls), length):
            window = slice(start, start + length)
            samples = sorted(sample for poll in polls[window] for sample in poll)
            if not samples:
                continue
            counts = list(accumulate(map(sum, zip(*histograms[window], strict=True))))
            for share in QUANTILES:
                # Nearest rank is what `histogram_quantile` tends to as buckets get finer.
                truth = samples[math.ceil(share * len(samples)) - 1]
                errors.append(abs(quantile(share, bounds, counts) / truth - 1))
        by_length.append(fmean(errors))
    return fmean(by_length)


def compare(polls: Polls, source: Bounds = SGLANG_TTFT, grid: Bounds = TTFT) -> tuple[float, float]:
    """The mean error on SGLang's buckets, then on ours, starting from a new `BucketRefiner`."""
    placer = BucketRefiner(source, grid)
    coarse = [bucket_counts(source, poll) for poll in polls]
    fine = [
        placer.place(counts, sum(poll)) if poll else [0.0] * (len(grid) + 1)
        for counts, poll in zip(coarse, polls, strict=True)
    ]
    return mean_error(polls, source, coarse), mean_error(polls, grid, fine)


def shape_errors(name: str, shape: Shape, seed: int = 0) -> list[tuple[float, float]]:
    """The result of `compare` for every median and rate."""
    return [
        compare(simulate(shape, median, rate, f"{seed} {name} {median} {rate}"))
        for median, rate in product(MEDIANS, RATES)
    ]


def capture_errors(name: str) -> list[tuple[float, float]]:
    """The same for a capture's client TTFTs, polled at five different phases."""
    seen = [(r["start"] + r["ttft"], r["ttft"]) for r in capture(name).requests if r["ttft"]]
    first, last = min(seen)[0], max(seen)[0]
    cases = []
    for phase in range(POLL_SECONDS):
        polls: list[list[float]] = [[] for _ in range(int(last - first) // POLL_SECONDS + 2)]
        for at, ttft in seen:
            polls[int(at - first + phase) // POLL_SECONDS].append(ttft)
        cases.append(compare(polls))
    return cases


def table_row(name: str, cases: Sequence[tuple[float, float]]) -> str:
    theirs, ours = (fmean(column) for column in zip(*cases, strict=True))
    worse = sum(fine > coarse for coarse, fine in cases)
    return f"{name:<22}{theirs:>8.1%}{ours:>8.1%}{ours / theirs:>8.2f}{worse:>8}/{len(cases)}"


def main() -> None:
    print(f"{'shape':<22}{'SGLang':>8}{'ours':>8}{'ratio':>8}  cases worse")
    every_case = []
    for name, shape in SHAPES.items():
        cases = shape_errors(name, shape)
        every_case += cases
        print(table_row(name, cases))
    print(table_row("overall", every_case))
    for name, shape in OTHER_SHAPES.items():
        print(table_row(name, shape_errors(name, shape)))
    for name in TIMED_CAPTURES:
        print(table_row(name, capture_errors(name)))


if __name__ == "__main__":
    main()
