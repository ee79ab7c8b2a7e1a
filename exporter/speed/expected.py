"""Tells load from fault: how long a worker's steps should have taken, by a yardstick of others.

A yardstick says little about loads far from its own. So each guess comes with the most that the
load alone could explain, and only a step beyond that is called slow.
"""

from math import log, sqrt
from typing import NamedTuple

from exporter.speed.fitting import prefill_time
from exporter.speed.work import Work

FEW_POLLS, FEW_STEPS, FEW_PREFILLS = 4, 100, 10
SCATTER = 1.08  # of a window's mean step
MIXED = 1.3  # of a prefill step beside decode steps, as overlap mixes the two timers


class StepCheck(NamedTuple):
    """Seconds, of a mean step."""

    measured: float
    expected: float
    most: float

    @property
    def ratio(self) -> float:
        return self.measured / self.expected

    @property
    def is_slow(self) -> bool:
        return self.measured > SCATTER * self.most

    @property
    def is_close(self) -> bool:
        """The loads are near enough for the ratio to mean something."""
        return self.is_slow or self.most < 1.25 * self.expected


def _allowance(ratio: float, power: float) -> float:
    """The farther from what was seen, the more a step's time may have bent upwards."""
    return float(ratio ** min(power + 0.13 * log(ratio), 1.0)) if ratio > 1 else 1.0


def _longer(yardstick: Work, now: Work) -> float:
    """Contexts. The KV pool tells at once, but holds a shared prefix only once."""
    held, asked = (
        (now.per(*pair) / usual if (usual := yardstick.per(*pair)) else 0.0)
        for pair in (("held", "running"), ("context", "context_n"))
    )
    return min(held, asked) if held and asked > 1.1 else max(min(held, 1.0), asked) or 1.0


def decode_check(yardstick: Work, now: Work) -> StepCheck | None:
    if yardstick["step_polls"] < FEW_POLLS or min(yardstick["steps"], now["steps"]) < FEW_STEPS:
        return None
    batch, step, polls = yardstick.batch, yardstick.step, yardstick["step_polls"]
    spread = yardstick.per("batch_batch", "steps") - batch**2
    steepest, slope, doubt = step / batch, 0.0, step / batch
    if spread > 1e-6 * batch**2:
        slope = (yardstick.per("batch_step", "steps") - batch * step) / spread
        scatter = max(yardstick.per("step_step", "steps") - step**2 - slope**2 * spread, 0.0)
        doubt = min(2 * sqrt(scatter / spread / (polls - 2)), steepest)
    slope = steepest / 3 if doubt >= steepest / 2 else min(max(slope, 0.0), steepest)
    more = now.batch - batch
    bound = min(slope + doubt, steepest) if more > 0 else max(slope - doubt, 0.0)
    expected = step + slope * more
    larger, longer = now.batch / batch, _longer(yardstick, now)
    # All that grows with the batch may grow with its contexts too.
    by_line = step + bound * more + min(slope + doubt, steepest) * now.batch * max(longer - 1, 0.0)
    by_bend = step * _allowance(larger, 0.15) * _allowance(longer, 0.3) if more > 0 else 0.0
    return StepCheck(now.step, expected, max(by_line * _allowance(larger, 0.0), by_bend))


def prefill_check(yardstick: Work, now: Work) -> StepCheck | None:
    time, sums = prefill_time(yardstick.prefill), now.prefill
    if time is None or min(sums.steps, yardstick.prefill.steps) < FEW_PREFILLS:
        return None
    tokens = sums.tokens / sums.steps
    expected = time.fixed + time.each * tokens
    most = expected + time.doubt * abs(tokens - time.usual)
    most *= _allowance(tokens / time.usual, 0.0) * _allowance(_longer(yardstick, now), 0.1)
    return StepCheck(sums.seconds / sums.steps, expected, most * (1 + 1 / sqrt(sums.steps)))


def checks(yardstick: Work, now: Work) -> dict[str, StepCheck]:
    """By phase, for those that both have run."""
    found = {"decode": decode_check(yardstick, now), "prefill": prefill_check(yardstick, now)}
    if (prefill := found["prefill"]) and found["decode"]:
        found["prefill"] = prefill._replace(most=MIXED * prefill.most)
    return {phase: check for phase, check in found.items() if check}
