"""A storage folder that version 0.1.0 wrote, whose events and spans have only sentences.

One worker never came up. The other was paused from second 400 to 500, and hung from 1,200 on.
The GPU had an Xid at 700, and a row that could not be replaced from 750 on. It ends at 1,300.
"""

import lzma
import shutil
from pathlib import Path

import pytest

from exporter.health.events import Changes, Condition
from exporter.incidents.manager import IncidentManager
from exporter.incidents.outbox import Outbox
from exporter.snapshot import Finding, Snapshot, Status
from exporter.storage import restart
from exporter.storage.answer import Question
from exporter.storage.history import HistoryStore
from tests.support.rig import configure

BEGAN = 1.8e9


@pytest.fixture
def folder(tmp_path):
    folder = shutil.copytree(Path(__file__).with_name("stored-0.1.0"), tmp_path / "exporter")
    packed = (folder / "history.sqlite.xz").read_bytes()
    (folder / "history.sqlite").write_bytes(lzma.decompress(packed))
    return folder


async def test_the_history_has_every_finding(folder):
    past = await HistoryStore(folder, configure(), lambda: 0).ask(Question(BEGAN, BEGAN + 1300))
    assert {(s.finding, s.start - BEGAN, s.end - BEGAN) for s in past.spans} == {
        ("worker_not_seen", 5, 1300),
        ("pause", 400, 500),
        ("gpu_xid", 700, 700),
        ("gpu_remap_failed", 750, 1300),
        ("hang", 1200, 1300),
        ("unavailable", 1200, 1300),
    }


async def test_its_incidents_go_on_and_nobody_is_told_again(folder):
    sent = []
    outbox = Outbox(None, ["url"], sent.append)
    incidents = IncidentManager(
        folder, configure("--storage.retention=99999d"), None, outbox, False
    )
    incidents.take(Snapshot((), Status("", "gpu-1", BEGAN + 1320, 60, (), (), (), (), ())))
    await incidents.close()
    assert [(r.title, r.incident.unavailable_seconds) for r in incidents.records] == [
        ("worker 127.0.0.1:31001 hung", 120),
        ("GPU 0 had a fault (Xid 79)", 0),
        ("worker 127.0.0.1:31002 did not come up", 0),
    ]
    assert sent == []
    assert not list(folder.rglob("*.damaged"))


def test_a_fault_that_was_told_before_the_upgrade_is_no_new_event(folder, monkeypatch):
    monkeypatch.setattr("time.time", lambda: BEGAN + 1310)
    changes, place = Changes(), ("default", "gpu-1", "127.0.0.1:31001")
    changes.told |= restart.load(folder).told
    hung = Condition("worker", *place, "hung", findings=(Finding("hang", *place),), lasted=110)
    assert changes.of([hung], lambda *_: True, BEGAN + 1310) == []
    assert [(each.name, each.began) for each in changes.findings] == [("hang", BEGAN + 1200)]
