"""What limits a deployment."""

from enum import IntEnum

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

    @property
    def cause(self) -> str:
        return self.name.lower()


WORDS = {
    Bottleneck.NOTHING: "Nothing",
    Bottleneck.PREFILL: "Prefill",
    Bottleneck.KV_TRANSFER: "KV transfer",
    Bottleneck.DECODE: "Decode",
    Bottleneck.KV_MEMORY: "KV memory",
    Bottleneck.UNCLEAR: "Unclear",
    Bottleneck.STARTING: "Start-up",
    Bottleneck.ROLE_MISSING: "Missing role",
    Bottleneck.STALLED: "Stalled worker",
    Bottleneck.HUNG: "Hung worker",
    Bottleneck.DOWN: "Worker down",
}
# A fault comes first, then the jam with the most requests, and then the rest in this order.
FAULTS = (Bottleneck.DOWN, Bottleneck.HUNG, Bottleneck.STALLED)
JAMS = (Bottleneck.PREFILL, Bottleneck.KV_TRANSFER, Bottleneck.DECODE, Bottleneck.KV_MEMORY)
# Two causes that only a single worker has. UPSTREAM is a decode worker that is full of requests
# which prefill has yet to deliver: that is prefill's jam, unless the link is jammed.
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
