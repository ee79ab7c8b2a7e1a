"""A planned restart is no incident, until it goes wrong."""

import platform
import re
import signal
from dataclasses import replace

import pytest

from exporter.config import thresholds
from exporter.report.account import ReportData
from exporter.report.history import report_of
from exporter.report.story import story_of
from exporter.storage import maintenance
from tests.support.programs import command, exporter, get, until
from tests.support.served import Served, closed_for, watched

KERNEL = tuple(map(int, re.findall(r"\d+", platform.release())[:2]))


async def drain(it, worker):
    worker.draining = True
    await it.run(5)
    await worker.die()


async def come_back(it, worker, local, slots=None):
    """It takes 70 s."""
    await it.run(10)
    if local:
        worker.launch(it.time, slots)
    await it.run(60)
    await worker.open(slots)
    await it.run(400)


@pytest.mark.parametrize("load", [0, 2])
@pytest.mark.parametrize(
    ("how", "local"),
    [("drain", 0), ("drain", 1), ("settings", 1), ("maintenance", 0), ("maintenance", 1)],
)
async def test_it_is_marked_and_timed_and_nobody_is_told(whole, how, local, load):
    it = await watched(whole, worker := Served(load), local=local)
    if how == "maintenance":
        maintenance.write(it.folder.parent, it.time, 30)
    await (drain(it, worker) if how == "drain" else worker.die())
    await come_back(it, worker, local, 32 if how == "settings" else None)
    history = await it.history()
    assert it.records == it.sent == list(it.folder.glob("incidents/*")) == []
    assert closed_for(history) == 70
    assert {span.finding for span in history.spans} - {"start", "pause", "maintenance", "gap"} == {
        "planned_restart",
        "planned_unavailable",
    }
    account = report_of([history], thresholds.load()).account
    assert "All of that was in planned restarts." in " ".join(
        story_of(ReportData(account, {}, 0), 0.99, "").whole
    )
    assert (account.stories, account.figures.unavailable_seconds) == ([], 70)
    out = it.rig.output()
    assert out.sum("worker_planned_restarts_total") == out.sum("worker_restarts_total") == 1
    assert it.status.findings == ()


@pytest.mark.parametrize("local", [0, 1])
async def test_a_crash_that_a_supervisor_restarts_is_still_a_crash(whole, local):
    it = await watched(whole, worker := Served(), local=local)
    await worker.die()
    await come_back(it, worker, local)
    (record,) = it.records
    assert (record.incident.unavailable_seconds, record.has_files) == (70, True)
    assert it.kinds == ["failure", "success"]
    assert it.rig.output().sum("worker_planned_restarts_total") == 0


async def test_from_afar_new_settings_show_too_late_so_the_message_is_taken_back(whole):
    it = await watched(whole, worker := Served())
    await worker.die()
    await come_back(it, worker, local=False, slots=32)
    assert (it.kinds, it.records) == (["failure", "info"], [])
    assert it.sent[1].title.endswith("was a planned restart")


@pytest.mark.parametrize("fault", ["hang", "out of memory"])
async def test_new_settings_after_a_fault_do_not_hide_it(whole, fault):
    it = await watched(whole, worker := Served(), local=True)
    it.host, worker.hung = replace(it.host, oom_kills=0), fault == "hang"
    await it.run(70)
    it.host = replace(it.host, oom_kills=int(fault != "hang"))
    await worker.die()
    await come_back(it, worker, local=True, slots=32)
    assert (len(it.records), it.kinds) == (1, ["failure", "success"])
    assert it.records[0].incident.unavailable_seconds >= 70


@pytest.mark.parametrize("load", [0, 2])
@pytest.mark.parametrize(("after", "kind"), [(90, "info"), (400, "success")])
async def test_new_settings_that_come_late_take_the_message_back_unless_it_stayed_away(
    whole, load, after, kind
):
    it = await watched(whole, worker := Served(load), local=True)
    await worker.die()
    await it.run(after)
    await come_back(it, worker, local=True, slots=8)
    assert (it.kinds, len(it.records)) == (["failure", kind], kind == "success")


