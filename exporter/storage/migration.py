"""Opens the files that version 0.1.0 kept beside its history. They move into the store."""

import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import msgspec

from exporter.health.events import OVER
from exporter.health.incidents import Incident
from exporter.health.spans import SpanLog
from exporter.signals.findings import Severity
from exporter.snapshot import Event
from exporter.storage import files, restart
from exporter.storage.database import Database

OLD_FILES = ("restart.bin", "faults.json", "outbox.json")
FAULTS, OUTBOX, INCIDENT = "faults", "outbox", "incident/"  # names in the store


class Migrated(NamedTuple):
    state: dict[str, bytes]
    is_latest: bool  # no later counts can have been scraped


class _Restart(msgspec.Struct):
    boot: str
    complete: bool
    closed: bool


class _Record(msgspec.Struct):
    incident: Incident


def read(folder: Path) -> Migrated:
    """Each incident's folder still has a copy of its record, so those also outlive a lost store."""
    paths = {FAULTS: folder / "faults.json", OUTBOX: folder / "outbox.json"}
    paths |= {INCIDENT + p.parent.name: p for p in folder.glob("incidents/*/incident.json")}
    contents = {name: files.read(path, msgspec.Raw, ours=False) for name, path in paths.items()}
    state = {name: bytes(content) for name, content in contents.items() if content}
    with suppress(OSError, ValueError, zlib.error):
        data = zlib.decompress((folder / "restart.bin").read_bytes())
        file = msgspec.msgpack.decode(data, type=_Restart)
        is_latest = file.closed or (file.complete and file.boot == restart.boot())
        return Migrated(state | {restart.NAME: data}, is_latest)
    return Migrated(state, False)


def lost_ends(db: Database, state: dict[str, bytes]) -> Iterator[Event]:
    """That version wrote its history up to a minute after its incidents, so a kill could leave a
    fault without its end."""
    with suppress(ValueError, KeyError):
        going_on = msgspec.json.decode(state[FAULTS], type=SpanLog).begun
        records = (data for name, data in state.items() if name.startswith(INCIDENT))
        incidents = [msgspec.json.decode(data, type=_Record).incident for data in records]
        spans = [span for incident in incidents for span in incident.spans if not span.ongoing]
        for _, data in db.sql.execute("SELECT max(rowid), data FROM events GROUP BY topic"):
            last, log = msgspec.json.decode(data, type=Event), SpanLog()
            log.add(last)
            places = {span.place for span in log.begun.values()}
            places -= {span.place for span in going_on.values()}
            if ends := [s.end for s in spans if s.place in places and s.end >= last.began]:
                over = replace(last, before=last.after, time=min(ends), began=min(ends))
                yield replace(
                    over,
                    after=OVER,
                    evidence="",
                    sentence="",
                    severity=Severity.ROUTINE,
                    findings=(),
                )
