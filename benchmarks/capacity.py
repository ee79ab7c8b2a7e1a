"""How well capacity is predicted. Each recorded ramp is shown only up to about half its load.

Give the paths of other recorded ramps to measure those instead.
"""

import asyncio
import logging
import re
import sys
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from exporter.signals.capacity import Headroom
from exporter.sources.http import open_session
from exporter.speed.latency import speed
from exporter.speed.queueing import Speed
from exporter.speed.sides import sides_of, what_if
from tests.support.captures import NAMES, Capture, Replay, play
from tests.support.rig import Rig

RAMPS = [name for name in NAMES if "ramp" in name]


class Result(NamedTuple):
    said: Headroom
    shown: float  # the highest rate that it saw
    truth: float  # the client's, at saturation
    predicted: Speed  # for the ramp's highest steady rate
    seen: Speed
    higher: bool  # whether that rate is above those shown


def sent_in(recorded: Capture, phase: str) -> list[dict]:
    return [request for request in recorded.requests if request["phase"] == phase]


def arrivals(recorded: Capture, phase: str) -> float:
    sent = sent_in(recorded, phase)
    return len(sent) / (max(r["start"] for r in sent) - recorded.phases[phase])


def saturated(recorded: Capture) -> float:
    """The tokens a second that clients got in the last two thirds of the time for which they were
    sending, over the mean length of an answer."""
    sent = [request for request in sent_in(recorded, "saturate") if request["ttft"]]
    last = max(request["start"] for request in sent)
    first = (2 * recorded.phases["saturate"] + last) / 3

    def share(request: dict) -> float:
        began, ended = (request["start"] + request[name] for name in ("ttft", "e2e"))
        if ended - began < 1e-3:
            return first <= ended < last
        return max(min(ended, last) - max(began, first), 0) / (ended - began)

    tokens = sum(request["completion_tokens"] * share(request) for request in sent)
    return tokens / (last - first) / fmean(request["completion_tokens"] for request in sent)


def token_gap(recorded: Capture, start: float, end: float) -> float:
    """By SGLang's own clock. A router can hold the first tokens back, which lowers a client's."""

    def grown(part: str) -> float:
        pattern = rf"(?m)^sglang:inter_token_latency_seconds_{part}\S* (\S+)"
        makers = [name for name in recorded.workers if not name.startswith("prefill")]
        pages = (
            [recorded.answer(name, "/metrics", t).body for name in makers] for t in (start, end)
        )
        before, after = (sum(map(float, re.findall(pattern, "".join(some)))) for some in pages)
        return after - before

    return grown("sum") / grown("count")


async def measure(name: str) -> Result:
    async with open_session() as session, Replay(name) as replay:
        recorded = replay.capture
        truth, phases = saturated(recorded), [p for p in recorded.phases if p.startswith("rate_")]
        # Reservations show only where admission stops, which takes more than half the load.
        most = 0.8 if "open-ended" in str(name) else 0.62
        low = [phase for phase in phases if float(phase[5:]) <= most * truth]
        polls = play(
            partial(Rig, session), replay, recorded.phases["idle_fresh"], recorded.end_of(low[-1])
        )
        watching = [each async for _, each in polls][-1]
        watching.monitor.close()
    (said,), (sides,) = watching.status.capacity, sides_of(watching.status.workers).values()
    last = phases[-1]
    sent = sent_in(recorded, last)
    sizes = (
        fmean(request[f"{kind}_tokens"] for request in sent) for kind in ("prompt", "completion")
    )
    prompt, output = sizes
    sides = [what_if(side, prompt, output, None, watching.status.objectives) for side in sides]
    predicted = speed(sides, [len(side.workers) for side in sides], arrivals(recorded, last))
    ttft = fmean(request["ttft"] for request in sent if request["ttft"])
    gap = token_gap(recorded, recorded.phases[last], recorded.end_of(last))
    seen = Speed((ttft, ttft), gap)
    return Result(said, arrivals(recorded, low[-1]), truth, predicted, seen, last not in low)


def main() -> None:
    logging.disable()
    for name in map(Path, sys.argv[1:]) if sys.argv[1:] else RAMPS:
        said, shown, truth, ours, seen, higher = asyncio.run(measure(name))
        print(f"{name}: shown {shown:.2f} requests/s, saturated at {truth:.2f}")
        if found := said.estimate:
            span, error = f"{found.low:.2f} to {found.high:.2f}", found.rate / truth - 1
            print(f"  estimate {found.rate:.2f} ({span}): {error:+.1%}, {found.ceiling}")
        if ours:
            print(f"  at {'a higher load' if higher else 'the load shown'}:")
            print(f"  TPOT {ours.tpot / seen.tpot - 1:+.1%} from SGLang's")
            print("  TTFT {:.2f} to {:.2f} s for {:.2f}".format(*ours.ttft, seen.ttft[0]))
        print(*(f"    {sentence}" for sentence in said.sentences), sep="\n")


if __name__ == "__main__":
    main()
