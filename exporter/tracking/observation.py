"""One worker at one moment, as the frozen record from which it is judged."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import inf

from exporter.counting.balance import CallCounts
from exporter.counting.traffic import Identity
from exporter.counting.window import WindowEnds
from exporter.health.liveness import Liveness
from exporter.health.neighbours import Awaited
from exporter.health.peers import Unjudged
from exporter.health.state import Evidence
from exporter.model import Loads, Role, Series, Setup
from exporter.signals import health, kv, launches, outcomes, queues
from exporter.signals.capacity import GPUS, SpeedModel
from exporter.signals.declare import Points, number
from exporter.signals.limit import NOT_KNOWN, Bottleneck
from exporter.signals.states import State
from exporter.snapshot import LastSeen, Progress, WorkerStatus
from exporter.speed.learner import gpus_of
from exporter.speed.limit import Charge, is_busy
from exporter.speed.profile import StepSample
from exporter.speed.work import Work
from exporter.tracking.calls import WorkerCalls
from exporter.tracking.caveats import caveats_of
from exporter.tracking.delivery import SchedulerView
from exporter.tracking.knowledge import Knowledge
from exporter.tracking.poll import WorkerPoll

SILENT = 5.0  # seconds. Calls wait unseen in front of a loop that has not turned for longer
_UNRECEIVED = [Series.of(outcomes.UNRECEIVED, {"dp_rank": group}) for group in "01"]


@dataclass(frozen=True)
class Observation:
    worker: Unjudged
    health: Points
    traffic: Points
    identity: Identity | None
    window: WindowEnds | None
    charge: Charge
    model: SpeedModel | str  # or why there is none
    demand: float | None
    setup: Setup
    last_seen: LastSeen
    calls: WorkerCalls
    run_began: float  # what was asked before this was asked of an earlier process
    steps: Work  # as far as they have been timed
    last_steps: Mapping[str, StepSample]
    loads: Loads | None
    prompts_are_live: bool  # otherwise their tokens are counted only when a request ends
    front_end_rate: float | None = None  # that it passes, while that is what limits it


def observe(
    worker: Knowledge, poll: WorkerPoll, calls: WorkerCalls, run_began: float
) -> Observation:
    now, (deployment, host, name, address) = poll.now, poll.name
    loop, page, usage = worker.loop(now), worker.answers.page, worker.usage
    gauges, awaited = worker.gauges(loop), poll.look.awaited if poll.look else Awaited()
    evidence = _evidence(worker, loop, gauges, awaited, now)
    traffic = worker.traffic.totals | gauges
    caveats, hints = caveats_of(worker, loop, traffic)
    charge = worker.backlog.charge(worker.role) if gauges else Charge(NOT_KNOWN)
    prefilling = worker.backlog.prefill_busy if gauges and worker.role is Role.PREFILL else None
    jammed = worker.role is Role.PREFILL and charge.cause == Bottleneck.PREFILL.cause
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
        responsive=loop.responsive and not (usage.lost_at and worker.clocks.has_process),
        pid=usage.server.pid if usage.server else None,
        running=number(gauges, queues.RUNNING),
        queued=sum(evidence.queues.values()) if evidence.queues else None,
        kv_cache_usage=number(gauges, kv.USAGE),
        gpus=tuple(card.index for card in usage.gpus.cards),
        hints=hints,
        parallelism=" ".join(f"{name}={size}" for name, size in worker.setup.sizes),
        settings=worker.setup.settings,
        start=evidence.progress,
        address=address,
        leader=usage.last.first_node if usage.last else None,
        gpu_count=None if worker.follower else gpus_of(worker.setup),
        prefill_busy=True if jammed else is_busy(prefilling),
    )
    computed_ago = max(0.0, worker.clocks.read_at - worker.clocks.computed_at)
    rendezvous = usage.last.rendezvous if usage.last else None
    unseen_for = inf if worker.read_at is None else now - worker.read_at
    return Observation(
        worker=Unjudged(status, evidence, worker.restarts, computed_ago, rendezvous),
        health=_health(worker, loop, poll, awaited) | caveats | _start(evidence.progress),
        traffic=traffic,
        identity=worker.traffic.identity,
        window=worker.traffic.window.ends(),
        charge=charge,
        model=_model(worker, charge),
        demand=worker.learner.demand(charge) if gauges else None,
        setup=worker.setup,
        last_seen=LastSeen(usage.whole, {}, worker.backlog.last, unseen_for),
        calls=calls,
        run_began=run_began,
        steps=worker.learner.steps,
        last_steps=worker.learner.last_steps,
        loads=loop.loads,
        prompts_are_live=worker.traffic.counts_batches,
    )


def _model(worker: Knowledge, charge: Charge) -> SpeedModel | str:
    traffic, survey = worker.traffic, worker.traffic.survey
    if traffic.identity is None:
        return "not_serving"
    if traffic.is_staged or survey.layout.staged or survey.loads_partial:
        return "shape"
    return worker.learner.model(traffic.identity[1], worker.setup, survey.release, charge)


def _evidence(
    worker: Knowledge, loop: Liveness, gauges: Points, awaited: Awaited, now: float
) -> Evidence:
    clocks, usage = worker.clocks, worker.usage
    waiting = {
        labels[0]: value
        for (metric, labels), value in gauges.items()
        if metric is queues.QUEUED and isinstance(value, float)
    }
    running = number(gauges, queues.RUNNING) or 0.0
    own_progress_at = max(usage.startup.progress_at, clocks.opened_at or -inf)
    if usage.server:
        quiet_for = usage.seen_at - max(own_progress_at, awaited.progress_at)
    else:
        quiet_for = now - max(clocks.opened_at or now, clocks.moved_at)
    transfers = bool(waiting.get("transfer")) or loop.held_up
    return Evidence(
        problem=worker.answers.page.problem,
        opened=clocks.opened_at is not None,
        seen_closed=clocks.seen_closed,
        ready=clocks.ready,
        tree=usage.server.tree if usage.server else None,
        gone_for=now - usage.seen_at if usage.last and not usage.server else None,
        age=worker.age(now),
        quiet_for=quiet_for,
        activity=usage.startup.words,
        cpu_shares=usage.cpu_shares,
        gpus=usage.gpus,
        silence=loop.silence,
        stale=loop.stale or (_is_stopped(worker) and (loop.silence or 0) > 0),
        moving=now - clocks.moved_at < worker.timing.fresh,
        has_work=clocks.waiting_since is not None,
        stuck_for=clocks.stuck_for(-inf, loop.silence or 0.0),
        running=running,
        queues=waiting,
        awaits_prefill=worker.role is Role.DECODE and transfers and not running,
        lost=_lost(worker, now),
        awaited=awaited.sentence if awaited.progress_at > own_progress_at else "",
        awaits_unseen=awaited.unseen,
        busy=usage.busy,
        busy_ago=now - usage.busy_at,
        updating=clocks.updating,
        paused=clocks.paused or clocks.released,
        pause_is_sure=clocks.pause_is_sure or clocks.released,
        released=clocks.released,
        blockage=worker.calls.log.delivery.blockage,
        progress=worker.progress(now),
        draining=clocks.draining,
        recipe=usage.server.recipe if usage.server else None,
    )


def scheduler_view(worker: Knowledge, counts: CallCounts) -> SchedulerView:
    clocks, loop, held = worker.clocks, worker.loop(counts.at), counts.held
    tree = worker.usage.server and worker.usage.server.tree
    stopped = bool(tree and any(is_stopped for _, is_stopped in tree.detokenizers))
    waits = clocks.paused or clocks.updating or clocks.released or not clocks.ready
    # A split worker's page shows old queues while they are stuck.
    live = loop.loads is not None or (worker.role is Role.UNIFIED and not loop.held_up)
    most = None
    if live and not waits and held.requests is not None and (loop.silence or 0.0) < SILENT:
        # Its gauges leave out a prompt that is being computed, and other stages' batches.
        computes = counts("batch_computed") > counts("probes") and not counts("decoded")
        if not (held.requests or held.tokens or computes):
            most = 0.0
        elif worker.role is Role.PREFILL or not (computes or worker.traffic.is_staged):
            most = 2 * (held.requests + (worker.setup.groups or 1))
    on_the_way = [loop.loads.page.get(each) for each in _UNRECEIVED] if loop.loads else []
    step_tokens = worker.traffic.highest("step_tokens")
    return SchedulerView(clocks.pulse.moved, most, step_tokens, stopped, on_the_way == [0, None])


def _start(progress: Progress | None) -> Points:
    points: Points = {(health.STARTUP_PHASE, (progress.phase,)): 1.0} if progress else {}
    if progress and progress.expected_seconds:
        points[health.STARTUP_EXPECTED, ()] = round(progress.expected_seconds, 1)
    return points


def _is_stopped(worker: Knowledge) -> bool:
    tree = worker.usage.server and worker.usage.server.tree
    return bool(tree and any(scheduler.stopped for scheduler in tree.schedulers))


def _lost(worker: Knowledge, now: float) -> str:
    """A process must be missing at two looks, and no token may have moved since the first."""
    usage, clocks, interval = worker.usage, worker.clocks, worker.timing.interval
    since = usage.lost_at
    if since is None or now - since < interval / 2:
        return ""
    if clocks.moved_at > since + interval / 2 and now - clocks.moved_at < worker.timing.fresh:
        return ""
    if usage.server and usage.server.tree:
        return f"{usage.lost(usage.server.tree)} ended, although the launcher lives on"
    if clocks.has_process and worker.answers.page.value is not None:
        return "its launcher ended, and leftover processes hold the port: stop them"
    return ""


def _health(worker: Knowledge, loop: Liveness, poll: WorkerPoll, awaited: Awaited) -> Points:
    clocks, usage, page = worker.clocks, worker.usage, worker.answers.page
    now, up = poll.now, page.value is not None
    points: Points = {(health.POLL_ERRORS, (why,)): float(n) for why, n in poll.errors.items()}
    if page.problem:
        points[health.PROBLEM, (page.problem.reason,)] = 1.0
    progress_age = clocks.still_for(now) if up and clocks.ready else None
    in_view = now - usage.seen_at < worker.timing.fresh
    if not clocks.ready and usage.server and in_view:
        progress_age = now - max(usage.startup.progress_at, awaited.progress_at)
    values = {
        health.POLLS: page.number,
        GPUS: None if worker.follower else gpus_of(worker.setup),
        health.POLLS_SKIPPED: poll.skipped,
        health.RESTARTS: worker.restarts,
        health.POLL_DURATION: page.took if page.number else None,
        health.DATA_AGE: None if worker.read_at is None else now - worker.read_at,
        health.START_TIME: worker.started,
        health.STARTUP_DURATION: worker.startup_took,
        health.PROGRESS_AGE: progress_age,
        health.LOOP_SILENCE: loop.silence if up else None,
    }
    points |= {(m, ()): round(float(v), 4) for m, v in values.items() if v is not None}
    points |= {(health.SETTING, pair): 1.0 for pair in worker.setup.settings}
    return points | _steps(worker) | usage.points(in_view)


def _steps(worker: Knowledge) -> Points:
    steps = worker.learner.steps
    totals: Points = {
        (launches.STEP_TIME, ("decode",)): round(steps["step_seconds"], 3),
        (launches.STEP_TIME, ("prefill",)): round(steps["prefill_seconds"], 3),
        (launches.DECODE_STEPS, ()): steps["steps"],
        (launches.DECODE_BATCHES, ()): steps["batches"],
    }
    return totals if steps["timed_polls"] else {}
