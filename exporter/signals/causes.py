"""One row for each cause of slowness, and the records in which a slowdown is told."""

from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from exporter.signals.declare import MODEL, WORKER, Kind, Metric
from exporter.words import latency


class Cause(StrEnum):
    MORE_REQUESTS = "more_requests"
    LONGER_PROMPTS = "longer_prompts"
    LONGER_OUTPUTS = "longer_outputs"
    CACHE_MISSES = "cache_misses"
    SLOW_STEPS = "slow_steps"
    UNEVEN_LOAD = "uneven_load"
    SLOW_TRANSFER = "slow_transfer"
    FRONT_END = "front_end"
    NO_CUDA_GRAPH = "no_cuda_graph"
    DRAFTS_REJECTED = "drafts_rejected"
    RETRACTIONS = "retractions"
    UNEXPLAINED = "unexplained"

    @property
    def row(self) -> "CauseRow":
        return CAUSES[self]


class CauseRow(NamedTuple):
    title: str
    advice: str
    of_a_worker: bool = True  # it can be one worker's, unlike the kind of traffic


CAUSES = {
    Cause.MORE_REQUESTS: CauseRow(
        "More requests", "`sglang-exporter capacity` says how many workers they need.", False
    ),
    Cause.LONGER_PROMPTS: CauseRow(
        "Longer prompts", "Add prefill capacity, or let clients share more of their prompts.", False
    ),
    Cause.LONGER_OUTPUTS: CauseRow(
        "Longer answers", "Add decode capacity, or have clients set max_tokens.", False
    ),
    Cause.CACHE_MISSES: CauseRow(
        "Cache misses",
        "Enlarge the KV pools, turn on --enable-hierarchical-cache, or route by prefix.",
        False,
    ),
    Cause.SLOW_STEPS: CauseRow(
        "Slow steps", "Look for throttled GPUs, bad links and other programs on the host."
    ),
    Cause.UNEVEN_LOAD: CauseRow(
        "Uneven load",
        "More workers will not help. Change the router's --policy or its balance thresholds, or "
        "the worker's --load-balance-method for DP groups.",
    ),
    Cause.SLOW_TRANSFER: CauseRow(
        "Slow KV transfer", "Check the link between the roles, and that it uses RDMA."
    ),
    Cause.FRONT_END: CauseRow(
        "Slow front end",
        "Give it more CPU, raise --tokenizer-worker-num, or raise --stream-interval.",
    ),
    Cause.NO_CUDA_GRAPH: CauseRow(
        "No CUDA graphs", "Raise --cuda-graph-max-bs above the usual batch."
    ),
    Cause.DRAFTS_REJECTED: CauseRow(
        "Drafts rejected",
        "Check that the draft model suits this traffic, or lower --speculative-num-steps.",
    ),
    Cause.RETRACTIONS: CauseRow(
        "Retractions", "Enlarge the KV pool, or raise --schedule-conservativeness."
    ),
    Cause.UNEXPLAINED: CauseRow("Not explained", "", False),
}


class Latency(StrEnum):
    TTFT = "ttft"
    TPOT = "tpot"


@dataclass(frozen=True)
class Reasoning:
    """One cause, with what shows it."""

    cause: Cause
    worker: str  # empty if it is no one worker
    evidence: str
    advice: str
    share: float = 0.0  # of the change
    seconds: float = 0.0

    @property
    def sentence(self) -> str:
        return f"{self.evidence} {self.advice}".strip()


@dataclass(frozen=True)
class LatencyChange:
    """Of a mean. The parts add up to the change, and the largest is first."""

    latency: Latency
    usual_seconds: float
    seconds: float
    parts: tuple[Reasoning, ...]
    headline: str

    @classmethod
    def of(
        cls, name: Latency, usual: float, now: float, parts: tuple[Reasoning, ...]
    ) -> "LatencyChange":
        what = "first tokens take" if name is Latency.TTFT else "each later token takes"
        span = f"{latency(usual)} to {latency(now)}"
        return cls(name, usual, now, parts, f"{what} {latency(now - usual)} longer ({span})")


@dataclass(frozen=True)
class Slowdown:
    """Of one model. It is stored in events, and is part of the JSON of /api/findings."""

    deployment: str
    model: str
    start: float  # Unix time
    end: float
    ongoing: bool
    changes: tuple[LatencyChange, ...]  # the one that has grown most is first
    causes: tuple[Reasoning, ...]  # over both latencies, with the largest share first

    @property
    def headline(self) -> str:
        return ", and ".join(change.headline for change in self.changes)


@dataclass(frozen=True)
class Handicap:
    """What holds a worker back, whether or not that is new."""

    deployment: str
    model: str
    host: str
    reasoning: Reasoning


CAUSE_SHARE = Metric(
    "sglx_slowdown_cause_ratio",
    Kind.GAUGE,
    "This cause's share of the present slowdown. It is absent while there is none.",
    MODEL,
    ("cause", "worker"),
    note="`worker` is empty if the cause is no one worker's. The causes are "
    + ", ".join(f"`{cause}`" for cause in Cause)
    + ". See [Why is it slow?](slow.md).",
)
CAUSE_SECONDS = Metric(
    "sglx_slowdown_cause_seconds",
    Kind.GAUGE,
    "What this cause adds to the mean `ttft` or `tpot` in the present slowdown.",
    MODEL,
    ("latency", "cause", "worker"),
)
USUAL = Metric(
    "sglx_usual_latency_seconds",
    Kind.GAUGE,
    "The usual mean `ttft` or `tpot`, from which a slowdown is measured.",
    MODEL,
    ("latency",),
)
SLOWER, STILL_SLOWER = 1.25, 1.15  # times its peers' steps
STEP_RATIO = Metric(
    "sglx_worker_step_time_ratio",
    Kind.GAUGE,
    "The time of this worker's recent steps, over what its peers take at the same load.",
    WORKER,
    note="Without peers of the same role and settings, its own usual steps stand in. It is absent "
    "where the loads are too unlike to compare.",
)
