"""Holds the predicted rate for the objectives against what requests have really got."""

from collections.abc import Sequence
from dataclasses import replace
from math import inf
from typing import NamedTuple

from exporter.signals.capacity import ObjectiveRate, WorkerCapacity
from exporter.speed.sides import Side, demand_of, objective_of

# A miss from this share of the predicted rate on is put down to the load. The rate is then taken
# to be a little below that load, for so many seconds.
NEAR, BELOW, REMEMBERED = 0.6, 0.9, 3600.0


class _Cap(NamedTuple):
    role: str
    rate: float  # for each worker
    until: float


class Misses:
    """Of one model's workers."""

    def __init__(self) -> None:
        self._cap = _Cap("", inf, -inf)
        self._missing = self._unexplained = False

    def take(self, sides: Sequence[Side], missing: bool, now: float) -> None:
        """`missing` says that the objectives were missed in the last window."""
        demand, objective = demand_of(sides) or 0.0, objective_of(sides)
        if now > self._cap.until:
            self._cap = _Cap("", inf, -inf)
        # Only a miss's beginning tells its load: it is still in the window when the load has gone.
        begins, self._missing = missing and not self._missing, missing
        if begins and objective and not objective.at_least and demand >= NEAR * objective.rate:
            side = next(side for side in sides if side.objective == objective)
            self._cap = _Cap(side.role, BELOW * demand / len(side.workers), now + REMEMBERED)
        capped = (Side(s.role, [self._capped(w, s.role) for w in s.workers]) for s in sides)
        explained = any(side.objective and side.objective.rate < demand for side in capped)
        self._unexplained = missing and not explained

    def _capped(self, worker: WorkerCapacity, role: str | None) -> WorkerCapacity:
        if role == self._cap.role and worker.objective and worker.objective.rate > self._cap.rate:
            return _with(worker, ObjectiveRate(self._cap.rate))
        return worker

    def corrected(self, worker: WorkerCapacity, role: str | None, waiting: float) -> WorkerCapacity:
        if self._unexplained:
            return replace(_with(worker, None), missed=True)
        floor, demand = worker.objective, worker.demand or 0.0
        if floor and floor.at_least and floor.rate < demand and not (self._missing or waiting):
            return _with(worker, ObjectiveRate(demand, at_least=True))  # they do hold now
        return self._capped(worker, role)


def _with(worker: WorkerCapacity, objective: ObjectiveRate | None) -> WorkerCapacity:
    rate = objective.rate if objective else None
    found = worker.estimate and replace(worker.estimate, objective_rate=rate)
    return replace(worker, estimate=found, objective=objective)
