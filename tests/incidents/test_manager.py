"""From polls to incidents and messages, on a clock that the test moves."""

import asyncio
import os
import shutil
from dataclasses import replace
from itertools import count
from pathlib import Path

import pytest

from exporter.health import probes
from exporter.health.incidents import group
from exporter.health.spans import FindingSpan, SpanLog, from_events
from exporter.health.tidying import tidy
from exporter.incidents import evidence, ranks
from exporter.incidents.folders import EvidenceFolders
from exporter.incidents.manager import IncidentManager
from exporter.incidents.messages import Message
from exporter.incidents.outbox import Outbox
from exporter.incidents.record import IncidentRecord
from exporter.model import Frame, Host
from exporter.sources.memory import oom_victims
from exporter.storage.starts import StartsSaver
from exporter.storage.store import Store
from tests.support.captures import Replay, play
from tests.support.rig import configure
from tests.support.workers import Worker, call, server

SAMPLE = Path(__file__).with_name("format-1")


@pytest.fixture
def attend(tmp_path, monkeypatch):
    """Gives a Rig an IncidentManager, whose messages land in `sent`."""

    def make(watching):
        async def deliver(_, message):
            watching.sent.append(message)
            return True

        async def run(seconds):
            for _ in range(seconds // 5):
                await watching.poll()
                await watching.incidents.settled()
                await store.saved(10)
                await asyncio.sleep(0)

        monkeypatch.setattr("time.time", lambda: 1.8e9 + watching.now)
        watching.sent, watching.run = [], run
        store, ticks = Store(tmp_path, configure(), lambda: watching.now), count(step=1000)
        watching.incidents = IncidentManager(store, Outbox(store, ["url"], deliver, ticks.__next__))
        watching.monitor.subscribe(watching.incidents.take)
        return watching

    return make


def passes(watching):
    return probes.alive(watching.monitor.snapshot(), bool, watching.incidents.holds).passes


async def test_a_dead_decode_worker_its_stalled_peer_and_the_router_are_one_story(rig, attend):
    async with Replay("1.0.1-pd") as replay:
        phases, events, watching = replay.capture.phases, [], None
        async for _, each in play(rig, replay, phases["sigcont"] + 0.5, phases["idle_end"]):
            if watching is None:
                watching = attend(each)
            await watching.incidents.settled()
        await watching.run(30)
        events, decode = watching.monitor.events(), replay.stubs["decode"].address
    (record,) = watching.incidents.records
    assert record.title == f"worker {decode} went down"
    assert {"outage", "unavailable"} <= {span.kind for span in record.incident.spans}
    truth = phases["load_after_restart"] - phases["decode_killed"]
    assert record.incident.unavailable_seconds == pytest.approx(truth, abs=16)
    assert [message.kind for message in watching.sent] == ["failure", "success"]
    now = watching.status.time
    assert group(tidy(from_events(events, (), now), 0, now)) == [record.incident]


async def test_a_hundred_workers_that_fail_at_once_give_two_messages(deploy, attend, tmp_path):
    workers = [Worker("unified") for _ in range(100)]
    watching = attend(await deploy(*workers))
    await watching.run(5)
    for worker in workers:
        worker.frozen_for = 70
    await watching.run(70)
    assert not passes(watching)
    for worker in workers:
        worker.frozen_for = 0
    await watching.run(30)
    assert [message.kind for message in watching.sent] == ["failure", "success"]
    assert "96 more faults" in watching.sent[1].body
    assert len(list(tmp_path.glob("incidents/*/*/"))) == 6


async def test_a_fault_that_lasts_does_not_hide_a_later_one(deploy, attend):
    watching = attend(await deploy(*(workers := [Worker("unified") for _ in range(3)])))
    for worker in workers[:2]:
        await worker.stub.stop()
        await watching.run(600)
    assert len(watching.sent) == len(watching.incidents.records) == 2
    assert "but not in full" in watching.sent[1].body


async def test_from_afar_a_death_fails_the_probe_only_until_it_could_be_a_start(deploy, attend):
    watching = attend(await deploy(worker := Worker("unified")))
    await worker.stub.stop()
    await watching.poll()
    assert passes(watching)  # its evidence is not saved yet
    await watching.run(5)
    assert not passes(watching)
    await watching.run(60)
    assert passes(watching)


async def test_a_worker_that_is_yet_to_start_is_no_incident_for_five_minutes(rig, attend):
    watching = attend(rig("--worker", f"127.0.0.1:{server(1).port}"))
    await watching.run(290)
    assert (watching.sent, passes(watching)) == ([], True)
    await watching.run(20)
    assert [message.title.endswith("did not come up") for message in watching.sent] == [True]


async def test_a_finished_start_is_one_message(rig, stub, attend):
    worker = Worker("unified")
    served = await stub(worker.routes)
    await served.stop()
    watching = attend(rig())
    watching.host = Host((replace(server(2**22 + 1, served.port), started=1.8e9 + 1000),))
    await watching.run(100)
    assert passes(watching)
    await served.start()
    await watching.run(60)
    (message,) = watching.sent
    assert (message.title.endswith("has started"), "took 2 min" in message.body) == (True, True)


@pytest.mark.parametrize(
    ("victims", "words"), [({2**22 + 1}, "OOM killer ended PID"), (None, "likely"), ({1}, None)]
)
async def test_a_crash_and_a_quick_restart_is_an_incident_that_names_the_oom_killer(
    rig, stub, attend, monkeypatch, tmp_path, victims, words
):
    monkeypatch.setattr(evidence, "oom_victims", lambda: victims)
    worker = Worker("unified")
    worker.page.base["model_name"] = "@everyone <!channel> [x](y)"
    worker.page.series.clear()
    worker.page.add("num_requests_total", 5, tenant="my-private-prompt")
    worker.queues = {"running": 7, "note": "my-private-prompt"}
    served, watching = await stub(worker.routes), attend(rig())
    watching.host = Host((server(2**22 + 1, served.port),), oom_kills=4.0)
    await watching.run(20)
    await served.stop()
    watching.host = Host((server(2**22 + 2, served.port),), oom_kills=5.0)
    await watching.run(10)
    (message,) = watching.sent
    assert words in message.body if words else "OOM" not in message.body
    assert "everyone" in message.body
    assert not set("@<[") & set(message.title + message.body)
    files = {path.name: path.read_text() for path in tmp_path.glob("incidents/*/*/*")}
    assert "running: 7" in files["setup.txt"]
    assert '"num_running_reqs": 7' in files["loads.json"]
    assert "num_requests_total" in files["metrics.txt"]
    assert "private" not in "".join(files.values())


def test_the_kernels_log_names_the_victims(tmp_path):
    (tmp_path / "kmsg").write_text(
        "3,9,1,-;Memory cgroup out of memory: Killed process 412 (sglang::schedul) total-vm:9kB\n"
        "3,10,2,-;Out of memory: Killed process 77 (python3) total-vm:9kB\n"
    )
    assert oom_victims(tmp_path / "kmsg") == {412, 77}
    assert oom_victims(tmp_path / "none") is None


def test_a_gpus_fault_is_the_cause_of_the_death_beside_it():
    died = FindingSpan(100, 400, "outage", "a", "w", deployment="d")
    spans = [
        died,
        FindingSpan(105, 105, "gpu", "a", "GPU 3", "Xid 79"),
        FindingSpan(110, 110, "gpu", "b", "GPU 0", "Xid 13"),
    ]
    assert [each.title for each in group(spans)] == [
        "GPU 3 had a fault (Xid 79)",
        "GPU 0 had a fault (Xid 13)",
    ]


def test_a_hang_soon_after_the_first_start_has_its_own_time_without_service():
    spans = [
        FindingSpan(0, 100, "opening", "", "", deployment="d"),
        FindingSpan(105, 200, "hang", "a", "w", deployment="d"),
        FindingSpan(165, 200, "unavailable", "", "", deployment="d"),
    ]
    assert [(each.start, each.unavailable_seconds) for each in group(tidy(spans, 0, 999))] == [
        (105, 95)
    ]


@pytest.mark.parametrize("count", [2, 8])
def test_the_rank_that_does_not_wait_for_the_others_comes_first(count):
    looks = {pid: [(Frame("all_reduce", "a.py", pid),)] * 2 for pid in range(count)}
    looks[1] = [(Frame("load_kernel", "b.py", 9),)] * 2
    text, finding = ranks.compared({pid: f"TP{pid}" for pid in looks}, looks, set(), "")
    assert text.startswith("TP1\n")
    assert finding.startswith("TP1 is the odd one out, in load_kernel (b.py:9)")


def test_the_oldest_folders_make_room(tmp_path):
    own, names = EvidenceFolders(tmp_path, 10**6), []
    for number in range(10):
        names.insert(0, f"2026-{number}")
        own.save(names[0], {"1-hang/stacks.txt": bytes(30_000)})
        own.trim(names)
    assert sorted(path.name for path in own.path.iterdir()) == ["2026-8", "2026-9"]
    for number in range(2, 10):
        own.save(names[0], {f"{number}-hang/stacks.txt": bytes(30_000)})
        os.utime(own.path / names[0] / f"{number}-hang", (2e9 + number,) * 2)
    own.trim(names)
    assert sorted(path.name for path in own.path.glob("*/*")) == ["1-hang", "9-hang"]


async def test_files_of_format_1_open_whole(tmp_path):
    folder = shutil.copytree(SAMPLE, tmp_path / "exporter")
    await Store(folder, configure(), float).close()
    assert not (folder / "outbox.json").exists()
    store = Store(folder, configure(), float)
    (record,) = store.found("incident/", IncidentRecord)
    assert (record.incident.cause.kind, record.told) == ("hang", "unavailable")
    assert record.has_files
    assert {span.kind for span in store.found("faults", SpanLog)[0].begun.values()} >= {"hang"}
    ((_, message),) = store.found("outbox", dict[str, list[Message]])[0].values()
    assert message.title.endswith("hung")
    ((run,),) = StartsSaver(folder, tmp_path).starts.runs.values()
    assert run.took > 0


def test_a_fault_that_comes_back_joins_its_own_incident_and_brings_its_effect():
    def hang(start, end, worker):
        return FindingSpan(start, end, "hang", "a", worker, deployment="d")

    closed = FindingSpan(260, 900, "unavailable", "", "", deployment="d")
    first, second = group([hang(0, 50, "A"), hang(200, 900, "B"), hang(260, 900, "A"), closed])
    assert (first.end, first.unavailable_seconds, second.cause.subject) == (900, 640, "B")


@pytest.mark.parametrize("others", [0, 1])
@pytest.mark.parametrize(("deleted", "messages"), [(True, []), (False, ["failure"])])
async def test_a_pod_that_is_deleted_wakes_nobody_but_a_crash_in_one_does(
    rig, stub, attend, others, deleted, messages
):
    served = [await stub(Worker("unified").routes) for _ in range(1 + others)]
    servers = [replace(server(n + 1, each.port), pod=f"pod-{n}") for n, each in enumerate(served)]
    watching = attend(rig())
    watching.host = Host(tuple(servers), pods=frozenset(each.pod for each in servers))
    await watching.run(60)
    await served[0].stop()
    watching.host = replace(watching.host, servers=tuple(servers[1:]))
    await watching.run(15)
    watching.host = replace(watching.host, pods=watching.host.pods - {"pod-0" * deleted})
    await watching.run(60)
    assert [record.title for record in watching.incidents.records] == [
        f"worker {served[0].address} went down" for _ in messages
    ]
    assert [message.kind for message in watching.sent] == messages


@pytest.mark.parametrize("others", [0, 1], ids=["alone", "beside a paused one"])
async def test_a_paused_worker_that_is_killed_is_a_time_without_service(deploy, attend, others):
    watching = attend(await deploy(*(workers := [Worker("unified") for _ in range(1 + others)])))
    await watching.run(20)
    for worker in workers:
        call(worker, "/pause_generation")
    await watching.run(60)
    assert (watching.status.availability[0].level, watching.sent) == ("unavailable", [])
    await workers[0].stub.stop()
    await watching.run(605)
    (record,) = watching.incidents.records
    assert record.incident.effect == "clients could not be served for 10 min"
    assert record.incident.unavailable_seconds == 600
