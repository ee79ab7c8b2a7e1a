"""Says how fast a deployment would answer at some rate of requests."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from exporter.model import Role
from exporter.speed.capacity import at_rate, clients_tpot, held_back
from exporter.speed.headroom import Side
from exporter.words import latency

NOTICEABLE = 1.05  # the worker's own figure is given too if it is this many times the client's
AT_ONCE = 0.1  # below this share of the worker's figure, the client's is not given


class Speed(NamedTuple):
    """Means, in seconds."""

    ttft: tuple[float, float]  # the least and the most
    tpot: float | None  # as a client measures it
    gap: float | None  # between two tokens, as the worker measures it


def speed(sides: Sequence[Side], counts: Sequence[int], rate: float) -> Speed | None:
    """With so many workers on each side. None if they are too few, or if that is not known."""
    low = high = share = late = 0.0
    tpot = gap = None
    for side, count in zip(sides, counts, strict=True):
        model = side.model
        load = at_rate(model, rate / count) if model and count else None
        if not (model and load) or (not side.estimate and rate > side.at_least):
            return None
        low, high = low + load.ttft[0], high + load.ttft[1]
        if side.role is Role.PREFILL:
            share, late = held_back(model, rate / count)
        elif gap := load.tpot:
            tpot = clients_tpot(model, gap, share, late)
    return Speed((low, high), tpot, gap)


def expectations(sides: Sequence[Side], rate: float) -> Iterator[str]:
    """With today's workers, and with those that the rate needs if they are more."""
    today = [len(side.workers) for side in sides]
    needed = [max(len(side.workers), side.count_for(rate) or 0) for side in sides]
    plans = {"today's": today} | ({"the advised": needed} if needed != today else {})
    for whose, counts in plans.items():
        if found := speed(sides, counts, rate):
            yield f"With {whose} workers, expect {_in_words(found)}."
        elif counts is today and any(s.estimate and rate >= s.estimate.rate for s in sides):
            yield "Today's workers cannot keep up with that rate, so their queues would grow."


def _in_words(found: Speed) -> str:
    said = f"a mean TTFT of {latency(found.ttft[0])} to {latency(found.ttft[1])}"
    if found.tpot is None or found.gap is None:
        return said
    if found.tpot < AT_ONCE * found.gap:
        return f"{said}. Answers this short reach the client in one piece, so TPOT says nothing"
    said += f", and a mean TPOT of about {latency(found.tpot)}"
    if found.gap > NOTICEABLE * found.tpot:
        said += f" at the client ({latency(found.gap)} between the tokens that decode makes)"
    return said
