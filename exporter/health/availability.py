"""Decides whether clients can be served: at each address, and by each deployment as a whole."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from exporter.health.losses import Losing
from exporter.health.peers import Judged
from exporter.health.routing import Member, RouterView
from exporter.model import Role, Timeouts
from exporter.signals.availability import PAUSED_REASONS, Level
from exporter.signals.states import State
from exporter.snapshot import Availability
from exporter.words import plural

_UNABLE = tuple(state for state in State if state.row.serves is False)
MOST_NAMED = 3


@dataclass(frozen=True)
class Entrypoint:
    """An address that clients call."""

    deployment: str
    host: str
    address: str
    kind: str  # "router", or "worker" for those that speak for themselves
    level: Level
    sentence: str
    cause: str = ""  # one of a few phrases, while it is unavailable


class Service(NamedTuple):
    status: Availability
    paused: bool = False  # it is unavailable only because somebody has paused it


class _Loss(NamedTuple):
    role: Role | None
    words: str
    stalled: bool = False
    paused: bool = False


def worker_entrypoint(worker: Judged, limits: Timeouts) -> Entrypoint | None:
    status = worker.status
    if status.role is not Role.UNIFIED or status.follower:
        return None
    place = (status.deployment, status.host, status.worker, "worker")
    sentence = f"worker {status.worker} is {_state(worker)}"
    if _is_unable(worker, limits) or status.state is State.STALLED:
        return Entrypoint(
            *place,
            Level.UNAVAILABLE,
            sentence,
            "node lost"
            if worker.lost_node and status.state not in _UNABLE
            else f"worker {status.state}",
        )
    if status.state is State.SILENT:
        return Entrypoint(*place, Level.DEGRADED, sentence)
    return Entrypoint(*place, Level.UNKNOWN if status.problem else Level.AVAILABLE, sentence)


def _state(worker: Judged) -> str:
    status = worker.status
    if worker.lost_node and status.state not in _UNABLE:
        return f"without its node {worker.lost_node}"
    if status.stuck_in:
        return f"hung in its {status.stuck_in.replace('_', ' ')}"
    return f"silent ({status.reason})" if status.state is State.SILENT else status.state


def _is_unable(worker: Judged, limits: Timeouts) -> bool:
    silence = worker.evidence.silence or 0.0
    long_silent = worker.status.state is State.SILENT and silence >= limits.hung_after
    return worker.status.state in _UNABLE or long_silent or bool(worker.lost_node)


def router_entrypoint(
    router: RouterView, workers: Mapping[str, Judged], limits: Timeouts
) -> Entrypoint:
    """`workers` are those that we watch. The router's word is taken for the others."""
    status, name = router.status, f"router {router.status.router}"

    def entrypoint(level: Level, sentence: str, cause: str = "") -> Entrypoint:
        return Entrypoint(
            status.deployment, status.host, status.router, "router", level, sentence, cause
        )

    if router.mute:
        cause = f"router {status.state}" if status.state in _UNABLE else "router not answering"
        return entrypoint(Level.UNAVAILABLE, f"{name} does not answer: {router.mute}", cause)
    if router.members == ():
        return entrypoint(Level.UNAVAILABLE, f"{name} lists no worker", "no worker")
    members = [_with_role(each, workers.get(each.key)) for each in router.members or ()]
    losses = [loss for each in members if (loss := _loss(each, workers.get(each.key), limits))]
    # A role that we see stalled may be waiting its turn behind a worker that we do not watch.
    if all(each.key in workers for each in members):
        losses = [loss._replace(stalled=False) for loss in losses]
    if lacking := _lacking(members, losses):
        cause, gone = lacking
        cause = "paused" if all(loss.paused for loss in gone) else cause
        return entrypoint(Level.UNAVAILABLE, f"{name} cannot serve: {_named(gone)}", cause)
    if router.ready is False:
        return entrypoint(
            Level.UNAVAILABLE, f"{name} says that it is not ready", "router not ready"
        )
    if router.members is None:
        ours = (w for w in workers.values() if w.status.deployment == status.deployment)
        sure = router.ready and not any(_is_unable(worker, limits) for worker in ours)
        level = Level.AVAILABLE if sure else Level.UNKNOWN
        return entrypoint(level, f"the workers of {name} are not known: {status.reason}")
    if losses:
        able = f"{len(members) - len(losses)} of its {len(members)} workers"
        return entrypoint(Level.DEGRADED, f"{name} has {able}: {_named(losses)}")
    watched = (workers[each.key].status for each in members if each.key in workers)
    if silent := [f"{w.worker} is silent" for w in watched if w.state is State.SILENT]:
        has = plural(len(members), "worker")
        return entrypoint(Level.DEGRADED, f"{name} has {has}, but {_first_few(silent)}")
    return entrypoint(Level.AVAILABLE, f"{name} has {plural(len(members), 'healthy worker')}")


def roles_entrypoint(
    workers: Mapping[str, Judged], host: str, limits: Timeouts
) -> Entrypoint | None:
    """Of one deployment's workers that were given as --prefill and --decode, without a router.
    Workers that were only found may be a small part of a fleet, and so say nothing of it."""
    members = [Member(key, w.status.worker, _role(w), "") for key, w in workers.items()]
    if {each.role for each in members} != {Role.PREFILL, Role.DECODE}:
        return None
    place = next(iter(workers.values())).status.deployment, host, "prefill and decode", "worker"
    losses = [loss for each in members if (loss := _loss(each, workers[each.key], limits))]
    if lacking := _lacking(members, [loss._replace(stalled=False) for loss in losses]):
        cause = "paused" if all(loss.paused for loss in lacking[1]) else lacking[0]
        return Entrypoint(*place, Level.UNAVAILABLE, _named(lacking[1]), cause)
    if losses:
        return Entrypoint(*place, Level.DEGRADED, _named(losses))
    if unsure := [w for w in workers.values() if not w.status.state.is_well]:
        level = Level.DEGRADED if unsure[0].status.state is State.SILENT else Level.UNKNOWN
        return Entrypoint(*place, level, f"worker {unsure[0].status.worker} is {_state(unsure[0])}")
    return Entrypoint(*place, Level.AVAILABLE, "both roles can serve; their router is not watched")


