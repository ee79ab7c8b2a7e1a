"""Predicts a worker from its `SpeedModel`. docs/capacity.md gives the reasoning."""

from collections.abc import Callable
from dataclasses import replace
from math import exp, inf, log, sqrt
from statistics import NormalDist
from typing import NamedTuple

from exporter.model import Role
from exporter.signals.capacity import CapacityEstimate, Ceiling, Objectives, SpeedModel, StepTime

# Beyond this many times the largest batch seen, or with a wider range, there is no estimate.
FARTHEST, WIDEST = 10.0, 2.0
# The line may steepen by this share where it was not seen, as when CUDA graphs end.
BEND = 0.4
LEAST_DOUBT = 0.05
# A unified worker sets aside about this share of a request's output before it admits another.
RESERVED_SHARE = 0.2


class Load(NamedTuple):
    """Seconds, at some rate of arrivals."""

    tpot: float | None  # the mean
    ttft: tuple[float, float]  # what this worker adds to the mean: the least, and the most


class Known(NamedTuple):
    estimate: CapacityEstimate | None
    unknown: str | None = None
    at_least: float | None = None


def _steps(model: SpeedModel) -> float:
    """That one request needs. Prefill makes its first token."""
    return 0.0 if model.role is Role.PREFILL else max(model.mix.output - 1, 0) / model.gain


def _step(model: SpeedModel, batch: float) -> float:
    """Below the usual batch, a step shrinks at most in proportion."""
    if not (line := model.decode):
        return 0.0
    usual = line.fixed + line.each * line.usual
    return max(line.fixed + line.each * batch, usual * min(batch / line.usual, 1))


def _computed(model: SpeedModel) -> float:
    """The prompt tokens of one request that are not cached."""
    return max(model.mix.prompt * (1 - model.mix.cached_share), 1.0)


def _prefill(model: SpeedModel, batched: bool = False) -> float:
    """Seconds for one request. With a backlog, several prompts share a step's fixed time."""
    if not (line := model.prefill):
        return 0.0
    tokens = _computed(model)
    size = line.usual
    if batched and model.chunk and model.role is Role.PREFILL:
        size = max(min(model.chunk, model.slots * tokens), size)
    elif batched and model.chunk:
        freed = min(model.slots, _room(model)) / max(_steps(model), 1)  # by each decode step
        size = max(min(model.chunk, min(tokens, size) * freed / (1 - exp(-freed))), size)
    return tokens * (line.each + line.fixed / size)


def _room(model: SpeedModel) -> float:
    """Requests that fit in the KV pool. On average half a request's room stays unused."""
    decode = model.role is Role.DECODE
    reserved = model.reserved if decode else RESERVED_SHARE * model.mix.output
    return max(model.pool / (model.mix.held + reserved) - 0.5, 1.0)


def _full(model: SpeedModel) -> tuple[float, Ceiling]:
    """The batch at saturation. Requests whose KV is on its way take room too."""
    batch, room = model.slots, _room(model)
    for _ in range(8):
        arriving = model.handoff / (_steps(model) * _step(model, batch) or inf)  # for each running
        by_slots = min(model.slots, (model.slots + model.spare_slots) / (1 + arriving))
        batch = min(by_slots, room / (1 + arriving))
    ceiling = Ceiling.SLOTS if batch == by_slots else Ceiling.KV_POOL
    return max(min(batch, model.full_batch or inf), 1.0), ceiling


def _rate(model: SpeedModel, batch: float) -> float:
    """A unified worker's phases take turns, so their times add."""
    return model.groups / (_prefill(model, True) + _steps(model) * _step(model, batch) / batch)


def _turned(line: StepTime | None, by: float) -> StepTime | None:
    """The line with another slope, through the same usual step."""
    if line is None:
        return None
    each = max(line.each + by, 0.0)
    return replace(line, fixed=line.fixed - (each - line.each) * line.usual, each=each)


def _bounds(model: SpeedModel, batch: float) -> tuple[float, float]:
    decode, prefill = model.decode, model.prefill
    rates = []
    for sign in (1, -1):
        unseen = max(batch - decode.largest, 0) / max(batch - decode.usual, 1) if decode else 0
        steeper = sign * decode.doubt + BEND * decode.each * unseen * (sign > 0) if decode else 0
        flatter = min(sign * prefill.doubt, prefill.fixed / prefill.usual) if prefill else 0
        turned = replace(model, decode=_turned(decode, steeper), prefill=_turned(prefill, flatter))
        rates.append(_rate(turned, batch))
    # Lengths vary by about as much as their mean.
    doubt = 1 + max(1 / sqrt(2 * model.mix.requests), LEAST_DOUBT)
    return min(rates) / doubt, max(rates) * doubt


def estimate(model: SpeedModel, objectives: Objectives, widest: float = WIDEST) -> Known:
    if model.mix.prompt + model.mix.output > model.pool:
        return Known(None, "too_long")
    batch, ceiling = _full(model)
    rate, (low, high) = _rate(model, batch), _bounds(model, batch)
    if rate * _prefill(model, True) > model.groups / 2:
        ceiling = Ceiling.PREFILL_TIME
    reach = max(batch / model.decode.largest, 1.0) if model.decode and _steps(model) else 1.0
    if reach > FARTHEST and ceiling is not Ceiling.PREFILL_TIME:
        return Known(None, "far", _bounds(model, batch * FARTHEST / reach / 2)[0])
    if high > widest * low:
        return Known(None, "narrow", low)
    meets = _highest(rate, lambda each: _meets(model, each / rate, rate, batch, objectives))
    return Known(CapacityEstimate(rate, low, high, ceiling, meets, reach))


