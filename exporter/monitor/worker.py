"""Polls one worker, and hands each answer to its `Tracker`."""

from dataclasses import replace
from math import inf

from exporter.config.target import Config, Target
from exporter.health.starts import Starts
from exporter.health.startup import GpuUse
from exporter.health.state import CLOSED
from exporter.model import Problem, Server
from exporter.monitor.endpoints import Endpoints
from exporter.monitor.log import log
from exporter.monitor.source import Calls
from exporter.snapshot import LastSeen
from exporter.tracking.memory import WorkerMemory
from exporter.tracking.observation import Observation, observe
from exporter.tracking.recall import recall, remember
from exporter.tracking.tracker import Tracker
from exporter.words import printable


class WorkerWatch:
    def __init__(
        self,
        deployment: str,
        name: str,
        target: Target,
        config: Config,
        calls: Calls,
        starts: Starts | None = None,
    ) -> None:
        self.deployment, self.name, self.target = deployment, name, target
        self.host, self.config, self._clock = target.address.machine, config, calls.clock
        self._wall = calls.wall
        self.blocked: Problem | None = None  # why it must not be polled
        self._tracker = Tracker(config.timing, starts)
        self._endpoints = Endpoints(
            name,
            calls,
            config.timeout,
            self._took_page,
            lambda: self.tracker.took_loads(self._clock()),
            lambda: self.tracker.took_info(self._clock()),
            lambda: self.tracker.took_ready(self._clock()),
            config.fresh,
        )
        self.page, self.loads = self._endpoints.page, self._endpoints.loads
        self.traffic, self.usage = self._tracker.traffic, self._tracker.usage
        self._said_role = False

    @property
    def tracker(self) -> Tracker:
        """With the latest answers."""
        self._tracker.answers, self._tracker.given_role = self._endpoints.answers, self.target.role
        return self._tracker

    def poll(self, keep_pages: bool = False) -> None:
        self._endpoints.keeps_pages = keep_pages
        server = self.usage.server
        live_follower = bool(server and server.follower and server.tree and server.tree.schedulers)
        if self.blocked:
            self.page.fail(self.blocked)
            self._tracker.clocks.seen_closed = True
        elif self._endpoints.ask_page(self.target, may_be_empty=live_follower):
            self._ask_aside()
        else:
            self._tracker.skipped += 1

    def close(self) -> None:
        self._endpoints.close()

    def _ask_aside(self) -> None:
        tracker, now = self.tracker, self._clock()
        if not tracker.follower:
            probe = tracker.loop(now).needs_probe
            self._endpoints.ask_aside(self.target, tracker.wants_ready(now), probe)

    def _took_page(self) -> None:
        if self.page.answer.failed(*CLOSED):
            self.loads.reset()
            self._endpoints.info.cut_off_since = None
        if self.tracker.took_page(self._clock()):
            self._endpoints.forget_aside()
        if self.page.value is not None and self.loads.at is None:
            self._ask_aside()
        given, identity = self.target.role, self.traffic.identity
        if given and identity and identity[1] != given and not self._said_role:
            log.warning("%s is given as %s, but is %s", printable(self.name), given, identity[1])
            self._said_role = True

    def saw_process(self, server: Server | None, gpus: GpuUse) -> None:
        if self.tracker.saw_process(server, gpus, self._clock(), self._wall()):
            self._endpoints.forget_aside()

    @property
    def is_known(self) -> bool:
        """Nothing is known of a worker before its first poll ends."""
        return self.page.value is not None or self.page.problem is not None

    def observe(self, now: float) -> Observation:
        return observe(
            self.deployment, self.host, self.name, self.tracker, now, self.target.address.name
        )

    def traces(self, now: float) -> LastSeen:
        tracker = self._tracker
        unseen_for = inf if tracker.read_at is None else now - tracker.read_at
        return LastSeen(self.usage.whole, self._endpoints.pages, tracker.backlog.last, unseen_for)

    def remember(self, key: str) -> WorkerMemory:
        memory, address = remember(self.deployment, key, self.tracker), self.target.address
        return replace(memory, found_at=address.place if address.here else None, name=self.name)

    def recall(self, memory: WorkerMemory) -> None:
        recall(self._tracker, memory)
        if memory.clocks:
            self.loads.cut_off_since = memory.clocks.unanswered_since[0]
            self._endpoints.info.cut_off_since = memory.clocks.unanswered_since[1]

    # The rest are released
    role = property(lambda self: self.tracker.role)
    model = property(lambda self: self.tracker.model)
