"""Gives each observed worker its state, its limit and its capacity, as a status and as series."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from exporter.counting.window import are_missed
from exporter.health.peers import Judged, judge_together
from exporter.model import Timeouts
from exporter.signals import capacity, health
from exporter.signals.capacity import (
    CapacityEstimate,
    Ceiling,
    Objectives,
    SpeedModel,
    WorkerCapacity,
)
from exporter.signals.declare import Group, Points
from exporter.signals.limit import (
    DETOUR,
    DETOURS,
    JAMS,
    LIMITED,
    NOT_KNOWN,
    PREFILL_IS_BUSY,
    UPSTREAM,
    Bottleneck,
)
from exporter.signals.states import State
from exporter.snapshot import WorkerStatus
from exporter.speed.capacity import estimate
from exporter.speed.limit import Charge, limited_by
from exporter.speed.misses import Misses
from exporter.speed.sides import sides_of
from exporter.tracking.observation import Observation

FULL = 0.75  # a jam at a lower share of the estimate contradicts it
_DETOURS = {each.cause: float(each) for each in DETOURS}


def judge_workers(
    observations: Sequence[Observation], limits: Timeouts, goal: Objectives
) -> list[Judged]:
    alone = judge_together([each.worker for each in observations], limits)
    models = {
        _kind(each.worker.status): each.model
        for each in observations
        if isinstance(each.model, SpeedModel)
    }
    judged = []
    for seen, worker in zip(observations, alone, strict=True):
        status, model = worker.status, seen.model
        # A worker that has just joined is taken to be like another with the same settings.
        if model == "few_requests" and status.settings and (lent := models.get(_kind(status))):
            model = replace(lent, evicting=False)
        charge = _charge(seen, status)
        status = replace(
            status,
            capacity=_capacity(seen, status, model, goal),
            limited_by=charge.cause if charge else None,
            waiting_on_it=charge.requests if charge else 0.0,
        )
        judged.append(replace(worker, status=status))
    return _explained(judged, observations)


def _explained(judged: Sequence[Judged], observations: Sequence[Observation]) -> list[Judged]:
    """What is known of a worker's backlog becomes a hint, unless another worker explains it."""
    deployments = defaultdict(list)
    for worker in judged:
        deployments[worker.status.deployment].append(worker.status)
    limits = {name: limited_by(some) for name, some in deployments.items()}

    def explained(worker: Judged, charge: Charge) -> Judged:
        status = worker.status
        cause = Bottleneck.UNCLEAR.cause if status.limited_by == UPSTREAM else status.limited_by
        if not (charge.known and limits[status.deployment] == cause):
            return worker
        return replace(worker, status=replace(status, hints=(*status.hints, charge.known)))

    return [explained(each, seen.charge) for each, seen in zip(judged, observations, strict=True)]


class ObjectivesCheck:
    """Corrects each model's rate for the objectives by its latencies, now and lately."""

    def __init__(self, goal: Objectives) -> None:
        self._goal = goal
        self._misses: dict[tuple[str, str], Misses] = {}

    def corrected(
        self, judged: Sequence[Judged], observations: Iterable[Observation], now: float
    ) -> list[Judged]:
        windows, models = defaultdict(list), sides_of(worker.status for worker in judged)
        for each in observations:
            if each.identity and each.window:
                windows[each.worker.status.deployment, each.identity[0]].append(each.window)
        self._misses = {key: self._misses.get(key) or Misses() for key in models}
        for key, sides in models.items():
            self._misses[key].take(sides, are_missed(windows[key], self._goal), now)
        return list(map(self._of_worker, judged))

    def _of_worker(self, worker: Judged) -> Judged:
        status = worker.status
        misses = self._misses.get((status.deployment, status.model or ""))
        if not (misses and status.capacity and status.state.is_well):
            return worker
        found = misses.corrected(status.capacity, status.role, status.waiting_on_it)
        return (
            worker
            if found is status.capacity
            else replace(worker, status=replace(status, capacity=found))
        )


