"""The frozen records that pass between reading, translating, judging and telling."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Generic, NamedTuple, Self, TypeVar

T = TypeVar("T")
COMPILERS = re.compile(
    r"ninja|nvcc|cicc|ptxas|cudafe\+\+|fatbinary|nvlink|hipcc|clang\S*|gcc|g\+\+|c\+\+|cc|cc1\w*|ld"
    r"|compile_worker"
)


class Role(StrEnum):
    PREFILL = "prefill"
    DECODE = "decode"
    UNIFIED = "unified"


class Reason(StrEnum):
    """Why an endpoint could not be read. These are label values."""

    REFUSED = "refused"
    UNREACHABLE = "unreachable"
    DNS = "dns"
    TLS = "tls"
    TIMEOUT = "timeout"
    CONNECTION = "connection"
    UNAUTHORIZED = "unauthorized"
    NOT_FOUND = "not_found"
    REDIRECT = "redirect"
    HTTP_ERROR = "http_error"
    TOO_LARGE = "too_large"
    MALFORMED = "malformed"
    NO_METRICS = "no_metrics"
    GRPC = "grpc"
    ENCODER = "encoder"
    NO_PORT = "no_port"
    OTHER_NETWORK = "other_network"
    INTERNAL = "internal"


class Problem(NamedTuple):
    """A label value, and a phrase for people that quotes nothing the other side sent."""

    reason: str
    detail: str


class ReadError(Exception):
    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(detail)
        self.problem = Problem(reason, detail)


class Answer(NamedTuple, Generic[T]):
    """Where the calls to one endpoint stand."""

    value: T | None = None  # of the last call, if it succeeded
    problem: Problem | None = None
    at: float | None = None  # when the last call ended
    took: float = 0.0
    # A wait goes on when we or a proxy cut a call off after a long time.
    unanswered_since: float | None = None
    number: int = 0  # of the calls that have ended

    @property
    def asked_at(self) -> float | None:
        return None if self.at is None else self.at - self.took

    def predates(self, moment: float) -> bool:
        """Whether the last call, or the wait that goes on, began before it."""
        return any(t is not None and t < moment for t in (self.asked_at, self.unanswered_since))

    def waited(self, now: float) -> float | None:
        return None if self.unanswered_since is None else now - self.unanswered_since

    def failed(self, *reasons: str) -> bool:
        return self.problem is not None and self.problem.reason in reasons


class Series(str):
    """An upstream series. It is its own canonical text, so that it hashes as fast as a string."""

    name: str
    labels: Mapping[str, str]

    @classmethod
    def of(cls, name: str, labels: Mapping[str, str]) -> Self:
        series = cls(f"{name}{sorted(labels.items())}")
        series.name, series.labels = name, labels
        return series


class Distribution(NamedTuple):
    """A histogram. `cumulative` has one entry more than `bounds`: the count of all samples."""

    bounds: tuple[float, ...]
    cumulative: tuple[float, ...]
    total: float


Value = float | Distribution
Page = dict[Series, Value]
Labels = tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class Loads:
    """An answer of /v1/loads, with its figures as series named `loads.<path>`."""

    page: Page
    lag: float  # seconds since the slowest scheduler wrote them, by the worker's own clock
    role: Role | None = None
    version: str | None = None
    started: float | None = None  # Unix time
    age: float | None = None  # seconds since then
    stamped: bool = False  # the schedulers say when they wrote them; without that, `lag` is 0


@dataclass(frozen=True)
class Setup:
    """The few launch settings that we keep, from /server_info or from a command line."""

    role: Role | None = None
    model: str | None = None
    version: str | None = None
    skips_warmup: bool | None = None
    sizes: Labels = ()  # tp, dp and pp
    groups: int | None = None  # of ranks that serve different requests: replicas or DP attention
    attention_tp: int | None = None  # the ranks in each
    nodes: int | None = None
    page_size: int | None = None
    mixed_chunk: bool | None = None
    mla: bool | None = None  # DeepSeek's attention, with which every rank holds the whole KV cache
    settings: Labels = ()  # those that can change its speed
    overlap: bool | None = None  # the scheduler launches each step before the last one has ended
    queue_limit: int | None = None  # of waiting requests, or 0 if it has none


class Answers(NamedTuple):
    """Of one worker's endpoints."""

    page: Answer[Page] = Answer()
    loads: Answer[Loads] = Answer()
    info: Answer[Setup] = Answer()
    ready: Answer[bool] = Answer()


