"""Finds the processes whose file locks a server may be waiting for, as during a shared download."""

import os
import re
from collections import defaultdict
from contextlib import suppress
from typing import NamedTuple

from exporter.model import Holder
from exporter.sources.procfs import Procfs


class Lock(NamedTuple):
    pid: int
    path: str  # empty if we may not look at the holder
    waiters: frozenset[int]


class Locks:
    def __init__(self, procfs: Procfs) -> None:
        self._proc = procfs
        self._paths: dict[tuple[int, int], str] = {}  # by holder and inode

    def read(self) -> list[Lock]:
        """A line of /proc/locks is `1: [->] FLOCK ADVISORY WRITE pid device:inode 0 EOF`."""
        held, waiters = set(), defaultdict(set)
        for words in map(str.split, self._proc.read(".", "locks").splitlines()):
            if "WRITE" in words and words[-4].isdecimal():
                pid, inode = int(words[-4]), int(words[-3].rpartition(":")[2])
                if words[1] == "->":
                    waiters[inode].add(pid)
                else:
                    held.add((pid, inode))
        known = self._paths
        self._paths = {key: known[key] if key in known else self._path(*key) for key in held}
        return [Lock(pid, path, frozenset(waiters[n])) for (pid, n), path in self._paths.items()]

    def holders(self, locks: list[Lock], pids: frozenset[int], model: str) -> tuple[Holder, ...]:
        """Most waiters try now and then, and do not show. Their lock is named after the model."""
        name = re.escape(model.rstrip("/").rpartition("/")[2])
        # As in SGLang's 1f2-org-NAME.lock, and the Hub's .locks/models--org--NAME/1f2.lock.
        own = re.compile(rf"[-/]{name}(/[^/]*)?\.lock$")
        wanted = (lock for lock in locks if lock.waiters & pids or (name and own.search(lock.path)))
        tables = {pid: self._proc.table(pid, "io") for pid in {lock.pid for lock in wanted} - pids}
        return tuple(
            Holder(pid, io.get("rchar", 0) + io.get("wchar", 0)) for pid, io in tables.items()
        )

    def _path(self, pid: int, inode: int) -> str:
        with suppress(OSError), os.scandir(self._proc.root / str(pid) / "fd") as entries:
            # Only names that locks have are followed: a file on a dead mount would block us.
            for entry in entries:
                with suppress(OSError):
                    if "lock" in (path := os.readlink(entry)) and entry.stat().st_ino == inode:
                        return path
        return ""
