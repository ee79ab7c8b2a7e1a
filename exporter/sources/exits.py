"""How this host's workers ended. Linux tells that to a process's parent, and from 6.15 to anyone
who held a pidfd of it."""

import fcntl
import os
import signal
import struct
import weakref
from collections import deque
from collections.abc import Iterable
from contextlib import suppress

from exporter.model import Server
from exporter.sources.procfs import Procfs

_GET_INFO, _WITH_EXIT = 0xC040FF0B, 8
_INFO = struct.Struct("Q52xi")  # a mask of what is asked for or given, and the wait status
# SGLang exits after it has drained, and on Ctrl-C. After a fault it kills itself.
_ON_PURPOSE = (0, signal.SIGINT, (128 + signal.SIGINT) << 8)
MOST_KEPT = 64


class Exits:
    def __init__(self, proc: Procfs) -> None:
        self._proc, self._clean = proc, deque[int](maxlen=MOST_KEPT)
        self._held: dict[tuple[int, int], int | None] = {}
        weakref.finalize(self, _close, self._held)

    def clean(self, servers: Iterable[Server]) -> frozenset[int]:
        """The PIDs of the last launchers that ended on purpose."""
        running = {server.identity for server in servers if not server.is_router}
        for identity in running - self._held.keys():
            self._held[identity] = self._hold(identity[0])
        for identity in self._held.keys() - running:
            if (pidfd := self._held[identity]) is not None:
                with suppress(OSError):
                    asked = _INFO.pack(_WITH_EXIT, 0)
                    given, status = _INFO.unpack(fcntl.ioctl(pidfd, _GET_INFO, asked))
                    if not given & _WITH_EXIT:
                        continue  # its parent has yet to reap it
                    self._clean.extend([identity[0]] if status in _ON_PURPOSE else [])
                os.close(pidfd)
            del self._held[identity]
        return frozenset(self._clean)

    def _hold(self, pid: int) -> int | None:
        # A container's first process cannot kill itself, so it exits with 0 after a fault too.
        lines = self._proc.read(pid, "status").splitlines()
        if any(line.startswith("NSpid:") and line.split()[-1] == "1" for line in lines):
            return None
        with suppress(OSError):
            return os.pidfd_open(pid)
        return None


def _close(held: dict[tuple[int, int], int | None]) -> None:
    for pidfd in filter(None, held.values()):
        os.close(pidfd)
