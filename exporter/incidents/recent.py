"""The little of the last few polls that an incident or a message needs."""

from collections import deque
from collections.abc import Container
from math import inf

from exporter.health.events import CLOCK
from exporter.health.spans import FindingSpan
from exporter.health.tidying import PLANNED
from exporter.incidents.evidence import FaultContext
from exporter.signals.declare import GPU, Group
from exporter.signals.findings import Origin
from exporter.signals.states import WELL, State
from exporter.snapshot import LastSeen, Snapshot, Status, WorkerStatus
from exporter.storage.store import Store

# Workers that start together are told of together, but no later and no more often than this.
STARTS_TOGETHER = 300.0
Key = tuple[str, str, str]


class RecentPolls:
    def __init__(self, store: Store) -> None:
        self.status = self._earlier = Status("", "", 0.0, 0.0, (), (), (), (), ())
        self._traces: deque[dict[Key, LastSeen]] = deque([{}], maxlen=2)
        self._cards: deque[tuple[float, list[Group]]] = deque(maxlen=3)
        self._ask, self._oom_killed, self._gpu_problem = store.ask, False, ""
        self.undecided: frozenset[Key] = frozenset()

    @property
    def time(self) -> float:
        return self.status.time

    def take(self, snapshot: Snapshot) -> None:
        self._earlier, self.status = self.status, snapshot.status
        self._traces.append(dict(snapshot.traces))
        self._gpu_problem = snapshot.gpu_problem
        self._cards.append((self.time, [g for g in snapshot.groups if g.scope == GPU]))
        self._oom_killed, self.undecided = snapshot.oom_killed, snapshot.undecided

    def scene(self, span: FindingSpan) -> FaultContext:
        """By the time that a crash shows, a new process may have taken the old one's place."""
        crashed = span.kind == "outage" and span.place in self._traces[0]
        workers = (self._earlier if crashed else self.status).workers
        worker = next((each for each in workers if each.key == span.place), None)
        traces = self._traces[0 if crashed else -1].get(span.place, LastSeen())
        oom = self._oom_killed
        return FaultContext(
            span, self.status, worker, traces, list(self._cards), self._gpu_problem, oom, self._ask
        )

    def verdict(self, span: FindingSpan) -> str:
        """What the exporter says of its subject now, in words that stay true."""
        holding = [each for each in self.status.findings if each.place == span.place]
        if span.row.origin is not Origin.STATE:
            own = (each.evidence for each in holding if each.name == span.finding)
            said = next(own, "" if span.subject else span.detail)
            return said and f"the exporter then said: {said}"
        for worker in self.status.workers:
            if worker.key == span.place:
                name = f"{worker.role or 'the'} worker {worker.worker}"
                name += f" ({worker.model})" if worker.model else ""
                if span.kind == "outage" and worker.state is not State.DOWN:
                    return f"a new process had taken the place of {name}"
                why = (each.evidence for each in holding if each.row.origin is Origin.STATE)
                return f"{name} was {worker.state}: {next(why, worker.reason)}"
        routers = (r for r in self.status.routers if (r.deployment, r.host, r.router) == span.place)
        return next((f"router {r.router} was {r.state}: {r.reason}" for r in routers), "")


class FinishedStarts:
    def __init__(self) -> None:
        self._began: dict[Key, float] = {}
        self._done: list[tuple[WorkerStatus, float]] = []
        self._first_at = self._told_at = -inf

    def due(
        self, snapshot: Snapshot, troubled: Container[object]
    ) -> list[tuple[WorkerStatus, float]]:
        """A start that ends an incident is told of by that incident. A planned one is not told."""
        now, workers = snapshot.status.time, {w.key: w for w in snapshot.status.workers}
        planned = {each.place for each in snapshot.status.findings if each.name == PLANNED}
        step = sum(each.time - each.began for each in snapshot.events if each.kind == CLOCK)
        self._began = {key: at + step for key, at in self._began.items() if key not in planned}
        self._first_at, self._told_at = self._first_at + step, self._told_at + step
        for event in (each for each in snapshot.events if each.kind == "worker"):
            key = event.deployment, event.host, event.subject
            began = self._began.pop(key, None)
            if event.after == State.STARTING and key not in planned:
                self._began[key] = event.began
            elif began and event.after in WELL and key not in troubled:
                self._first_at = self._first_at if self._done else now
                self._done += [] if workers[key].follower else [(workers[key], now - began)]
        self._done = [each for each in self._done if each[0].key not in troubled]
        waits = self._began and now - self._first_at < STARTS_TOGETHER
        if not self._done or waits or now - self._told_at < STARTS_TOGETHER:
            return []
        done, self._done, self._told_at = self._done, [], now
        return done
