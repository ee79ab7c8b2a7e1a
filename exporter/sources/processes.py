"""Finds this host's SGLang servers, and measures what their processes have used."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Any

import psutil
import yaml

from exporter.model import Host, Io, Scheduler, Server, Tree
from exporter.sources.launch import Launch, recognise
from exporter.sources.memory import cgroup_memory, host_memory
from exporter.sources.procfs import TICKS, Process, Procfs

SCHEDULER_TITLE = "sglang::scheduler"
# A spinning server moves single bytes through event descriptors, millions of times.
CHARGE_PER_CALL = 64
# A router gives its own workers ports from here up; lower ones are for the KV handshake.
FIRST_SPAWNED_PORT = 31000
# Most processes have nothing to do with SGLang, and are read again only now and then. Those that
# are likely to become a server by exec are read every time.
SCANS_BETWEEN_FULL_READS = 24
_MAY_EXEC = re.compile(r"python.*|(ba|da|z)?sh|.*\.sh|\(.*\)")

Listening = tuple[tuple[str, int], ...]


class Scanner:
    def __init__(self, procfs: Procfs | None = None) -> None:
        self._proc = procfs or Procfs()
        # A new name means exec or a new title, and so a new command line.
        self._launches: dict[tuple[int, int, str], Launch | None] = {}
        self._bystanders: dict[int, Process] = {}
        self._ports: dict[tuple[int, int], Listening] = {}
        self._scans = 0

    def scan(self) -> Host:
        self._scans += 1
        if self._scans % SCANS_BETWEEN_FULL_READS == 0:
            self._launches |= {(p.pid, p.started, p.name): None for p in self._bystanders.values()}
            self._bystanders, self._ports = {}, {}
        processes = self._proc.processes(self._bystanders)
        known, self._launches = self._launches, {}
        launches: dict[int, Launch] = {}
        children: dict[int, list[Process]] = defaultdict(list)
        for process in processes.values():
            children[process.parent].append(process)
            if process.pid in self._bystanders:
                continue
            key = (process.pid, process.started, process.name)
            # Python can exec Python, and keep its name.
            settled = key in known and (known[key] or not process.name.startswith("python"))
            launch = self._launches[key] = known[key] if settled else self._launch(process.pid)
            if launch:
                launches[process.pid] = launch
        servers = [
            self._server(processes[pid], launch, children)
            for pid, launch in launches.items()
            if not _is_fork(launch, launches.get(processes[pid].parent))
        ]
        involved = {pid for server in servers if server.tree for pid in server.tree.pids}
        self._bystanders = {
            pid: process
            for pid, process in processes.items()
            if pid in self._bystanders
            or (
                (pid, process.started, process.name) in known
                and not (pid in involved or pid in launches or _MAY_EXEC.fullmatch(process.name))
            )
        }
        return Host(tuple(sorted(servers, key=lambda s: s.identity[::-1])), host_memory())

    def _launch(self, pid: int) -> Launch | None:
        return recognise(self._proc.argv(pid), partial(self._config, pid))

    def _config(self, pid: int, path: str) -> Any:
        """A launcher's --config file, as seen from its own folder and mount namespace."""
        inside = f"root{path}" if path.startswith("/") else f"cwd/{path}"
        if not os.path.isfile(f"{self._proc.root}/{pid}/{inside}"):
            return None
        try:
            return yaml.safe_load(self._proc.read(pid, inside))
        except yaml.YAMLError:
            return None

    def _server(self, top: Process, launch: Launch, children: dict[int, list[Process]]) -> Server:
        host, port = launch.host, launch.port
        listening = self._listening(top, launch) if port is None else ()
        if listening and not launch.is_router:
            spawned = [pair for pair in listening if pair[1] >= FIRST_SPAWNED_PORT]
            host, port = spawned[0] if spawned else listening[-1]
        network = self._proc.network(top.pid)
        return Server(
            pid=top.pid,
            started=psutil.boot_time() + top.started / TICKS,
            identity=(top.pid, top.started),
            is_router=launch.is_router,
            host=host,
            port=port,
            listening=listening,
            setup=launch.setup,
            follower=launch.follower,
            grpc=launch.grpc,
            tls=launch.tls,
            network=None if network == self._proc.network("self") else network,
            tree=None if launch.is_router else self._tree(list(_family(top, children))),
        )

    def _listening(self, top: Process, launch: Launch) -> Listening:
        """Remembered once complete: Linux lists every socket of the host to answer."""
        found = self._ports.get((top.pid, top.started)) or _sockets(top.pid)
        has_api = any(port >= FIRST_SPAWNED_PORT for _, port in found)
        if len(found) > 1 if launch.is_router else has_api:
            self._ports[top.pid, top.started] = found
        return found

    def _tree(self, family: list[Process]) -> Tree:
        schedulers, helpers, working = [], [], set()
        for process in family[1:]:
            title, *arguments = self._proc.argv(process.pid)
            if process.parent in working:  # whatever a scheduler runs, forks of itself included
                working.add(process.pid)
                helpers.append(process)
            elif title.startswith(SCHEDULER_TITLE):
                working.add(process.pid)
                rank = title.removeprefix(SCHEDULER_TITLE).strip("_ ") or "TP0"
                stopped = process.state in "Tt"
                schedulers.append(Scheduler(process.pid, rank, process.cpu_seconds, stopped))
            elif _is_helper(title, arguments):
                helpers.append(process)
        memory = [self._proc.table(process.pid, "status") for process in family]
        limit, used = cgroup_memory(self._proc.read(family[0].pid, "cgroup"))
        return Tree(
            pids=frozenset(process.pid for process in family),
            schedulers=tuple(schedulers),
            resident=1024.0 * sum(table.get("VmRSS", 0) for table in memory),
            mapped=1024.0 * sum(table.get("RssFile", 0) for table in memory),
            io=self._io(family),
            helper_cpu_seconds=sum(process.cpu_seconds for process in helpers)
            + sum(process.reaped_cpu_seconds for process in family),
            helpers=tuple(sorted({process.name for process in helpers if process.state == "R"})),
            cgroup_used=used,
            cgroup_limit=limit,
        )

    def _io(self, family: list[Process]) -> Io | None:
        tables = [self._proc.table(process.pid, "io") for process in family]
        if not tables[0]:
            return None

        def total(key: str) -> int:
            return sum(table.get(key, 0) for table in tables)

        return Io(
            total("rchar") - CHARGE_PER_CALL * total("syscr"),
            total("wchar") - CHARGE_PER_CALL * total("syscw"),
            total("read_bytes"),
        )


def _is_fork(launch: Launch, parent: Launch | None) -> bool:
    return parent is not None and parent.is_router == launch.is_router


def _is_helper(title: str, arguments: list[str]) -> bool:
    """Not one of SGLang's own, which have a title or are yet to take one."""
    own = "multiprocessing" in " ".join(arguments) or "prometheus_client" in " ".join(arguments)
    return not (title.startswith("sglang::") or own)


def _family(top: Process, children: dict[int, list[Process]]) -> Iterator[Process]:
    yield top
    for child in children.get(top.pid, ()):
        yield from _family(child, children)


def _sockets(pid: int) -> Listening:
    try:
        sockets = psutil.Process(pid).net_connections("tcp")
    except psutil.Error:
        return ()
    found = {
        (s.laddr.ip, s.laddr.port) for s in sockets if s.status == psutil.CONN_LISTEN and s.laddr
    }
    return tuple(sorted(found, key=lambda pair: pair[::-1]))