def with_losses(entrypoint: Entrypoint, losing: Losing | None) -> Entrypoint:
    """What happens to its requests counts, whatever the states of its processes."""
    if losing is None:
        return entrypoint
    if entrypoint.level is Level.UNAVAILABLE:  # as when the losses have opened a router's breaker
        also = f"; {losing.sentence}" if losing.total else ""
        return replace(entrypoint, sentence=entrypoint.sentence + also)
    if losing.total:
        cause = f"requests {losing.finding.row.tile}"
        return replace(entrypoint, level=Level.UNAVAILABLE, sentence=losing.sentence, cause=cause)
    also = f"; {entrypoint.sentence}" if entrypoint.level is Level.DEGRADED else ""
    return replace(entrypoint, level=Level.DEGRADED, sentence=losing.sentence + also)


def _with_role(member: Member, worker: Judged | None) -> Member:
    """Old routers do not give it."""
    return member._replace(role=member.role or (_role(worker) if worker else None))


def _role(worker: Judged) -> Role | None:
    return Role(worker.status.role) if worker.status.role else None


def _loss(member: Member, worker: Judged | None, limits: Timeouts) -> _Loss | None:
    role = f"{member.role} " if member.role in (Role.PREFILL, Role.DECODE) else ""
    name = f"{role}worker {worker.status.worker if worker else member.name}"
    if worker and _is_unable(worker, limits):
        paused = worker.status.state is State.PAUSED
        return _Loss(member.role, f"{name} is {_state(worker)}", paused=paused)
    if member.refused:
        return _Loss(member.role, f"the router {member.refused} {name}")
    if worker and worker.status.state is State.STALLED:
        return _Loss(member.role, f"{name} is stalled", stalled=True)
    return None


def _lacking(members: Sequence[Member], losses: Sequence[_Loss]) -> tuple[str, list[_Loss]] | None:
    """The cause and the losses behind it, unless some set of workers can serve a whole request."""

    def left(role: Role | None) -> int:
        lost = sum(loss.role == role and not loss.stalled for loss in losses)
        return sum(member.role == role for member in members) - lost

    if not members or left(Role.UNIFIED) or left(None):
        return None
    if not any(member.role in (Role.PREFILL, Role.DECODE) for member in members):
        return "no worker", list(losses)
    for role in (Role.DECODE, Role.PREFILL):
        if not left(role):
            gone = [loss for loss in losses if loss.role == role]
            return f"no {role} worker", gone or [_Loss(role, f"it lists no {role} worker")]
    return None


def _named(losses: Sequence[_Loss]) -> str:
    return _first_few([loss.words for loss in losses])


def _first_few(sentences: Sequence[str]) -> str:
    more = len(sentences) - MOST_NAMED
    return "; ".join(sentences[:MOST_NAMED]) + (f"; and {more} more" if more > 0 else "")


def of_deployment(name: str, entrypoints: Sequence[Entrypoint]) -> Service:
    """Where a deployment has routers, they speak for it."""
    speaking = [each for each in entrypoints if each.kind == "router"] or entrypoints
    known = [each for each in speaking if each.level is not Level.UNKNOWN]
    if not known:
        nothing = "no router or unified worker of it is watched here"
        reason = _first_few([each.sentence for each in speaking]) or nothing
        return Service(Availability(name, Level.UNKNOWN, reason))
    unwell = [each for each in known if each.level is not Level.AVAILABLE]
    if not unwell:
        whole = f"{plural(len(known), known[0].kind)} can serve"
        reason = known[0].sentence if len(known) == 1 else whole
        return Service(Availability(name, Level.AVAILABLE, reason))
    closed = all(each.level is Level.UNAVAILABLE for each in known)
    level = Level.UNAVAILABLE if closed else Level.DEGRADED
    status = Availability(name, level, _first_few([each.sentence for each in unwell]))
    return Service(status, all(each.cause in PAUSED_REASONS for each in known))


class Downtime:
    """Counts the seconds for which each address has been unavailable."""

    def __init__(self, longest_gap: float) -> None:
        self.seconds: dict[str, float] = {}
        self.closed_at: dict[str, float] = {}  # when each was last seen to be unavailable
        self._longest_gap = longest_gap

    def add(self, entrypoints: Sequence[Entrypoint], now: float) -> None:
        """A gap in our own polls counts only if the address was unavailable on both sides of it."""
        for entrypoint in entrypoints:
            key, closed = self.key(entrypoint), entrypoint.level is Level.UNAVAILABLE
            elapsed = now - self.closed_at.pop(key, now)
            counts = closed or elapsed <= self._longest_gap
            self.seconds[key] = self.seconds.pop(key, 0.0) + (elapsed if counts else 0.0)
            if closed:
                self.closed_at[key] = now
        # Addresses come and go, and the one seen last is at the end.
        for key in list(self.seconds)[: -2 * len(entrypoints) - 64]:
            del self.seconds[key]
            self.closed_at.pop(key, None)

    @staticmethod
    def key(entrypoint: Entrypoint) -> str:
        return f"{entrypoint.deployment} {entrypoint.host} {entrypoint.address}"
