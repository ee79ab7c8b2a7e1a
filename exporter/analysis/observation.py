"""One worker at one moment, as the frozen record from which it is judged."""

from dataclasses import dataclass
from math import inf

from exporter.analysis.caveats import caveats_of
from exporter.analysis.learner import gpus_of
from exporter.analysis.limit import Charge
from exporter.analysis.liveness import Liveness
from exporter.analysis.state import Evidence
from exporter.analysis.tracker import Tracker
from exporter.analysis.traffic import Identity
from exporter.model import Role, State
from exporter.signals import health, kv, queues
from exporter.signals.capacity import GPUS, Model
from exporter.signals.declare import Points, number
from exporter.signals.limit import NOT_KNOWN
from exporter.snapshot import Progress, WorkerStatus


@dataclass(frozen=True)
class Observation:
    status: WorkerStatus  # its state and reason are yet to be decided
    evidence: Evidence  # what other workers add to it is yet to come
    health: Points
    traffic: Points
    identity: Identity | None
    restarts: int
    computed_ago: float  # since it last moved tokens that did not get stuck
    charge: Charge
    model: Model | str = "not_serving"  # or why there is none
    demand: float | None = None
    rendezvous: int | None = None  # equal for the nodes of one worker


def observe(
    deployment: str, host: str, name: str, worker: Tracker, now: float, address: str = ""
) -> Observation:
    loop, page, footprint = worker.loop(now), worker.answers.page, worker.footprint
    gauges = worker.gauges(loop)
    evidence = _evidence(worker, loop, gauges, now)
    traffic = worker.traffic.totals | gauges
    caveats, hints = caveats_of(worker, loop, traffic)
    status = WorkerStatus(
        deployment=deployment,
        host=host,
        worker=name,
        state=State.UNREADABLE,
        reason="",
        role=worker.role,
        model=worker.model,
        version=worker.version,
        follower=worker.follower,
        problem=page.problem.reason if page.problem else None,
        responsive=loop.responsive and not (footprint.lost_at and worker.life.has_process),
        pid=footprint.server.pid if footprint.server else None,
        running=number(gauges, queues.RUNNING),
        queued=sum(evidence.queues.values()) if evidence.queues else None,
        kv_cache_usage=number(gauges, kv.USAGE),
        gpus=tuple(card.index for card in footprint.gpus.cards),
        hints=hints,
        parallelism=" ".join(f"{name}={size}" for name, size in worker.setup.sizes),
        settings=worker.setup.settings,
        start=evidence.progress,
        address=address or name,
        leader=footprint.last.first_node if footprint.last else None,
        gpu_count=None if worker.follower else gpus_of(worker.setup),
    )
    charge = worker.backlog.charge(worker.role) if gauges else Charge(NOT_KNOWN)
    return Observation(
        status=status,
        evidence=evidence,
        health=_health(worker, loop, now) | caveats | _start(evidence.progress),
        traffic=traffic,
        identity=worker.traffic.identity,
        restarts=worker.restarts,
        computed_ago=max(0.0, worker.life.read_at - worker.life.computed_at),
        charge=charge,
        model=_model(worker, charge),
        rendezvous=footprint.last.rendezvous if footprint.last else None,
        demand=worker.learner.demand(charge) if gauges else None,
    )


def _model(worker: Tracker, charge: Charge) -> Model | str:
    traffic, survey = worker.traffic, worker.traffic.survey
    if traffic.identity is None:
        return "not_serving"
    if traffic.is_staged or survey.layout.staged or survey.loads_partial:
        return "shape"
    return worker.learner.model(traffic.identity[1], worker.setup, survey.era, charge)


