"""How much a worker can take: what is read for that, what is learnt, and what is exported."""

from dataclasses import dataclass
from enum import StrEnum

from exporter.model import Role
from exporter.signals.declare import MODEL, TRAFFIC, WORKER, Kind, Metric

# Sums over decode steps of: 1, batch, microseconds, batch squared, batch x microseconds, tokens.
MOMENTS = tuple(f"loads.decode_moments.{n}" for n in range(6))
PREFILL_SUMS = tuple(f"loads.total_prefill_{n}" for n in ("steps", "uncached_tokens", "busy_us"))
WRITTEN_AT = "loads.timestamp"


class Ceiling(StrEnum):
    SLOTS = "slots"
    KV_POOL = "kv_pool"
    PREFILL_TIME = "prefill_time"
    FRONT_END = "front_end"


UNKNOWN = {
    "not_serving": "it is not serving",
    "version": "its SGLang release gives no usable step timings",
    "no_limits": "its limits are not known, as /v1/loads cannot be read",
    "shape": "pipeline stages and the Rust front end with DP are not modelled",
    "few_requests": "it has served too few requests so far",
    "narrow": "its step times so far do not tell how a full batch would fare",
    "far": "its batches have been far smaller than a full one",
    "too_long": "such a request does not fit in its KV pool",
    "jammed": "requests queue at a load that should fit, as after a burst or a change of mix",
    "kv_transfer": "KV transfer holds it up, and that is not modelled",
}
# With these reasons, nothing says how many workers the worker's demand needs.
NOT_MODELLED = ("version", "no_limits", "shape")


@dataclass(frozen=True)
class Mix:
    """Today's kind of request, as means in tokens."""

    requests: float  # that it rests on
    prompt: float
    cached_share: float
    output: float
    held: float  # in the KV pool, by a request that runs

    @property
    def context(self) -> float:
        """Of a running request."""
        return self.prompt + self.output / 2


@dataclass(frozen=True)
class DecodeTime:
    """A step takes `fixed + each * size ** power` seconds. At `context`, its size is its batch."""

    fixed: float
    each: float
    power: float = 1.0  # below 1 for a mixture of experts
    largest: float = 1.0  # the largest size that was seen often
    doubt: float = 0.0  # at n times that size, the time may be off by n ** doubt
    fastest: float = 0.0  # no step is taken to be shorter
    context: float = 0.0  # tokens for each request; 0 if that is not known
    context_share: float = 0.5  # of a request's size, the part that grows with its context
    share_doubt: float = 0.5


@dataclass(frozen=True)
class PrefillTime:
    """A step takes `fixed + each * tokens` seconds, for the prompt tokens that it computes."""

    fixed: float
    each: float
    usual: float  # the mean tokens in a step, where the line is surest
    doubt: float  # by how much `each` may be off
    variation: float = 0.0  # the standard deviation of a step's tokens, over their mean


@dataclass(frozen=True)
class SpeedModel:
    """All that is needed to predict a worker. Its limits and steps are of one DP group."""

    role: Role
    groups: int
    gpus: int | None
    mix: Mix
    slots: float
    pool: float
    decode: DecodeTime | None = None
    gain: float = 1.0  # tokens that a step gives a request: more with speculative decoding
    spare_slots: float = 0.0  # for requests whose KV is on its way
    reserved: float = 0.0  # output tokens for which admission wants room, for each request
    most_reserved: float = 0.0  # what that may be, where it has not been seen
    handoff: float = 0.0  # seconds for which a request holds room before its KV has come
    prefill: PrefillTime | None = None
    chunk: float | None = None  # the most prompt tokens in a step; None if that is not to be used
    evicting: bool = False  # prefixes that requests share are being pushed out of the cache
    # Once it has been seen full: its real batch and its real rate, over the predicted ones
    seen_full: bool = False
    batch_factor: float = 1.0
    rate_factor: float = 1.0


@dataclass(frozen=True)
class CapacityEstimate:
    """Requests a second."""

    rate: float
    low: float
    high: float
    ceiling: Ceiling
    objective_rate: float | None  # up to which the objectives hold; None if they are missed below
    reach: float  # the full batch over the largest seen; 1 where no batch is extrapolated


@dataclass(frozen=True)
class ObjectiveRate:
    """The requests a second up to which the TTFT and TPOT objectives hold."""

    rate: float
    at_least: bool = False  # they may hold far beyond it