def _kind(status: WorkerStatus) -> tuple[object, ...]:
    return status.deployment, status.role, status.model, status.version, status.settings


def _capacity(
    seen: Observation, status: WorkerStatus, model: SpeedModel | str, goal: Objectives
) -> WorkerCapacity | None:
    if seen.identity is None or status.follower:
        return None
    if not status.state.is_well:
        return WorkerCapacity(unknown="not_serving")
    if rate := seen.front_end_rate:
        found = CapacityEstimate(rate, 0.9 * rate, 1.1 * rate, Ceiling.FRONT_END, None, 1.0)
        return WorkerCapacity(seen.demand, found)
    uneven = seen.charge.cause == Bottleneck.UNEVEN.cause
    if isinstance(model, str):
        return WorkerCapacity(seen.demand, unknown=model, uneven=uneven)
    known = estimate(model, goal, seen.demand)
    if uneven:
        return replace(known, uneven=True)
    jammed = any(seen.charge.cause == limit.cause for limit in JAMS)
    rate = known.estimate.rate if known.estimate else known.at_least or 0.0
    if jammed and (seen.demand or 0) < FULL * rate:
        return WorkerCapacity(seen.demand, unknown="jammed")
    return known


def _charge(seen: Observation, status: WorkerStatus) -> Charge | None:
    if bottleneck := status.state.row.bottleneck:
        return Charge(bottleneck.cause)
    if status.follower and seen.charge.cause == NOT_KNOWN:
        return None  # most followers have no queues of their own
    return seen.charge


def series_of(seen: Observation, status: WorkerStatus) -> list[Group]:
    up, info, state = (
        health.FOLLOWER[metric] if status.follower else metric
        for metric in (health.UP, health.INFO, health.STATE)
    )
    facts = (status.role or "", status.model or "", status.version or "", status.parallelism)
    points: Points = {(up, ()): float(status.problem is None), (info, facts): 1.0}
    points |= {(state, (each,)): float(each is status.state) for each in State}
    node = (status.role or "", status.model or "", status.address, str(status.follower).lower())
    points[health.STATE_CODE, node] = float(status.state.code)
    if status.leader:
        points[health.LEADER, (status.leader,)] = 1.0
    if status.limited_by:
        points[LIMITED, (status.model or "", status.limited_by)] = status.waiting_on_it
    if status.limited_by in _DETOURS:
        points[DETOUR, (status.model or "",)] = _DETOURS[status.limited_by]
    if status.prefill_busy is not None:
        points[PREFILL_IS_BUSY, (status.model or "",)] = float(status.prefill_busy)
    labels = (("deployment", status.deployment), ("host", status.host), ("worker", status.worker))
    groups = [Group(labels, points | seen.health)]
    if seen.identity:
        model, role = seen.identity
        traffic = seen.traffic | _capacity_points(status.capacity)
        groups.append(Group((*labels, ("model", model), ("role", role)), traffic))
    return groups


def _capacity_points(known: WorkerCapacity | None) -> Points:
    points: Points = {}
    if known and known.demand is not None:
        points[capacity.DEMAND, ()] = round(known.demand, 4)
    if known and known.unknown:
        points[capacity.NOT_KNOWN, (known.unknown,)] = 1.0
    if known and known.at_least:
        points[capacity.BOUND, ("lower",)] = round(known.at_least, 4)
    if known and known.missed:
        points[capacity.MISSED, ()] = 1.0
    if known and (objective := known.objective):
        metric = capacity.OBJECTIVE_FLOOR if objective.at_least else capacity.OBJECTIVE
        points[metric, ()] = round(objective.rate, 4)
    if known and (found := known.estimate):
        points[capacity.CAPACITY, ()] = round(found.rate, 4)
        points[capacity.BOUND, ("lower",)] = round(found.low, 4)
        points[capacity.BOUND, ("upper",)] = round(found.high, 4)
        points[capacity.CEILING, (found.ceiling,)] = 1.0
    return points
