"""The lines of the charts, from the samples of one step."""

from collections import defaultdict
from collections.abc import Iterable

from exporter.counting.window import quantile
from exporter.signals.charts import Unit
from exporter.signals.figures import FIGURES, STEP_TIMES, Shape, shaped
from exporter.storage.sample import Counts, Sample, added, cumulative

_PARTS = {part for figure in FIGURES.values() for part in figure.larger_of}
_COUNTED = shaped(Shape.FLOW, Shape.COUNT).values()
_RATES = {*_PARTS, *STEP_TIMES, *(f.name for f in _COUNTED if f.drawn or f.shape is Shape.FLOW)}
_GAUGES = shaped(Shape.LEVEL, Shape.PEAK)
_MEANS = [name for name, figure in shaped(Shape.MEAN, Shape.STAGE).items() if figure.drawn]
_SPREADS = {name: figure for name, figure in shaped(Shape.SPREAD).items() if figure.percentiles}
LATENCIES = {
    f"{name}_p{p}" for name, f in _SPREADS.items() if f.unit is Unit.SECONDS for p in f.percentiles
}


def lasting(minute: dict[str, float], end: Iterable[Sample]) -> dict[str, float]:
    """The values of a minute, without those of workers that could no longer be read at its end."""
    now = values_of(end)
    has_stopped = "generated" in minute and "generated" not in now
    return {
        name: value
        for name, value in minute.items()
        if name in now or not (has_stopped or name in _RATES or name in _GAUGES)
    }


def values_of(samples: Iterable[Sample]) -> dict[str, float]:
    """There is one sample for each subject."""
    samples = list(samples)
    values: dict[str, float] = defaultdict(float)
    levels: dict[str, list[float]] = defaultdict(list)
    counts: dict[str, Counts] = {}
    for sample in samples:
        for name in _RATES.intersection(sample.sums):
            values[name] += sample.sums[name] / sample.seconds
        if "unavailable" in sample.sums:
            share = sample.sums["unavailable"] / sample.seconds
            values["unavailable"] = max(values["unavailable"], share)
        for name in _GAUGES.keys() & (sample.levels or sample.peaks):
            level = sample.peak if _GAUGES[name].shape is Shape.PEAK else sample.mean
            levels[name].append(level(name) or 0.0)
        for name in sample.counts.keys() & _SPREADS:
            more = sample.counts[name]
            counts[name] = added(counts[name], more) if name in counts else more
    for name in _MEANS:
        if count := sum(sample.sums.get(f"{name}_count", 0) for sample in samples):
            values[name] = sum(sample.sums.get(f"{name}_sum", 0) for sample in samples) / count
    for name, some in counts.items():
        figure = _SPREADS[name]
        running = cumulative(some, len(figure.bounds) + 1)
        values |= {
            f"{name}_p{p}": quantile(p / 100, figure.bounds, running) for p in figure.percentiles
        }
    for figure in _COUNTED:
        if figure.drawn and figure.zero_with in values:
            values.setdefault(figure.name, 0.0)
        if known := [values.pop(part) for part in figure.larger_of if part in values]:
            values[figure.name] = max(known)
    return values | {name: _GAUGES[name].across.of(some) for name, some in levels.items()}
