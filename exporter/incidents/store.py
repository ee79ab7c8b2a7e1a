"""The incidents on disk: a folder for each, which only its owner can read."""

import io
import shutil
import threading
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from exporter.incidents.record import IncidentRecord, summary
from exporter.storage import files

NAME, RECORD = "incidents", "incident.json"
SHARE_OF_SIZE = 0.1
MOST_RECORDS = 500
BLOCK = 4096  # a file or a folder takes at least this much of a disk


def read_all(folder: Path, ours: bool = True) -> list[IncidentRecord]:
    """Oldest first. `folder` is an exporter's own."""
    records = (files.read(path, IncidentRecord, ours) for path in folder.glob(f"{NAME}/*/{RECORD}"))
    return sorted(filter(None, records), key=lambda record: record.incident.start)


class IncidentStore:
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

    def trim(self, oldest: float) -> set[str]:
        """Removes the oldest until all fit, and those last written before `oldest`."""
        with self._lock:
            removed, used = set(), 0
            for number, folder in enumerate(sorted(self.path.glob("*/"), reverse=True)):
                used += BLOCK + sum(max(p.lstat().st_size, BLOCK) for p in folder.rglob("*"))
                full = number and (used > self.room or number >= MOST_RECORDS)
                if full or folder.stat().st_mtime < oldest:
                    shutil.rmtree(folder, ignore_errors=True)
                    removed.add(folder.name)
            return removed

    def zipped(self, record: IncidentRecord) -> bytes:
        data, own = io.BytesIO(), files_of(record)
        with self._lock, zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in own.items():
                archive.writestr(f"{record.id}/{name}", content)
            for path in sorted((self.path / record.id).glob("*/*")):
                with suppress(OSError):
                    archive.write(path, path.relative_to(self.path))
        return data.getvalue()


def files_of(record: IncidentRecord) -> dict[str, bytes]:
    return {"summary.txt": summary(record).encode(), RECORD: files.encode(record)}
