"""What each colour means. Green, yellow, orange and red judge; the others only identify."""

from exporter.model import State
from exporter.signals.availability import Level
from exporter.signals.limit import Bottleneck

GOOD, WAIT, WARN, BAD = "#2E8B47", "#C9A400", "#F2780C", "#E02F44"
UNKNOWN, MUTED, BRIGHT = "#6E7687", "#9AA3B5", "#F4F5F7"
PREFILL, DECODE, UNIFIED, TRANSFER = "#4C8DF6", "#B06FDB", "#22B0BF", "#D98CB3"
BRIGHT_GOOD, QUIET = "#56B870", "#2A2F3A"  # good as text; a tile with nothing to say
PALE_PREFILL, PALE_DECODE = "#A9C8FB", "#DDBFF0"

STATES = {
    State.STARTING: WAIT,
    State.SERVING: GOOD,
    State.IDLE: "#35594A",
    State.STALLED: WARN,
    State.HUNG: BAD,
    State.DOWN: "#AD0317",
    State.UNREADABLE: "#A8551B",
    State.PAUSED: "#5470A0",
    State.SILENT: WAIT,
}
LEVELS = {
    Level.AVAILABLE: GOOD,
    Level.DEGRADED: WARN,
    Level.UNAVAILABLE: BAD,
    Level.UNKNOWN: UNKNOWN,
}
LIMITS = {
    Bottleneck.NOTHING: GOOD,
    Bottleneck.PREFILL: PREFILL,
    Bottleneck.KV_TRANSFER: TRANSFER,
    Bottleneck.DECODE: DECODE,
    Bottleneck.KV_MEMORY: WARN,
    Bottleneck.UNCLEAR: WAIT,
    Bottleneck.STARTING: WAIT,
    Bottleneck.ROLE_MISSING: WARN,
    Bottleneck.STALLED: BAD,
    Bottleneck.HUNG: BAD,
    Bottleneck.DOWN: BAD,
}
