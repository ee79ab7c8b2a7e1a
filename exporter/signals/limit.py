"""What limits a deployment."""

from enum import IntEnum
from typing import NamedTuple

from exporter.signals import palette
from exporter.signals.declare import WORKER, Kind, Metric


class Bottleneck(IntEnum):
    NOTHING = 0
    PREFILL = 1
    KV_TRANSFER = 2
    DECODE = 3
    KV_MEMORY = 4
    UNCLEAR = 5
    STARTING = 6
    ROLE_MISSING = 7
    STALLED = 8
    HUNG = 9
    DOWN = 10
    ROUTER = 11
    UNEVEN = 12
    FRONT_END = 13

    @property
    def cause(self) -> str:
        return self.name.lower()

    @property
    def row(self) -> "BottleneckRow":
        return BOTTLENECKS[self]

    @classmethod
    def of(cls, cause: str) -> "Bottleneck":
        return cls[cause.upper()]


class BottleneckRow(NamedTuple):
    title: str
    colour: str
    noun: str = ""
    remedy: str = ""  # of a jam. {} is the role
    stages: tuple[str, ...] = ()  # in which requests wait for it


_FOR_ROOM = ("prefill_bootstrap", "decode_waiting")
BOTTLENECKS = {
    Bottleneck.NOTHING: BottleneckRow("Nothing", palette.GOOD),
    Bottleneck.PREFILL: BottleneckRow(
        "Prefill",
        palette.PREFILL,
        "prefill",
        "another {} worker, or more prefix cache",
        ("queue", "prefill_forward"),
    ),
    Bottleneck.KV_TRANSFER: BottleneckRow(
        "KV transfer",
        palette.TRANSFER,
        "KV transfer",
        "a faster link between the roles, after checking the present one",
        ("prefill_transfer_kv_cache",),
    ),
    Bottleneck.DECODE: BottleneckRow(
        "Decode",
        palette.DECODE,
        "decode",
        "another {} worker, or a higher --max-running-requests",
        _FOR_ROOM,
    ),
    Bottleneck.KV_MEMORY: BottleneckRow(
        "KV memory",
        palette.WARN,
        "KV memory",
        "more KV room: a higher --mem-fraction-static, or a smaller KV type",
        _FOR_ROOM,
    ),
    Bottleneck.ROUTER: BottleneckRow("Router's limit", palette.WARN, "the router's limit"),
    Bottleneck.UNEVEN: BottleneckRow("Uneven load", palette.WARN, "uneven load"),
    Bottleneck.FRONT_END: BottleneckRow("Front end", palette.WARN, "a front end"),
    Bottleneck.UNCLEAR: BottleneckRow("Unclear", palette.WAIT),
    Bottleneck.STARTING: BottleneckRow("Start-up", palette.WAIT),
    Bottleneck.ROLE_MISSING: BottleneckRow("Missing role", palette.WARN),
    Bottleneck.STALLED: BottleneckRow("Stalled worker", palette.BAD),
    Bottleneck.HUNG: BottleneckRow("Hung worker", palette.BAD),
    Bottleneck.DOWN: BottleneckRow("Worker down", palette.BAD),
}
# A fault comes first, then what keeps requests from workers that have room, then the jam with the
# most requests, and then the rest in this order.
FAULTS = (Bottleneck.DOWN, Bottleneck.HUNG, Bottleneck.STALLED)
DETOURS = (Bottleneck.FRONT_END, Bottleneck.UNEVEN, Bottleneck.ROUTER)
JAMS = (Bottleneck.PREFILL, Bottleneck.KV_TRANSFER, Bottleneck.DECODE, Bottleneck.KV_MEMORY)
# Two causes that only a single worker has. UPSTREAM is a decode worker that is full of requests
# which prefill has yet to deliver: that is prefill's jam if prefill is busy, and the link's if it
# is idle.
UPSTREAM, NOT_KNOWN = "upstream", "not_known"

LIMITED = Metric(
    "sglx_worker_limited_requests",
    Kind.GAUGE,
    "Requests that this worker's backlog held over the last minute, with its cause. A worker has "
    "one such series, which is 0 if the cause is no backlog.",
    WORKER,
    ("model", "cause"),
    note="See [Limited by](slow.md#limited-by).",
)
PREFILL_IS_BUSY = Metric(
    "sglx_worker_prefill_is_busy",
    Kind.GAUGE,
    "1 if this prefill worker computed for most of the last half minute, and 0 if it was mostly "
    "idle. It is absent in between.",
    WORKER,
    ("model",),
)
DETOUR = Metric(
    "sglx_worker_detour_code",
    Kind.GAUGE,
    "What limits this worker as one number, for boards, if that lies outside its scheduler.",
    WORKER,
    ("model",),
    note=", ".join(f"{each.value} is `{each.cause}`" for each in reversed(DETOURS)) + ".",
)
