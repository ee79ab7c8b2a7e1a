"""Saves each incident's record in the store, and its evidence in a folder. What cannot be written
waits, and is tried again."""

import asyncio
from collections.abc import Mapping, Sequence
from functools import partial

from exporter.incidents.folders import EvidenceFolders, files_of
from exporter.incidents.record import IncidentRecord
from exporter.storage.folder import log
from exporter.storage.migration import INCIDENT
from exporter.storage.store import Store
from exporter.threads import in_thread

MOST_BYTES_WAITING = 16 * 2**20
PATIENCE = 2.0


class Archive:
    def __init__(self, store: Store) -> None:
        folder, size = store.folder, store.config.storage_size
        self.folders = EvidenceFolders(folder, size) if folder else None
        self.failing = False
        self.crowded_out: set[str] = set()  # the ids of those whose folder had to go
        self._store = store
        self._waiting: dict[str, dict[str, bytes] | None] = {}  # None removes the folder
        self._newest_first: Sequence[str] = ()
        self._task: asyncio.Task[None] | None = None

    def save(self, record: IncidentRecord, evidence: Mapping[str, bytes] | None = None) -> None:
        self._store.put(INCIDENT + record.id, record)
        if self.folders:
            waiting = sum(
                len(data) for some in self._waiting.values() for data in (some or {}).values()
            )
            files = dict(evidence or {}) if waiting < MOST_BYTES_WAITING else {}
            self._waiting[record.id] = (
                (self._waiting.get(record.id) or {}) | files | files_of(record)
            )

    def remove(self, record: IncidentRecord) -> None:
        self._store.put(INCIDENT + record.id, None)
        if self.folders:
            self._waiting[record.id] = None

    def write(self, newest_first: Sequence[str]) -> None:
        """Begins to write what waits. The ids say which folders go first if room is short."""
        self._newest_first = newest_first
        if self.folders and self._waiting and (self._task is None or self._task.done()):
            self._task = asyncio.create_task(self._write(self.folders))

    async def written(self) -> None:
        """Or has failed to be, or the disk is slow."""
        if self._task:
            await asyncio.wait([self._task], timeout=PATIENCE)

    async def _write(self, folders: EvidenceFolders) -> None:
        try:
            while self._waiting:
                name, files = next(iter(self._waiting.items()))
                job = partial(folders.save, name, files) if files else partial(folders.remove, name)
                await in_thread(job)
                if self._waiting[name] is files:
                    del self._waiting[name]
                if not self._waiting:
                    self.crowded_out |= await in_thread(partial(folders.trim, self._newest_first))
            self.failing = False
        except OSError as error:
            if not self.failing:
                log.warning("Evidence cannot be saved just now, so it waits: %s", error.strerror)
            self.failing = True
