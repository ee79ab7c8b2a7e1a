"""Says how fast a deployment would answer at some rate of requests."""

from collections.abc import Iterator, Sequence

from exporter.speed.queueing import Speed, speed_at
from exporter.speed.sides import Side
from exporter.words import latency


def speed(sides: Sequence[Side], counts: Sequence[int], rate: float) -> Speed | None:
    """With so many workers on each side. None if they are too few, or if that is not known."""
    low, high, tpot = 0.0, 0.0, None
    for side, count in zip(sides, counts, strict=True):
        own = speed_at(side.model, rate / count) if side.model and count else None
        if not own or (not side.estimate and rate / count > side.at_least / len(side.workers)):
            return None
        low, high, tpot = low + own.ttft[0], high + own.ttft[1], own.tpot
    return Speed((low, high), tpot)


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
    return f"{said}, and a mean TPOT of about {latency(found.tpot)}" if found.tpot else said
