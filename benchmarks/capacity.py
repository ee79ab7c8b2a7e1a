"""How well capacity is predicted. Each recorded ramp is shown only up to about half its load."""

import asyncio
import logging
import re
from functools import partial
from statistics import fmean
from typing import NamedTuple

from exporter.signals.capacity import Headroom
from exporter.sources.http import open_session
from exporter.speed.headroom import sides_of
from exporter.speed.latency import Speed, speed
from tests.support.captures import NAMES, Capture, Replay, play
from tests.support.rig import Rig

RAMPS = [name for name in NAMES if "ramp" in name]
SETTLING = 15  # seconds after a phase begins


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
    """Requests ended a second, while the clients were still sending."""
    first = recorded.phases["saturate"] + SETTLING
    last = max(request["start"] for request in sent_in(recorded, "saturate"))
    return sum(first <= r["start"] + r["e2e"] < last for r in recorded.requests) / (last - first)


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


def client_gap(sent: list[dict]) -> float:
    return sum(r["e2e"] - r["ttft"] for r in sent) / sum(r["completion_tokens"] - 1 for r in sent)


async def measure(name: str) -> Result:
    async with open_session() as session, Replay(name) as replay:
        recorded = replay.capture
        truth, phases = saturated(recorded), [p for p in recorded.phases if p.startswith("rate_")]
        low = [phase for phase in phases if float(phase[5:]) <= 0.62 * truth]
        polls = play(
            partial(Rig, session), replay, recorded.phases["idle_fresh"], recorded.end_of(low[-1])
        )
        watching = [each async for _, each in polls][-1]
        watching.monitor.close()
    (said,), (sides,) = watching.status.capacity, sides_of(watching.status.workers).values()
    last = phases[-1]
    sent = sent_in(recorded, last)
    predicted = speed(sides, [len(side.workers) for side in sides], arrivals(recorded, last))
    ttft = fmean(request["ttft"] for request in sent)
    gap = token_gap(recorded, recorded.phases[last], recorded.end_of(last))
    seen = Speed((ttft, ttft), client_gap(sent), gap)
    return Result(said, arrivals(recorded, low[-1]), truth, predicted, seen, last not in low)


def main() -> None:
    logging.disable()
    for name in RAMPS:
        said, shown, truth, ours, seen, higher = asyncio.run(measure(name))
        print(f"{name}: shown {shown:.2f} requests/s, saturated at {truth:.2f}")
        if found := said.estimate:
            span, error = f"{found.low:.2f} to {found.high:.2f}", found.rate / truth - 1
            print(f"  estimate {found.rate:.2f} ({span}): {error:+.1%}, {found.ceiling}")
        print(f"  at {'a higher load' if higher else 'the load shown'}:")
        print(f"  TPOT {ours.tpot / seen.tpot - 1:+.1%} from the client's")
        print(f"  gap between tokens {ours.gap / seen.gap - 1:+.1%} from SGLang's")
        print("  TTFT {:.2f} to {:.2f} s for {:.2f}".format(*ours.ttft, seen.ttft[0]))
        print(*(f"    {sentence}" for sentence in said.sentences), sep="\n")


if __name__ == "__main__":
    main()
