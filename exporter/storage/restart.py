"""What a restart needs, as it is stored: MessagePack of a `_Saved`."""

import time
from contextlib import suppress
from pathlib import Path

import msgspec

from exporter.tracking.memory import Memory

NAME = "memory"
# After longer than this many seconds, the exporter starts afresh.
OLDEST = 6 * 3600.0


class _Saved(msgspec.Struct):
    time: float
    boot: str
    memory: Memory
    clock: float | None = None  # the monotonic one


def boot() -> str:
    with suppress(OSError):
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return ""


def encode(memory: Memory) -> bytes:
    return msgspec.msgpack.encode(_Saved(time.time(), boot(), memory, time.monotonic()))


def _read(data: bytes | None) -> _Saved | None:
    with suppress(ValueError):
        return msgspec.msgpack.decode(data or b"", type=_Saved)
    return None


def stored(data: bytes | None) -> Memory:
    """As it was saved."""
    return saved.memory if (saved := _read(data)) else Memory()


def usable(data: bytes | None, is_latest: bool) -> Memory:
    """`is_latest` says that no later counts can have been scraped."""
    saved = _read(data)
    if saved is None:
        return Memory()
    same_boot = saved.boot == boot()
    age = time.monotonic() - saved.clock if same_boot and saved.clock else time.time() - saved.time
    if age > OLDEST:
        return saved.memory.only_costs()
    memory = saved.memory if same_boot else saved.memory.after_reboot()
    return memory if is_latest else memory.without_counts()