@dataclass(frozen=True)
class Scheduler:
    pid: int
    rank: str  # the suffix of its title, such as DP0_TP1
    cpu_seconds: float
    stopped: bool


@dataclass(frozen=True)
class Frame:
    name: str
    filename: str
    line: int


Stack = tuple[Frame, ...]  # the innermost frame first


class Io(NamedTuple):
    """Bytes. `read` and `written` are net of a charge per call, so tiny calls add nothing."""

    read: float
    written: float
    fetched: float  # from storage, which is how mapped files show


class Weights(NamedTuple):
    """Bytes of a model's weight files."""

    total: float
    open: dict[str, float]  # those that a scheduler has open, by name


@dataclass(frozen=True)
class Tree:
    """What one server's processes have used so far."""

    pids: frozenset[int]
    schedulers: tuple[Scheduler, ...]
    resident: float
    mapped: float  # the part of `resident` that is mapped files
    io: Io | None  # None without permission to look
    helper_cpu_seconds: float  # compilers and other programs that the server runs
    helpers: tuple[str, ...] = ()
    cgroup_used: float | None = None
    cgroup_limit: float | None = None
    scheduler_read: float = 0.0  # bytes; unlike in `io`, our own polls add nothing to it
    parts: tuple[str, ...] = ()  # SGLang's other processes, such as "detokenizer"
    ended: int = 0  # of SGLang's processes, those that have ended and are not yet reaped
    stopped: bool = False  # the launcher is, by a signal or a debugger
    weights: Weights | None = None  # looked for only while its schedulers read
    received: float = 0.0  # bytes from the network, until its port opens
    detokenizers: tuple[tuple[int, bool], ...] = ()  # each one's PID, and whether it is stopped


class Holder(NamedTuple):
    """A process outside a server that holds a lock that the server may need."""

    pid: int
    moved: float  # bytes that it has read and written


@dataclass(frozen=True)
class Server:
    """An SGLang worker or router running on this host."""

    pid: int
    started: float  # Unix time
    identity: tuple[int, int]  # pid and start in clock ticks: safe from pid reuse and clock steps
    is_router: bool
    host: str
    port: int | None  # None until it can be told
    listening: tuple[tuple[str, int], ...] = ()  # looked up only where no flag gives the port
    setup: Setup = Setup()
    follower: bool = False
    grpc: bool = False
    tls: bool = False
    network: int | None = None  # its network namespace, if that is not ours
    tree: Tree | None = None
    encoder: bool = False
    dynamo: bool = False
    node: int = 0
    # Checksums, as a path can hold a key. Equal for the servers of one model, and for the nodes of
    # one worker.
    weights: int | None = None
    rendezvous: int | None = None
    holders: tuple[Holder, ...] = ()
    recipe: int | None = None  # a checksum that is equal for launches that should take equally long
    reached_at: str | None = None  # its address in another network namespace, if we can call it
    container: str | None = None  # the name of its pod or container there
    pod: str | None = None  # the id of its Kubernetes pod
    first_node: str | None = None  # where a follower meets its leader
    trusted: bool = False  # it may be sent the API key


class Pressure(NamedTuple):
    """Time in which some process that could have run had to wait for a CPU."""

    seconds: float
    share: float  # of the last minute


@dataclass(frozen=True)
class Host:
    servers: tuple[Server, ...] = ()
    memory: Mapping[str, float] = field(default_factory=dict)
    strays: tuple[int, ...] = ()  # the PIDs of schedulers and front ends that belong to no server
    oom_kills: float | None = None  # since the host booted
    pods: frozenset[str] = frozenset()  # the ids of those whose sandbox runs
    cpu_pressure: Pressure | None = None
    clean_exits: frozenset[int] = frozenset()  # the PIDs of launchers that ended on purpose


@dataclass(frozen=True)
class Timeouts:
    """Seconds after which silence becomes a verdict."""

    hung_after: float = 60.0
    stalled_after: float = 60.0
    startup_hung_after: float = 300.0


@dataclass(frozen=True)
class Timing:
    interval: float
    fresh: float  # for how long a reading stands
    window: float
    limits: Timeouts
    refine: bool = True  # whether sums are used to place samples inside SGLang's buckets
