"""The host's memory and CPU pressure, a process's cgroup limit, and the kernel's OOM kills."""

import glob
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from exporter.model import Pressure
from exporter.sources.procfs import Procfs

# Where each version of cgroups keeps the limit, the use, and the cache that can be dropped.
_V2 = ("", "memory.max", "memory.current", "inactive_file")
_V1 = ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file")
_NO_LIMIT = 2**62


def host_memory() -> dict[str, float]:
    ram, swap = psutil.virtual_memory(), psutil.swap_memory()
    return {
        "memory_total": ram.total,
        "memory_available": ram.available,
        "swap_total": swap.total,
        "swap_used": swap.used,
    }


def cpu_pressure(proc: Procfs) -> Pressure | None:
    found = re.match(r"some .* avg60=([\d.]+) .* total=(\d+)", proc.read("pressure", "cpu"))
    return Pressure(int(found[2]) / 1e6, float(found[1]) / 100) if found else None


def oom_kills(proc: Procfs) -> float | None:
    """Those in any cgroup count too. It needs no privilege."""
    found = re.search(r"\noom_kill (\d+)", proc.read("", "vmstat"))
    return float(found[1]) if found else None


def oom_victims(path: str = "/dev/kmsg") -> set[int] | None:
    """The PIDs that the kernel's log names as killed for memory. None if it may not be read."""
    try:
        log = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except OSError:
        return None
    victims: set[int] = set()
    with suppress(OSError):  # at its end
        while record := os.read(log, 8192):
            victims |= set(map(int, re.findall(rb"ut of memory.*: Killed process (\d+)", record)))
    os.close(log)
    return victims


def cgroup_memory(
    membership: str, theirs: Path, ours: Path = Path("/sys/fs/cgroup")
) -> tuple[float, float] | tuple[None, None]:
    """The tightest limit above a process and the use counted against it. `membership` is its
    /proc/PID/cgroup, and `theirs` is where its own file system has the cgroups."""
    return min(_limits(membership, theirs, ours), default=None) or (None, None)


def _limits(membership: str, theirs: Path, ours: Path) -> Iterator[tuple[float, float]]:
    for line in membership.splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers not in ("", "memory"):
            continue
        mount, limit_file, use_file, cache = _V1 if controllers else _V2
        for folder in _levels(Path(path.lstrip("/")), theirs / mount, ours / mount):
            try:
                limit = int((folder / limit_file).read_text())
                if limit < _NO_LIMIT:
                    stat = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                    yield limit, int((folder / use_file).read_text()) - int(stat.get(cache, 0))
            except (OSError, ValueError):  # no such level here, or its limit is "max"
                continue


def _levels(group: Path, theirs: Path, ours: Path) -> list[Path]:
    """From a container of our own, another's cgroup is out of sight, and its path begins with `..`.
    That container has its own cgroup as the root, unless it is privileged and sees the host's."""
    if ".." not in group.parts and os.path.isdir(ours / group):
        return [ours / level for level in (group, *group.parents)]
    known = glob.escape("/".join(part for part in group.parts if part != ".."))
    patterns = ("*/" * depth + known for depth in range(4))
    found = (Path(each) for pattern in patterns for each in glob.iglob(pattern, root_dir=theirs))
    group = next(found, Path()) if known else Path()
    return [theirs / level for level in (group, *group.parents)]
