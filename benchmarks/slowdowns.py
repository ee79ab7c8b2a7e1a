"""How well slowdowns are explained: causes planted in real servers, and simulated days without any.

Give the paths of other recordings to measure those instead. Their phases are named for what was
planted, as in PLANTED. The first is called `usual`, and any other name is taken to be healthy.
"""

import asyncio
import logging
import sys
from collections.abc import Sequence
from itertools import pairwise
from math import inf
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from exporter.signals.causes import Latency, Slowdown
from exporter.snapshot import Status
from exporter.sources.http import open_session
from exporter.speed.slowdown import MATTERS
from tests.support.captures import Capture, Replay
from tests.support.rig import Rig
from tests.support.stub import Stub
from tests.support.timed import Timed, run

RECORDINGS = sorted((Path(__file__).parents[1] / "tests/captures/scenes").glob("*.xz"))
WITHIN = 75.0
# The causes that may come first, each with its worker
PLANTED = {
    "cache_misses": {("cache_misses", None)},
    "more_requests": {("more_requests", None)},
    "longer_prompts": {("longer_prompts", None)},
    "longer_outputs": {("longer_outputs", None)},
    "slow": {("slow_steps", "unified")},
    "slow_decode": {("slow_steps", "decode")},
    "slow_prefill2": {("slow_steps", "prefill2")},
    "slow_replica2": {("slow_steps", "replica2")},
    "slow_prefill": {("slow_steps", "prefill")},
    "slow_link": {("slow_transfer", "prefill")},
    "both_slower": {("slow_steps", None)},
    "requests_and_prompts": {("more_requests", None), ("longer_prompts", None)},
    "misses_and_slow": {("cache_misses", None), ("slow_steps", "unified")},
    "misses_and_slow_link": {("cache_misses", None), ("slow_transfer", "prefill")},
    "misses_and_slow_replica2": {("cache_misses", None), ("slow_steps", "replica2")},
    "misses_and_slow_decode": {("cache_misses", None), ("slow_steps", "decode")},
}


class Result(NamedTuple):
    scene: str
    right_after: float | None  # and from then on, up to WITHIN
    named: list[tuple[str, str | None]]  # at its end
    latency: Latency  # that has grown most
    parts: float | None  # None if no slowdown was found
    usual: float  # the client's mean
    client: float  # the change of that in the scene's last minute

    @property
    def error(self) -> float | None:
        """None without a slowdown, if the scene counts as wrong or the change is too small."""
        is_small = self.client < (MATTERS - 1) * self.usual
        if self.parts is None and (is_small or self.right_after is None):
            return None
        return (self.parts or 0.0) / self.client - 1


def client_mean(recorded: Capture, latency: Latency, start: float, end: float) -> float:
    def ended(request: dict) -> float:
        return request["start"] + request["ttft" if latency is Latency.TTFT else "e2e"]

    def seconds(r: dict) -> float:
        tokens = min(r["completion_tokens"], r.get("max_tokens") or inf)  # of one of n samples
        later = (r["e2e"] - r["ttft"]) / (tokens - 1)
        return r["ttft"] if latency is Latency.TTFT else later

    return fmean(seconds(r) for r in recorded.requests if r["ttft"] and start < ended(r) <= end)


def _sums(
    recorded: Capture, found: Sequence[Slowdown], usual: tuple[float, float], at: float
) -> tuple[Latency, float | None, float, float]:
    # A page is up to 2 s old when it is replayed, and knows of no later request.
    ends = [name for name in recorded.workers if not name.startswith("prefill")]
    read = fmean(recorded.answer(name, "/metrics", at).t for name in ends)
    before, after = (
        {name: client_mean(recorded, name, *span) for name in Latency}
        for span in (usual, (read - 60, read))
    )
    change = found[0].changes[0] if found else None
    name = change.latency if change else max(Latency, key=lambda n: after[n] / before[n])
    parts = change and sum(part.seconds for part in change.parts)
    return name, parts, before[name], after[name] - before[name]


async def play(path: Path, every: float = 5.0) -> tuple[list[Result], int]:
    """Also gives how many polls of the usual phase had a finding."""
    async with open_session() as session, Replay(path) as replay:
        recorded, rig = replay.capture, Rig(session, *replay.flags, f"--poll.interval={every}")
        names = {stub.address: name for name, stub in replay.stubs.items()}
        phases = list(pairwise(recorded.phases.items()))
        usual = next((start, end) for (name, start), (_, end) in phases if name == "usual")
        results, false, at = [], 0, usual[0] - 2 * every

        def named(status: Status) -> list[tuple[str, str | None]]:
            """In the order in which `why` gives them."""
            causes = [each for slowdown in status.slowdowns for each in slowdown.causes]
            causes = causes or [each.reasoning for each in status.handicaps]
            return [(each.cause.value, names.get(each.worker)) for each in causes]

        for (name, start), (_, end) in phases:
            right_after = None
            while at + every < end:
                await replay.seek(at := at + every)
                rig.now += every
                await rig.monitor.poll(rig.patience)
                false += name == "usual" and bool(named(rig.status))
                if at - start <= WITHIN:
                    is_right = set(named(rig.status)[:1]) & PLANTED.get(name, set())
                    right_after = (right_after or at - start) if is_right else None
            if name in PLANTED:
                sums = _sums(recorded, rig.status.slowdowns, usual, at)
                results.append(Result(name, right_after, named(rig.status), *sums))
        rig.monitor.close()
    return results, false


async def day(rate: float) -> int:
    """How many polls of a day of steady load on two workers had a finding."""
    workers, false = [Timed(seed, rate=rate / 2, output=30) for seed in (1, 2)], 0
    stubs = [await Stub(worker.routes).start() for worker in workers]
    async with open_session() as session:
        rig = Rig(session, *(f"--worker={stub.address}" for stub in stubs))
        for _ in range(24):
            statuses = await run(rig, 3600, *workers, every=10)
            false += sum(bool(s.findings or s.slowdowns or s.handicaps) for s in statuses)
            for worker in workers:
                worker.seen.clear()
        rig.monitor.close()
    for stub in stubs:
        await stub.stop()
    return false


def main() -> int:
    logging.disable(logging.WARNING)
    results, false = [], 0
    for path in list(map(Path, sys.argv[1:])) or RECORDINGS:
        some, wrong = asyncio.run(play(path))
        print(f"{path.name}: {wrong} polls of the usual load had a finding")
        for each in some:
            after = f"right after {each.right_after:.0f} s" if each.right_after else "WRONG"
            ours = "no slowdown" if each.error is None else f"ours {each.error:+.0%}"
            client = f"{each.latency} +{1000 * each.client:.0f} ms of {1000 * each.usual:.0f}"
            print(f"  {each.scene:26}{after:18}{client}, {ours}  {each.named[:2]}")
        results, false = results + some, false + wrong
    right = sum(each.right_after is not None for each in results)
    wide = sum(abs(each.error or 0.0) > 0.2 for each in results)
    print(f"Of {len(results)} scenes, {right} were right, and {wide} were off by over 20%.")
    for rate in () if sys.argv[1:] else (0.2, 12.0):
        wrong = asyncio.run(day(rate))
        print(f"A day at {rate} requests a second: {wrong} of 8,640 polls had a finding")
        false += wrong
    return int(false + wide > 0 or right < 0.9 * len(results))


if __name__ == "__main__":
    sys.exit(main())