def _evidence(worker: Tracker, loop: Liveness, gauges: Points, now: float) -> Evidence:
    life, footprint, awaited = worker.life, worker.footprint, worker.awaited
    waiting = {
        labels[0]: value
        for (metric, labels), value in gauges.items()
        if metric is queues.QUEUED and isinstance(value, float)
    }
    running = number(gauges, queues.RUNNING) or 0.0
    own_progress_at = max(footprint.startup.progress_at, life.opened_at or -inf)
    if footprint.server:
        quiet_for = footprint.seen_at - max(own_progress_at, awaited.progress_at)
    else:
        quiet_for = now - max(life.opened_at or now, life.moved_at)
    transfers = bool(waiting.get("transfer")) or loop.held_up
    return Evidence(
        problem=worker.answers.page.problem,
        opened=life.opened_at is not None,
        seen_closed=life.seen_closed,
        ready=life.ready,
        tree=footprint.server.tree if footprint.server else None,
        gone_for=now - footprint.seen_at if footprint.last and not footprint.server else None,
        age=worker.age(now),
        quiet_for=quiet_for,
        activity=footprint.startup.activity,
        cpu_shares=footprint.cpu_shares,
        gpus=footprint.gpus,
        silence=loop.silence,
        stale=loop.stale or (_is_stopped(worker) and (loop.silence or 0) > 0),
        moving=now - life.moved_at < worker.timing.fresh,
        has_work=life.waiting_since is not None,
        stuck_for=life.stuck_for(-inf, loop.silence or 0.0),
        running=running,
        queues=waiting,
        awaits_prefill=worker.role is Role.DECODE and transfers and not running,
        lost=_lost(worker, now),
        awaited=awaited.sentence if awaited.progress_at > own_progress_at else "",
        awaits_unseen=awaited.unseen,
        busy=footprint.busy,
        busy_ago=now - footprint.busy_at,
        updating=life.updating,
        paused=life.paused,
        pause_is_sure=life.pause_is_sure,
        progress=worker.progress(now),
    )


def _start(progress: Progress | None) -> Points:
    points: Points = {(health.STARTUP_PHASE, (progress.phase,)): 1.0} if progress else {}
    if progress and progress.expected_seconds:
        points[health.STARTUP_EXPECTED, ()] = round(progress.expected_seconds, 1)
    return points


def _is_stopped(worker: Tracker) -> bool:
    tree = worker.footprint.server and worker.footprint.server.tree
    return bool(tree and any(scheduler.stopped for scheduler in tree.schedulers))


def _lost(worker: Tracker, now: float) -> str:
    """A process must be missing at two looks, and no token may have moved since the first."""
    footprint, life, interval = worker.footprint, worker.life, worker.timing.interval
    since = footprint.lost_at
    if since is None or now - since < interval / 2:
        return ""
    if life.moved_at > since + interval / 2 and now - life.moved_at < worker.timing.fresh:
        return ""
    if footprint.server and footprint.server.tree:
        return f"{footprint.lost(footprint.server.tree)} ended, although the launcher lives on"
    if life.has_process and worker.answers.page.value is not None:
        return "its launcher ended, and leftover processes hold the port: stop them"
    return ""


def _health(worker: Tracker, loop: Liveness, now: float) -> Points:
    life, footprint, page = worker.life, worker.footprint, worker.answers.page
    up = page.value is not None
    points: Points = {(health.POLL_ERRORS, (why,)): float(n) for why, n in worker.errors.items()}
    if page.problem:
        points[health.PROBLEM, (page.problem.reason,)] = 1.0
    progress_age = life.still_for(now) if up and life.ready else None
    in_view = now - footprint.seen_at < worker.timing.fresh
    if not life.ready and footprint.server and in_view:
        progress_age = now - max(footprint.startup.progress_at, worker.awaited.progress_at)
    values = {
        health.POLLS: worker.polls,
        GPUS: None if worker.follower else gpus_of(worker.setup),
        health.POLLS_SKIPPED: worker.skipped,
        health.RESTARTS: worker.restarts,
        health.POLL_DURATION: page.took if worker.polls else None,
        health.DATA_AGE: None if worker.read_at is None else now - worker.read_at,
        health.START_TIME: worker.started,
        health.STARTUP_DURATION: worker.startup_took,
        health.PROGRESS_AGE: progress_age,
        health.LOOP_SILENCE: loop.silence if up else None,
    }
    points |= {(m, ()): round(float(v), 4) for m, v in values.items() if v is not None}
    points |= {(health.SETTING, pair): 1.0 for pair in worker.setup.settings}
    return points | footprint.points(in_view)
