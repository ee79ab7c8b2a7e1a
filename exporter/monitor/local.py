"""The workers that were found on this host. One that ends stays listed, unless it was removed."""

from collections.abc import Container
from typing import NamedTuple

from exporter.config.target import Deployment, Target
from exporter.model import Host, Problem
from exporter.monitor import discovery

# For how long a process that has gone stays listed as down, and a worker that a router no longer
# lists keeps its totals.
LINGER = 15 * 60.0


class WantedWorker(NamedTuple):
    deployment: str
    name: str
    target: Target
    blocked: Problem | None = None


class LocalWorkers:
    def __init__(self) -> None:
        self.workers: dict[str, WantedWorker] = {}
        self._seen_at: dict[str, float] = {}
        self._pods: dict[str, str] = {}  # of the workers whose pod was seen to have a sandbox

    def add(self, key: str, wanted: WantedWorker, at: float) -> None:
        self.workers[key], self._seen_at[key] = wanted, at

    def update(self, finder: Deployment, host: Host, delisted: Container[str], now: float) -> None:
        """`delisted` has the workers that a router has taken off its list."""
        current: dict[str, WantedWorker] = {}
        for server in host.servers:
            if not (server.is_router or server.encoder) and discovery.key_of(server) not in current:
                key, name = discovery.key_of(server), discovery.name_of(server)
                target = Target(discovery.address_of(server), discovery.access_to(server, finder))
                if any(each.name == name for each in current.values()):  # in two namespaces
                    name = target.address.name
                current[key] = WantedWorker(finder.name, name, target, discovery.obstacle(server))
                self._pods |= {key: server.pod} if server.pod in host.pods and server.pod else {}
        names = {wanted.name for wanted in current.values()}

        def lingers(key: str, wanted: WantedWorker) -> bool:
            removed = key in delisted or (key in self._pods and self._pods[key] not in host.pods)
            # A name made of a PID goes with its process. A pod's name can move to a new address.
            named = wanted.target.address.port and wanted.name not in names
            return bool(named and not removed and now - self._seen_at[key] < LINGER)

        self.workers = {  # anybody may take the port that a worker has left
            key: wanted._replace(target=wanted.target.keyless)
            for key, wanted in self.workers.items()
            if key in current or lingers(key, wanted)
        }
        self.workers |= dict(reversed(current.items()))
        self._seen_at = {key: now if key in current else self._seen_at[key] for key in self.workers}
        self._pods = {key: pod for key, pod in self._pods.items() if key in self.workers}
