"""Adds up the capacity of one model's workers, and says it in words."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from math import ceil, inf

from exporter.model import Role
from exporter.signals.capacity import (
    UNKNOWN,
    CapacityEstimate,
    Headroom,
    Objectives,
    SpeedModel,
    WorkerCapacity,
    first_full,
)
from exporter.snapshot import WorkerStatus
from exporter.speed import capacity
from exporter.words import latency, listed, per_second, plural

WORTH_IT = 1.1  # a change is advised only if it gains this much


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
        if len(known) < len(self.workers):
            return None
        rate, low, high, meets = map(
            sum, zip(*((e.rate, e.low, e.high, e.objective_rate) for e in known), strict=True)
        )
        return CapacityEstimate(
            rate, low, high, known[0].ceiling, meets, max(e.reach for e in known)
        )

    @property
    def at_least(self) -> float:
        return sum(w.estimate.low if w.estimate else w.at_least or 0.0 for w in self.workers)

    @property
    def each(self) -> float | None:
        """What one worker takes within the objectives."""
        return self.estimate.objective_rate / len(self.workers) if self.estimate else None

    @property
    def needed(self) -> float | None:
        return self.demand / self.each if self.each and self.demand is not None else None

    @property
    def model(self) -> SpeedModel | None:
        return next((worker.model for worker in self.workers if worker.model), None)

    def count_for(self, rate: float) -> int | None:
        """Without an estimate, it can still be told that today's workers will do."""
        if self.each:
            return max(ceil(rate / self.each - 1e-9), 1)
        return len(self.workers) if not self.estimate and rate <= self.at_least else None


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


def what_if(side: Side, prompt: float | None, output: float | None, goal: Objectives) -> Side:
    def changed(worker: WorkerCapacity) -> WorkerCapacity:
        if worker.model is None or not (prompt or output):
            return worker
        model = capacity.with_lengths(worker.model, prompt, output)
        widest = inf if worker.estimate else capacity.WIDEST  # whoever asks is shown the range
        return WorkerCapacity(worker.demand, *capacity.estimate(model, goal, widest), model)

    return Side(side.role, list(map(changed, side.workers)))


def headroom(
    deployment: str, model: str, sides: Sequence[Side], goal: Objectives, rate: float | None = None
) -> Headroom:
    """`rate` is the one to plan for. Without it, today's demand or twice that is taken."""
    if empty := [side.role for side in sides if not side.workers]:
        return Headroom(
            deployment, model, (f"Capacity is not known: no {empty[0]} worker is serving.",)
        )
    if len(sides) > 1 and sides[-1].role is Role.UNIFIED:
        why = "Capacity is not added up over unified and split workers of one model."
        return Headroom(deployment, model, (why,))
    demands = [side.demand for side in sides if side.demand is not None]
    demand = max(demands) if len(demands) == len(sides) else None
    binding = min(sides, key=lambda side: side.estimate.rate if side.estimate else inf)
    own = binding.estimate
    doubtful = [s for s in sides if not s.estimate and not (own and s.at_least >= own.rate)]
    if own is None or doubtful:
        side = (doubtful or sides)[0]
        why = UNKNOWN[next(worker.unknown for worker in side.workers if worker.unknown)]
        least = min(each.at_least for each in sides)
        floor = f" It is at least {per_second(least)} requests/s." if least else ""
        return Headroom(
            deployment,
            model,
            (f"Capacity is not known for a {side.role} worker: {why}.{floor}",),
            demand,
        )
    known = [side.estimate for side in sides if side.estimate]
    whole = replace(
        own,
        low=min(each.low for each in known),
        high=min(each.high for each in known),
        objective_rate=min(each.objective_rate for each in known),
    )
    result = Headroom(deployment, model, (), demand, whole, binding.role)
    return replace(
        result, sentences=tuple(filter(None, _sentences(result, whole, sides, binding, goal, rate)))
    )


