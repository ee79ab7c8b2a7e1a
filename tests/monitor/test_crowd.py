"""A fleet so large that a round of polls is seconds of work."""

import asyncio
from collections import Counter

import pytest
from aiohttp.test_utils import TestClient, TestServer

from exporter.config.web import read_web_config
from exporter.monitor.worker import WorkerWatch
from exporter.web.app import make_app
from tests.support import pages
from tests.support.output import Output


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


async def test_a_large_fleets_scrape_is_the_last_finished_round(crowd, monkeypatch):
    monkeypatch.setattr("exporter.web.metrics.LARGE", 39)
    site = crowd.site
    crowd.monitor.subscribe(site.metrics.take)
    async with TestClient(TestServer(make_app(site, read_web_config(None)))) as client:
        for polls in (40, 80):
            await crowd.poll()
            await site.metrics._task
            monkeypatch.setattr(crowd.monitor, "scrape", None)  # which would wait for a poll
            for encoding in ("gzip", "identity"):
                answer = await client.get("/metrics", headers={"Accept-Encoding": encoding})
                assert Output(await answer.text()).sum("worker_polls_total") == polls
        monkeypatch.undo()
        monkeypatch.setattr("exporter.monitor.loop.LONGEST_WAIT", 0.01)
        crowd.now += 60
        assert (await client.get("/metrics")).status == 503
