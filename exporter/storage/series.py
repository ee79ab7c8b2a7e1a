"""The lines of the charts, from the samples of one step."""

from collections import defaultdict
from collections.abc import Iterable
from statistics import fmean

from exporter.counting.window import quantile
from exporter.signals.figures import FLOWS, GPU_LEVELS, LEVELS, SPREADS
from exporter.storage.sample import Counts, Sample, added, cumulative

_RATES = {*FLOWS, "worker_errors", "router_errors", "prefill_failures", "decode_failures"}
_GPU = {*GPU_LEVELS, "gpu_power"}
_PERCENTILES = {"ttft": (50, 99), "tpot": (50, 99), "itl": (50, 99), "kv_speed": (50,)}


def values_of(samples: Iterable[Sample]) -> dict[str, float]:
    """One sample for each subject. Queues and KV use give their peak: a mean would hide a jam."""
    values: dict[str, float] = defaultdict(float)
    cards: dict[str, list[float]] = defaultdict(list)
    counts: dict[str, Counts] = {}
    for sample in samples:
        for name in _RATES.intersection(sample.sums):
            values[name] += sample.sums[name] / sample.seconds
        if "unavailable" in sample.sums:
            share = sample.sums["unavailable"] / sample.seconds
            values["unavailable"] = max(values["unavailable"], share)
        for name in sample.levels or sample.peaks:
            if name in _GPU:
                cards[name].append(sample.mean(name) or 0.0)
            elif name in LEVELS:
                level = (sample.mean if name == "running" else sample.peak)(name) or 0.0
                highest = LEVELS[name].highest
                values[name] = max(values[name], level) if highest else values[name] + level
        for name in sample.counts.keys() & _PERCENTILES:
            more = sample.counts[name]
            counts[name] = added(counts[name], more) if name in counts else more
    for name, some in counts.items():
        bounds = SPREADS[name].metric.bounds
        running = cumulative(some, len(bounds) + 1)
        values |= {f"{name}_p{p}": quantile(p / 100, bounds, running) for p in _PERCENTILES[name]}
    # A router passes its workers' errors on, and both roles count a failed transfer.
    for name, parts in _LARGER.items():
        if known := [values.pop(part) for part in parts if part in values]:
            values[name] = max(known)
    return values | {name: fmean(some) for name, some in cards.items()}


_LARGER = {
    "errors": ("worker_errors", "router_errors"),
    "transfer_failures": ("prefill_failures", "decode_failures"),
}
