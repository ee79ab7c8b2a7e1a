"""One worker's speed: how long its steps take, how many requests it admits, and so its rate."""

from dataclasses import replace
from math import exp, inf, pi, sqrt

from exporter.model import Role
from exporter.signals.capacity import Ceiling, Mix, SpeedModel
from exporter.speed import admission

MOSTLY = 0.75
FEW_REQUESTS = 60  # a rate that rests on so few is partly chance


def steps(model: SpeedModel) -> float:
    """The decode steps that one request needs. Prefill makes its first token."""
    return 0.0 if model.role is Role.PREFILL else max(model.mix.output - 1, 0) / model.gain


def size_of(model: SpeedModel, batch: float) -> float:
    """As a batch of the requests that the decode steps were timed with."""
    if not (model.decode and model.decode.context):
        return batch
    longer = model.mix.context / model.decode.context
    return batch * (1 + model.decode.context_share * (longer - 1))


def step_seconds(model: SpeedModel, batch: float) -> float:
    if not (time := model.decode):
        return 0.0
    return max(time.fixed + time.each * size_of(model, batch) ** time.power, time.fastest)


def computed(model: SpeedModel) -> float:
    """The prompt tokens of one request that are not cached."""
    return max(model.mix.prompt * (1 - model.mix.cached_share), 1.0)


def prefill_seconds(model: SpeedModel, batch: float | None = None) -> float:
    """For one request. On a worker that is full at `batch`, prompts share a step's fixed time."""
    if not (time := model.prefill):
        return 0.0
    tokens, size = computed(model), time.usual
    if batch and model.chunk and model.role is Role.PREFILL:
        size = max(min(model.chunk, model.slots * tokens), size)
    elif batch and model.chunk:
        ending = batch / max(steps(model), 1)  # in each decode step
        # Where the pool binds, the next prompt may be too long for the room that one request
        # leaves. Those behind it then go in with it.
        by_length = batch < MOSTLY * model.slots and model.reserved <= model.mix.held
        fits = 1 - min(time.variation / sqrt(pi), 0.5) if by_length else 1.0
        together = min(tokens, size) * ending / (1 - exp(-ending * fits))
        size = max(together * (1 - exp(-model.chunk / together)), size)
    return tokens * (time.each + time.fixed / size)


def room(model: SpeedModel) -> float:
    """The requests that fit in the KV pool, with what is reserved for them."""
    mix = model.mix
    if model.role is Role.UNIFIED:
        return admission.room(model.pool, mix.prompt, mix.held, max(model.reserved, mix.output))
    # On average half a request's room stays unused.
    return max(model.pool / (mix.held + model.reserved) - 0.5, 1.0)


def full_batch(model: SpeedModel) -> tuple[float, Ceiling]:
    """With what stops it from growing. Requests whose KV is on its way take room too."""
    batch, fitting = model.slots, room(model)
    for _ in range(8 if model.handoff else 1):
        arriving = model.handoff / (steps(model) * step_seconds(model, batch) or inf)  # for each
        by_slots = min(model.slots, (model.slots + model.spare_slots) / (1 + arriving))
        batch = min(by_slots, fitting / (1 + arriving))
    slots_bind = batch == by_slots and model.batch_factor >= MOSTLY
    batch = max(min(batch * model.batch_factor, model.slots), 1.0)
    return batch, Ceiling.SLOTS if slots_bind else Ceiling.KV_POOL


def rate_at(model: SpeedModel, batch: float) -> float:
    """Requests a second, with a backlog. A unified worker's phases take turns, so they add."""
    seconds = prefill_seconds(model, batch) + steps(model) * step_seconds(model, batch) / batch
    return model.rate_factor * model.groups / seconds


def full_rate(model: SpeedModel) -> float:
    return rate_at(model, full_batch(model)[0])


def ceiling(model: SpeedModel) -> Ceiling:
    """Where prefill takes most of the time, a larger batch would gain little."""
    batch, bound = full_batch(model)
    busy = rate_at(model, batch) / model.rate_factor * prefill_seconds(model, batch) / model.groups
    return Ceiling.PREFILL_TIME if busy > MOSTLY else bound


def as_seen_full(model: SpeedModel, mix: Mix, batch: float, rate: float) -> SpeedModel:
    """Corrected so that it gives this batch and this rate for this kind of request."""
    then = replace(model, mix=mix)
    batch = min(max(batch, 1.0), model.slots) if steps(then) else full_batch(then)[0]
    trust = 1 - exp(-mix.requests / FEW_REQUESTS)
    return replace(
        model,
        seen_full=True,
        batch_factor=batch / full_batch(then)[0],
        rate_factor=(rate / rate_at(then, batch)) ** trust,
    )


def with_requests(
    model: SpeedModel, prompt: float | None, output: float | None, hit_rate: float | None = None
) -> SpeedModel:
    """For another kind of request. None leaves a figure as it is."""
    old = model.mix
    hits = old.cached_share if hit_rate is None else hit_rate
    mix = replace(old, prompt=prompt or old.prompt, output=output or old.output, cached_share=hits)
    held = old.held * mix.context / old.context
    if hits < old.cached_share:  # what is no longer shared is held by each request
        held = max(held, mix.context - hits * mix.prompt)
    changed = replace(
        model, mix=replace(mix, held=held), handoff=model.handoff * mix.prompt / old.prompt
    )
    if time := model.prefill:
        usual = time.usual * computed(changed) / computed(model)
        changed = replace(
            changed, prefill=replace(time, usual=min(usual, model.chunk or time.usual))
        )
    return changed
