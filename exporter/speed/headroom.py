"""Says how much more one model's workers can take."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import inf

from exporter.model import Role
from exporter.signals.capacity import UNKNOWN, Ceiling, Headroom, Objectives, first_full
from exporter.speed.advice import to_serve_more
from exporter.speed.capacity import FARTHEST
from exporter.speed.sides import Side, demand_of, objective_of
from exporter.words import latency, listed, per_second, plural


def headroom(
    deployment: str, model: str, sides: Sequence[Side], goal: Objectives, rate: float | None = None
) -> Headroom:
    """`rate` is the one to plan for. Without it, today's demand or twice that is taken."""
    if empty := [side.role for side in sides if not side.workers]:
        why = f"Capacity is not known: no {' or '.join(empty)} worker is serving."
        return Headroom(deployment, model, (why,))
    if len(sides) > 1 and sides[-1].role is Role.UNIFIED:
        why = "Capacity is not added up over unified and split workers of one model."
        return Headroom(deployment, model, (why,))
    objective, missed = objective_of(sides), any(side.missed for side in sides)
    result = Headroom(deployment, model, (), demand_of(sides), objective=objective, missed=missed)
    binding = min(sides, key=lambda side: side.estimate.rate if side.estimate else inf)
    if (own := binding.estimate) and all(s.estimate or s.at_least >= own.rate for s in sides):
        known = [side.estimate for side in sides if side.estimate]
        whole = replace(
            own,
            low=min(each.low for each in known),
            high=min(each.high for each in known),
            objective_rate=objective.rate if objective else None,
        )
        result = replace(result, estimate=whole, role=binding.role)
    return replace(result, sentences=tuple(_sentences(result, sides, binding, goal, rate)))


def rate_in_words(rate: float, low: float, high: float) -> str:
    return f"about {per_second(rate)} requests/s ({per_second(low)} to {per_second(high)})"


def _sentences(
    result: Headroom, sides: Sequence[Side], binding: Side, goal: Objectives, rate: float | None
) -> Iterator[str]:
    whole, demand, objective = result.estimate, result.demand, result.objective
    goals = f"TTFT {latency(goal.ttft_seconds)} and TPOT {latency(goal.tpot_seconds)}"
    goals = f"The objectives, {goals} for {100 * goal.share:g}% of requests,"
    if result.missed:
        yield f"{goals} were missed in the last minute, so no rate is given for them."
    elif objective and not objective.rate:
        yield f"{goals} cannot be met at any load."
    elif objective:
        how = "at least" if objective.at_least else "about"
        yield f"{goals} hold up to {how} {per_second(objective.rate)} requests/s."
    yield _capacity(result, sides, binding)
    if not rate and any(side.uneven for side in sides):
        yield "The load is badly spread, so spread it before you add any worker."
        return
    if len(sides) == 1 and binding.role is not Role.UNIFIED and (whole or objective):
        yield f"This covers only the {binding.role} workers, as no others are watched here."
    if whole:
        yield from to_serve_more(sides, binding, whole.rate, goal)
    if objective and objective.rate:
        strained = demand and demand > objective.rate
        if planned := rate or (demand if strained else 2 * (demand or 0)):
            why = "" if rate else " which is today's load," if strained else " twice today's load,"
            yield _plan(sides, planned if rate else float(f"{planned:.2g}"), why)
    elif rate:
        yield f"How many workers {rate:g} requests/s need to meet the objectives is not known."
    if any(worker.model and worker.model.evicting for s in sides for worker in s.workers):
        yield "The cache is evicting, so more load will cost hits."
    if whole and all(worker.model and worker.model.seen_full for worker in binding.workers):
        yield f"This rests on what the {binding.role} workers served when they were full."
    elif whole and whole.reach > 1.2 and whole.ceiling is not Ceiling.PREFILL_TIME:
        yield f"This is extrapolated: a full batch is {whole.reach:.1f} times the largest seen."
    elif whole and binding.model and demand and whole.rate > 1.2 * demand:
        yield f"This is extrapolated: the capacity is {whole.rate / demand:.1f} times today's load."


def _capacity(result: Headroom, sides: Sequence[Side], binding: Side) -> str:
    if whole := result.estimate:
        slots = binding.model.slots * binding.model.groups if binding.model else None
        ceiling = first_full(binding.role, whole.ceiling, slots)
        used = "" if result.used is None else f", and today's load is {result.used:.0%} of that"
        return f"Capacity is {rate_in_words(whole.rate, whole.low, whole.high)}{used}. {ceiling}"
    side = min((side for side in sides if not side.estimate), key=lambda side: side.at_least)
    why = UNKNOWN[next(worker.unknown for worker in side.workers if worker.unknown)]
    least = min(each.at_least for each in sides)
    floor = f" It is at least {per_second(least)} requests/s." if least else ""
    return f"Capacity is not known for a {side.role} worker: {why}.{floor}"


def _plan(sides: Sequence[Side], rate: float, why: str) -> str:
    counts = [side.count_for(rate) or 0 for side in sides]
    last = plural(counts[-1], f"{sides[-1].role} worker")
    names = listed([*(f"{n} {s.role}" for n, s in zip(counts, sides[:-1], strict=False)), last])
    unsure = [
        count / len(side.workers)
        for count, side in zip(counts, sides, strict=True)
        if count > 1 and side.objective and side.objective.at_least
    ]
    if max(unsure, default=0) > FARTHEST:
        return f"For {rate:g} requests/s,{why} too little has been seen to count the workers."
    return f"For {rate:g} requests/s,{why} run {names}.{' Fewer may do.' if unsure else ''}"
