"""Everything that is declared, and from that, what must be read off a page."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from exporter.signals import (
    availability,
    capacity,
    causes,
    findings,
    gpu,
    health,
    kv,
    launches,
    limit,
    outcomes,
    pulse,
    queues,
    ranks,
    router,
    survey,
    traffic,
)
from exporter.signals.counts import COUNTS
from exporter.signals.declare import Kind, Metric, Read, Signal, Take

WORKER_SIGNALS = (*traffic.SIGNALS, *queues.SIGNALS, *kv.SIGNALS)
WORKER_COUNTS = COUNTS | outcomes.CALLS

SECTIONS: dict[str, list[Metric]] = {
    title: list(
        {
            metric: None
            for value in vars(module).values()
            for metric in (value.values() if isinstance(value, dict) else [value])
            if isinstance(metric, Metric)
        }
    )
    for title, module in {
        "Availability": availability,
        "Requests": outcomes,
        "Findings": findings,
        "Traffic": traffic,
        "Queues": queues,
        "KV cache": kv,
        "Limits": limit,
        "Slowdowns": causes,
        "Steps and launches": launches,
        "Capacity": capacity,
        "Router": router,
        "Workers, host and ready-made gauges": health,
        "GPUs": gpu,
    }.items()
}
METRICS = {metric.name: metric for section in SECTIONS.values() for metric in section}

# Anyone can add values to these labels by asking for a path, so they are filtered before parsing.
_UNBOUNDED = ("endpoint", "path")


@dataclass(frozen=True)
class WantedFamilies:
    """The part of a page that is worth parsing."""

    plain: frozenset[str]
    summed: frozenset[str]  # histograms of which the sum and count will do
    bucketed: frozenset[str]
    filters: dict[str, tuple[str, str]]  # family: a label, and the values of it to keep


def _wanted(
    signals: Iterable[Signal], others: Iterable[Read], names: Iterable[str]
) -> WantedFamilies:
    reads = [(term, Kind.COUNTER) for read in others for term in read.terms]
    for signal in signals:
        sources = (*signal.reads, signal.only_if) if signal.only_if else signal.reads
        reads += [(term, signal.metric.kind) for read in sources for term in read.terms]
    plain, summed, bucketed = set[str](), set[str](), set[str]()
    patterns: dict[tuple[str, str], list[str]] = defaultdict(list)
    for read, kind in reads:
        if read.take in (Take.VALUE, Take.SAMPLES):
            plain.add(read.family)
        else:
            (bucketed if kind is Kind.HISTOGRAM else summed).add(read.family)
        for label in set(_UNBOUNDED) & set(read.where):
            patterns[read.family, label].append(read.where[label])
    return WantedFamilies(
        frozenset(plain | (set(names) - summed - bucketed)),
        frozenset(summed - bucketed),
        frozenset(bucketed),
        {family: (label, "|".join(some)) for (family, label), some in patterns.items()},
    )


WORKER_PAGE = _wanted(
    WORKER_SIGNALS,
    (pulse.OWN_POLLS, pulse.GENERATING, *pulse.CONTROLS.values(), *WORKER_COUNTS.values()),
    (
        *(family for markers in survey.MARKERS.values() for family in markers),
        *survey.ONLY_IN_0_4_10,
        *survey.ENCODER_FAMILIES,
        *ranks.LEADER_FAMILIES,
        *pulse.STEADY,
        pulse.WITH_PID,
        *capacity.MOMENTS,
        *capacity.PREFILL_SUMS,
        capacity.WRITTEN_AT,
        outcomes.UNRECEIVED,
    ),
)
ROUTER_PAGE = _wanted(router.SIGNALS, (router.OWN_POLLS, *outcomes.ROUTER_CALLS.values()), ())
