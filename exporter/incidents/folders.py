"""The evidence on disk: a folder for each incident, which only its owner can read."""

import io
import os
import shutil
import threading
import zipfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from exporter.incidents.record import IncidentRecord, summary
from exporter.storage import files

NAME, RECORD = "incidents", "incident.json"
SHARE_OF_SIZE = 0.1
BLOCK = 4096  # a file or a folder takes at least this much of a disk


class EvidenceFolders:
    """Its methods block."""

    def __init__(self, folder: Path, storage_size: int) -> None:
        self.path, self.room = folder / NAME, int(SHARE_OF_SIZE * storage_size)
        self._lock = threading.Lock()

    def save(self, name: str, contents: Mapping[str, bytes]) -> None:
        """`contents` are by their path inside the incident's folder."""
        with self._lock:
            for folder in (self.path, self.path / name):
                folder.mkdir(mode=0o700, exist_ok=True)
            for inner, data in contents.items():
                (self.path / name / inner).parent.mkdir(mode=0o700, exist_ok=True)
                files.write(self.path / name / inner, data)

    def trim(self, names: Sequence[str]) -> set[str]:
        """Keeps as many of these as fit, from the first on. Returns those that had no room."""
        with self._lock:
            removed, used = set(), 0
            for number, name in enumerate(names):
                used += _size(self.path / name)
                # An incident that is too large by itself keeps its first evidence and its latest.
                inner = sorted((self.path / name).glob("*/"), key=os.path.getmtime)[1:-1]
                for folder in inner if not number else ():
                    if used > self.room:
                        used -= _size(folder)
                        shutil.rmtree(folder, ignore_errors=True)
                if number and used > self.room:
                    shutil.rmtree(self.path / name, ignore_errors=True)
                    removed.add(name)
            return removed

    def remove(self, name: str) -> None:
        with self._lock:
            shutil.rmtree(self.path / name, ignore_errors=True)

    def zipped(self, record: IncidentRecord) -> bytes:
        data, own = io.BytesIO(), files_of(record)
        with self._lock, zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in own.items():
                archive.writestr(f"{record.id}/{name}", content)
            for path in sorted((self.path / record.id).glob("*/*")):
                with suppress(OSError):
                    archive.write(path, path.relative_to(self.path))
        return data.getvalue()


def _size(folder: Path) -> int:
    return BLOCK + sum(max(path.lstat().st_size, BLOCK) for path in folder.rglob("*"))


def files_of(record: IncidentRecord) -> dict[str, bytes]:
    return {"summary.txt": summary(record).encode(), RECORD: files.encode(record)}
