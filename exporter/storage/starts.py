"""Keeps how long starts took. Every exporter and `wait` on a host learns from the others' files."""

import asyncio
from functools import partial
from pathlib import Path

from exporter.health.starts import FinishedStart, Starts
from exporter.snapshot import Snapshot
from exporter.storage.files import encode, read, write
from exporter.threads import in_thread

NAME = "starts.json"


class StartsSaver:
    def __init__(self, folder: Path | None, base: Path | None) -> None:
        """It writes in `folder`, and reads every folder under `base`."""
        self.starts, self._path = Starts(), folder and folder / NAME
        self._writing: asyncio.Task[None] | None = None
        self._failing = False
        for path in base.glob(f"*/{NAME}") if base else ():
            found = read(path, dict[str, list[FinishedStart]], ours=path.parent == folder)
            for recipe, runs in (found or {}).items():
                self.starts.add(recipe, runs)
        self._saved = self.starts.edition

    def take(self, snapshot: Snapshot) -> bool:
        is_free = self._writing is None or self._writing.done()
        if self._path and is_free and self._saved != self.starts.edition:
            self._writing = asyncio.create_task(self._write(self._path))
        return not self._failing

    async def close(self) -> None:
        if self._writing:
            await asyncio.wait([self._writing], timeout=2)

    async def _write(self, path: Path) -> None:
        edition = self.starts.edition
        try:
            await in_thread(partial(write, path, encode(self.starts.runs)))
            self._saved, self._failing = edition, False
        except OSError:  # the next poll tries again
            self._failing = True
