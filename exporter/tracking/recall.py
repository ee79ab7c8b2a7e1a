"""Turns what is known of a worker into a record for the next run of the exporter, and back."""

from collections import Counter
from copy import copy, deepcopy

from exporter.tracking.knowledge import Knowledge
from exporter.tracking.memory import Clocks, Processes, WorkerMemory


def remember(deployment: str, key: str, worker: Knowledge) -> WorkerMemory:
    usage, start = worker.usage, worker.usage.startup
    processes = None
    if usage.last:
        processes = Processes(
            server=usage.last,
            seen_at=usage.seen_at,
            progress_at=start.progress_at,
            activity=start.words,
            doing=start.activity,
            mark=start.mark,
            peak=start.peak,
            most=dict(usage.most),
            lost_at=usage.lost_at,
        )
    waits = worker.answers.loads.unanswered_since, worker.answers.info.unanswered_since
    clocks = Clocks(copy(worker.clocks), waits, processes, worker.startup_took)
    counts = worker.traffic.remember()
    costs = copy(worker.learner.costs)
    return WorkerMemory(
        deployment,
        key,
        counts,
        worker.setup,
        worker.restarts,
        clocks,
        costs=costs,
        earlier_costs=worker.learner.earlier,
        restarts_seen=(worker.page_restarts, usage.restarts),
        calls=worker.calls.log,
        steps=dict(worker.learner.steps),
    )


def recall(worker: Knowledge, memory: WorkerMemory) -> None:
    usage, start = worker.usage, worker.usage.startup
    worker.traffic.recall(memory.counts)
    worker.setup, worker.calls.log = memory.setup, deepcopy(memory.calls) or worker.calls.log
    worker.learner.costs = memory.costs or worker.learner.costs
    worker.learner.earlier = memory.earlier_costs
    worker.learner.steps.update(memory.steps)
    worker.page_restarts, usage.restarts = memory.restarts_seen or (memory.restarts,) * 2
    if clocks := memory.clocks:
        worker.clocks, worker.startup_took = clocks.life, clocks.startup_took
    if clocks and (seen := clocks.processes):
        usage.last, usage.seen_at = seen.server, seen.seen_at
        usage.most, usage.lost_at = Counter(seen.most), seen.lost_at
        start.progress_at, start.words, start.activity = seen.progress_at, seen.activity, seen.doing
        start.mark, start.peak = seen.mark, seen.peak
