"""Judges a poll, and puts all that is known into one immutable snapshot."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import partial

from exporter import __version__
from exporter.config.target import Config
from exporter.counting.window import WindowEnds, ready_made
from exporter.health.availability import (
    Downtime,
    Entrypoint,
    of_deployment,
)
from exporter.health.conditions import conditions
from exporter.health.events import Changes
from exporter.health.gpus import driver_fault
from exporter.health.planned import HostFacts, Maintenance, Planner, maintenance
from exporter.model import Host
from exporter.monitor import plans
from exporter.monitor.fleet import Fleet
from exporter.monitor.host import Gpus, host_points, notes_of, signs_on_host
from exporter.monitor.source import Calls, PolledSource
from exporter.signals import availability, health
from exporter.signals.availability import Level
from exporter.signals.capacity import NEEDED
from exporter.signals.causes import Latency
from exporter.signals.declare import Group, Points, number
from exporter.signals.findings import FINDING, Origin
from exporter.signals.gpu import Gpu
from exporter.snapshot import Availability, Finding, ModelStatus, Snapshot, Status
from exporter.speed.headroom import headroom
from exporter.speed.limit import limited_by
from exporter.speed.sides import Side, sides_of
from exporter.tracking.accounts import Accounts
from exporter.tracking.judgement import ObjectivesCheck, judge_workers, series_of
from exporter.tracking.launches import Launches
from exporter.tracking.memory import Memory
from exporter.tracking.observation import Observation
from exporter.tracking.slowness import Slowness

_ROUTER_UNREAD = "the first call to its router has not ended"


class SnapshotMaker:
    """Keeps what one judgement leaves for the next."""

    def __init__(
        self,
        config: Config,
        calls: Calls,
        fleet: Fleet,
        host: PolledSource[Host],
        gpus: PolledSource[tuple[Gpu, ...]],
        memory: Memory,
    ) -> None:
        self._config, self._fleet, self._host, self._sweep = config, fleet, host, gpus
        self._downtime, self._changes = Downtime(config.fresh), Changes(config.fresh)
        self._planner = Planner(config.timing, deepcopy(memory.runs))
        self._calls, self._gpus, self._oom_kills = calls, Gpus(), plans.OomKills()
        self._objectives = ObjectivesCheck(config.objectives)
        self._slowness = Slowness(deepcopy(memory.habits), config.objectives)
        self._launches = Launches(deepcopy(memory.launches))
        split = [each.name for each in config.deployments if each.is_split_without_router]
        self.accounts = Accounts(config.timing, deepcopy(memory.books), split)
        self._downtime.seconds |= memory.unavailable
        self._downtime.closed_at |= memory.unavailable_at
        self._changes.told |= memory.told
        self._changes.holding |= memory.holding
        self._changes.told_at, self._changes.told_clock = memory.told_at, memory.told_clock
        self._changes.last_id = memory.last_event

    def remember(self) -> Memory:
        downtime, changes = self._downtime, self._changes
        workers, routers = self._fleet.remember()
        return Memory(
            workers,
            routers,
            unavailable=dict(downtime.seconds),
            unavailable_at=dict(downtime.closed_at),
            told=dict(changes.told),
            told_at=changes.told_at,
            holding=dict(changes.holding),
            told_clock=changes.told_clock,
            last_event=changes.last_id,
            runs=dict(self._planner.runs),
            books=self.accounts.books,
            habits=self._slowness.habits,
            launches=self._launches.known,
        )

    def empty(self, banner: str | None, time: float) -> Status:
        config, machine = self._config, self._calls.host
        nothing = Status(__version__, machine, time, config.window, (), (), (), (), (), banner)
        return replace(nothing, objectives=config.objectives)

    def make(
        self, seen: Mapping[str, Observation], own: Points, window: Maintenance | None, now: float
    ) -> Snapshot:
        """`seen` has the workers that have been polled. `own` are series of the exporter itself."""
        config, fleet, machine = self._config, self._fleet, self._calls.host
        time = self._calls.wall()
        limited = self.accounts.with_refused(self._slowness.with_limits(seen).values())
        workers = judge_workers(limited, config.limits, config.objectives)
        workers = self._objectives.corrected(workers, seen.values(), now)
        statuses = tuple(worker.status for worker in workers)
        names = {key: watch.name for key, watch in fleet.workers.items()}
        routers = [watch.view(names, now) for watch in fleet.routers.values() if watch.is_known]
        by_key = dict(zip(seen, workers, strict=True))
        routed, direct, losses = self.accounts.take(by_key, seen, routers, machine, now)
        entrypoints = [*routed, *direct]
        self._downtime.add(entrypoints, now)
        deployments = sorted({w.deployment for w in statuses} | {e.deployment for e in entrypoints})
        awaited = {watch.deployment for watch in fleet.routers.values() if not watch.is_known}
        services = {
            name: of_deployment(name, [each for each in entrypoints if each.deployment == name])
            for name in deployments
            if name not in awaited
        }
        cards = [self._gpus.judge(machine, card, workers, now) for card in self._sweep.value or ()]
        slowness, signs = self._slowness, partial(signs_on_host, cards=cards, host=self._host.value)
        slowness.take(by_key, seen, signs, now, time)
        self._launches.take(by_key, seen, now, time)
        models, sides = _models(seen.values(), slowness), sides_of(statuses)
        status = replace(
            self.empty(None, time),
            workers=slowness.with_hints(statuses),
            routers=tuple(
                replace(router.status, availability=entrypoint.level)
                for router, entrypoint in zip(routers, routed, strict=True)
            ),
            models=tuple(status for _, status in models),
            gpus=tuple(card.status for card in cards),
            notes=notes_of(fleet, self._host, self._sweep),
            availability=tuple(
                Availability(name, Level.UNKNOWN, _ROUTER_UNREAD)
                if name in awaited
                else services[name].status
                for name in deployments
            ),
            limited_by=limited_by(statuses),
            capacity=tuple(headroom(*key, some, config.objectives) for key, some in sides.items()),
            requests=self.accounts.recent,
            slowdowns=slowness.slowdowns,
            handicaps=slowness.handicaps,
            launches=self._launches.changes,
        )
        driver = driver_fault(machine, self._sweep.problem)
        faults = {card.status.index: card.faults for card in cards}
        step = self._changes.stepped(time, now if self._calls.can_see_steps else None)
        renamed = self._changes.renamed(machine, time)
        self._planner.shift(step.time - step.began if step else 0.0)
        oom_killed = self._oom_kills.are_recent(self._host.value, now)
        closed = {
            each.deployment for each in status.availability if each.level is Level.UNAVAILABLE
        }
        watched = list(plans.watched(by_key, seen, status.routers))
        facts = HostFacts(window, oom_killed, (self._host.value or Host()).clean_exits)
        planned = self._planner.judge(watched, closed, facts, time)
        self.accounts.excuse(closed, {finding.deployment for finding, _ in planned.findings}, now)
        held = [*maintenance(window, machine, time), *planned.findings]
        judged = workers, list(services.values()), faults, driver
        own_checks = [*((each.finding, each.lasted) for each in losses), *slowness.findings(now)]
        own_checks += self._launches.findings()
        standing = conditions(status, *judged, held, own_checks)
        unread, no_sweep = self._unread(seen), driver is not None or self._sweep.at is None
        if not unread:
            self._planner.keep_only({each.key for each in watched})
        events = self._changes.of(
            standing, lambda kind, name: no_sweep if kind == "gpu" else name in unread, time
        )
        events += [self._changes.explained(each, time) for each in slowness.ended]
        events += [self._changes.compared(each, time) for each in self._launches.news]
        pairs = list(zip(seen.values(), statuses, strict=True))
        groups = (
            *(_entrypoint(each, self._downtime) for each in entrypoints),
            *(group for pair in pairs for group in series_of(*pair)),
            *plans.planned_restarts(self._planner, by_key),
            *self.accounts.groups(machine),
            *slowness.groups(),
            *self._launches.groups(),
            *(router.group for router in routers),
            *(group for group, _ in models),
            *(card.group for card in cards),
            *(_needed(*key, some) for key, some in sides.items()),
            *series_of_findings(self._changes.findings),
            Group((("host", machine),), host_points(self._host, self._sweep) | own),
        )
        return Snapshot(
            groups,
            replace(status, findings=self._changes.findings),
            (*filter(None, (step, renamed)), *events),
            traces={worker.key: observed.last_seen for observed, worker in pairs},
            gpu_problem=self._sweep.problem.detail if self._sweep.problem else "",
            oom_killed=oom_killed,
            undecided=planned.undecided,
        )

    def _unread(self, seen: Mapping[str, Observation]) -> set[str]:
        """The workers and routers whose first poll has not ended, and then every deployment."""
        fleet = self._fleet
        unread = {watch.name for key, watch in fleet.workers.items() if key not in seen}
        unread |= {w.router.api.address.name for w in fleet.routers.values() if not w.is_known}
        return unread | {each.name for each in self._config.deployments} if unread else unread


def _entrypoint(entrypoint: Entrypoint, downtime: Downtime) -> Group:
    level = entrypoint.level
    points: Points = {
        (availability.UNAVAILABLE_TIME, ()): downtime.seconds[downtime.key(entrypoint)]
    }
    if level.row.serves is not None:
        points[availability.AVAILABLE, ()] = float(level.row.serves)
        points[availability.DEGRADED, ()] = float(level is Level.DEGRADED)
    if entrypoint.cause:
        points[availability.REASON, (entrypoint.cause,)] = 1.0
    values = (entrypoint.deployment, entrypoint.host, entrypoint.address, entrypoint.kind)
    return Group(tuple(zip(availability.ADDRESS, values, strict=True)), points)


def series_of_findings(findings: Iterable[Finding]) -> Iterator[Group]:
    for each in findings:
        if each.row.origin is not Origin.TOTALS:
            named = {each.row.about: each.subject, "deployment": each.deployment, "host": each.host}
            labels = tuple((name, (named | each.labels).get(name, "")) for name in FINDING.scope)
            yield Group(labels, {(FINDING, (each.name, each.code)): round(each.began, 3)})


def _needed(deployment: str, model: str, sides: Sequence[Side]) -> Group:
    needs = ((side.role, side.needed) for side in sides if side.workers)
    points: Points = {(NEEDED, (role,)): round(n, 4) for role, n in needs if n is not None}
    return Group((("deployment", deployment), ("model", model)), points)


def _models(
    observations: Iterable[Observation], slowness: Slowness
) -> list[tuple[Group, ModelStatus]]:
    windows: dict[tuple[str, str], list[WindowEnds | None]] = defaultdict(list)
    for each in observations:
        if each.identity and not each.worker.status.problem:
            windows[each.worker.status.deployment, each.identity[0]].append(each.window)
    return [
        _model(*key, ready_made(list(filter(None, some))), slowness.usual(*key))
        for key, some in windows.items()
    ]


def _model(
    deployment: str, model: str, points: Points, usual: Mapping[Latency, float]
) -> tuple[Group, ModelStatus]:
    figure = partial(number, points)
    bases = (b for b in ("request", "token") if (health.TPOT_PERCENTILE, ("50", b)) in points)
    basis = next(bases, None)
    status = ModelStatus(
        deployment,
        model,
        prefill_computed_per_second=figure(health.PREFILL_THROUGHPUT, "computed"),
        prefill_cached_per_second=figure(health.PREFILL_THROUGHPUT, "cached"),
        decode_per_second=figure(health.DECODE_THROUGHPUT),
        kv_transfer_bytes_per_second=figure(health.TRANSFER_THROUGHPUT),
        ttft_p50=figure(health.TTFT_PERCENTILE, "50"),
        ttft_p99=figure(health.TTFT_PERCENTILE, "99"),
        tpot_p50=figure(health.TPOT_PERCENTILE, "50", basis or ""),
        tpot_p99=figure(health.TPOT_PERCENTILE, "99", basis or ""),
        tpot_basis=basis,
        e2e_p50=figure(health.DURATION_PERCENTILE, "50"),
        e2e_p99=figure(health.DURATION_PERCENTILE, "99"),
        usual_ttft=usual.get(Latency.TTFT),
        usual_tpot=usual.get(Latency.TPOT),
    )
    return Group((("deployment", deployment), ("model", model)), points), status
