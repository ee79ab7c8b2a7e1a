"""Calls one worker, and once a poll hands all that came back to its `Tracker`."""

from collections import Counter
from dataclasses import replace
from math import inf

from exporter.config.target import Config, Target
from exporter.counting.copies import Peers
from exporter.health.starts import Starts
from exporter.health.state import CLOSED
from exporter.model import Problem, Server
from exporter.monitor.endpoints import Endpoints
from exporter.monitor.log import log
from exporter.monitor.source import Calls
from exporter.tracking.memory import WorkerMemory
from exporter.tracking.observation import Observation
from exporter.tracking.poll import ProcessLook, WorkerName, WorkerPoll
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
        starts: Starts,
    ) -> None:
        self.deployment, self.name, self.target = deployment, name, target
        self.blocked: Problem | None = None  # why it must not be polled
        self.peers = Peers()
        self.look: ProcessLook | None = None  # the last one at its processes
        self.last: Observation | None = None
        self.had_process = False
        self._host, self._clock = calls.machine(target.address), calls.clock
        self._tracker = Tracker(config.timing, starts)
        self._endpoints = Endpoints(name, calls, config, self._took_page)
        self._errors: Counter[str] = Counter()
        self._skipped = 0
        self._said_role = False

    @property
    def server(self) -> Server | None:
        return self.look.server if self.look else None

    @property
    def problem(self) -> Problem | None:
        return self._endpoints.page.problem

    @property
    def is_known(self) -> bool:
        """Nothing is known of a worker before its first poll ends."""
        return self._endpoints.page.value is not None or self.problem is not None

    def poll(self, closely: bool) -> None:
        """`closely` keeps its pages as evidence, and looks at every poll whether it drains."""
        self._endpoints.keeps_pages, server = closely, self.server
        live_follower = bool(server and server.follower and server.tree and server.tree.schedulers)
        if self.blocked:
            self._endpoints.page.fail(self.blocked)
        elif self._endpoints.ask_page(self.target, may_be_empty=live_follower):
            self._ask_aside(first=False)
        else:
            self._skipped += 1

    def saw_process(self, look: ProcessLook) -> None:
        self.look = look
        self.had_process |= look.server is not None

    def observe(self) -> Observation:
        """Ends its poll."""
        poll = WorkerPoll(
            name=WorkerName(self.deployment, self._host, self.name, self.target.address.name),
            now=self._clock(),
            answers=self._endpoints.answers,
            look=self.look,
            given_role=self.target.role,
            peers=self.peers,
            blocked=self.blocked is not None,
            errors=dict(self._errors),
            skipped=self._skipped,
        )
        seen = self._tracker.take(poll)
        self._endpoints.forget_aside(seen.run_began)
        given, identity = self.target.role, seen.identity
        if given and identity and identity[1] != given and not self._said_role:
            log.warning("%s is given as %s, but is %s", printable(self.name), given, identity[1])
            self._said_role = True
        self.last = replace(seen, last_seen=replace(seen.last_seen, pages=self._endpoints.pages))
        return self.last

    def close(self) -> None:
        self._endpoints.close()

    def remember(self, key: str) -> WorkerMemory:
        memory, address = self._tracker.remember(self.deployment, key), self.target.address
        return replace(memory, found_at=address.place if address.here else None, name=self.name)

    def recall(self, memory: WorkerMemory) -> None:
        self._tracker.recall(memory)
        if clocks := memory.clocks:
            self.had_process = clocks.processes is not None
            self._endpoints.loads.cut_off_since = clocks.unanswered_since[0]
            self._endpoints.info.cut_off_since = clocks.unanswered_since[1]

    def _ask_aside(self, first: bool) -> None:
        """The `first` page since its port was closed may be that of a process that warms up."""
        questions = self._tracker.questions(self._clock())
        if questions and not (self.server and self.server.follower):
            ready = questions.ready or first or self._endpoints.keeps_pages
            self._endpoints.ask_aside(self.target, questions._replace(ready=ready))

    def _took_page(self) -> None:
        if self.problem:
            self._errors[self.problem.reason] += 1
            if self.problem.reason in CLOSED:
                self._endpoints.forget_aside(inf)
        elif self._endpoints.loads.at is None:
            self._ask_aside(first=True)
