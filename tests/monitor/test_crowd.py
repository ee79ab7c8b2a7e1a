"""A fleet so large that a round of polls is seconds of work."""

import asyncio
from collections import Counter

import pytest

from exporter.monitor.worker import WorkerWatch
from tests.support import pages


@pytest.fixture
async def crowd(rig, stub):
    served = [await stub({"/metrics": pages.Server()}) for _ in range(40)]
    return rig(*(f"--worker={each.address}" for each in served))


def on_each_poll(monkeypatch, call):
    poll = WorkerWatch.poll
    monkeypatch.setattr(WorkerWatch, "poll", lambda *a, **k: (call(), poll(*a, **k)))


async def test_other_work_goes_on_while_every_worker_is_asked(crowd, monkeypatch):
    turn, asked = 0, Counter()

    async def other_work():
        nonlocal turn
        while True:
            await asyncio.sleep(0)
            turn += 1

    on_each_poll(monkeypatch, lambda: asked.update([turn]))
    other = asyncio.create_task(other_work())
    out = await crowd.poll()
    other.cancel()
    assert out.sum("worker_up") == asked.total() == 40
    assert max(asked.values()) <= 10


@pytest.mark.parametrize(("each_takes", "waits"), [(0.01, True), (0.1, False)])
async def test_a_scrape_waits_only_for_a_round_that_can_end_in_time(
    crowd, monkeypatch, each_takes, waits
):
    on_each_poll(monkeypatch, lambda: setattr(crowd, "now", crowd.now + each_takes))
    await crowd.poll()
    scrape = asyncio.create_task(crowd.monitor.scrape())  # the next poll is overdue
    await asyncio.sleep(0)
    assert scrape.done() is not waits
    scrape.cancel()
