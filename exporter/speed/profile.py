"""How long a launch's steps take at each load, and how two launches compare where both have run.

A step's size is its batch, or the tokens of a prefill step. Sizes, contexts and times are kept as
logarithms, so that a ratio is a difference.
"""

from dataclasses import dataclass, field
from itertools import product
from math import exp, log, sqrt
from typing import NamedTuple

from exporter.speed.timers import Timers

SIZE_CELL, CONTEXT_CELL = log(1.15), log(1.3)
FEW_STEPS = {"decode": 10, "prefill": 3}  # in a poll
FEW_POLLS = 12  # of each launch, at loads that the other has run too
MOST_POLLS, MOST_CELLS = 500, 200  # of a cell, beyond which its old ones fade, and of a profile
DEVIATIONS = 3.0  # polls that follow one another are alike, and a verdict is made many times
LEAST_DOUBT = 0.015


class StepSample(NamedTuple):
    """The mean step of one poll."""

    size: float
    context: float
    seconds: float  # of a decode step, for each token that it gives a request
    speculates: bool = False


def samples_of(grown: Timers, context: float, prompt: float) -> dict[str, StepSample]:
    """By phase. A `prompt` of 0 leaves prefill out."""
    found = {}
    if grown.steps >= FEW_STEPS["decode"] and min(grown.requests, grown.seconds, context) > 0:
        gain = max(grown.tokens / grown.requests, 1.0)
        seconds = grown.seconds / grown.steps / gain
        found["decode"] = StepSample(grown.requests / grown.steps, context, seconds, gain > 1.05)
    steps, tokens, seconds = grown[-3:]
    if steps >= FEW_STEPS["prefill"] and min(tokens, seconds, prompt) > 0:
        found["prefill"] = StepSample(tokens / steps, prompt, seconds / steps)
    return found


class Cell(NamedTuple):
    """Means over polls of like load."""

    polls: float
    size: float
    context: float
    time: float
    square: float  # of the time


class Estimate(NamedTuple):
    ratio: float
    low: float
    high: float


@dataclass
class Profile:
    """Of one phase. It is stored."""

    cells: dict[tuple[int, int], Cell] = field(default_factory=dict)  # the latest is last
    speculates: bool = False

    def add(self, sample: StepSample) -> None:
        size, context, time = map(log, sample[:3])
        key = round(size / SIZE_CELL), round(context / CONTEXT_CELL)
        polls, *means = self.cells.pop(key, (0.0,) * len(Cell._fields))
        polls = min(polls + 1, MOST_POLLS)
        pairs = zip(means, (size, context, time, time * time), strict=True)
        self.cells[key] = Cell(polls, *(mean + (new - mean) / polls for mean, new in pairs))
        if len(self.cells) > MOST_CELLS:
            del self.cells[next(iter(self.cells))]
        self.speculates |= sample.speculates

    @property
    def polls(self) -> float:
        return sum(cell.polls for cell in self.cells.values())


class _Pair(NamedTuple):
    """Two cells of nearly one load, and by how much the new one is above the old."""

    weight: float
    size: float
    context: float
    time: float


def compare(old: Profile, new: Profile) -> Estimate | None:
    """None until both have run enough at like loads."""
    pairs: list[_Pair] = []
    olds: set[Cell] = set()
    news: set[Cell] = set()
    for (row, column), cell in new.cells.items():
        keys = product(range(row - 1, row + 2), range(column - 1, column + 2))
        near = [old.cells[key] for key in keys if key in old.cells]
        polls = sum(each.polls for each in near)
        for each in near:
            weight = cell.polls * each.polls / (cell.polls + polls)
            pairs.append(_Pair(weight, *(a - b for a, b in zip(cell[1:4], each[1:4], strict=True))))
            olds.add(each)
            news.add(cell)
    counts = [sum(cell.polls for cell in cells) for cells in (olds, news)]
    if min(counts) < FEW_POLLS:
        return None
    whole = sum(pair.weight for pair in pairs)
    size, context, time = (sum(p.weight * p[n] for p in pairs) / whole for n in (1, 2, 3))
    slope = _slope(old, new)
    # What is left of the difference in load could explain this much.
    by_load = 0.15 * abs(size) + 0.15 * abs(context)
    effect = time - slope * size
    between = sum(p.weight * (p.time - slope * p.size - effect) ** 2 for p in pairs) / whole
    within = sum(c.polls * (c.square - c.time**2) for c in olds | news) / sum(counts)
    scatter = max(between / 2, within, 0.0)
    doubt = DEVIATIONS * sqrt(scatter * sum(1 / count for count in counts)) + by_load
    doubt = max(doubt, LEAST_DOUBT)
    return Estimate(exp(effect), exp(effect - doubt), exp(effect + doubt))


def _slope(*profiles: Profile) -> float:
    """How a step's time grows with its size, within a launch."""
    product_sum = square_sum = 0.0
    for profile in profiles:
        cells = profile.cells.values()
        mean = sum(cell.polls * cell.size for cell in cells) / profile.polls
        product_sum += sum(cell.polls * (cell.size - mean) * cell.time for cell in cells)
        square_sum += sum(cell.polls * (cell.size - mean) ** 2 for cell in cells)
    return min(max(product_sum / square_sum, 0.0), 1.0) if square_sum > 1e-6 else 0.5
