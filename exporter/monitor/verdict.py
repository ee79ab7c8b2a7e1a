"""Gathers what is known of a worker at one moment into its series and its status."""

from collections.abc import Sequence
from math import inf

from exporter.analysis.state import Evidence, judge
from exporter.model import Role, State, Verdict
from exporter.monitor.caveats import caveats_of
from exporter.monitor.worker import WorkerWatch
from exporter.signals import health, kv, queues
from exporter.signals.declare import Group, Metric, Points, number
from exporter.snapshot import WorkerStatus


def describe(
    watch: WorkerWatch, prefills: Sequence[WorkerWatch], now: float
) -> tuple[list[Group], WorkerStatus]:
    """`prefills` are the prefill workers of its deployment."""
    gauges = watch.gauges(now)
    waiting = {
        labels[0]: v
        for (m, labels), v in gauges.items()
        if m is queues.QUEUED and isinstance(v, float)
    }
    running = number(gauges, queues.RUNNING)
    verdict = judge(_evidence(watch, prefills, running or 0.0, waiting, now), watch.config.limits)
    traffic = watch.traffic.totals | gauges
    caveats, hints = caveats_of(watch, traffic, now)
    labels = (("deployment", watch.deployment), ("host", watch.host), ("worker", watch.name))
    points = _health(watch, verdict, now) | caveats
    groups = [Group(labels, points)]
    if identity := watch.traffic.identity:
        groups.append(Group((*labels, ("model", identity[0]), ("role", identity[1])), traffic))
    status = WorkerStatus(
        deployment=watch.deployment,
        host=watch.host,
        worker=watch.name,
        state=verdict.state,
        reason=verdict.sentence,
        role=watch.role,
        model=watch.model,
        version=watch.version,
        follower=watch.follower,
        problem=watch.page.problem.reason if watch.page.problem else None,
        responsive=watch.is_responsive(now),
        pid=watch.footprint.server.pid if watch.footprint.server else None,
        running=running,
        queued=sum(waiting.values()) if waiting else None,
        kv_cache_usage=number(gauges, kv.USAGE),
        gpus=tuple(card.index for card in watch.footprint.gpus.cards),
        hints=hints,
    )
    return groups, status


def _evidence(
    watch: WorkerWatch,
    prefills: Sequence[WorkerWatch],
    running: float,
    waiting: dict[str, float],
    now: float,
) -> Evidence:
    life, footprint, silence = watch.life, watch.footprint, watch.silence(now)
    # Decode has nothing to do while a long prompt is being computed for it.
    transfers = bool(waiting.get("transfer")) or watch.is_held_up(now)
    awaits_prefill = watch.role is Role.DECODE and transfers and not running
    peers = (
        [peer for peer in prefills if peer.model in (watch.model, None)] if awaits_prefill else []
    )
    excused_at = max((peer.life.computed_at for peer in peers), default=-inf)
    if any((peer.silence(now) or 0) >= watch.config.limits.hung_after for peer in peers):
        excused_at = -inf  # its requests may be with that one
    return Evidence(
        problem=watch.page.problem,
        opened=life.opened_at is not None,
        seen_closed=life.seen_closed,
        ready=life.ready,
        tree=footprint.server.tree if footprint.server else None,
        gone_for=now - footprint.seen_at if footprint.last and not footprint.server else None,
        age=watch.age(now),
        quiet_for=footprint.seen_at - max(footprint.startup.progress_at, life.opened_at or -inf),
        activity=footprint.startup.activity,
        cpu_shares=footprint.cpu_shares,
        gpus=footprint.gpus,
        silence=silence,
        stale=watch.is_stale(now),
        moving=now - life.moved_at < watch.config.fresh,
        has_work=life.waiting_since is not None,
        stuck_for=life.stuck_for(excused_at, silence or 0.0),
        running=running,
        queues=waiting,
        sees_prefill=bool(peers),
        awaits_prefill=awaits_prefill,
    )


def _health(watch: WorkerWatch, verdict: Verdict, now: float) -> Points:
    def own(metric: Metric) -> Metric:
        return health.FOLLOWER[metric] if watch.follower else metric

    up, life = watch.page.value is not None, watch.life
    sizes = " ".join(f"{name}={size}" for name, size in watch.setup.sizes)
    info = (watch.role or "", watch.model or "", watch.version or "", sizes)
    points: Points = {(own(health.UP), ()): float(up), (own(health.INFO), info): 1.0}
    points |= {(own(health.STATE), (state,)): float(state is verdict.state) for state in State}
    points |= {(health.POLL_ERRORS, (reason,)): float(n) for reason, n in watch.errors.items()}
    if watch.page.problem:
        points[health.PROBLEM, (watch.page.problem.reason,)] = 1.0
    progress_age = life.still_for(now) if up and life.ready else None
    in_view = now - watch.footprint.seen_at < watch.config.fresh
    if not life.ready and watch.footprint.server and in_view:
        progress_age = now - watch.footprint.startup.progress_at
    values = {
        health.POLLS: watch.polls,
        health.POLLS_SKIPPED: watch.skipped,
        health.RESTARTS: watch.restarts,
        health.POLL_DURATION: watch.page.took if watch.polls else None,
        health.DATA_AGE: None if watch.read_at is None else now - watch.read_at,
        health.START_TIME: watch.started,
        health.STARTUP_DURATION: watch.startup_took,
        health.PROGRESS_AGE: progress_age,
        health.LOOP_SILENCE: watch.silence(now) if up else None,
    }
    points |= {(m, ()): round(float(v), 4) for m, v in values.items() if v is not None}
    return points | watch.footprint.points(in_view)
