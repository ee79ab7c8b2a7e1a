"""Whether clients can be served."""

from enum import StrEnum

from exporter.signals.declare import Kind, Metric

ADDRESS = ("deployment", "host", "address", "kind")


class Level(StrEnum):
    AVAILABLE = "available"
    DEGRADED = "degraded"
    UNAVAILABLE = "unavailable"
    UNKNOWN = "unknown"


AVAILABLE = Metric(
    "sglx_available",
    Kind.GAUGE,
    "1 if a client that calls this router or unified worker can be served.",
    ADDRESS,
    note="Where a deployment has routers, they speak for it. It is absent while it cannot be told. "
    "See [Availability](availability.md).",
)
DEGRADED = Metric(
    "sglx_degraded",
    Kind.GAUGE,
    "1 if a router can serve clients although some of its workers cannot.",
    ADDRESS,
)
REASON = Metric(
    "sglx_unavailable_reason_info",
    Kind.GAUGE,
    "1, with the reason in a few words, while clients cannot be served at this address.",
    ADDRESS,
    ("reason",),
)
UNAVAILABLE_TIME = Metric(
    "sglx_unavailable_seconds_total",
    Kind.COUNTER,
    "Time for which `sglx_available` has been 0.",
    ADDRESS,
)
