"""A released way to judge one worker. The monitor judges all at once, in `analysis.judgement`."""

from collections.abc import Sequence

from exporter.analysis.judgement import judge_workers
from exporter.monitor.worker import WorkerWatch
from exporter.signals.declare import Group
from exporter.snapshot import WorkerStatus


def describe(
    watch: WorkerWatch, prefills: Sequence[WorkerWatch], now: float
) -> tuple[list[Group], WorkerStatus]:
    observations = [each.observe(now) for each in (watch, *prefills)]
    judged = judge_workers(observations, watch.config.limits)[0]
    return judged.groups, judged.status
