"""The totals, rates and percentiles of a period, whichever source measured it."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import floor, sqrt
from typing import Any

import msgspec

from exporter.config.thresholds import Thresholds
from exporter.counting.window import quantile
from exporter.health.spans import FindingSpan, time_in
from exporter.signals.figures import (
    CAPACITIES,
    FIGURES,
    FLOWS,
    GPU_SECONDS,
    Figure,
    Shape,
    of_outcome,
    shaped,
)
from exporter.signals.outcomes import LOSSES, LossPlace, Outcome
from exporter.storage.answer import RangeTotals

_PARTS_OF_A_REQUEST = ("ttft", "kv_duration")


@dataclass(frozen=True)
class Flow:
    total: float
    mean: float  # a second, over the time for which there is data
    peak: float | None  # over one minute


@dataclass(frozen=True)
class Spread:
    samples: float
    p50: float
    p90: float
    p99: float
    objective: float | None = None
    within: float | None = None  # of the requests that were seen: one that failed is a miss
    p50_doubt: float = 0.0  # by which share other samples of the same kind could move the median


@dataclass(frozen=True)
class Room:
    """Requests a second, as means over the time for which they could be told."""

    capacity: float
    low: float
    high: float
    objective_rate: float | None
    role: str
    ceiling: str


@dataclass(frozen=True)
class Figures:
    """Seconds, bytes, joules and ratios. What is not known is None."""

    # One entry for each figure that has a title, by its name
    flows: dict[str, Flow | None]
    spreads: dict[str, Spread | None]
    numbers: dict[str, float | None]
    stages: dict[str, float]  # mean time in each
    limited_by: dict[str, float]  # share of the time with data
    cache_hit_ratio: float | None
    tokens_per_joule: float | None
    unavailable_seconds: float
    outcomes: dict[str, float]  # empty where they were not counted
    lost_in: dict[str, float]  # the places in which requests failed or were refused
    failed: float  # those that count against the objectives
    concurrency: float | None  # the mean number of requests in flight
    min_requests: int  # with fewer, nothing is claimed
    room: Room | None
    met_objectives: float | None  # at least: a request may be slow in both ways
    # Of the misses that this period allows; below 0 if overspent. Nobody knows how many clients an
    # outage has turned away, so after one, none is said to be left.
    budget_left: float | None
    gpu_hours: float | None  # idle or not
    cost: float | None
    cost_per_million_input: float | None  # each is the whole cost over that kind of token
    cost_per_million_output: float | None
    # Means, where SGLang times its steps
    decode_step: float | None
    decode_batch: float | None
    decode_gain: float | None  # the tokens that a step gives a request
    prefill_token: float | None  # the time for one that is computed

    def total(self, name: str) -> float:
        return flow.total if (flow := self.flows[name]) else 0.0

    def rate(self, name: str) -> float | None:
        return flow.mean if (flow := self.flows[name]) else None

    def spread(self, name: str) -> Spread | None:
        """The gaps between tokens stand in for TPOT."""
        return self.spreads[name] or (self.spreads["itl"] if name == "tpot" else None)

    def as_json(self) -> dict[str, Any]:
        rest: dict[str, Any] = msgspec.to_builtins(self)
        rows = rest.pop("flows") | rest.pop("spreads") | rest.pop("numbers")
        return {FIGURES[name].key or name: value for name, value in rows.items()} | rest


def figures_of(
    totals: RangeTotals, covered: float, spans: Sequence[FindingSpan], objectives: Thresholds
) -> Figures:
    sums = totals.sums
    numbers = {
        name: _number(figure, sums)
        for name, figure in shaped(Shape.COUNT, Shape.MEAN).items()
        if figure.title
    }
    outcomes = {o.value: sums.get(of_outcome(o), 0.0) for o in Outcome}
    lost_in = {place.value: sums.get(f"lost_{place}", 0.0) for place in LossPlace}
    closed = time_in(span for span in spans if span.kind == "unavailable")
    served, failed = outcomes[Outcome.SERVED], sum(outcomes[outcome] for outcome in LOSSES)
    failed = max(failed - sums.get("excused", 0.0), 0.0)
    if of_outcome(Outcome.SERVED) not in sums:  # what 0.1.0 has stored
        outcomes, served, failed = {}, sums.get("requests", 0.0), numbers["errors"] or 0.0
    success = served / (served + failed) if failed else 1.0
    spreads = {
        name: _spread(figure, totals.counts, objectives, success)
        for name, figure in shaped(Shape.SPREAD).items()
    }
    prompt = sums.get("computed", 0.0) + sums.get("cached", 0.0)
    limits = {name[6:]: value for name, value in sums.items() if name.startswith("limit.")}
    stages = {name: _number(figure, sums) for name, figure in shaped(Shape.STAGE).items()}
    shares = [each.within for each in (spreads["ttft"], spreads["tpot"] or spreads["itl"]) if each]
    met = max(sum(filter(None, shares)) - success * (len(shares) - 1), 0.0) if shares else None
    met = success if met is None and failed else met
    budget, hours = 1 - objectives.objective_ratio, sums.get(GPU_SECONDS, 0.0) / 3600
    cost, output = hours * objectives.gpu_hour_price or None, sums.get("generated")
    left = 1 - (1 - met) / budget if met is not None and budget else None
    outage = any(span.finding == "unavailable" for span in spans)
    energy = numbers["energy"]
    return Figures(
        flows={name: _flow(totals, name, covered) for name in FLOWS},
        spreads=spreads,
        numbers=numbers,
        stages={stage: mean for stage, mean in stages.items() if mean is not None},
        limited_by={
            cause: limits[cause] / sum(limits.values())
            for cause in sorted(limits, key=limits.__getitem__, reverse=True)
        },
        cache_hit_ratio=sums.get("cached", 0.0) / prompt if prompt else None,
        tokens_per_joule=output / energy if energy and output is not None else None,
        unavailable_seconds=closed,
        outcomes=outcomes,
        lost_in={place: count for place, count in lost_in.items() if count >= 0.5},
        failed=failed,
        concurrency=sums["duration_sum"] / covered if "duration_sum" in sums else None,
        min_requests=objectives.min_requests,
        room=_room(sums),
        met_objectives=met,
        budget_left=None if outage and (left or 0) >= 0 else left,
        gpu_hours=hours or None,
        cost=cost,
        cost_per_million_input=1e6 * cost / prompt if cost and prompt else None,
        cost_per_million_output=1e6 * cost / output if cost and output else None,
        decode_step=_quotient(sums, "decode_seconds", "decode_steps"),
        decode_batch=_quotient(sums, "decode_batches", "decode_steps"),
        decode_gain=_quotient(sums, "generated", "decode_batches"),
        prefill_token=_quotient(sums, "prefill_seconds", "computed"),
    )


def _quotient(sums: dict[str, float], over: str, under: str) -> float | None:
    return sums[over] / sums[under] if sums.get(over) and sums.get(under) else None


def _number(figure: Figure, sums: dict[str, float]) -> float | None:
    if figure.shape is not Shape.COUNT:
        count = sums.get(f"{figure.name}_count")
        return sums.get(f"{figure.name}_sum", 0.0) / count if count else None
    none = 0.0 if figure.zero_with == "" or figure.zero_with in sums else None
    return max((sums[n] for n in figure.larger_of or [figure.name] if n in sums), default=none)


def _room(sums: dict[str, float]) -> Room | None:
    ceilings = [name for name in sums if name.startswith("ceiling.")]
    if not ceilings or not all(sums.get(f"{name}.seconds") for name in CAPACITIES[:3]):
        return None
    rate, low, high = (sums[name] / sums[f"{name}.seconds"] for name in CAPACITIES[:3])
    # The rate for the objectives is absent for as long as they were missed below it.
    held_for = sums.get("objective_rate.seconds", 0.0)
    meets = sums["objective_rate"] / held_for if held_for > 0.9 * sums["capacity.seconds"] else None
    usual = max(ceilings, key=sums.__getitem__)
    if sums[usual] < 0.75 * sum(map(sums.__getitem__, ceilings)):
        return None  # the kind of request changed too much for a mean to say anything
    _, role, ceiling = usual.split(".")
    return Room(rate, low, high, meets, role, ceiling)


def _flow(totals: RangeTotals, name: str, covered: float) -> Flow | None:
    if name not in totals.sums:
        return None
    mean = max(totals.sums[name] - totals.late.get(name, 0.0), 0.0) / max(
        totals.seconds or covered, 0.01
    )
    # Some minute was at least as busy as the mean, whichever minutes were looked at.
    return Flow(totals.sums[name], mean, max(totals.peaks.get(name, 0.0), mean))


def _spread(
    figure: Figure, every: dict[str, list[float]], objectives: Thresholds, success: float
) -> Spread | None:
    counts = every.get(figure.name)
    if not counts or counts[-1] <= 0:
        return None
    bounds = figure.bounds
    objective = getattr(objectives, figure.objective) if figure.objective else None
    p50, p90, p99 = (_percentile(figure, share, every) for share in (0.5, 0.9, 0.99))
    reach = min(1 / sqrt(counts[-1]), 0.49)  # two deviations of a median's rank
    doubt = (quantile(0.5 + reach, bounds, counts) - quantile(0.5 - reach, bounds, counts)) / 2
    within = None
    if objective in bounds:  # rounded down, so that a miss never reads as the objective itself
        within = floor(1000 * success * counts[bounds.index(objective)] / counts[-1] + 1e-6) / 1000
    return Spread(counts[-1], p50, p90, p99, objective, within, doubt / p50 if p50 else 0.0)


def _percentile(figure: Figure, share: float, every: dict[str, list[float]]) -> float:
    """Where a sample lies in its bucket is an estimate. So no percentile goes beyond the middle of
    the last sample's estimate, and no part of a request outlasts the requests themselves."""
    counts, whole = every[figure.name], every.get("e2e")
    above = min(max((1 - share) * counts[-1], 0.5), counts[-1] / 2)
    value = quantile(1 - above / counts[-1], figure.bounds, counts)
    if figure.name in _PARTS_OF_A_REQUEST and whole and whole[-1] > max(counts[-1] - 0.5, above):
        return min(value, quantile(1 - above / whole[-1], FIGURES["e2e"].bounds, whole))
    return value