def rate_in_words(rate: float, low: float, high: float) -> str:
    return f"about {per_second(rate)} requests/s ({per_second(low)} to {per_second(high)})"


def _sentences(
    result: Headroom,
    whole: CapacityEstimate,
    sides: Sequence[Side],
    binding: Side,
    goal: Objectives,
    rate: float | None,
) -> Iterator[str]:
    model, demand = binding.model, result.demand
    assert model
    ceiling = first_full(binding.role, whole.ceiling, model.slots * model.groups)
    lead = "Capacity is" if result.used is None else f"At {result.used:.0%} of capacity:"
    yield f"{lead} {rate_in_words(whole.rate, whole.low, whole.high)}. {ceiling}"
    if len(sides) == 1 and binding.role is not Role.UNIFIED:
        yield f"This covers only the {binding.role} workers, as no others are watched here."
    goals = f"TTFT {latency(goal.ttft_seconds)} and TPOT {latency(goal.tpot_seconds)}"
    goals = f"The objectives, {goals} for {100 * goal.share:g}% of requests,"
    if not whole.objective_rate:
        yield f"{goals} cannot be met at any load."
    else:
        yield f"{goals} hold up to about {per_second(whole.objective_rate)} requests/s."
        strained = demand and demand > whole.objective_rate
        if planned := rate or (demand if strained else 2 * (demand or 0)):
            why = "" if rate else " which is today's load," if strained else " twice today's load,"
            yield _plan(sides, planned if rate else float(f"{planned:.2g}"), why)
    yield from _more(sides, binding, whole, goal)
    if whole.reach > 1.2:
        yield f"This is extrapolated: a full batch is {whole.reach:.1f} times the largest seen."
    elif demand and whole.rate > 1.2 * demand:
        yield f"This is extrapolated: the capacity is {whole.rate / demand:.1f} times today's load."


def _plan(sides: Sequence[Side], rate: float, why: str) -> str:
    counts = {side.role: side.count_for(rate) for side in sides}
    start = f"For {rate:g} requests/s,{why}"
    if unknown := [role for role, count in counts.items() if count is None]:
        known = (
            f"run {plural(count, f'{role} worker')}; " for role, count in counts.items() if count
        )
        return f"{start} {''.join(known)}how many {unknown[0]} workers are needed is not known."
    names = listed([f"{count} {role}" for role, count in counts.items()])
    return f"{start} run {names} {'worker' if list(counts.values())[-1] == 1 else 'workers'}."


def _more(
    sides: Sequence[Side], binding: Side, whole: CapacityEstimate, goal: Objectives
) -> Iterator[str]:
    """The ways to serve more."""
    count, model = len(binding.workers), binding.model
    others = [side for side in sides if side is not binding]
    most = min((s.estimate.rate if s.estimate else s.at_least for s in others), default=inf)

    def gives(rate: float) -> str:
        unsure = rate > most and not others[0].estimate
        return f"{'at least' if unsure else 'about'} {per_second(min(rate, most))} requests/s"

    yield f"One more {binding.role} worker would give {gives(whole.rate * (count + 1) / count)}."
    cured = model and capacity.cure(model, goal)
    if cured and min(cured[1] * count, most) >= WORTH_IT * whole.rate:
        yield f"It is cheaper to try {cured[0]}, which would give {gives(cured[1] * count)}."
    if not (others and model and model.gpus and (spare := others[0].model) and spare.gpus):
        return
    giving = len(others[0].workers)

    def after(moved: int) -> tuple[float, int, int]:
        gained = moved * (spare.gpus or 0) // (model.gpus or 1)
        return (
            min(most * (giving - moved) / giving, whole.rate * (count + gained) / count),
            -moved,
            gained,
        )

    best, moved, gained = max(map(after, range(giving)))
    if best >= WORTH_IT * whole.rate:
        split = f"{giving + moved} {others[0].role} and {count + gained} {binding.role} workers"
        yield f"The same GPUs would serve more as {split}: {gives(best)}."
