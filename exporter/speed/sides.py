"""Adds up the workers of one model, role by role."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from math import ceil, inf

from exporter.model import Role
from exporter.signals.capacity import (
    NOT_MODELLED,
    CapacityEstimate,
    ObjectiveRate,
    Objectives,
    SpeedModel,
    WorkerCapacity,
)
from exporter.snapshot import WorkerStatus
from exporter.speed.capacity import WIDEST, estimate
from exporter.speed.model import with_requests


@dataclass(frozen=True)
class Side:
    """The workers of one role that can serve."""

    role: Role
    workers: Sequence[WorkerCapacity]

    @property
    def demand(self) -> float | None:
        demands = [worker.demand for worker in self.workers]
        return None if None in demands else sum(filter(None, demands))

    @property
    def estimate(self) -> CapacityEstimate | None:
        known = [worker.estimate for worker in self.workers if worker.estimate]
        if not known or len(known) < len(self.workers):
            return None
        rate, low, high = map(sum, zip(*((e.rate, e.low, e.high) for e in known), strict=True))
        meets = self.objective.rate if self.objective else None
        reach = max(each.reach for each in known)
        return CapacityEstimate(rate, low, high, known[0].ceiling, meets, reach)

    @property
    def at_least(self) -> float:
        return sum(w.estimate.low if w.estimate else w.at_least or 0.0 for w in self.workers)

    @property
    def objective(self) -> ObjectiveRate | None:
        known = [worker.objective for worker in self.workers if worker.objective]
        at_least = len(known) < len(self.workers) or any(each.at_least for each in known)
        return ObjectiveRate(sum(each.rate for each in known), at_least) if known else None

    @property
    def each(self) -> float | None:
        """What one worker takes within the objectives. One that cannot tell is like the others."""
        known = [worker.objective.rate for worker in self.workers if worker.objective]
        return sum(known) / len(known) if known else None

    @property
    def needed(self) -> float | None:
        """Where the load does not explain what goes wrong, it asks for the workers that there are.
        More might not help, and would be asked for without end."""
        demands = [worker.demand for worker in self.workers if worker.demand is not None]
        reasons = {worker.unknown for worker in self.workers}
        if not demands or reasons.intersection(NOT_MODELLED):
            return None
        by_load = sum(demands) / self.each if self.each else None
        if self.uneven:
            return by_load and min(by_load, len(self.workers))
        if self.missed or self.each == 0 or reasons & {"jammed", "kv_transfer", "too_long"}:
            return max(by_load or 0.0, len(self.workers))
        return by_load

    @property
    def missed(self) -> bool:
        return any(worker.missed for worker in self.workers)

    @property
    def uneven(self) -> bool:
        return any(worker.uneven for worker in self.workers)

    @property
    def model(self) -> SpeedModel | None:
        return next((worker.model for worker in self.workers if worker.model), None)

    def count_for(self, rate: float) -> int | None:
        return max(ceil(rate / self.each - 1e-9), 1) if self.each else None


def sides_of(workers: Iterable[WorkerStatus]) -> dict[tuple[str, str], list[Side]]:
    """By deployment and model."""
    found: dict[tuple[str, str], dict[str, list[WorkerCapacity]]] = defaultdict(
        lambda: defaultdict(list)
    )
    for worker in workers:
        if worker.capacity and worker.model and worker.role:
            able = found[worker.deployment, worker.model][worker.role]
            able += [worker.capacity] if worker.state.is_well else []
    return {
        key: [Side(role, roles[role]) for role in Role if role in roles]
        for key, roles in found.items()
    }


def demand_of(sides: Sequence[Side]) -> float | None:
    demands = [side.demand for side in sides if side.demand is not None]
    return max(demands) if len(demands) == len(sides) else None


def objective_of(sides: Sequence[Side]) -> ObjectiveRate | None:
    known = [side.objective for side in sides if side.objective]
    return min(known, key=lambda each: each.rate) if len(known) == len(sides) else None


def what_if(
    side: Side, prompt: float | None, output: float | None, hits: float | None, goal: Objectives
) -> Side:
    def changed(worker: WorkerCapacity) -> WorkerCapacity:
        if worker.model is None or (prompt, output, hits) == (None, None, None):
            return worker
        model = with_requests(worker.model, prompt, output, hits)
        model = model if hits is None else replace(model, evicting=False)
        widest = inf if worker.estimate else WIDEST  # whoever asks is shown the range
        return estimate(model, goal, worker.demand, widest)

    return Side(side.role, list(map(changed, side.workers)))
