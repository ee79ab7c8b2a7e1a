"""Judges the workers of a poll together, because one role can be waiting for the other."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from math import inf

from exporter.health.state import Evidence, judge
from exporter.model import Role, State, Timeouts, Verdict
from exporter.signals import capacity, health
from exporter.signals.capacity import Objectives, SpeedModel, WorkerCapacity
from exporter.signals.declare import Group, Metric, Points
from exporter.signals.limit import JAMS, LIMITED, NOT_KNOWN
from exporter.snapshot import WorkerStatus
from exporter.speed.capacity import estimate
from exporter.speed.headroom import ABLE
from exporter.speed.limit import Charge
from exporter.tracking.observation import Observation

FULL = 0.75  # a jam at a lower share of the estimate contradicts it


@dataclass(frozen=True)
class Judged:
    seen: Observation
    status: WorkerStatus
    groups: list[Group]
    lost_node: str = ""  # a follower of it whose processes have ended


@dataclass
class _RoleProgress:
    """What the workers of one role, model and deployment say about those who wait for them."""

    worked_ago: float = inf
    hung: bool = False  # the requests that wait may be with that one
    excuse: str = ""


def judge_workers(
    observations: Sequence[Observation], limits: Timeouts, goal: Objectives = Objectives()
) -> list[Judged]:
    observations = _tied(observations)
    alone = [judge(each.evidence, limits) for each in observations]
    sides: dict[tuple[str, str | None, str | None], _RoleProgress] = defaultdict(_RoleProgress)
    for seen, verdict in zip(observations, alone, strict=True):
        _add(sides[seen.status.deployment, seen.status.role, seen.status.model], seen, verdict)
    judged, models = (
        [],
        {_kind(each): each.model for each in observations if isinstance(each.model, SpeedModel)},
    )
    for seen, verdict in zip(observations, alone, strict=True):
        if role := _awaited_role(seen):
            keys = {(seen.status.deployment, role, model) for model in (seen.status.model, None)}
            others = [sides[key] for key in keys if key in sides]
            verdict = judge(_excused(seen.evidence, others), limits)
        # A worker that has just joined is taken to be like another with the same settings.
        lent = (
            models.get(_kind(seen))
            if seen.model == "few_requests" and seen.status.settings
            else None
        )
        model = replace(lent, full_batch=None) if lent else seen.model
        judged.append(_with_verdict(seen, verdict, _capacity(seen, verdict, model, goal)))
    ended = (j for j in judged if j.status.state is State.DOWN and j.seen.evidence.opened)
    lost = {j.status.leader: j.status.worker for j in ended if j.status.leader}
    return [
        replace(j, lost_node=lost[j.status.worker])
        if j.status.worker in lost and _outlived(j, judged)
        else j
        for j in judged
    ]


def _outlived(leader: Judged, judged: Sequence[Judged]) -> bool:
    """Whether it was already running when its follower was last seen."""
    gone = (
        j.seen.evidence.gone_for or 0.0 for j in judged if j.status.leader == leader.status.worker
    )
    return (leader.seen.evidence.age or 0.0) > max(gone)


def _tied(observations: Sequence[Observation]) -> list[Observation]:
    """Names each follower's leader where that is watched here too."""
    leaders = {
        o.rendezvous: o.status.worker
        for o in observations
        if o.rendezvous and not o.status.follower
    }
    return [
        replace(o, status=replace(o.status, leader=leaders[o.rendezvous]))
        if o.status.follower and o.rendezvous in leaders
        else o
        for o in observations
    ]


def _kind(seen: Observation) -> tuple[object, ...]:
    status = seen.status
    return status.deployment, status.role, status.model, status.version, status.settings


def _capacity(
    seen: Observation, verdict: Verdict, model: SpeedModel | str, goal: Objectives
) -> WorkerCapacity | None:
    if seen.identity is None or seen.status.follower:
        return None
    if verdict.state not in ABLE:
        return WorkerCapacity(unknown="not_serving")
    if isinstance(model, str):
        return WorkerCapacity(seen.demand, unknown=model)
    known = WorkerCapacity(seen.demand, *estimate(model, goal), model)
    jammed = any(seen.charge.cause == limit.cause for limit in JAMS)
    if jammed and known.estimate and (seen.demand or 0) < FULL * known.estimate.rate:
        return WorkerCapacity(seen.demand, unknown="jammed")
    return known


