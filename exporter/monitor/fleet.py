"""Which workers and routers are watched: those given, those listed, and those found here."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from exporter.config.address import Address
from exporter.config.target import Config, Deployment, Router, Target
from exporter.counting.copies import Peers, peers_of
from exporter.health.neighbours import Awaited, Neighbours
from exporter.health.starts import Starts
from exporter.model import Host, Server
from exporter.monitor import discovery
from exporter.monitor.local import LINGER, LocalWorkers, WantedWorker
from exporter.monitor.router import RouterWatch
from exporter.monitor.source import Calls, PolledSource
from exporter.monitor.worker import WorkerWatch
from exporter.signals.declare import SPLIT
from exporter.signals.gpu import Gpu
from exporter.tracking.memory import Memory, RouterMemory, WorkerMemory
from exporter.tracking.poll import ProcessLook

# Totals are kept for as many workers as were ever watched at once, and this many more.
SPARE_PARKED = 64
# Of this many workers, the last raw pages are held as evidence, and /ready is asked at every poll.
MOST_WATCHED_CLOSELY = 32


class Fleet:
    def __init__(self, config: Config, calls: Calls, memory: Memory, starts: Starts) -> None:
        self._starts = starts
        self._config, self._calls, self._clock = config, calls, calls.clock
        self.finder = config.finder
        self.workers: dict[str, WorkerWatch] = {}
        self.routers = {
            each.name: RouterWatch(each.name, each.router, config, calls, self._follow)
            for each in config.deployments
            if each.router
        }
        self.searches: dict[
            tuple[int, int], PolledSource[Router]
        ] = {}  # for each router process's ports
        self._servers: Sequence[Server] = ()
        self._cards: Sequence[Gpu] = ()
        self._looked: tuple[float, float, float] | None = None  # the times of a `ProcessLook`
        self._found = LocalWorkers()
        self._router_seen_at: dict[str, float] = {}
        self._parked: dict[tuple[str, str], tuple[float, WorkerWatch]] = {}
        self._most_watched = 0
        self._begun = False
        self._neighbours = Neighbours()
        self._memories: dict[tuple[str, str], WorkerMemory] = {}
        self._recall(memory)
        self._follow()

    def remember(self) -> tuple[list[WorkerMemory], list[RouterMemory]]:
        routers = self.routers.items()
        return (
            [watch.remember(key) for key, watch in self.workers.items() if not watch.blocked],
            [watch.remember(key, self._router_seen_at.get(key)) for key, watch in routers],
        )

    def _recall(self, memory: Memory) -> None:
        finder = self.finder
        for worker in memory.workers:
            self._memories[worker.deployment, worker.key] = worker
            seen = worker.clocks and worker.clocks.processes
            if finder and worker.found_at and seen:
                target = Target(Address(*worker.found_at, here=True), finder.access.keyless)
                wanted = WantedWorker(finder.name, worker.name or target.address.name, target)
                self._found.add(worker.key, wanted, seen.seen_at)
        for router in memory.routers:
            if finder and router.metrics and router.seen_at is not None:
                api, metrics = Address(*router.api), Address(*router.metrics)
                self._watch_router(
                    finder, Router(Target(api, finder.access.keyless), Target(metrics))
                )
                self._router_seen_at[router.key] = router.seen_at
            watch = self.routers.get(router.key)
            if watch and watch.router.api.address.place == router.api:
                watch.recall(router)

    def asking(self) -> Iterator[None]:
        """Polls everything, and lets the caller pause after each worker."""
        self._begun = True
        self._introduce()
        for number, (key, watch) in enumerate(list(self.workers.items())):
            if self.workers.get(key) is watch:
                watch.poll(closely=number < MOST_WATCHED_CLOSELY)
                yield
        for router in self.routers.values():
            router.poll()

    def _introduce(self) -> None:
        """Tells each prefill worker what only its peers know."""
        kin: dict[tuple[str, str | None], list[WorkerWatch]] = defaultdict(list)
        for watch in self.workers.values():
            kin[watch.deployment, watch.last.worker.status.model if watch.last else None].append(
                watch
            )
        given = {each.name: each.mla_decode_tp for each in self._config.deployments}
        for (deployment, _), watches in kin.items():
            before = next((each.peers for each in watches if each.peers != Peers()), Peers())
            peers = peers_of((each.last.setup for each in watches if each.last), before)
            for each in watches:
                each.peers = Peers(True, given[deployment]) if given[deployment] else peers

    def _watches(self) -> list[WorkerWatch | RouterWatch]:
        return [*self.workers.values(), *self.routers.values()]

    def close(self) -> None:
        for watch in self._watches():
            watch.close()
        for search in self.searches.values():
            search.reset()

    def saw_host(self, host: Host, cards: Sequence[Gpu], asked_at: float) -> None:
        self._servers, self._cards, now = host.servers, cards, self._clock()
        self._looked = asked_at, now, self._calls.wall()
        opened = {
            watch.server.identity
            for watch in self.workers.values()
            if watch.server and watch.last and watch.last.worker.evidence.opened
        }
        gpus = {s.identity: discovery.gpus_of(None, s, cards) for s in host.servers}
        self._neighbours.observe(host.servers, gpus, opened, now)
        if self.finder:
            delisted = {key for watch in self.routers.values() for key in watch.delisted}
            self._found.update(self.finder, host, delisted, now)
            self._find_routers(self.finder)
            self._follow()
        for key, watch in self.workers.items():
            self._attach(key, watch)

    def _attach(self, key: str, watch: WorkerWatch) -> None:
        server = discovery.server_behind(key, watch.target.address, self._servers)
        if self._looked and (server or watch.had_process or watch.target.address.is_local):
            gpus = discovery.gpus_of(watch.target, server, self._cards)
            awaited = self._neighbours.awaited(server) if server else Awaited()
            watch.saw_process(ProcessLook(server, gpus, awaited, *self._looked))

    def _find_routers(self, finder: Deployment) -> None:
        now, searches, access = self._clock(), {}, {}
        for server in self._servers:
            if server.is_router:
                search = self.searches.get(server.identity) or PolledSource[Router](
                    f"router with PID {server.pid}", self._calls, partial(self._adopt, finder)
                )
                searches[server.identity] = search
                if search.value:
                    key = search.value.api.address.key
                    self._router_seen_at[key], access[key] = (
                        now,
                        discovery.access_to(server, finder),
                    )
                elif discovery.is_hidden(server):
                    search.fail(discovery.OTHER_NETWORK)
                else:
                    timeout = self._config.timeout
                    search.start(
                        partial(
                            discovery.find_router,
                            self._calls.session,
                            server,
                            discovery.access_to(server, finder),
                            timeout,
                            self._calls.wall() - server.started,
                        )
                    )
        self.searches = searches
        for key, watch in self.routers.items():  # anybody may take the port that one has left
            api = replace(watch.router.api, access=access.get(key, finder.access.keyless))
            watch.router = replace(watch.router, api=api)
        # Prefill and decode workers serve nobody without a router, so their last one stays listed.
        running = (w.last for w in self.workers.values() if w.server and w.last)
        split = any(each.worker.status.role in SPLIT for each in running)
        needed = split and not any(watch.answers for watch in self.routers.values())
        gone = (key for key, at in self._router_seen_at.items() if now - at >= LINGER)
        for key in [] if needed else list(gone):
            del self._router_seen_at[key]
            self.routers.pop(key).close()

    def _adopt(self, finder: Deployment) -> None:
        for router in (search.value for search in self.searches.values() if search.value):
            self._watch_router(finder, router)

    def _watch_router(self, finder: Deployment, router: Router) -> None:
        key = router.api.address.key
        self._router_seen_at[key] = self._clock()
        if key not in self.routers:
            watch = RouterWatch(finder.name, router, self._config, self._calls, lambda: None)
            self.routers[key] = watch
            if self._begun:
                watch.poll()
        self.routers[key].router = router

    def _wanted(self) -> Iterator[tuple[str, WantedWorker]]:
        """In order of precedence."""
        for deployment in self._config.deployments:
            for target in deployment.workers:
                yield target.address.key, WantedWorker(deployment.name, target.address.name, target)
        yield from self._found.workers.items()
        for watch in () if self.finder else self.routers.values():
            for key, listed in watch.listed.items():
                if key in watch.delisted and key in self.workers and self.workers[key].problem:
                    continue  # it was taken off the list and then stopped, which is no fault
                target = Target(listed.address, watch.router.listed, listed.role)
                blocked = discovery.GRPC if listed.grpc else None
                yield key, WantedWorker(watch.deployment, listed.address.name, target, blocked)

    def _follow(self) -> None:
        now, old, self.workers = self._clock(), self.workers, {}
        for key, (deployment, name, target, blocked) in self._wanted():
            if key in self.workers:
                continue
            moved = key in old and (old[key].deployment, old[key].name) != (deployment, name)
            watch = None if moved else old.pop(key, None)
            is_new = watch is None
            parked = self._parked.pop((deployment, key), (0, None))[1]
            watch = watch or (parked if parked and parked.name == name else None)
            watch = watch or WorkerWatch(
                deployment, name, target, self._config, self._calls, self._starts
            )
            watch.target, watch.blocked = target, blocked
            if memory := self._memories.pop((deployment, key), None):
                watch.recall(memory)
            self.workers[key] = watch
            if is_new and self._begun:
                self._attach(key, watch)
                watch.poll(closely=len(self.workers) <= MOST_WATCHED_CLOSELY)
        for key, watch in old.items():
            watch.close()
            self._parked[watch.deployment, key] = now, watch
        self._most_watched = max(self._most_watched, len(self.workers))
        recent = [(key, pair) for key, pair in self._parked.items() if now - pair[0] < LINGER]
        self._parked = dict(recent[-self._most_watched - SPARE_PARKED :])
