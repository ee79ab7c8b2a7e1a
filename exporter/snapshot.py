"""What the monitor publishes. `Status` is also the JSON of /api/status."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from exporter.model import Server
from exporter.signals.availability import Level
from exporter.signals.capacity import Headroom, Objectives, WorkerCapacity
from exporter.signals.causes import Handicap, Slowdown
from exporter.signals.declare import Group
from exporter.signals.findings import FINDINGS, About, FindingRow, Severity
from exporter.signals.launches import LaunchChange
from exporter.signals.outcomes import LossPlace
from exporter.signals.states import State


class Phase(StrEnum):
    LAUNCH = "launch"
    DOWNLOAD = "download"
    WEIGHTS = "weights"
    KV_CACHE = "KV cache"
    COMPILING = "compiling"
    GRAPHS = "graph capture"
    WARMUP = "warm-up"


@dataclass(frozen=True)
class Progress:
    """Of a start whose processes can be seen."""

    phase: Phase  # the last one that there was evidence of
    elapsed_seconds: float
    expected_seconds: float | None = None  # from earlier starts
    weights_read_bytes: float | None = None  # at least
    weights_bytes: float | None = None


@dataclass(frozen=True)
class WorkerStatus:
    deployment: str
    host: str
    worker: str
    state: State
    reason: str
    role: str | None = None
    model: str | None = None
    version: str | None = None
    follower: bool = False
    problem: str | None = None
    responsive: bool = False  # its scheduler loop has just been seen to work
    pid: int | None = None
    running: float | None = None
    queued: float | None = None
    kv_cache_usage: float | None = None
    gpus: tuple[int, ...] = ()
    hints: tuple[str, ...] = ()
    limited_by: str | None = None  # the `cause` of sglx_worker_limited_requests
    waiting_on_it: float = 0.0  # and its value
    parallelism: str = ""
    settings: tuple[tuple[str, str], ...] = ()
    start: Progress | None = None
    capacity: WorkerCapacity | None = None
    gpu_count: int | None = None  # that its launch settings call for, on all its nodes
    address: str = ""  # differs from `worker` where that is a pod's or a container's name
    leader: str | None = None  # of a follower: that worker, or its host or pod if it is elsewhere
    prefill_busy: bool | None = None  # of a prefill worker, if it is clearly busy or clearly idle
    stuck_in: LossPlace | None = None  # of a hung worker, if that is not its scheduler

    @property
    def key(self) -> tuple[str, str, str]:
        return self.deployment, self.host, self.worker


@dataclass(frozen=True)
class RouterStatus:
    deployment: str
    host: str
    router: str
    up: bool
    reason: str
    problem: str | None = None
    state: State | None = None
    availability: Level = Level.UNKNOWN


@dataclass(frozen=True)
class Availability:
    """Whether a deployment's clients can be served."""

    deployment: str
    level: Level
    reason: str


@dataclass(frozen=True)
class ModelStatus:
    """Over the window, in tokens, bytes and seconds."""

    deployment: str
    model: str
    prefill_computed_per_second: float | None
    prefill_cached_per_second: float | None
    decode_per_second: float | None
    kv_transfer_bytes_per_second: float | None
    ttft_p50: float | None
    ttft_p99: float | None
    tpot_p50: float | None
    tpot_p99: float | None
    tpot_basis: str | None
    e2e_p50: float | None = None
    e2e_p99: float | None = None
    usual_ttft: float | None = None  # means, from which a slowdown is measured
    usual_tpot: float | None = None


@dataclass(frozen=True)
class RecentRequests:
    """What has become of one model's requests over the window."""

    deployment: str
    model: str  # empty for what a router of several models has answered itself
    seconds: float
    outcomes: dict[str, int]
    open: float | None


@dataclass(frozen=True)
class GpuStatus:
    index: int
    name: str
    up: bool
    workers: tuple[str, ...]
    utilization: float | None
    memory_used_bytes: float | None
    memory_total_bytes: float | None
    power_watts: float | None
    temperature_celsius: float | None
    faults: tuple[str, ...] = ()
    role: str | None = None  # of the worker that has it, or last had it


