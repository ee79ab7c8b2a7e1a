"""The little of the last few polls that an incident or a message needs."""

from collections import deque
from collections.abc import Container
from math import inf

from exporter.health.spans import FindingSpan
from exporter.incidents.evidence import FaultContext
from exporter.signals import health
from exporter.signals.declare import GPU, HOST, Group, number
from exporter.signals.findings import Origin
from exporter.signals.states import WELL, State
from exporter.snapshot import LastSeen, Snapshot, Status, WorkerStatus
from exporter.storage.history import HistoryStore

# Seconds. A rank that is killed takes its launcher with it only after a while.
OOM_STANDS = 30.0
# Workers that start together are told of together, but no later and no more often than this.
STARTS_TOGETHER = 300.0
Key = tuple[str, str, str]


class RecentPolls:
    def __init__(self, history: HistoryStore | None) -> None:
        self.status = self._earlier = Status("", "", 0.0, 0.0, (), (), (), (), ())
        self._traces: deque[dict[Key, LastSeen]] = deque([{}], maxlen=2)
        self._cards: deque[tuple[float, list[Group]]] = deque(maxlen=3)
        self._ask = history.ask if history else None
        self._oom_kills, self._oom_at, self._gpu_problem = inf, -inf, ""

    @property
    def time(self) -> float:
        return self.status.time

    def take(self, snapshot: Snapshot) -> None:
        self._earlier, self.status = self.status, snapshot.status
        self._traces.append(dict(snapshot.traces))
        self._gpu_problem = snapshot.gpu_problem
        self._cards.append((self.time, [g for g in snapshot.groups if g.scope == GPU]))
        for group in (g for g in snapshot.groups if g.scope == HOST):
            if (kills := number(group.points, health.OOM_KILLS)) is not None:
                self._oom_at = self.time if kills > self._oom_kills else self._oom_at
                self._oom_kills = kills

    def scene(self, span: FindingSpan) -> FaultContext:
        """By the time that a crash shows, a new process may have taken the old one's place."""
        crashed = span.kind == "outage" and span.place in self._traces[0]
        workers = (self._earlier if crashed else self.status).workers
        worker = next((each for each in workers if each.key == span.place), None)
        traces = self._traces[0 if crashed else -1].get(span.place, LastSeen())
        oom = self.time - self._oom_at <= OOM_STANDS
        return FaultContext(
            span, self.status, worker, traces, list(self._cards), self._gpu_problem, oom, self._ask
        )

    def is_in_pod(self, key: Key) -> bool:
        server = self._traces[-1].get(key, LastSeen()).server
        return bool(server and server.pod)

    def verdict(self, span: FindingSpan) -> str:
        """What the exporter says of its subject now."""
        holding = [each for each in self.status.findings if each.place == span.place]
        if span.row.origin is not Origin.STATE:
            own = (each.evidence for each in holding if each.name == span.finding)
            return next(own, "" if span.subject else span.detail)
        for worker in self.status.workers:
            if worker.key == span.place:
                name = f"{worker.role or 'the'} worker {worker.worker}"
                name += f" ({worker.model})" if worker.model else ""
                if span.kind == "outage" and worker.state is not State.DOWN:
                    return f"a new process has taken the place of {name}"
                why = (each.evidence for each in holding if each.row.origin is Origin.STATE)
                return f"{name} is {worker.state}: {next(why, worker.reason)}"
        routers = (r for r in self.status.routers if (r.deployment, r.host, r.router) == span.place)
        return next((f"router {r.router} is {r.state}: {r.reason}" for r in routers), "")


class FinishedStarts:
    def __init__(self) -> None:
        self._began: dict[Key, float] = {}
        self._done: list[tuple[WorkerStatus, float]] = []
        self._first_at = self._told_at = -inf

    def due(
        self, snapshot: Snapshot, troubled: Container[object]
    ) -> list[tuple[WorkerStatus, float]]:
        """A start that ends an incident is told of by that incident."""
        now, workers = snapshot.status.time, {w.key: w for w in snapshot.status.workers}
        for event in (each for each in snapshot.events if each.kind == "worker"):
            key = event.deployment, event.host, event.subject
            began = self._began.pop(key, None)
            if event.after == State.STARTING:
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