@dataclass(frozen=True)
class WorkerCapacity:
    demand: float | None = None  # arrivals, and a backlog as if it were to be cleared in a minute
    estimate: CapacityEstimate | None = None
    unknown: str | None = None  # a key of UNKNOWN
    at_least: float | None = None  # where there is no estimate
    model: SpeedModel | None = None
    objective: ObjectiveRate | None = None
    missed: bool = False  # the objectives are being missed, at a load at which they should hold
    uneven: bool = False  # it has a backlog only because the load is badly spread


@dataclass(frozen=True)
class Objectives:
    ttft_seconds: float = 5.0
    tpot_seconds: float = 0.2
    share: float = 0.99


@dataclass(frozen=True)
class Headroom:
    """Of one model's workers, as far as this exporter watches them."""

    deployment: str
    model: str
    sentences: tuple[str, ...]
    demand: float | None = None
    estimate: CapacityEstimate | None = None
    role: Role | None = None  # whose ceiling binds
    objective: ObjectiveRate | None = None
    missed: bool = False

    @property
    def used(self) -> float | None:
        return (
            self.demand / self.estimate.rate if self.estimate and self.demand is not None else None
        )


def first_full(role: str, ceiling: str, slots: float | None = None) -> str:
    whose = "A worker's" if role == Role.UNIFIED else f"{role.capitalize()}'s"
    count = f"{slots:.0f} " if slots else ""
    return {
        Ceiling.SLOTS: f"{whose} {count}slots fill first.",
        Ceiling.KV_POOL: f"{whose} KV pool fills first.",
        Ceiling.PREFILL_TIME: "Prefill time runs out first.",
        Ceiling.FRONT_END: "The front end can pass no more.",
    }[Ceiling(ceiling)]


def _rate(name: str, help: str, *labels: str, note: str = "") -> Metric:
    return Metric(
        f"sglx_worker_{name}_requests_per_second", Kind.GAUGE, help, TRAFFIC, labels, note=note
    )


CAPACITY = _rate(
    "capacity",
    "The highest steady rate at which this worker could finish today's kind of request.",
    note="It is absent when the data cannot tell. Add it up by role: a split deployment can take "
    "the lower of its two sums. See [Capacity](capacity.md).",
)
BOUND = _rate(
    "capacity_bound",
    "The `lower` and `upper` end of the capacity's range. The first can stand alone.",
    "bound",
)
OBJECTIVE = _rate(
    "objective",
    "The rate up to which the TTFT and TPOT objectives should hold.",
    note="It is absent while they are being missed at a lower rate.",
)
OBJECTIVE_FLOOR = _rate(
    "objective_at_least",
    "A rate at which the objectives hold, where their limit is too far away to tell.",
    note="A worker never has both this and the figure above.",
)
MISSED = Metric(
    "sglx_worker_objectives_missed",
    Kind.GAUGE,
    "1, while its model misses the objectives at a load at which the step times say they hold.",
    TRAFFIC,
)
DEMAND = _rate(
    "demand", "Arrivals over the window, and any backlog as if it were to be cleared in a minute."
)
CEILING = Metric(
    "sglx_worker_capacity_ceiling_info",
    Kind.GAUGE,
    "1, with what bounds the capacity: `slots`, `kv_pool`, `prefill_time` or `front_end`.",
    TRAFFIC,
    ("ceiling",),
)
NOT_KNOWN = Metric(
    "sglx_worker_capacity_unknown",
    Kind.GAUGE,
    "1, with the reason, while the capacity is absent.",
    TRAFFIC,
    ("reason",),
    note=" ".join(f"`{name}`: {words}." for name, words in UNKNOWN.items()),
)
NEEDED = Metric(
    "sglx_workers_needed",
    Kind.GAUGE,
    "The workers that this exporter's share of the demand needs to meet the objectives.",
    MODEL,
    ("role",),
    note="It is a fraction, so that hosts add up. It errs high where only a floor of the rate for "
    "the objectives is known. See [Capacity](capacity.md#scaling-with-keda).",
)
GPUS = Metric(
    "sglx_worker_gpus",
    Kind.GAUGE,
    "The GPUs that the worker's launch settings call for, on all its nodes.",
    WORKER,
)
