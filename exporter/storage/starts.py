"""Keeps how long starts took. Every exporter and `wait` on a host learns from the others' files."""

from pathlib import Path

from exporter.health.starts import FinishedStart, Starts
from exporter.snapshot import Snapshot
from exporter.storage.files import JsonFile, read

NAME = "starts.json"


class StartsSaver:
    def __init__(self, folder: Path | None, base: Path | None) -> None:
        """It writes in `folder`, and reads every folder under `base`."""
        self.starts, self._file = Starts(), JsonFile(folder and folder / NAME)
        for path in base.glob(f"*/{NAME}") if base else ():
            found = read(path, dict[str, list[FinishedStart]], ours=path.parent == folder)
            for recipe, runs in (found or {}).items():
                self.starts.add(recipe, runs)
        self._saved = self.starts.edition

    def take(self, snapshot: Snapshot) -> bool:
        if self._saved != self.starts.edition:
            self._saved = self.starts.edition
            self._file.save(self.starts.runs)
        return not self._file.failing

    async def close(self) -> None:
        await self._file.close()
