"""Planted faults have the same names and times from the history and from Prometheus."""

import asyncio
import json
import re
from dataclasses import replace
from unittest.mock import patch

import msgspec
import pytest

from dashboards.report.cli import main
from exporter.model import ReadError
from exporter.signals import gpu
from exporter.signals.gpu import Gpu
from exporter.sources.http import open_session
from exporter.storage.answer import Question
from exporter.storage.store import Store
from tests.dashboards.history import EPOCH, Scene, stored
from tests.support.rig import Rig, configure
from tests.support.stub import Stub
from tests.support.workers import Worker, call

END = 900
# Each is the first poll at which it was so, and the first at which it was over.
TRUTH = [
    ("gpu_xid", 50, 50),
    ("stall", 100, 250),
    ("unavailable", 100, 250),
    ("gpu_driver", 300, 330),
    ("pause", 400, 500),
    ("outage", 500, 600),
    ("unavailable", 500, 600),
    ("pause", 630, 635),
    ("planned_restart", 635, 680),  # until the poll after its return
    ("planned_unavailable", 635, 675),
    ("gpu_remap_failed", 700, END),
]


def cards(t):
    if 300 <= t < 330:
        raise ReadError("version_mismatch", "the driver and its library differ")
    points = {(gpu.UP, ()): 1.0, (gpu.REMAP_FAILED, ()): float(t >= 700)}
    return (Gpu(0, "u", "H100", points | ({(gpu.XIDS, ("79",)): 1.0} if t >= 50 else {}), {}),)


async def record():
    worker, scene = Worker("unified"), Scene(EPOCH)
    served = await Stub(worker.routes).start()
    async with open_session() as session:
        rig = Rig(session, "--worker", served.address, sweep=lambda: cards(rig.now - 5), now=0)
        history = Store(None, configure(), lambda: rig.now)
        rig.monitor.subscribe(history.take)
        for t in range(0, END + 1, 5):
            worker.queues = {"waiting": 3} if 100 <= t < 250 else {}
            if t in (400, 600):
                call(worker, "/pause_generation" if t == 400 else "/continue_generation")
            served.routes["/ready"] = 503 if t == 630 or 400 <= t < 500 else 200  # it drains at 630
            if t in (500, 600, 635, 675):
                await (served.stop() if t in (500, 635) else served.start())
            with patch("time.time", lambda t=t: EPOCH + t):
                scene.scrapes.append((EPOCH + t, "a:1", (await rig.poll()).text))
        answer = await history.ask(Question(EPOCH, EPOCH + END, summary=True))
        rig.monitor.close()
    await served.stop()
    return scene, answer


@pytest.fixture(scope="module")
def recorded():
    return asyncio.run(record())


def report(folder, source, address):
    span = ["--from", str(EPOCH), "--to", str(EPOCH + END), "--out", f"{folder}/r.json"]
    assert main([source, address, *span]) == 0
    found = json.loads((folder / "r.json").read_text())["incidents"]
    return sorted(
        ((each["finding"], each["start"] - EPOCH, each["end"] - EPOCH) for each in found),
        key=lambda each: (each[1], each[0]),
    )


async def test_from_the_history(recorded, stub, tmp_path):
    served = await stub({"/api/history": msgspec.json.encode(recorded[1])})
    assert await asyncio.to_thread(report, tmp_path, "--exporter", served.address) == TRUTH


def test_from_prometheus(recorded, tmp_path):
    with stored(tmp_path, [recorded[0]]) as prometheus:
        assert report(tmp_path, "--prometheus", prometheus.url) == TRUTH


def test_what_prometheus_stored_before_findings_were_exported_keeps_its_faults(recorded, tmp_path):
    scene = recorded[0]
    old = [(t, who, re.sub("(?m)^sglx_finding.*\n", "", text)) for t, who, text in scene.scrapes]
    with stored(tmp_path, [replace(scene, scrapes=old)]) as prometheus:
        found = report(tmp_path, "--prometheus", prometheus.url)
    assert {("stall", 160, 250), ("outage", 500, 600), ("gpu_driver", 300, 330)} <= set(found)
    assert {("gpu_xid", 50, 50), ("gpu_memory_error", 700, 700)} <= set(found)
