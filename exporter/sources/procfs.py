"""Linux's /proc, read directly: a pass over thousands of processes must take milliseconds."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

TICKS = os.sysconf("SC_CLK_TCK")


class Process(NamedTuple):
    pid: int
    parent: int
    name: str
    state: str
    started: int  # clock ticks after boot
    cpu_seconds: float
    reaped_cpu_seconds: float  # of its children that have ended
    inode: int  # of its folder: a new process with the same PID gets another


class Procfs:
    """Whatever has gone, or may not be read, reads as empty."""

    def __init__(self, root: Path = Path("/proc")) -> None:
        self.root, self._folder = root, str(root)

    def read(self, pid: int | str, name: str) -> str:
        try:
            with open(f"{self._folder}/{pid}/{name}", "rb", buffering=0) as file:
                return file.read().decode(errors="replace")
        except OSError:
            return ""

    def argv(self, pid: int) -> list[str]:
        return self.read(pid, "cmdline").rstrip("\0").split("\0")

    def variable(self, pid: int, name: str) -> str:
        pairs = (entry.partition("=") for entry in self.read(pid, "environ").split("\0"))
        return next((value for key, _, value in pairs if key == name), "")

    def table(self, pid: int | str, name: str) -> dict[str, int]:
        """The numeric rows of a `key: value` file."""
        rows = (line.split() for line in self.read(pid, name).splitlines())
        return {row[0].rstrip(":"): int(row[1]) for row in rows if row[1:] and row[1].isdecimal()}

    def network(self, pid: int | str) -> int | None:
        """Identifies a network namespace. Unlike /proc/PID/ns, this needs no privilege."""
        try:
            return (self.root / str(pid) / "net/dev").stat().st_ino
        except OSError:
            return None

    def processes(self, unchanged: Mapping[int, Process]) -> dict[int, Process]:
        """Those in `unchanged` are only checked to be still there, which takes no read."""
        found = {}
        for entry in os.scandir(self.root) if self.root.is_dir() else ():
            if entry.name.isdecimal():
                pid, inode = int(entry.name), entry.inode()
                process = unchanged.get(pid)
                if process is None or process.inode != inode:
                    process = self._process(pid, inode)
                if process:
                    found[pid] = process
        return found

    def _process(self, pid: int, inode: int) -> Process | None:
        head, _, tail = self.read(pid, "stat").rpartition(") ")
        f = tail.split(" ", 20)
        name = head.partition("(")[2]
        # A dead process is of interest only if it was one of SGLang's own.
        if not head or f[0] == "X" or (f[0] == "Z" and not name.startswith("sglang::")):
            return None
        own, reaped = int(f[11]) + int(f[12]), int(f[13]) + int(f[14])
        return Process(pid, int(f[1]), name, f[0], int(f[19]), own / TICKS, reaped / TICKS, inode)
