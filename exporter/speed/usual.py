"""What is usual for a model, and whether some recent blocks of time depart from it."""

from collections.abc import Sequence
from math import exp, log, sqrt
from typing import NamedTuple

from exporter.speed.work import Work

MEMORY = 86400.0  # seconds of work. It is long, so that a slow drift stands out too
LEAST_SECONDS, LEAST_REQUESTS = 80.0, 50
# Standard deviations. A day has thousands of windows, so a slowdown needs two signs: a latency
# that is LIKELY to have risen, and a cause that is SURE. Without a cause, it needs far more.
LIKELY, SURE, BY_ITSELF = 3.0, 4.5, 8.0


class Quotient(NamedTuple):
    """A figure of a model's blocks, with the least by which it varies for one request."""

    over: str
    under: str
    scatter: float


QUOTIENTS = {
    "ttft": Quotient("first", "first_n", 0.4),
    "tpot": Quotient("later", "later_n", 0.12),
    "rate": Quotient("arrived", "worker_seconds", 1.0),
    "prompt": Quotient("prompts", "prompts_n", 0.3),
    "misses": Quotient("computed", "prompts", 0.25),
    "output": Quotient("output", "output_n", 0.3),
}


class Departure(NamedTuple):
    usual: float
    now: float
    chance: float  # the standard deviation of `growth`, if nothing has changed

    @property
    def growth(self) -> float:
        """As a logarithm."""
        return log(self.now / self.usual)

    def exceeds(self, deviations: float, least: float) -> bool:
        return self.growth > max(deviations * self.chance, log(least))


def learn(usual: Work, block: Work, before: Work | None) -> None:
    """Scatter is taken from one block to the next, so that a day's tide is not chance."""
    fade(usual, block["seconds"]).add(block)
    for name, (over, under, _) in QUOTIENTS.items() if before else ():
        assert before
        one, other = block.per(over, under), before.per(over, under)
        if one > 0 and other > 0 and min(block["requests"], before["requests"]) > 0:
            weight = 1 / block["requests"] + 1 / before["requests"]
            usual.add({f"{name}_jumps": log(one / other) ** 2 / weight, f"{name}_jumps_n": 1})


def fade(usual: Work, seconds: float) -> Work:
    return usual.add(usual, exp(-seconds / MEMORY) - 1)


def is_known(usual: Work) -> bool:
    return usual["seconds"] >= LEAST_SECONDS and usual["requests"] >= LEAST_REQUESTS


def departure(usual: Work, now: Work, name: str) -> Departure | None:
    over, under, least = QUOTIENTS[name]
    before, after = usual.per(over, under), now.per(over, under)
    count = now["requests"] if name in ("tpot", "output") else now.count
    if before <= 0 or after <= 0 or count <= 0:
        return None
    each = max(usual.mean(f"{name}_jumps"), least**2)
    return Departure(before, after, sqrt(each * (1 / count + 1 / usual["requests"])))


def lasting(usual: Work, blocks: Sequence[Work], name: str) -> Departure | None:
    """Without the block in which the figure was highest, so that one burst is not enough."""
    over, under, _ = QUOTIENTS[name]
    calmer = sorted(blocks, key=lambda block: block.per(over, under))[:-1]
    return departure(usual, Work.of(calmer), name)
