"""Reads from Prometheus the slowdowns that the exporters have explained. It has their seconds, but
not the sentences that give their evidence."""

import asyncio
from collections import defaultdict
from collections.abc import Mapping

from dashboards.queries import MODEL, Scope, highest
from dashboards.report.prometheus import STRETCH, Prometheus
from exporter.report.period import Period, runs
from exporter.signals import causes
from exporter.signals.causes import Cause, Latency, LatencyChange, Reasoning, Slowdown

Parts = Mapping[tuple[str, str, str], Mapping[float, float]]  # by latency, cause and worker


async def read_slowdowns(source: Prometheus, s: Scope, period: Period) -> list[Slowdown]:
    s, step = s.only("deployment", "model"), period.fine_step
    seconds = s.now(causes.CAUSE_SECONDS)
    clue = f"last_over_time({seconds}[{STRETCH + 60}s])"
    usual = f"{s.now(causes.USUAL)} and on ({MODEL}, latency) {seconds}"
    found, usuals = await asyncio.gather(
        source.lines(highest(seconds, f"{MODEL}, latency, cause, worker"), period, step, clue),
        source.lines(highest(usual, f"{MODEL}, latency"), period, step, clue),
    )
    models: dict[tuple[str, str], dict[tuple[str, str, str], dict[float, float]]] = defaultdict(
        dict
    )
    for labels, samples in found:
        if labels["cause"] in causes.CAUSES:  # a later release may know more
            key = labels["latency"], labels["cause"], labels.get("worker", "")
            models[labels["deployment"], labels["model"]].setdefault(key, {}).update(samples)
    means: dict[tuple[str, ...], dict[float, float]] = defaultdict(dict)
    for labels, samples in usuals:
        means[labels["deployment"], labels["model"], labels["latency"]].update(samples)
    slowdowns = []
    for (deployment, model), parts in models.items():
        moments = sorted({at for values in parts.values() for at in values})
        for run in runs([(at, 0.0) for at in moments], step):
            times = [at for at, _ in run]
            changes = [
                _change(each, parts, means[deployment, model, each], times) for each in Latency
            ]
            if known := sorted(filter(None, changes), key=lambda c: c.usual_seconds / c.seconds):
                span = times[0], min(times[-1] + step, period.end), times[-1] == period.end
                slowdowns.append(Slowdown(deployment, model, *span, tuple(known), known[0].parts))
    return sorted(slowdowns, key=lambda each: each.start)


def _change(
    name: Latency, parts: Parts, usuals: Mapping[float, float], times: list[float]
) -> LatencyChange | None:
    """At the moment at which it was slowest, as the exporter's own history keeps it."""
    own = {key[1:]: values for key, values in parts.items() if key[0] == name}
    worst = max(times, key=lambda at: sum(values.get(at, 0.0) for values in own.values()))
    sizes = {key: values[worst] for key, values in own.items() if values.get(worst)}
    if not (sizes and (usual := usuals.get(worst))):
        return None
    whole, told = sum(sizes.values()), []
    for (cause, worker), size in sorted(sizes.items(), key=lambda each: -each[1]):
        row = Cause(cause).row
        evidence = f"{row.title} at {worker}." if worker else f"{row.title}."
        told.append(Reasoning(Cause(cause), worker, evidence, row.advice, size / whole, size))
    return LatencyChange.of(name, usual, usual + whole, tuple(told))
