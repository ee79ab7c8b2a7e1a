"""Judges the workers of a poll together, because one role can be waiting for the other."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import inf

from exporter.health.state import Evidence, Verdict, judge
from exporter.model import Role, Timeouts
from exporter.signals.states import State
from exporter.snapshot import WorkerStatus


@dataclass(frozen=True)
class Unjudged:
    status: WorkerStatus  # its state and reason are yet to be decided
    evidence: Evidence  # what other workers add to it is yet to come
    restarts: int
    computed_ago: float  # since it last moved tokens that did not get stuck
    rendezvous: int | None  # equal for the nodes of one worker


@dataclass(frozen=True)
class Judged:
    status: WorkerStatus
    evidence: Evidence
    restarts: int
    verdict: Verdict
    lost_node: str = ""  # a follower of it whose processes have ended


@dataclass
class _RoleProgress:
    """What the workers of one role, model and deployment say about those who wait for them."""

    worked_ago: float = inf
    hung: bool = False  # the requests that wait may be with that one
    excuse: str = ""


def judge_together(workers: Sequence[Unjudged], limits: Timeouts) -> list[Judged]:
    alone = [judge(each.evidence, limits) for each in workers]
    roles: dict[tuple[str, str | None, str | None], _RoleProgress] = defaultdict(_RoleProgress)
    for seen, verdict in zip(workers, alone, strict=True):
        _add(roles[seen.status.deployment, seen.status.role, seen.status.model], seen, verdict)
    leaders = {w.rendezvous: w.status.worker for w in workers if not w.status.follower}
    judged = []
    for seen, verdict in zip(workers, alone, strict=True):
        status = seen.status
        if role := _awaited_role(seen):
            keys = {(status.deployment, role, model) for model in (status.model, None)}
            verdict = judge(_excused(seen.evidence, [roles[k] for k in keys if k in roles]), limits)
        tied = status.follower and seen.rendezvous and seen.rendezvous in leaders
        status = replace(
            status,
            state=verdict.state,
            reason=verdict.reason,
            stuck_in=verdict.stuck_in,
            start=status.start if verdict.state is State.STARTING else None,
            leader=leaders[seen.rendezvous] if tied else status.leader,
        )
        judged.append(Judged(status, seen.evidence, seen.restarts, verdict))
    ended = (j for j in judged if j.status.state is State.DOWN and j.evidence.opened)
    lost = {j.status.leader: j.status.worker for j in ended if j.status.leader}
    return [
        replace(j, lost_node=lost[j.status.worker])
        if j.status.worker in lost and _outlived(j, judged)
        else j
        for j in judged
    ]


def _outlived(leader: Judged, judged: Sequence[Judged]) -> bool:
    """Whether it was already running when its follower was last seen."""
    gone = (j.evidence.gone_for or 0.0 for j in judged if j.status.leader == leader.status.worker)
    return (leader.evidence.age or 0.0) > max(gone)


def _add(side: _RoleProgress, seen: Unjudged, verdict: Verdict) -> None:
    role, evidence = seen.status.role, seen.evidence
    side.hung |= verdict.state is State.HUNG
    # A decode worker that generates holds prefill up only while it has no room for more.
    if role is Role.PREFILL or evidence.queues.get("prealloc"):
        side.worked_ago = min(side.worked_ago, seen.computed_ago)
    if verdict.state in (State.PAUSED, State.SILENT):
        side.worked_ago = 0.0
        side.excuse = f"{role} worker {seen.status.worker} is {verdict.state}"


def _awaited_role(seen: Unjudged) -> Role | None:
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
