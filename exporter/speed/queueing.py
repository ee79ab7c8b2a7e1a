"""A worker's latency at some rate, if requests arrive at random."""

from collections.abc import Callable
from math import log, sqrt
from statistics import NormalDist
from typing import NamedTuple

from exporter.model import Role
from exporter.signals.capacity import Objectives, SpeedModel
from exporter.speed.model import full_batch, prefill_seconds, rate_at, step_seconds, steps


class Speed(NamedTuple):
    """Means, in seconds."""

    ttft: tuple[float, float]  # the least and the most
    tpot: float | None


class _Queue(NamedTuple):
    share: float  # of requests that wait
    wait: float  # their mean wait, if lengths vary as much as their mean

    def tail(self, beyond: float) -> float:
        """The wait that a share `beyond` of all requests exceeds."""
        return self.wait * log(self.share / beyond) if self.share > beyond else 0.0


def highest(most: float, holds: Callable[[float], bool]) -> float:
    low, high = 0.0, most
    for _ in range(10):
        middle = (low + high) / 2
        low, high = (middle, high) if holds(middle) else (low, middle)
    return low


def _prefill_busy(model: SpeedModel, rate: float) -> float:
    return min(rate / model.groups * prefill_seconds(model), 0.999)


def _tpot(model: SpeedModel, rate: float, full: float, deviations: float = 0.0) -> float:
    """By Little's law, a request runs beside `rate x its own time` others."""
    if not (model.decode and steps(model)):
        return 0.0
    free = 1 - _prefill_busy(model, rate)
    demand = rate / model.groups * steps(model) / free  # steps a second, for one request each
    others = highest(full, lambda others: others <= demand * step_seconds(model, 1 + others))
    batch = min(1 + others + deviations * sqrt(others), full)
    return step_seconds(model, batch) / model.gain / free


def _queues(model: SpeedModel, rate: float, capacity: float, full: float) -> list[_Queue]:
    """For admission, by Sakasegawa's approximation, and on a unified worker also for prefill."""
    servers, used = 1 if model.role is Role.PREFILL else full, rate / capacity
    queues = [_Queue(used ** (sqrt(2 * (servers + 1)) - 1), model.groups / (capacity - rate))]
    if model.role is Role.UNIFIED:
        busy = _prefill_busy(model, rate)
        queues.append(_Queue(busy, prefill_seconds(model) / (1 - busy)))
    return queues


def objective_rate(model: SpeedModel, goal: Objectives) -> float:
    full = full_batch(model)[0]
    capacity, share = rate_at(model, full), min(max(goal.share, 0.5), 0.9999)
    own, deviations = prefill_seconds(model) + model.handoff, NormalDist().inv_cdf(share)

    def meets(rate: float) -> bool:
        tail = max(queue.tail(1 - share) for queue in _queues(model, rate, capacity, full))
        # Requests of one length wait half as long, and the truth is taken to lie between the two.
        in_time = own + 0.75 * tail <= goal.ttft_seconds
        return in_time and _tpot(model, rate, full, deviations) <= goal.tpot_seconds

    return highest(capacity, meets)


def speed_at(model: SpeedModel, rate: float) -> Speed | None:
    """The TTFT is this worker's part of it. None from its capacity on, where queues only grow."""
    full = full_batch(model)[0]
    if rate >= (capacity := rate_at(model, full)):
        return None
    wait = sum(queue.share * queue.wait for queue in _queues(model, rate, capacity, full))
    own = prefill_seconds(model) + step_seconds(model, 1)
    return Speed((own, 2 * (own + wait)), _tpot(model, rate, full) or None)
