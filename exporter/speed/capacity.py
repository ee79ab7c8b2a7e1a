"""A worker's capacity, with its range, or what can be said instead."""

from dataclasses import replace
from math import exp, hypot, log, sqrt

from exporter.signals.capacity import (
    CapacityEstimate,
    Ceiling,
    ObjectiveRate,
    Objectives,
    SpeedModel,
    WorkerCapacity,
)
from exporter.speed.model import ceiling, full_batch, full_rate, size_of, steps, with_requests
from exporter.speed.queueing import highest, objective_rate

# Beyond this many times the largest batch seen, or with a wider range, there is no estimate.
FARTHEST, WIDEST = 10.0, 2.0
NEAR = (1, 2, 5)  # times the largest batch seen
LEAST_DOUBT = 0.05
CLOSE = 1.25  # a floor that is this close to an estimate bears it out


def _reach(model: SpeedModel) -> float:
    if not (model.decode and steps(model)):
        return 1.0
    return max(size_of(model, full_batch(model)[0]) / model.decode.largest, 1.0)


def _doubted(model: SpeedModel, sign: int) -> SpeedModel:
    """At the slow end of what is known for a `sign` of 1, and at the fast end for -1.
    With 2, it is twice as far off."""
    usual = full_rate(model)
    if sign > 0 and not model.seen_full:
        model = replace(model, reserved=max(model.reserved, model.most_reserved))
    if prefill := model.prefill:  # another slope, through the same usual step
        by = max(min(sign * prefill.doubt, prefill.fixed / prefill.usual), -prefill.each)
        turned = replace(prefill, fixed=prefill.fixed - by * prefill.usual, each=prefill.each + by)
        model = replace(model, prefill=turned)
    if decode := model.decode:
        way = sign if model.mix.context > decode.context else -sign
        share = min(max(decode.context_share + way * decode.share_doubt, 0.1), 1.0)
        model = replace(model, decode=(decode := replace(decode, context_share=share)))
        by = _reach(model) ** (sign * decode.doubt)
        model = replace(
            model, decode=replace(decode, fixed=decode.fixed * by, each=decode.each * by)
        )
    # Lengths vary by about as much as their mean. These errors do not depend on each other.
    off = abs(log(full_rate(model) / usual))
    more = hypot(off, 1 / sqrt(model.mix.requests), LEAST_DOUBT) - off
    return replace(model, rate_factor=model.rate_factor / exp(sign * more))


def _with_fewer_hits(slow: SpeedModel, low: float, demand: float) -> float:
    """A cache that already evicts keeps as many prefixes for more requests."""

    def rate_with_hits_of(rate: float) -> float:
        hits = slow.mix.cached_share * min(demand / rate, 1.0)
        return full_rate(with_requests(slow, None, None, hits))

    return highest(low, lambda rate: rate <= rate_with_hits_of(rate))


def estimate(
    model: SpeedModel, goal: Objectives, demand: float | None = None, widest: float = WIDEST
) -> WorkerCapacity:
    if model.mix.prompt + model.mix.output > model.pool:
        return WorkerCapacity(demand, unknown="too_long", model=model)
    reach, bound, meets = _reach(model), ceiling(model), objective_rate(model, goal)
    is_far = reach > FARTHEST and bound is not Ceiling.PREFILL_TIME
    slow, rate, high = _doubted(model, 1), full_rate(model), full_rate(_doubted(model, -1))
    if is_unsure := is_far or high > widest * full_rate(slow):
        # A floor has to hold. It is the best that can be promised for a batch near those seen.
        batch = full_batch(model)[0]
        near = (replace(model, slots=max(batch * min(n / reach, 1), 1)) for n in NEAR)
        slow = max((_doubted(each, 2) for each in near), key=full_rate)
    low = full_rate(slow)
    if model.evicting and demand:
        fewer = _with_fewer_hits(slow, low, demand)
        slow, low = replace(slow, rate_factor=slow.rate_factor * fewer / low), fewer
    if not is_unsure:
        found = CapacityEstimate(rate, min(low, rate), max(high, rate), bound, meets, reach)
        return WorkerCapacity(demand, found, model=model, objective=ObjectiveRate(meets))
    floor = objective_rate(slow, goal) if low else 0.0
    objective = ObjectiveRate(meets) if meets <= CLOSE * floor else ObjectiveRate(floor, True)
    why = "far" if is_far else "narrow"
    return WorkerCapacity(demand, None, why, low, model, objective if floor or not meets else None)