def _capacity_points(known: WorkerCapacity | None) -> Points:
    points: Points = {}
    if known and known.demand is not None:
        points[capacity.DEMAND, ()] = round(known.demand, 4)
    if known and known.unknown:
        points[capacity.NOT_KNOWN, (known.unknown,)] = 1.0
    if known and known.at_least:
        points[capacity.BOUND, ("lower",)] = round(known.at_least, 4)
    if known and (found := known.estimate):
        points[capacity.CAPACITY, ()] = round(found.rate, 4)
        points[capacity.BOUND, ("lower",)] = round(found.low, 4)
        points[capacity.BOUND, ("upper",)] = round(found.high, 4)
        points[capacity.OBJECTIVE, ()] = round(found.objective_rate, 4)
        points[capacity.CEILING, (found.ceiling,)] = 1.0
    return points


def _add(side: _RoleProgress, seen: Observation, verdict: Verdict) -> None:
    role, evidence = seen.status.role, seen.evidence
    side.hung |= verdict.state is State.HUNG
    # A decode worker that generates holds prefill up only while it has no room for more.
    if role is Role.PREFILL or evidence.queues.get("prealloc"):
        side.worked_ago = min(side.worked_ago, seen.computed_ago)
    if verdict.state in (State.PAUSED, State.SILENT):
        side.worked_ago = 0.0
        side.excuse = f"{role} worker {seen.status.worker} is {verdict.state}"


def _awaited_role(seen: Observation) -> Role | None:
    queues = seen.evidence.queues
    if seen.evidence.awaits_prefill:
        return Role.PREFILL
    waits = seen.status.role is Role.PREFILL and (queues.get("bootstrap") or queues.get("inflight"))
    return Role.DECODE if waits else None


def _excused(evidence: Evidence, others: Sequence[_RoleProgress]) -> Evidence:
    if not others or any(side.hung for side in others):
        return replace(evidence, sees_prefill=bool(others))
    return replace(
        evidence,
        stuck_for=min(evidence.stuck_for, *(side.worked_ago for side in others)),
        excuse=max(side.excuse for side in others),
    )


def _charge(seen: Observation, verdict: Verdict) -> Charge | None:
    if verdict.state in (State.DOWN, State.HUNG, State.STALLED, State.STARTING):
        return Charge(verdict.state)
    if seen.status.follower and seen.charge.cause == NOT_KNOWN:
        return None  # most followers have no queues of their own
    return seen.charge


@cache
def _one_of(metric: Metric, state: State) -> Points:
    return {(metric, (each,)): float(each is state) for each in State}


def _with_verdict(seen: Observation, verdict: Verdict, known: WorkerCapacity | None) -> Judged:
    charge = _charge(seen, verdict)
    status = replace(
        seen.status,
        state=verdict.state,
        reason=verdict.sentence,
        capacity=known,
        start=seen.status.start if verdict.state is State.STARTING else None,
        limited_by=charge.cause if charge else None,
        waiting_on_it=charge.requests if charge else 0.0,
    )
    up, info, state = (
        health.FOLLOWER[metric] if status.follower else metric
        for metric in (health.UP, health.INFO, health.STATE)
    )
    facts = (status.role or "", status.model or "", status.version or "", status.parallelism)
    points: Points = {(up, ()): float(status.problem is None), (info, facts): 1.0}
    points |= _one_of(state, verdict.state)
    node = (status.role or "", status.model or "", status.address, str(status.follower).lower())
    points[health.STATE_CODE, node] = float(health.STATE_CODES[verdict.state])
    points |= {(health.LEADER, (status.leader,)): 1.0} if status.leader else {}
    if charge:
        points[LIMITED, (status.model or "", charge.cause)] = charge.requests
    labels = (("deployment", status.deployment), ("host", status.host), ("worker", status.worker))
    groups = [Group(labels, points | seen.health)]
    if seen.identity:
        model, role = seen.identity
        groups.append(
            Group(
                (*labels, ("model", model), ("role", role)), seen.traffic | _capacity_points(known)
            )
        )
    return Judged(seen, status, groups)
