"""Gives the planner what it needs of each poll."""

import json
from collections.abc import Iterator, Mapping, Sequence
from math import inf

from exporter.health.peers import Judged
from exporter.health.planned import Planner, Signature, Watched
from exporter.model import Host, Role
from exporter.signals import health
from exporter.signals.declare import WORKER, Group
from exporter.signals.states import State
from exporter.snapshot import RouterStatus
from exporter.tracking.observation import Observation

# Seconds. A rank that is killed takes its launcher with it only after a while.
OOM_STANDS = 30.0


class OomKills:
    def __init__(self) -> None:
        self._count, self._at = inf, -inf

    def are_recent(self, host: Host | None, now: float) -> bool:
        if host and host.oom_kills is not None:
            self._at = now if host.oom_kills > self._count else self._at
            self._count = host.oom_kills
        return now - self._at <= OOM_STANDS


def router_key(deployment: str, name: str) -> str:
    return f"router {deployment} {name}"


def watched(
    workers: Mapping[str, Judged], seen: Mapping[str, Observation], routers: Sequence[RouterStatus]
) -> Iterator[Watched]:
    for key, worker in workers.items():
        status, evidence, server = worker.status, worker.evidence, seen[key].last_seen.server
        settings = json.dumps([status.version, status.model, status.settings])
        yield Watched(
            key,
            status.key,
            "planned_restart",
            status.state,
            busy=status.state is State.SERVING or (evidence.has_work and not status.problem),
            entrance=status.role is Role.UNIFIED and not status.follower,
            dependent=status.follower,
            restarts=worker.restarts,
            launch=Signature(evidence.recipe, settings if status.settings else None),
            draining=evidence.draining,
            in_pod=bool(server and server.pod),
            pid=status.pid,
        )
    for each in routers:
        if state := each.state:
            key, place = (
                router_key(each.deployment, each.router),
                (each.deployment, each.host, each.router),
            )
            busy = state is State.SERVING
            yield Watched(key, place, "planned_router_restart", state, busy, True, True)


def planned_restarts(planner: Planner, workers: Mapping[str, Judged]) -> Iterator[Group]:
    for key, worker in workers.items():
        labels = tuple(zip(WORKER, worker.status.key, strict=True))
        yield Group(labels, {(health.PLANNED_RESTARTS, ()): float(planner.runs[key].planned)})
