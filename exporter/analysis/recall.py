"""Turns what is known of a worker into a record for the next run of the exporter, and back."""

from collections import Counter
from copy import copy

from exporter.analysis.memory import Clocks, Processes, WorkerMemory
from exporter.analysis.tracker import Tracker


def remember(deployment: str, key: str, worker: Tracker) -> WorkerMemory:
    footprint, start = worker.footprint, worker.footprint.startup
    processes = None
    if footprint.last:
        progress = start.progress_at, start.activity, start.mark, start.peak
        processes = Processes(
            footprint.last, footprint.seen_at, *progress, dict(footprint.most), footprint.lost_at
        )
    waits = worker.answers.loads.unanswered_since, worker.answers.info.unanswered_since
    clocks = Clocks(copy(worker.life), waits, processes, worker.startup_took)
    counts = worker.traffic.remember()
    costs = copy(worker.learner.costs)
    return WorkerMemory(deployment, key, counts, worker.setup, worker.restarts, clocks, costs=costs)


def recall(worker: Tracker, memory: WorkerMemory) -> None:
    footprint, start = worker.footprint, worker.footprint.startup
    worker.traffic.recall(memory.counts)
    worker.setup = memory.setup
    worker.learner.costs = memory.costs or worker.learner.costs
    worker.page_restarts = footprint.restarts = memory.restarts
    if clocks := memory.clocks:
        worker.life, worker.startup_took = clocks.life, clocks.startup_took
    if clocks and (seen := clocks.processes):
        footprint.last, footprint.seen_at = seen.server, seen.seen_at
        footprint.most, footprint.lost_at = Counter(seen.most), seen.lost_at
        start.progress_at, start.activity = seen.progress_at, seen.activity
        start.mark, start.peak = seen.mark, seen.peak
