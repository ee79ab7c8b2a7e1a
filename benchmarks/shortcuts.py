"""What each cache and shortcut saves of a poll. It fails if one saves less than a hundredth.

Whole polls vary by more than most of them save. So a cache's calls are recorded during real polls,
and then timed alone, with the cache and without it.
"""

import asyncio
import gc
import json
import logging
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from timeit import repeat
from typing import Any
from unittest.mock import patch

from exporter.sources.http import open_session
from exporter.storage.sampler import Sampler
from exporter.web.exposition import render
from tests.support.programs import running
from tests.support.rig import Rig

WORKERS, POLLS, TURNS = 64, 6, 5
LEAST = 0.01
Calls = dict[Any, list[tuple[Any, ...]]]


def caches() -> Iterator[tuple[Any, str, Any]]:
    """Each with a module that calls it, and its name there."""
    for name, module in list(sys.modules.items()):
        for key, value in list(vars(module).items()) if name.startswith("exporter.") else ():
            if hasattr(value, "cache_info") and value.__module__.startswith("exporter."):
                yield module, key, value


def recorder(cache: Any, calls: Calls) -> Callable[..., Any]:
    return lambda *given: calls.setdefault(cache, []).append(given) or cache(*given)


async def polls(rig: Rig, count: int = POLLS) -> float:
    """Seconds of CPU, with a scrape at every third poll."""
    began = time.process_time()
    for number in range(count):
        rig.now += 5
        await rig.monitor.poll(60)
        if number % 3 == 2:
            render(rig.monitor.snapshot().groups)
    return time.process_time() - began


async def savings(rig: Rig, count: int) -> dict[str, float]:
    """By each cache, as a share of what these polls took."""
    calls: Calls = {}
    with ExitStack() as stack:
        for module, name, cache in caches():
            stack.enter_context(patch.object(module, name, recorder(cache, calls)))
        took = await polls(rig, count)

    def replay(function: Any, cache: Any) -> float:
        return min(repeat(lambda: [function(*each) for each in calls[cache]], number=1))

    saved = {cache: replay(cache.__wrapped__, cache) - replay(cache, cache) for cache in calls}
    return {f"{c.__module__}.{c.__name__}": seconds / took for c, seconds in saved.items()}


async def main(addresses: list[str]) -> bool:
    async with open_session() as session:
        rig, sampler = Rig(session, *(f"--worker={each}" for each in addresses)), Sampler((), 15)
        rig.monitor.subscribe(lambda snapshot: sampler.take(snapshot, rig.now))
        gc.freeze()
        gc.set_threshold(500_000)
        first, later = await savings(rig, 3), await savings(rig, POLLS)
        turns = []
        for _ in range(TURNS):
            usual = await polls(rig)
            with patch("exporter.sources.layout.PageLayout.fits", lambda *_: None):
                no_layout = await polls(rig)
            gc.set_threshold(700)
            turns.append((usual, no_layout, await polls(rig)))
            gc.set_threshold(500_000)
        rig.monitor.close()
    usual, no_layout, collecting = map(min, zip(*turns, strict=True))
    later |= {"a page's layout": no_layout / usual - 1, "rare collections": collecting / usual - 1}
    for name in first | later:
        print(
            f"{name}: {first.get(name, 0):.1%} of the first polls, {later.get(name, 0):.1%} later"
        )
    return all(max(first.get(name, 0), later.get(name, 0)) >= LEAST for name in first | later)


if __name__ == "__main__":
    logging.disable()
    words = [sys.executable, "-m", "benchmarks.workers", WORKERS, 1]
    with running(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as fleet:
        worth_it = asyncio.run(main(json.loads(fleet.stdout.readline())))
    sys.exit(0 if worth_it else "a cache saves too little: remove it")
