"""Small JSON files with a format version. They are written whole, and off the event loop."""

import asyncio
import os
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

import msgspec

from exporter.storage.folder import log, set_aside
from exporter.threads import in_thread
from exporter.words import printable

FORMAT = 1  # of each such file. A new field needs a default, and any other change a migration
T = TypeVar("T")


class _Envelope(msgspec.Struct):
    format: int
    content: msgspec.Raw


def encode(content: object) -> bytes:
    return msgspec.json.encode({"format": FORMAT, "content": content})


def read(path: Path, shape: type[T], ours: bool = True) -> T | None:
    """A file that cannot be used is set aside, unless it is another program's."""
    with suppress(OSError):
        try:
            file = msgspec.json.decode(path.read_bytes(), type=_Envelope)
            if file.format == FORMAT:
                return msgspec.json.decode(file.content, type=shape)
            why = f"it has format {file.format}, and this release reads format {FORMAT}"
        except ValueError:
            why = "it is damaged"
        if ours:
            set_aside(path, why)
    return None


def write(path: Path, data: bytes) -> None:
    """For its owner alone. A reader sees the old file or the new one."""
    new = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        with open(new, "wb", opener=partial(os.open, mode=0o600)) as file:
            file.write(data)
        new.replace(path)
    finally:
        new.unlink(missing_ok=True)


class JsonFile:
    """One such file. Without a path, it keeps nothing."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._waiting: bytes | None = None
        self._task: asyncio.Task[None] | None = None
        self.failing = False

    def load(self, shape: type[T]) -> T | None:
        return read(self._path, shape) if self._path else None

    def save(self, content: object) -> None:
        if self._path:
            self._waiting = encode(content)
            if self._task is None or self._task.done():
                self._task = asyncio.create_task(self._write(self._path))

    async def close(self) -> None:
        if self._task:
            await asyncio.wait([self._task], timeout=2)

    async def _write(self, path: Path) -> None:
        while data := self._waiting:
            self._waiting, failed = None, False
            try:
                await in_thread(partial(write, path, data))
            except OSError as error:
                failed = True
                if not self.failing:
                    log.warning("%s cannot be saved: %s", printable(str(path)), error.strerror)
            self.failing = failed
