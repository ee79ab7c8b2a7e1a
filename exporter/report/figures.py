"""The totals, rates and percentiles of a period, whichever source measured it."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import floor

from exporter.config.thresholds import Thresholds, load
from exporter.counting.window import quantile
from exporter.health import spans as spells
from exporter.health.spans import FindingSpan
from exporter.signals.figures import CAPACITIES, FLOWS, GPU_SECONDS, SPREADS, STAGES
from exporter.storage.answer import RangeTotals

FEW_REQUESTS = load().min_requests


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
    within: float | None = None  # of all requests: one that failed is a miss


@dataclass(frozen=True)
class Room:
    """Requests a second, as means over the time for which they could be told."""

    capacity: float
    low: float
    high: float
    objective_rate: float
    role: str
    ceiling: str


@dataclass(frozen=True)
class Figures:
    """Seconds, bytes, joules and ratios. What is not known is None."""

    requests: Flow | None
    computed: Flow | None
    cached: Flow | None
    generated: Flow | None
    kv_bytes: Flow | None
    ttft: Spread | None
    tpot: Spread | None
    itl: Spread | None  # of the workers that have no TPOT
    kv_duration: Spread | None
    kv_speed: Spread | None
    cache_hit_ratio: float | None
    prompt_length: float | None
    output_length: float | None
    server_errors: float | None
    aborted: float | None
    retracted: float | None
    transfer_failures: float | None
    restarts: float | None
    energy: float | None
    tokens_per_joule: float | None
    stages: dict[str, float]  # mean time in each
    limited_by: dict[str, float]  # share of the time with data
    unavailable_seconds: float = 0.0
    # The 5xx answers, or the requests that usually come in the time without service if those are
    # more: a dead router counts nothing.
    failed: float = 0.0
    concurrency: float | None = None  # the mean number of requests in flight
    min_requests: int = FEW_REQUESTS  # with fewer, nothing is claimed
    room: Room | None = None
    met_objectives: float | None = None  # at least: a request may be slow in both ways
    budget_left: float | None = None  # of the misses that this period allows; below 0 if overspent
    gpu_hours: float | None = None  # idle or not
    cost: float | None = None
    cost_per_million_input: float | None = None  # each is the whole cost over that kind of token
    cost_per_million_output: float | None = None


def figures_of(
    totals: RangeTotals, covered: float, spans: Sequence[FindingSpan], objectives: Thresholds
) -> Figures:
    sums = totals.sums

    def ratio(part: str, whole: str) -> float | None:
        return sums.get(part, 0.0) / sums[whole] if sums.get(whole) else None

    def larger(*names: str) -> float | None:
        return max((sums[name] for name in names if name in sums), default=None)

    def counted(name: str, wherever: str = "requests") -> float | None:
        return sums.get(name, 0.0 if wherever in sums else None)

    flows = {name: _flow(totals, name, covered) for name in FLOWS}
    errors, served = larger("worker_errors", "router_errors"), sums.get("requests", 0.0)
    closed = spells.covered(span for span in spans if span.kind == "unavailable")
    failed = max(errors or 0.0, served * closed / max(covered - closed, 1.0))
    success = served / (served + failed) if failed else 1.0
    goals = {
        "ttft": objectives.ttft_seconds,
        "tpot": objectives.tpot_seconds,
        "itl": objectives.tpot_seconds,
    }
    spreads = {
        name: _spread(name, totals.counts.get(name), goals.get(name), success) for name in SPREADS
    }
    prompt = sums.get("computed", 0.0) + sums.get("cached", 0.0)
    limits = {name[6:]: value for name, value in sums.items() if name.startswith("limit.")}
    stages = {stage: ratio(f"{stage}_sum", f"{stage}_count") for stage in STAGES}
    shares = [each.within for each in (spreads["ttft"], spreads["tpot"] or spreads["itl"]) if each]
    met = max(sum(filter(None, shares)) - success * (len(shares) - 1), 0.0) if shares else None
    budget, hours = 1 - objectives.objective_ratio, sums.get(GPU_SECONDS, 0.0) / 3600
    cost, output = hours * objectives.gpu_hour_price or None, sums.get("generated")
    return Figures(
        requests=flows["requests"],
        computed=flows["computed"],
        cached=flows["cached"],
        generated=flows["generated"],
        kv_bytes=flows["kv_bytes"],
        ttft=spreads["ttft"],
        tpot=spreads["tpot"],
        itl=spreads["itl"],
        kv_duration=spreads["kv_duration"],
        kv_speed=spreads["kv_speed"],
        cache_hit_ratio=sums.get("cached", 0.0) / prompt if prompt else None,
        prompt_length=ratio("prompt_sum", "prompt_count"),
        output_length=ratio("output_sum", "output_count"),
        server_errors=errors,
        aborted=counted("aborted"),
        retracted=counted("retracted"),
        transfer_failures=larger("prefill_failures", "decode_failures") or counted("", "kv_bytes"),
        restarts=sums.get("restarts", 0.0),
        energy=sums.get("energy"),
        tokens_per_joule=ratio("generated", "energy") if "generated" in sums else None,
        stages={stage: mean for stage, mean in stages.items() if mean is not None},
        limited_by={
            cause: limits[cause] / sum(limits.values())
            for cause in sorted(limits, key=limits.__getitem__, reverse=True)
        },
        unavailable_seconds=closed,
        failed=failed,
        concurrency=sums["duration_sum"] / covered if "duration_sum" in sums else None,
        min_requests=objectives.min_requests,
        room=_room(sums),
        met_objectives=met,
        budget_left=1 - (1 - met) / budget if met is not None and budget else None,
        gpu_hours=hours or None,
        cost=cost,
        cost_per_million_input=1e6 * cost / prompt if cost and prompt else None,
        cost_per_million_output=1e6 * cost / output if cost and output else None,
    )


def _room(sums: dict[str, float]) -> Room | None:
    ceilings = [name for name in sums if name.startswith("ceiling.")]
    if not ceilings or not all(sums.get(f"{name}.seconds") for name in CAPACITIES):
        return None
    rate, low, high, meets = (sums[name] / sums[f"{name}.seconds"] for name in CAPACITIES)
    usual = max(ceilings, key=sums.__getitem__)
    if sums[usual] < 0.75 * sum(map(sums.__getitem__, ceilings)):
        return None  # the kind of request changed too much for a mean to say anything
    _, role, ceiling = usual.split(".")
    return Room(rate, low, high, meets, role, ceiling)


def _flow(totals: RangeTotals, name: str, covered: float) -> Flow | None:
    if name not in totals.sums:
        return None
    mean = max(totals.sums[name] - totals.late.get(name, 0.0), 0.0) / covered
    # Some minute was at least as busy as the mean, whichever minutes were looked at.
    return Flow(totals.sums[name], mean, max(totals.peaks.get(name, 0.0), mean))


def _spread(
    name: str, counts: list[float] | None, objective: float | None, success: float
) -> Spread | None:
    if not counts or counts[-1] <= 0:
        return None
    bounds = SPREADS[name].metric.bounds
    p50, p90, p99 = (quantile(share, bounds, counts) for share in (0.5, 0.9, 0.99))
    within = None
    if objective in bounds:  # rounded down, so that a miss never reads as the objective itself
        within = floor(1000 * success * counts[bounds.index(objective)] / counts[-1] + 1e-6) / 1000
    return Spread(counts[-1], p50, p90, p99, objective, within)
