"""A storage folder that version 0.1.0 wrote, whose events and spans have only sentences.

One worker never came up. The other was paused from second 400 to 500, and hung from 1,200 on.
The GPU had an Xid at 700, and a row that could not be replaced from 750 on. It ends at 1,300.
"""

import json
import lzma
import shutil
from pathlib import Path

import pytest

from exporter.health.events import Changes, Condition
from exporter.incidents.manager import IncidentManager
from exporter.incidents.outbox import Outbox
from exporter.snapshot import Finding, Snapshot, Status
from exporter.storage.answer import Question
from exporter.storage.store import Store
from tests.support.rig import configure

BEGAN = 1.8e9


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr("time.time", lambda: BEGAN + 1310)
    folder = shutil.copytree(Path(__file__).with_name("stored-0.1.0"), tmp_path / "exporter")
    packed = (folder / "history.sqlite.xz").read_bytes()
    (folder / "history.sqlite").write_bytes(lzma.decompress(packed))
    return folder


async def migrated(folder):
    await Store(folder, configure(), float).close()
    assert not {"restart.bin", "faults.json"} & {path.name for path in folder.iterdir()}
    return Store(folder, configure(), float)


@pytest.fixture(params=["as it is", "migrated"])
async def store(request, folder):
    return (
        await migrated(folder) if request.param == "migrated" else Store(folder, configure(), float)
    )


async def test_the_history_has_every_finding(store):
    past = await store.ask(Question(BEGAN, BEGAN + 1300))
    assert {(s.finding, s.start - BEGAN, s.end - BEGAN) for s in past.spans} == {
        ("worker_not_seen", 5, 1300),
        ("pause", 400, 500),
        ("gpu_xid", 700, 700),
        ("gpu_remap_failed", 750, 1300),
        ("hang", 1200, 1300),
        ("unavailable", 1200, 1300),
    }


async def test_its_incidents_go_on_and_nobody_is_told_again(store, folder):
    sent = []
    incidents = IncidentManager(store, Outbox(store, ["url"], sent.append))
    incidents.take(Snapshot((), Status("", "gpu-1", BEGAN + 1320, 60, (), (), (), (), ())))
    await incidents.close()
    assert [(r.title, r.incident.unavailable_seconds) for r in incidents.records] == [
        ("worker 127.0.0.1:31001 hung", 120),
        ("GPU 0 had a fault (Xid 79)", 0),
        ("worker 127.0.0.1:31002 did not come up", 0),
    ]
    await store.close()
    assert (sent, list(incidents.outbox.points().values())) == ([], [0, 0, 0])
    assert not incidents.outbox._receivers[0].waiting
    assert not list(folder.rglob("*.damaged"))


async def test_a_fault_that_was_told_before_the_upgrade_is_no_new_event(store):
    changes, place = Changes(), ("default", "gpu-1", "127.0.0.1:31001")
    changes.told |= store.memory.told
    hung = Condition("worker", *place, "hung", findings=(Finding("hang", *place),), lasted=110)
    assert changes.of([hung], lambda *_: True, BEGAN + 1310) == []
    assert [(each.name, each.began) for each in changes.findings] == [("hang", BEGAN + 1200)]


async def test_an_end_that_a_kill_kept_from_the_history_is_taken_from_the_incident(folder):
    """The hang is made to end at 1,280 in the files that were written at once."""
    faults, path = folder / "faults.json", folder / "incidents/20270115-082000/incident.json"
    log, record = json.loads(faults.read_text()), json.loads(path.read_text())
    begun = log["content"]["begun"]
    log["content"]["begun"] = {k: s for k, s in begun.items() if s["kind"] in ("outage", "gpu")}
    for span in record["content"]["incident"]["spans"]:
        span.update(end=BEGAN + 1280, ongoing=False)
    faults.write_text(json.dumps(log))
    path.write_text(json.dumps(record))
    past = await (await migrated(folder)).ask(Question(BEGAN, BEGAN + 1300))
    ends = {span.finding: span.end - BEGAN for span in past.spans}
    assert (ends["hang"], ends["unavailable"], ends["worker_not_seen"]) == (1280, 1280, 1300)
