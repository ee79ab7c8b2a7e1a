"""Whether clients can be served."""

from enum import StrEnum
from typing import NamedTuple

from exporter.signals import palette
from exporter.signals.declare import Kind, Metric
from exporter.signals.findings import Severity

ADDRESS = ("deployment", "host", "address", "kind")


class Level(StrEnum):
    AVAILABLE = "available"
    DEGRADED = "degraded"
    UNAVAILABLE = "unavailable"
    UNKNOWN = "unknown"

    @property
    def row(self) -> "LevelRow":
        return LEVELS[self]


class LevelRow(NamedTuple):
    serves: bool | None
    sentence: str
    severity: Severity
    colour: str
    terminal: str  # its style there


LEVELS = {
    Level.AVAILABLE: LevelRow(
        True, "Clients can be served", Severity.ROUTINE, palette.GOOD, "bold green"
    ),
    Level.DEGRADED: LevelRow(
        True,
        "Clients can be served, but not in full",
        Severity.WARNING,
        palette.WARN,
        "bold yellow",
    ),
    Level.UNAVAILABLE: LevelRow(
        False, "Clients cannot be served", Severity.CRITICAL, palette.BAD, "bold red"
    ),
    Level.UNKNOWN: LevelRow(
        None,
        "Whether clients can be served is not known here",
        Severity.ROUTINE,
        palette.UNKNOWN,
        "",
    ),
}
# The values of `reason` which say that somebody has paused the service.
PAUSED_REASONS = ("paused", "worker paused")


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
    "1 if clients can be served, but a worker is out or silent, or many requests are lost.",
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
PLANNED_TIME = Metric(
    "sglx_planned_unavailable_seconds_total",
    Kind.COUNTER,
    "Time for which a planned restart has left the deployment without service.",
    ("deployment", "host"),
)
