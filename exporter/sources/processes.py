"""Finds this host's SGLang servers, and the processes that belong to each."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any
from zlib import crc32

import psutil
import yaml

from exporter import yamlfile
from exporter.model import Host, Server
from exporter.sources import networks
from exporter.sources.exits import Exits
from exporter.sources.launch import Launch, recognise, whole_number
from exporter.sources.locks import Locks
from exporter.sources.memory import cpu_pressure, host_memory, oom_kills
from exporter.sources.procfs import TICKS, Process, Procfs
from exporter.sources.received import Received
from exporter.sources.trust import Trust
from exporter.sources.usage import SCHEDULER_TITLE, measure
from exporter.sources.weights import WeightFiles

# A router gives its own workers ports from here up; lower ones are for the KV handshake.
FIRST_SPAWNED_PORT = 31000
# Most processes have nothing to do with SGLang, and are read again only now and then. Those that
# are likely to become a server by exec are read every time.
SCANS_BETWEEN_FULL_READS = 24
_MAY_EXEC = re.compile(r"python.*|(ba|da|z)?sh|.*\.sh|\(.*\)")

Listening = tuple[tuple[str, int], ...]


class Scanner:
    def __init__(self, procfs: Procfs | None = None, key: str | None = None) -> None:
        """`key` is the API key for the servers that are found."""
        self._proc = procfs or Procfs()
        self._trust, self._received = Trust(self._proc, key), Received(self._proc)
        # A new name means exec or a new title, and so a new command line.
        self._launches: dict[tuple[int, int, str], Launch | None] = {}
        self._bystanders: dict[int, Process] = {}
        self._ports: dict[tuple[int, int], Listening] = {}
        self._scans = 0
        self._sandboxes: dict[tuple[int, int], str | None] = {}
        self._places: dict[tuple[int, int], tuple[str | None, ...]] = {}
        self._schedulers: set[tuple[int, int]] = set()
        self._locks, self._weights = Locks(self._proc), WeightFiles(self._proc)
        self._exits = Exits(self._proc)

    def scan(self) -> Host:
        self._scans += 1
        if self._scans % SCANS_BETWEEN_FULL_READS == 0:
            self._launches |= {(p.pid, p.started, p.name): None for p in self._bystanders.values()}
            self._bystanders, self._ports, self._places = {}, {}, {}
        processes = self._proc.processes(self._bystanders)
        self._schedulers &= {(p.pid, p.started) for p in processes.values() if p.state != "Z"}
        known, self._launches = self._launches, {}
        launches: dict[int, Launch] = {}
        children: dict[int, list[Process]] = defaultdict(list)
        unread = {pid for pid, process in processes.items() if process is self._bystanders.get(pid)}
        for process in processes.values():
            children[process.parent].append(process)
            if process.pid in unread:
                continue
            key = (process.pid, process.started, process.name)
            # Python can exec Python, and keep its name.
            settled = key in known and (known[key] or not process.name.startswith("python"))
            launch = self._launches[key] = known[key] if settled else self._launch(process)
            if launch and process.state != "Z":
                launches[process.pid] = launch
        servers = [
            server
            for pid, launch in launches.items()
            if not _is_fork(launch, launches.get(processes[pid].parent))
            and (server := self._server(processes[pid], launch, children))
        ]
        involved = {pid for server in servers if server.tree for pid in server.tree.pids}
        servers = [self._with_weights(server, launches[server.pid]) for server in servers]
        self._weights.keep_only(servers)
        servers = self._trust.marked(self._with_holders(servers, launches), launches)
        servers = self._received.added(servers)
        schedulers = {pid for pid, _ in self._schedulers}
        strays = [pid for pid in schedulers - involved if processes[pid].parent not in schedulers]
        self._bystanders = {
            pid: process
            for pid, process in processes.items()
            if pid in unread
            or (
                (pid, process.started, process.name) in known
                and not (pid in involved or pid in launches or _MAY_EXEC.fullmatch(process.name))
            )
        }
        servers.sort(key=lambda server: server.identity[::-1])
        kills, pressure = oom_kills(self._proc), cpu_pressure(self._proc)
        pods = (
            self._pods(processes)
            if any(server.pod for server in servers) or self._sandboxes
            else frozenset()
        )
        stray, clean = tuple(sorted(strays)), self._exits.clean(servers)
        return Host(tuple(servers), host_memory(), stray, kills, pods, pressure, clean)

    def _pods(self, processes: dict[int, Process]) -> frozenset[str]:
        """A pod's sandbox outlives a crash of its containers, and ends when the pod is deleted."""
        pauses = ((p.pid, p.started) for p in processes.values() if p.name == "pause")
        known = self._sandboxes
        self._sandboxes = {
            key: known.get(key) or networks.pod_of(self._proc, key[0]) for key in pauses
        }
        return frozenset(filter(None, self._sandboxes.values()))

    def _launch(self, process: Process) -> Launch | None:
        argv = self._proc.argv(process.pid)
        if argv[0].startswith((SCHEDULER_TITLE, "sglang::tokenizer_worker")):
            self._schedulers.add((process.pid, process.started))
        return recognise(argv, partial(self._config, process.pid))

    def _with_weights(self, server: Server, launch: Launch) -> Server:
        weights = self._weights.look(server, launch.model_path)
        tree = replace(server.tree, weights=weights) if weights and server.tree else None
        return replace(server, tree=tree) if tree else server

    def _with_holders(self, servers: list[Server], launches: dict[int, Launch]) -> list[Server]:
        locks = self._locks.read() if servers else []
        return [
            replace(s, holders=self._locks.holders(locks, s.tree.pids, launches[s.pid].model_path))
            if s.tree and locks
            else s
            for s in servers
        ]

    def _config(self, pid: int, path: str) -> Any:
        """A launcher's --config file, as seen from its own folder and mount namespace."""
        inside = f"root{path}" if path.startswith("/") else f"cwd/{path}"
        if not os.path.isfile(f"{self._proc.root}/{pid}/{inside}"):
            return None
        try:
            return yamlfile.load(self._proc.read(pid, inside))
        except (yaml.YAMLError, ValueError, RecursionError):  # as for an impossible date
            return None

    def _server(
        self, top: Process, launch: Launch, children: dict[int, list[Process]]
    ) -> Server | None:
        host, port = launch.host, launch.port
        if launch.dynamo:
            port = whole_number(self._proc.variable(top.pid, "DYN_SYSTEM_PORT"))
        listening = self._listening(top, launch) if port is None else ()
        if listening and not (launch.is_router or launch.dynamo):
            spawned = [pair for pair in listening if pair[1] >= FIRST_SPAWNED_PORT]
            host, port = spawned[0] if spawned else listening[-1]
        network = self._proc.network(top.pid)
        network = None if network == self._proc.network("self") else network
        reached_at, container, pod = self._place(
            top, "0.0.0.0" if launch.is_router else host, network
        )
        tree = None if launch.is_router else measure(self._proc, list(_family(top, children)))
        if tree is None and not launch.is_router:
            return None
        if tree and launch.ray:  # what Ray's processes read cannot be seen
            tree = replace(tree, io=None)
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
            network=network,
            tree=tree,
            encoder=launch.encoder,
            dynamo=launch.dynamo,
            node=launch.node,
            weights=_checksum(launch.model_path),
            rendezvous=_checksum(launch.rendezvous),
            recipe=launch.recipe,
            reached_at=reached_at,
            container=container,
            pod=pod,
            first_node=launch.first_node,
        )

    def _place(self, top: Process, bound: str, network: int | None) -> tuple[str | None, ...]:
        """Its address, its container's name and its pod's id. Remembered once it can be reached."""
        if place := self._places.get((top.pid, top.started)):
            return place
        proc, pid = self._proc, top.pid
        address = networks.address_in(proc, pid, bound) if network else None
        place = (
            address,
            networks.name_in(proc, pid) if network else None,
            networks.pod_of(proc, pid),
        )
        if address or not network:
            self._places[pid, top.started] = place
        return place

    def _listening(self, top: Process, launch: Launch) -> Listening:
        """Remembered once complete: Linux lists every socket of the host to answer."""
        found = self._ports.get((top.pid, top.started)) or networks.listening(self._proc, top.pid)
        has_api = any(port >= FIRST_SPAWNED_PORT for _, port in found)
        if len(found) > 1 if launch.is_router else has_api and not launch.dynamo:
            self._ports[top.pid, top.started] = found
        return found


def _checksum(text: str) -> int | None:
    return crc32(os.fsencode(text)) if text else None


def _is_fork(launch: Launch, parent: Launch | None) -> bool:
    return parent is not None and parent.is_router == launch.is_router


def _family(top: Process, children: dict[int, list[Process]]) -> Iterator[Process]:
    yield top
    for child in children.get(top.pid, ()):
        if child.started >= top.started:  # or its parent was an earlier holder of this PID
            yield from _family(child, children)
