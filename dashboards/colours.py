"""What each colour means. Green, yellow, orange and red judge; the others only identify."""

from dashboards.fleet import LOST, STATE_CODES
from exporter.model import State

GOOD, WAIT, WARN, BAD = "#2E8B47", "#C9A400", "#F2780C", "#E02F44"
UNKNOWN, MUTED, BRIGHT, PLAIN = "#6E7687", "#9AA3B5", "#F4F5F7", "text"
PREFILL, DECODE, UNIFIED, TRANSFER = "#4C8DF6", "#B06FDB", "#22B0BF", "#D98CB3"
PALE_PREFILL, PALE_DECODE = "#A9C8FB", "#DDBFF0"

# Patterns of series names. A role's colour goes to every series whose name begins with it.
ROLES = {
    "prefill.*": PREFILL,
    "decode.*": DECODE,
    "unified.*": UNIFIED,
    "shared.*": MUTED,
    "unassigned.*": UNKNOWN,
}
PERCENTILES = {".*p50": UNKNOWN, ".*p90": MUTED, ".*p99": BRIGHT}

_STATES = {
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
STATES = {LOST: ("No data", UNKNOWN)} | {
    STATE_CODES[state]: (state.capitalize(), colour) for state, colour in _STATES.items()
}
