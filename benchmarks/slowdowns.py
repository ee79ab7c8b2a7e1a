"""How well slowdowns are explained: causes planted in real servers, and simulated days without any.

Give the paths of other recordings to measure those instead. Their phases are named for what was
planted, as in PLANTED. The first is called `usual`, and any other name is taken to be healthy.
"""

import asyncio
import logging
import sys
from itertools import pairwise
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from exporter.signals.causes import Latency, Slowdown
from exporter.sources.http import open_session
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
    latency: Latency | None
    parts: float
    client: float  # the change of its mean in the scene's last minute

    @property
    def error(self) -> float:
        return self.parts / self.client - 1 if self.latency else float("inf")


def client_mean(recorded: Capture, latency: Latency, start: float, end: float) -> float:
    def ended(request: dict) -> float:
        return request["start"] + request["ttft" if latency is Latency.TTFT else "e2e"]

    def seconds(r: dict) -> float:
        later = (r["e2e"] - r["ttft"]) / (r["completion_tokens"] - 1)
        return r["ttft"] if latency is Latency.TTFT else later

    return fmean(seconds(r) for r in recorded.requests if r["ttft"] and start < ended(r) <= end)


async def play(path: Path, every: float = 5.0) -> tuple[list[Result], int]:
    """Also gives how many polls of the usual phase had a finding."""
    async with open_session() as session, Replay(path) as replay:
        recorded, rig = replay.capture, Rig(session, *replay.flags, f"--poll.interval={every}")
        names = {stub.address: name for name, stub in replay.stubs.items()}
        phases = list(pairwise(recorded.phases.items()))
        usual = next((start, end) for (name, start), (_, end) in phases if name == "usual")
        results, false, at = [], 0, usual[0] - 2 * every

        def named(slowdown: Slowdown | None) -> list[tuple[str, str | None]]:
            return (
                [(c.cause.value, names.get(c.worker)) for c in slowdown.causes] if slowdown else []
            )

        for (name, start), (_, end) in phases:
            right_after, said = None, None
            while at + every < end:
                await replay.seek(at := at + every)
                rig.now += every
                await rig.monitor.poll(rig.patience)
                said = next(iter(rig.status.slowdowns), None)
                false += name == "usual" and bool(said or rig.status.handicaps)
                if at - start <= WITHIN:
                    is_right = set(named(said)[:1]) & PLANTED.get(name, set())
                    right_after = (right_after or at - start) if is_right else None
            if name in PLANTED and said:
                latency, parts = said.changes[0].latency, said.changes[0].parts
                # A page is up to 2 s old when it is replayed, and knows of no later request.
                ends = [w for w in recorded.workers if not w.startswith("prefill")]
                read = fmean(recorded.answer(w, "/metrics", at).t for w in ends)
                change = client_mean(recorded, latency, read - 60, read)
                change -= client_mean(recorded, latency, *usual)
                whole = sum(part.seconds for part in parts)
                results.append(Result(name, right_after, named(said), latency, whole, change))
            elif name in PLANTED:
                results.append(Result(name, right_after, [], None, 0.0, 0.0))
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
            print(
                f"  {each.scene:24}{after:18}{each.latency} +{1000 * each.parts:.0f} ms, the "
                f"client's +{1000 * each.client:.0f} ms ({each.error:+.0%})  {each.named[:2]}"
            )
        results, false = results + some, false + wrong
    right = sum(each.right_after is not None for each in results)
    close = sum(abs(each.error) <= 0.2 for each in results)
    print(f"Of {len(results)} scenes, {right} were right, and {close} added up to within 20%.")
    for rate in () if sys.argv[1:] else (0.2, 12.0):
        wrong = asyncio.run(day(rate))
        print(f"A day at {rate} requests a second: {wrong} of 8,640 polls had a finding")
        false += wrong
    return int(false > 0 or right < 0.9 * len(results))


if __name__ == "__main__":
    sys.exit(main())
