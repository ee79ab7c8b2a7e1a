"""A restart of the exporter loses nothing."""

import shutil
import zlib
from pathlib import Path

import msgspec
import pytest

from exporter.model import Host
from exporter.storage import restart
from exporter.storage.store import Store
from exporter.tracking.memory import Memory
from tests.support.captures import Replay
from tests.support.programs import exporter, free_port
from tests.support.rig import configure
from tests.support.stub import HANG
from tests.support.workers import Worker, server

SAMPLE = Path(__file__).with_name("restart-format-1.bin")


@pytest.fixture
def restarted(rig):
    async def again(old, away=10):
        memory = restart.usable(restart.encode(old.monitor.remember()), is_latest=True)
        old.monitor.close()
        new = rig(*old.flags, memory=memory, now=old.now + away)
        new.host, new.patience = old.host, old.patience
        return new

    return again


async def test_traffic_served_meanwhile_is_counted(rig, restarted):
    async with Replay("1.0.1-pd-router-killed") as replay:
        watching, phases = rig(*replay.flags), replay.capture.phases
        for n, t in enumerate((phases["load"], 62, 67, 77, phases["load_aborts"])):
            watching = await restarted(watching) if n == 3 else watching
            await replay.seek(t)
            out = await watching.poll()
    sent = [request for request in replay.capture.requests if request["phase"] == "load"]
    assert out.sum("generated_tokens_total") == sum(each["completion_tokens"] for each in sent)
    assert out.sum("prefill_tokens_total") == sum(each["prompt_tokens"] for each in sent)
    assert out.sum("request_duration_seconds_count") == out.sum("router_requests_total") == 40
    assert [event for event in watching.monitor.events() if event.severity != "routine"] == []


@pytest.mark.parametrize(
    ("version", "fault", "state"),
    [
        ("1.0.1", {"queues": {"prealloc": 3}}, "stalled"),
        ("1.0.1", {"frozen_for": 1, "loads": 401}, "hung"),
        ("0.5.12", {"loads": HANG}, "hung"),
    ],
)
async def test_a_stuck_worker_is_stuck_at_the_first_poll(
    rig, stub, restarted, version, fault, state
):
    worker = Worker("decode", version)
    served = await stub(worker.routes)
    watching = rig("--worker", served.address)
    await watching.poll()
    vars(worker).update(fault)
    served.routes |= {"/v1/loads": fault["loads"]} if "loads" in fault else {}
    watching.patience = 0.2
    for _ in range(8):
        out = await watching.poll(10)
    assert out.state() == state
    watching = await restarted(watching)
    assert (await watching.poll()).state() == state
    assert watching.monitor.events() == []


async def test_a_hung_start_and_a_dead_worker_that_were_found_stay_so(rig, restarted):
    watching, hung, dead = rig(), server(1), server(2)
    for servers in ((hung, dead), *[(hung,)] * 6):
        watching.host = Host(servers)
        await watching.poll(60)
    watching = await restarted(watching)
    await watching.poll()
    assert {w.worker: w.state for w in watching.status.workers} == {
        f"127.0.0.1:{hung.port}": "hung",
        f"127.0.0.1:{dead.port}": "down",
    }


async def test_the_fleet_behind_a_dead_router_and_its_downtime_are_kept(rig, stub, restarted):
    worker = await stub(Worker("unified").routes)
    router = await stub({"/workers": {"workers": [{"url": f"http://me:hunter2@{worker.address}"}]}})
    watching = rig("--router", router.address, "--router-metrics", router.address)
    await watching.poll()
    await router.stop()
    for _ in range(3):
        await watching.poll()
    assert b"hunter2" not in msgspec.msgpack.encode(watching.monitor.remember())
    out = await (await restarted(watching, away=100)).poll()
    assert out.by("worker", "worker_up") == {worker.address: 1}
    assert out.sum("unavailable_seconds_total", kind="router") == 10 + 105


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[: len(data) // 2],
        lambda data: b"",
        lambda data: zlib.compress(b"\xc1"),
        lambda data: zlib.compress(msgspec.msgpack.encode({"format": 1, "memory": 5})),
    ],
)
async def test_a_damaged_file_of_format_1_costs_only_itself(tmp_path, damage):
    (tmp_path / "restart.bin").write_bytes(damage(SAMPLE.read_bytes()))
    assert Store(tmp_path, configure(), float).memory == Memory()


async def test_a_file_of_format_1_opens_whole(tmp_path, monkeypatch):
    shutil.copy(SAMPLE, tmp_path / "restart.bin")
    stored = msgspec.msgpack.decode(zlib.decompress(SAMPLE.read_bytes()))
    monkeypatch.setattr("time.time", lambda: stored["time"])
    monkeypatch.setattr(restart, "boot", lambda: stored["boot"])
    memory = Store(tmp_path, configure(), float).memory
    opened = msgspec.msgpack.decode(msgspec.msgpack.encode(memory))

    def holds(new, old):
        if isinstance(old, dict):
            return all(key in new and holds(new[key], value) for key, value in old.items())
        if isinstance(old, list):
            return len(new) == len(old) and all(map(holds, new, old))
        return new == old or old != old

    assert len(stored["memory"]["workers"]) == 2
    assert holds(opened, stored["memory"])


def test_without_a_writable_folder_it_runs_on_with_one_line(tmp_path):
    (tmp_path / "file").touch()
    flags = ("--worker", f"127.0.0.1:{free_port()}", "--storage.path", tmp_path / "file")
    with exporter(tmp_path, *flags) as running:
        assert running.output().sum("worker_up") == 0
        assert running.log.read_text().count("--storage.path") == 1