@pytest.mark.skipif(KERNEL < (6, 15), reason="older kernels tell only the parent how it ended")
@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT, signal.SIGKILL])
def test_a_drain_between_two_polls_shows_in_how_the_process_ended(launch, tmp_path, stop):
    server = launch("serving")
    until(lambda: get(f"http://{server.address}/metrics"))
    with exporter(tmp_path, "--poll.interval", "0.2", "--worker", server.address) as watching:
        until(lambda: watching.worker(server.address).get("state") == "idle")
        until(lambda: watching.worker(server.address)["pid"])
        server.process.send_signal(stop)
        server.process.wait()
        if stop is signal.SIGKILL:
            until(watching.incidents)
        else:
            until(lambda: "planned_restart" in {f["name"] for f in watching.status()["findings"]})
            until(lambda: watching.incidents() == [])


async def test_a_start_that_hangs_is_an_incident(whole):
    it = await watched(whole, worker := Served(), local=True)
    await drain(it, worker)
    await it.run(10)
    worker.launch(it.time)
    await it.run(400)
    (record,) = it.records
    assert (record.title, it.kinds) == (f"worker {worker.name} hung", ["failure"])
    assert closed_for(await it.history()) == 405


@pytest.mark.parametrize("others", [0, 1])
@pytest.mark.parametrize("load", [0, 2])
async def test_one_that_does_not_return_is_an_incident_if_clients_call(whole, load, others):
    workers = [Served(load) for _ in range(1 + others)]
    it = await watched(whole, *workers, local=True)
    await drain(it, workers[0])
    await it.run(295)
    assert it.sent == []
    await it.kill()
    await it.start().run(1200)
    assert it.kinds == ["failure"] * bool(load)
    assert [r.incident.end - r.incident.start for r in it.records] == [1185] * bool(load)
    assert closed_for(await it.history()) == (0 if others else 1490)
    assert all("stopped as planned 5 min before" in message.body for message in it.sent)


async def test_a_crash_beside_a_planned_restart_is_told(whole):
    it = await watched(whole, planned := Served(), other := Served(), local=True)
    await drain(it, planned)
    await it.run(60)
    await other.die()
    await it.run(60)
    (record,) = it.records
    assert (record.title, record.incident.unavailable_seconds) == (
        f"worker {other.name} went down",
        55,
    )
    assert (it.kinds, planned.name in it.sent[0].title) == (["failure"], False)


async def test_a_stop_after_maintenance_is_a_crash(whole):
    it = await watched(whole, worker := Served())
    maintenance.write(it.folder.parent, it.time, 1800)
    await it.run(10)
    assert [each.name for each in it.status.findings] == ["maintenance"]
    maintenance.write(it.folder.parent, it.time, 0)
    await worker.die()
    await it.run(30)
    assert it.kinds == ["failure"]


def test_the_command_reaches_a_running_exporter(launch, tmp_path):
    server, storage = launch("serving"), ("--storage.path", tmp_path / "state")
    until(lambda: get(f"http://{server.address}/metrics"))
    refused = command("maintenance", "30m", *storage)
    assert (refused.returncode, "no exporter keeps its files" in refused.stderr) == (1, True)
    with exporter(tmp_path, "--poll.interval", "0.2", "--worker", server.address) as watching:

        def findings():
            return {each["name"] for each in watching.status()["findings"]}

        until(lambda: watching.worker(server.address).get("state") == "idle")
        assert command("maintenance", "30", *storage).returncode == 2
        assert command("maintenance", "30m", *storage).stdout.startswith("Stops are planned until")
        server.process.kill()
        until(lambda: findings() >= {"maintenance", "planned_restart"})
        assert command("maintenance", "off", *storage).stdout == "Maintenance is over.\n"
        until(lambda: "maintenance" not in findings())
        assert watching.incidents() == []


@pytest.mark.parametrize("drains", [True, False])
async def test_a_router_that_stops_along_with_it_is_planned_too(whole, stub, drains):
    worker, trusted = Served(), [True]
    worker.stub = await stub(worker.routes)
    listing = {"url": f"http://{worker.name}"}
    router = await stub(
        {
            "/workers": lambda _: {"workers": [listing | {"is_healthy": trusted[0]}]},
            "/readiness": 200,
        }
    )
    it = await whole(flags=[f"--router={router.address}", f"--router-metrics={router.address}"])
    await it.run(60)
    await router.stop()
    await it.run(5)
    await (drain(it, worker) if drains else worker.die())
    await it.run(60)
    trusted[0] = False  # a router wants two good health checks
    await router.start()
    await worker.open()
    await it.run(120)
    trusted[0] = True
    await it.run(60)
    assert closed_for(await it.history()) == 185 + 5 * drains
    assert it.kinds == ([] if drains else ["failure", "failure", "success"])  # one for each