def _highest(most: float, holds: Callable[[float], bool]) -> float:
    low, high = 0.0, most
    for _ in range(10):
        middle = (low + high) / 2
        low, high = (middle, high) if holds(middle) else (low, middle)
    return low


def _tpot(model: SpeedModel, rate: float, full: float, deviations: float = 0.0) -> float:
    """By Little's law, a request runs beside `rate x its own time` others."""
    if not (model.decode and _steps(model)):
        return 0.0
    free = max(1 - rate / model.groups * _prefill(model), 1e-3)
    demand = rate / model.groups * _steps(model) / free  # steps a second, for one request each
    left = 1 - demand * model.decode.each
    others = demand * _step(model, 1) / left if left > 0 else inf
    batch = min(1 + others + deviations * sqrt(others) if deviations else 1 + others, full)
    return _step(model, batch) / model.gain / free


def _queue(model: SpeedModel, used: float, capacity: float, full: float) -> tuple[float, float]:
    """The share of requests that wait, and their mean wait if lengths vary as much as their mean.

    The share is Sakasegawa's approximation. It is exact for prefill, which is one server.
    """
    servers = 1 if model.role is Role.PREFILL else full
    in_prefill = used * capacity / model.groups * _prefill(model) if servers > 1 else 0.0
    waits = used ** (sqrt(2 * (servers + 1)) - 1)
    wait = model.groups / (capacity * (1 - used))
    return waits, wait + in_prefill * _prefill(model) / max(1 - in_prefill, 1e-3)


def _meets(model: SpeedModel, used: float, capacity: float, full: float, goal: Objectives) -> bool:
    share = min(max(goal.share, 0.5), 0.9999)
    waits, wait = _queue(model, used, capacity, full)
    tail = wait * log(waits / (1 - share)) if waits > 1 - share else 0.0
    tpot = _tpot(model, used * capacity, full, NormalDist().inv_cdf(share))
    # Requests of one length wait half as long, and the truth is taken to lie between the two.
    ttft = _prefill(model) + model.handoff + 0.75 * tail
    return ttft <= goal.ttft_seconds and tpot <= goal.tpot_seconds


def at_rate(model: SpeedModel, rate: float) -> Load | None:
    """None at or above its capacity, where queues grow without end."""
    full = _full(model)[0]
    if (used := rate / (capacity := _rate(model, full))) >= 1:
        return None
    waits, wait = _queue(model, used, capacity, full)
    own = _prefill(model) + _step(model, 1) * (model.role is not Role.PREFILL)
    tpot = _tpot(model, rate, full)
    return Load(tpot or None, (own, 2 * own + 2 * waits * wait))


def held_back(model: SpeedModel, rate: float) -> tuple[float, float]:
    """The share of a prefill worker's answers that come late, and by how many seconds.

    It notices that a transfer has ended only between steps. If another request is waiting, which
    is as likely as that the worker is busy, the answer waits for that request's first step.
    """
    if not (line := model.prefill):
        return 0.0, 0.0
    tokens = _computed(model)
    size = max(min(tokens, model.chunk or tokens), line.usual)
    return min(rate / model.groups * _prefill(model), 1.0), line.fixed + line.each * size


def clients_tpot(model: SpeedModel, tpot: float, share: float, late: float) -> float:
    """The router sends nothing until prefill has answered, and then all that decode has made.
    A client counts that time as TTFT, so its TPOT is below the gap between decode's tokens."""
    whole = tpot * max(model.mix.output - 1, 1)
    paired = min(tpot * model.gain, whole) * model.pairs_first
    unseen = paired + share * max(min(late, whole) - paired, 0)
    return tpot * (1 - unseen / whole)


def with_lengths(model: SpeedModel, prompt: float | None, output: float | None) -> SpeedModel:
    """It is not known how much of a request's cost in a step is its context, so half is taken.
    The range covers none of it and all of it."""
    old = model.mix
    mix = replace(old, prompt=prompt or old.prompt, output=output or old.output)
    context = (mix.prompt + mix.output / 2) / (old.prompt + old.output / 2)
    longer, decode, prefill = mix.prompt / old.prompt, model.decode, model.prefill
    if decode:
        change = decode.each * (context - 1) / 2
        decode = replace(decode, each=decode.each + change, doubt=decode.doubt + abs(change))
    if prefill:
        prefill = replace(prefill, usual=min(prefill.usual * longer, model.chunk or prefill.usual))
    return replace(
        model,
        mix=replace(mix, held=old.held * context),
        decode=decode,
        prefill=prefill,
        handoff=model.handoff * longer,
        full_batch=model.full_batch if mix == old else None,
    )


def cure(model: SpeedModel, objectives: Objectives) -> tuple[str, float] | None:
    """A launch flag that lifts its ceiling, with the rate that it would give."""
    ceiling, changed, flag = _full(model)[1], replace(model, full_batch=None), ""
    if model.role is Role.PREFILL:
        return None
    if ceiling is Ceiling.SLOTS:
        doubles = _room(model) >= 2 * model.slots
        changed = replace(changed, slots=(2 if doubles else 1.5) * model.slots)
        flag = f"{'twice' if doubles else 'half again'} the --max-running-requests"
    elif model.role is Role.DECODE and model.reserved > 3 * model.mix.output:
        changed = replace(changed, reserved=round(2 * model.mix.output))
        flag = f"--num-reserved-decode-tokens {changed.reserved:g}"
    before, after = (estimate(each, objectives).estimate for each in (model, changed))
    gains = flag and before and after and after.objective_rate > 1.1 * before.objective_rate
    return (flag, after.rate) if gains and after else None
