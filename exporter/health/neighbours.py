"""Progress that another process on this host makes for a starting server, which waits for it."""

from collections.abc import Container, Mapping, Sequence
from math import inf
from typing import NamedTuple

from exporter.health.startup import ENOUGH_BYTES, HORIZON, Activity, GpuUse, StartActivity
from exporter.model import Server

Identity = tuple[int, int]
# Servers of one model share its download and its compiled kernels, each behind a lock.
_SHARED = (Activity.DOWNLOAD, Activity.COMPILING)


class Awaited(NamedTuple):
    progress_at: float = -inf
    sentence: str = ""
    unseen: bool = False  # some of its nodes are on other hosts


class Neighbours:
    def __init__(self) -> None:
        self._servers: Sequence[Server] = ()
        self._starts: dict[Identity, StartActivity] = {}
        self._open: Container[Identity] = ()
        self._marks: dict[int, tuple[float, float]] = {}  # by lock holder: a time, and its bytes
        self._moved_at: dict[int, float] = {}

    def observe(
        self,
        servers: Sequence[Server],
        gpus: Mapping[Identity, GpuUse],
        open_ports: Container[Identity],
        now: float,
    ) -> None:
        """Follows every server on the host, watched or not."""
        self._servers, self._open, before, self._starts = servers, open_ports, self._starts, {}
        for server in servers:
            if server.tree:
                start = before.get(server.identity) or StartActivity(-inf)
                start.observe(
                    server.tree, gpus[server.identity], server.identity in open_ports, now
                )
                self._starts[server.identity] = start
        holders = {holder.pid: holder.moved for server in servers for holder in server.holders}
        self._marks = {pid: self._marks.get(pid, (now, moved)) for pid, moved in holders.items()}
        self._moved_at = {pid: self._moved_at.get(pid, -inf) for pid in holders}
        for pid, (at, moved) in self._marks.items():
            if enough := holders[pid] - moved >= ENOUGH_BYTES:
                self._moved_at[pid] = now
            if enough or now - at >= HORIZON:
                self._marks[pid] = now, holders[pid]

    def awaited(self, server: Server) -> Awaited:
        others = [s for s in self._servers if s.identity != server.identity and s.tree]
        nodes = [s for s in others if server.rendezvous and s.rendezvous == server.rendezvous]
        signs = [(-inf, "")]
        for other in others:
            start = self._starts[other.identity]
            shares = server.weights and other.weights == server.weights
            if other in nodes:
                whom = f"node {other.node}"
            elif shares and other.identity not in self._open and start.activity in _SHARED:
                whom = f"the server with PID {other.pid}"
            else:
                continue
            signs.append((start.progress_at, f"waiting for {whom}, which is {start.words}"))
        signs += [
            (self._moved_at[pid], f"waiting for process {pid}, which holds a lock for a download")
            for pid, _ in server.holders
        ]
        latest = max(signs, key=lambda sign: sign[0])
        return Awaited(*latest, unseen=len(nodes) + 1 < (server.setup.nodes or 1))
