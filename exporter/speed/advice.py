"""The ways to serve more: first with the GPUs that there are, and then with more."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import inf
from typing import NamedTuple

from exporter.model import Role
from exporter.signals.capacity import Ceiling, Objectives, SpeedModel
from exporter.speed.capacity import estimate
from exporter.speed.model import full_batch, room
from exporter.speed.sides import Side
from exporter.words import per_second

WORTH_IT = 1.1  # a change is advised only if it gains this much


class _Change(NamedTuple):
    words: str
    risk: str
    model: SpeedModel


def _change(model: SpeedModel) -> _Change | None:
    """What would lift the ceiling on its batch."""
    if model.role is Role.PREFILL:
        return None
    if full_batch(model)[1] is Ceiling.SLOTS:
        doubles = room(model) >= 2 * model.slots
        return _Change(
            f"{'twice' if doubles else 'half again'} the --max-running-requests",
            "each step gets slower, and larger CUDA graphs take memory from the KV pool",
            replace(model, slots=(2 if doubles else 1.5) * model.slots),
        )
    output = model.mix.output
    if model.role is Role.DECODE and model.reserved > 3 * output:
        return _Change(
            f"--num-reserved-decode-tokens {2 * output:.0f}",
            "long answers can then fill the pool, and SGLang retracts requests",
            replace(model, reserved=2 * output),
        )
    if model.role is Role.UNIFIED and model.reserved > 10 * output:
        return _Change(
            f"a max_tokens of {5 * output:.0f} in the clients' requests",
            "longer answers are cut off",
            replace(model, reserved=5 * output, most_reserved=0.0),
        )
    return None


def to_serve_more(
    sides: Sequence[Side], binding: Side, rate: float, goal: Objectives
) -> Iterator[str]:
    """`rate` is the capacity of the side that binds."""
    count, model = len(binding.workers), binding.model
    other = next((side for side in sides if side is not binding), None)
    most = inf if not other else other.estimate.rate if other.estimate else other.at_least

    def gives(rate: float) -> str:
        unsure = rate > most and other and not other.estimate
        return f"{'at least' if unsure else 'about'} {per_second(min(rate, most))} requests/s"

    if other and model and model.gpus and (spare := other.model) and spare.gpus:
        giving = len(other.workers)

        def after(moved: int) -> tuple[float, int, int]:
            gained = moved * (spare.gpus or 0) // (model.gpus or 1)
            return (
                min(most * (giving - moved) / giving, rate * (count + gained) / count),
                -moved,
                gained,
            )

        best, moved, gained = max(map(after, range(giving)))
        if best >= WORTH_IT * rate:
            split = f"{giving + moved} {other.role} and {count + gained} {binding.role} workers"
            yield f"The same GPUs would serve more as {split}: {gives(best)}."
    if model and (change := _change(model)):
        found, before = estimate(change.model, goal).estimate, binding.each
        faster = found and before and (found.objective_rate or 0) > WORTH_IT * before
        if found and faster and min(found.rate * count, most) >= WORTH_IT * rate:
            yield (
                f"On the same GPUs, {change.words} would give {gives(found.rate * count)}. "
                f"The risk is that {change.risk}."
            )
    more = gives(rate * (count + 1) / count)
    yield f"One more {binding.role} worker would give {more} of capacity in all."
