"""One judgement a poll, one event a change, and no old snapshot served as live."""

import json

import pytest
from aiohttp.test_utils import TestClient, TestServer

from exporter.config.web import read_web_config
from exporter.signals import gpu
from exporter.signals.gpu import Gpu
from exporter.web.app import make_app
from tests.support.workers import Worker


def told(watching, *kinds):
    events = watching.monitor.events()
    return [event for event in events if event.kind in kinds and event.severity != "routine"]


async def test_reading_judges_nothing(watch):
    watching = await watch(Worker("decode").page)
    first = watching.monitor.snapshot()
    watching.now += 10
    assert watching.monitor.snapshot() is first


async def test_an_old_snapshot_is_not_served(watch):
    watching = await watch(Worker("decode").page)
    app = make_app(watching.site, read_web_config(None))
    routes = ("/metrics", "/api/status", "/-/healthy", "/-/ready")
    async with TestClient(TestServer(app)) as client:
        watching.now += 60
        assert {(await client.get(route)).status for route in routes} == {503}
        page = await (await client.get("/")).text()
        assert "has not polled for 60 s" in page
        assert watching.stub.address not in page
        await watching.poll()
        assert {(await client.get(route)).status for route in routes} == {200}


async def test_a_hang_is_one_event_with_its_evidence_and_its_true_start(rig, stub):
    worker = Worker("unified")
    watching = rig("--worker", (await stub(worker.routes)).address)
    for worker.frozen_for in (0, 0, *range(5, 100, 5), 0, 0):
        await watching.poll()
    doubtful, hung, closed, *rest = told(watching, "worker", "availability")
    assert (doubtful.before, doubtful.after) == ("available", "degraded")
    assert (hung.before, hung.after, hung.severity) == ("silent", "hung", "critical")
    assert hung.evidence.startswith("scheduler loop silent for 60 s")
    assert round(hung.time - hung.began) == 60
    assert [event.after for event in (closed, *rest)] == ["unavailable", "idle", "available"]
    async with TestClient(TestServer(make_app(watching.site, read_web_config(None)))) as client:
        later = json.loads(await (await client.get(f"/api/events?after={hung.id}")).text())
        assert [event["id"] for event in later["events"]] == [e.id for e in (closed, *rest)]
        assert (await client.get("/api/events?after=soon")).status == 400


async def test_a_restart_names_the_settings_that_changed_and_no_secret(watch):
    info = {"version": "1.0.1", "tp_size": 4, "api_key": "hunter2", "dtype": "/srv/hunter2"}
    watching = await watch(Worker("decode").page, routes={"/server_info": info})
    again = Worker("decode").page
    again.set("num_requests_total", 1)
    again.set("realtime_tokens_total", 1, mode="decode", **again.rank())
    changed = info | {"tp_size": 8, "enable_mixed_chunk": True}
    watching.stub.routes |= {"/metrics": again, "/server_info": changed}
    for _ in range(3):
        out = await watching.poll()
    restart, settings = told(watching, "restart", "settings")
    assert restart.kind == "restart"
    assert settings.evidence == "tp_size from 4 to 8; enable_mixed_chunk from unset to true"
    assert out.sum("worker_setting_info", name="tp_size", value="8") == 1
    assert "hunter2" not in out.text


async def test_gpu_faults_begin_and_end_once(rig):
    watching = rig("--worker", "127.0.0.1:1")
    healthy = {(gpu.UP, ()): 1.0, (gpu.ECC_ERRORS, ("uncorrected",)): 3.0}
    xid = healthy | {(gpu.XIDS, ("79",)): 1.0}
    for points, after in ((healthy, 5), (xid, 5), (xid, 5), (xid, 900), ({(gpu.UP, ()): 0.0}, 5)):
        watching.gpus = (Gpu(3, "GPU-3", "H100", points, {}),)
        await watching.poll(after)
    sentences = [event.sentence for event in told(watching, "gpu")]
    assert sentences == ["GPU 3: Xid 79", "GPU 3: healthy", "GPU 3: lost"]


@pytest.mark.parametrize(
    ("points", "severity"),
    [
        ({(gpu.THROTTLED, ("hardware_thermal",)): 1.0}, "warning"),
        ({(gpu.XIDS, ("31",)): 1.0}, "warning"),
        ({(gpu.REMAP_FAILED, ()): 1.0, (gpu.THROTTLED, ("hardware_thermal",)): 1.0}, "critical"),
    ],
)
async def test_a_gpus_event_is_as_grave_as_its_alert(rig, points, severity):
    watching = rig("--worker", "127.0.0.1:1")
    watching.gpus = (Gpu(3, "GPU-3", "H100", {(gpu.UP, ()): 1.0} | points, {}),)
    await watching.poll()
    assert [event.severity for event in told(watching, "gpu")] == [severity]


async def test_a_gpu_that_was_taken_out_has_no_finding_any_more(rig):
    watching = rig("--worker", "127.0.0.1:1")
    watching.gpus = (Gpu(3, "GPU-3", "H100", {(gpu.UP, ()): 0.0}, {}),)
    assert (await watching.poll()).samples(finding="gpu_lost")
    again = rig(*watching.flags, memory=watching.monitor.remember())
    assert not (await again.poll()).samples(finding="gpu_lost")


async def test_a_broken_subscriber_costs_no_poll_and_no_other_subscriber(watch, caplog):
    watching, taken = await watch(Worker("decode").page), []
    watching.monitor.subscribe(lambda snapshot: 1 / 0, "broken")
    watching.monitor.subscribe(lambda snapshot: False, "failing")
    watching.monitor.subscribe(lambda _: setattr(watching, "now", watching.now + 0.25), "slow")
    watching.monitor.subscribe(taken.append, "well")
    for _ in range(3):
        out = await watching.poll()
    names = ("broken", "failing", "slow", "well")
    assert [out.sum("exporter_subscriber_success", subscriber=n) for n in names] == [0, 0, 1, 1]
    took = [out.sum("exporter_subscriber_duration_seconds", subscriber=n) for n in names]
    assert took == [0, 0, 0.25, 0]
    assert (len(taken), caplog.text.count("ZeroDivisionError")) == (3, 1)