@dataclass(frozen=True)
class Finding:
    """Something that holds now. What does not apply to its subject is empty."""

    name: str  # of its row in exporter.signals.findings
    deployment: str
    host: str
    subject: str
    evidence: str = ""
    code: str = ""  # tells apart several of one name, such as an Xid's number
    labels: dict[str, str] = field(default_factory=dict)  # that name a GPU in Prometheus
    began: float = 0.0

    @property
    def row(self) -> FindingRow:
        return FINDINGS[self.name]

    @property
    def place(self) -> tuple[str, str, str]:
        return self.deployment, self.host, self.subject

    @property
    def detail(self) -> str:
        return self.row.detail.format(code=self.code, evidence=self.evidence).strip()

    @property
    def who(self) -> str:
        """Its subject in words."""
        name = self.subject or self.host or self.deployment
        return name if self.row.about is About.GPU else f"{self.row.about} {name}"


@dataclass(frozen=True)
class Status:
    version: str
    host: str
    time: float
    window_seconds: float
    workers: tuple[WorkerStatus, ...]
    routers: tuple[RouterStatus, ...]
    models: tuple[ModelStatus, ...]
    gpus: tuple[GpuStatus, ...]
    notes: tuple[str, ...]
    banner: str | None = None
    availability: tuple[Availability, ...] = ()
    limited_by: str | None = None  # over all the workers that this exporter watches
    capacity: tuple[Headroom, ...] = ()
    objectives: Objectives = field(default_factory=Objectives)
    findings: tuple[Finding, ...] = ()
    requests: tuple[RecentRequests, ...] = ()
    slowdowns: tuple[Slowdown, ...] = ()
    handicaps: tuple[Handicap, ...] = ()
    launches: tuple[LaunchChange, ...] = ()  # against the ones before, the worst first


@dataclass(frozen=True)
class Explanations:
    """The JSON of /api/findings."""

    slowdowns: tuple[Slowdown, ...]
    handicaps: tuple[Handicap, ...]  # that no slowdown tells of
    notes: tuple[str, ...]  # why there is nothing more to say
    findings: tuple[Finding, ...] = ()  # all that hold now, of whatever kind
    launches: tuple[LaunchChange, ...] = ()


@dataclass(frozen=True)
class Event:
    """One change. It is also the JSON of /api/events."""

    id: int  # rises with each event
    time: float  # when we could tell
    began: float  # earlier for a hang or a stall, which takes time to tell
    kind: str  # worker, router, availability, gpu, restart, settings, clock, host, or a finding
    deployment: str
    host: str
    subject: str
    before: str | None
    after: str
    evidence: str
    severity: Severity
    sentence: str = ""  # all of it in words
    findings: tuple[Finding, ...] | None = None  # that hold of its subject from now on
    unseen: float = 0.0  # it happened in these seconds after `began`, while the exporter was away
    unseen_before: float = 0.0  # or in these before `began`
    slowdown: Slowdown | None = None  # that has just ended, or has found another first cause
    launch: LaunchChange | None = None  # that has just been compared with the one before


@dataclass(frozen=True)
class LastSeen:
    """The last that was seen of a worker, even if it has died since. It is never served as is."""

    server: Server | None = None  # when none of its processes was missing
    pages: Mapping[str, tuple[float, bytes]] = field(default_factory=dict)  # with their Unix time
    levels: Mapping[str, float] = field(default_factory=dict)  # its queues, batch and KV use
    unseen_for: float = 0.0  # seconds since it was last read


@dataclass(frozen=True)
class Snapshot:
    groups: tuple[Group, ...]
    status: Status
    events: tuple[Event, ...] = ()  # since the snapshot before
    live: bool = True  # False once it has grown too old to be served
    traces: Mapping[tuple[str, str, str], LastSeen] = field(default_factory=dict)  # by worker's key
    gpu_problem: str = ""  # why no GPU was read
    oom_killed: bool = False  # the kernel has just killed some process on this host
    took: float = 0.0  # seconds, for its round of calls
    # Workers and routers that have just stopped, and may yet turn out to be planned restarts
    undecided: frozenset[tuple[str, str, str]] = frozenset()
