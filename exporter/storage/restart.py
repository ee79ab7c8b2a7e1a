"""Keeps what a restart needs in one file: zlib-compressed MessagePack of a `_File`."""

import asyncio
import time
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import msgspec

from exporter.snapshot import Snapshot
from exporter.storage.folder import log, set_aside
from exporter.threads import in_thread
from exporter.tracking.memory import FORMAT, Memory

NAME = "restart.bin"
# After longer than this many seconds, the exporter starts afresh.
OLDEST = 6 * 3600.0
# Saving costs about a tenth of a poll, so a larger fleet is saved only at every sixth poll.
MOST_WORKERS_SAVED_EACH_POLL, POLLS_BETWEEN_SAVES = 32, 6


class _Version(msgspec.Struct):
    format: int


class _File(_Version):
    time: float
    boot: str
    complete: bool  # no later counts can have been scraped
    closed: bool  # written at a clean exit
    memory: Memory


def _boot() -> str:
    with suppress(OSError):
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return ""


def load(folder: Path) -> Memory:
    path = folder / NAME
    with suppress(OSError):
        try:
            data = zlib.decompress(path.read_bytes())
            if (version := msgspec.msgpack.decode(data, type=_Version).format) == FORMAT:
                return _usable(msgspec.msgpack.decode(data, type=_File))
            set_aside(path, f"it has format {version}, and this release reads format {FORMAT}")
        except (zlib.error, msgspec.DecodeError):
            set_aside(path, "it is damaged")
    return Memory()


def _usable(file: _File) -> Memory:
    if time.time() - file.time > OLDEST:
        return file.memory.only_costs()
    same_boot = file.boot == _boot()
    memory = file.memory if same_boot else file.memory.after_reboot()
    # A host that went down may not have written the last saves to its disk.
    return memory if file.closed or (file.complete and same_boot) else memory.from_zero()


class RestartSaver:
    def __init__(self, folder: Path, remember: Callable[[], Memory]) -> None:
        self._path, self._remember, self._boot = folder / NAME, remember, _boot()
        self._writing: asyncio.Task[None] | None = None
        self._polls = 0
        self._failing = self._closed = False

    def take(self, snapshot: Snapshot) -> bool:
        each_poll = len(snapshot.status.workers) <= MOST_WORKERS_SAVED_EACH_POLL
        due = each_poll or self._polls % POLLS_BETWEEN_SAVES == 0
        self._polls += 1
        if due and not self._closed and (self._writing is None or self._writing.done()):
            data = self._encode(complete=each_poll, closed=False)
            self._writing = asyncio.create_task(in_thread(partial(self._write, data)))
        return not self._failing

    async def close(self) -> None:
        """Call it before the monitor is closed, which forgets the calls that are open."""
        data, self._closed = self._encode(complete=True, closed=True), True
        with suppress(TimeoutError):
            async with asyncio.timeout(2):
                await (self._writing or asyncio.sleep(0))
                await in_thread(partial(self._write, data))

    def _encode(self, complete: bool, closed: bool) -> bytes:
        file = _File(FORMAT, time.time(), self._boot, complete, closed, self._remember())
        return msgspec.msgpack.encode(file)

    def _write(self, data: bytes) -> None:
        new = self._path.with_suffix(".new")
        try:
            new.write_bytes(zlib.compress(data, 1))
            new.replace(self._path)
            self._failing = False
        except OSError as error:
            if not self._failing:
                log.warning("What a restart needs cannot be saved: %s", error.strerror)
            self._failing = True
            with suppress(OSError):  # old counts are worse than none
                self._path.unlink()
