"""Finds the time in which a command sent traffic, more exactly than the polls that saw it.

A step in the middle of the traffic counts whole. A step at either end counts by its share of the
work that a middle step does. Work is the time in SGLang's steps or, without that, the tokens.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from math import sqrt
from statistics import fmean, stdev
from typing import NamedTuple

from exporter.report.period import Period, Samples
from exporter.signals.figures import STEP_TIMES

LINES = ("requests", "computed", "generated", *STEP_TIMES)
# A pause is no part of the traffic if it is as long as this many mean gaps between requests.
LONG_PAUSE = 6
# By which share of its length the time of a step at an end can be wrong
DOUBT_IF_TIMED, DOUBT = 0.1, 0.3


@dataclass(frozen=True)
class TrafficTime:
    """It is stored in runs."""

    seconds: float  # without long pauses
    doubt: float  # of those, as a share
    scatter: float  # by which share another draw of such requests could change the throughput


class _Step(NamedTuple):
    end: float
    seconds: float
    rates: Mapping[str, float]

    def __call__(self, *names: str) -> float:
        return sum(self.rates.get(name, 0.0) for name in names)

    @property
    def is_busy(self) -> bool:
        """A health probe takes a step and a prompt token, and is no request."""
        return self("requests", "generated") > 0 or self("computed") * self.seconds > 5


def traffic_in(
    lines: Mapping[str, Samples], step: float, command: Period
) -> tuple[TrafficTime, Period] | None:
    """`lines` has rates. Also gives the whole steps that hold the traffic."""
    bursts = list(_bursts(_steps(lines, step, command)))
    if not bursts:
        return None
    middle = [each for burst in bursts for each in burst[1:-1]]
    is_timed = all(any(each(*STEP_TIMES) for each in burst) for burst in bursts)
    every = [each for burst in bursts for each in burst]
    times = [_times(burst, middle, every, is_timed) for burst in bursts]
    seconds = min(sum(map(sum, times)), command.seconds)
    doubt = (DOUBT_IF_TIMED if is_timed else DOUBT) * step * sqrt(2 * len(bursts)) / seconds
    rates = [each("generated") for each in middle]
    scatter = 2 * stdev(rates) / sqrt(len(rates)) / fmean(rates) if any(rates[1:]) else doubt
    first, last = every[0], every[-1]
    found = TrafficTime(seconds, doubt, scatter)
    return found, Period(int(first.end - first.seconds), int(last.end) + 1)


def _steps(lines: Mapping[str, Samples], step: float, command: Period) -> list[_Step]:
    rates: dict[float, dict[str, float]] = {}
    for name in LINES:
        for at, rate in lines.get(name, ()):
            rates.setdefault(at, {})[name] = rate
    steps, before = [], 0.0
    for at in sorted(rates):
        steps.append(_Step(at, at - before if at - before < 1.5 * step else step, rates[at]))
        before = at
    return [each for each in steps if each.end > command.start]


def _bursts(steps: Sequence[_Step]) -> Iterator[list[_Step]]:
    busy = [number for number, each in enumerate(steps) if each.is_busy]
    if not busy:
        return
    rate, first = fmean(steps[number]("requests") for number in busy), busy[0]
    for last, following in pairwise(busy):
        if rate * sum(each.seconds for each in steps[last + 1 : following]) >= LONG_PAUSE:
            yield list(steps[first : last + 1])
            first = following
    yield list(steps[first : busy[-1] + 1])


def _times(
    burst: Sequence[_Step], middle: Sequence[_Step], every: Sequence[_Step], is_timed: bool
) -> list[float]:
    """The seconds that each of its steps counts for."""

    def share(step: _Step, *names: str) -> float:
        if middle:
            usual = fmean(each(*names) for each in middle)
        else:
            usual = max(*(each(*names) for each in every), float(is_timed))
        return min(step(*names) / usual, 1.0) if usual else 0.0

    def counted(step: _Step) -> float:
        if is_timed:
            return step.seconds * max(share(step, *STEP_TIMES), 0.01)
        tokens = "generated" if any(each("generated") for each in every) else "computed"
        return step.seconds * max(share(step, tokens), share(step, "requests") / 2, 0.01)

    times = [each.seconds for each in burst]
    times[0], times[-1] = counted(burst[0]), counted(burst[-1])
    # A benchmark's single warm-up request comes a moment before the rest.
    if len(burst) > 3 and times[0] < burst[0].seconds / 2 and is_timed:
        times[1] = counted(burst[1])
    return times
