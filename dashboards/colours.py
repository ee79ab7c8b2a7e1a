"""The boards' colours: by series name and by state code."""

from dashboards.fleet import LOST, STATE_CODES
from exporter.signals import palette
from exporter.signals.palette import BRIGHT, DECODE, MUTED, PREFILL, UNIFIED, UNKNOWN

PLAIN = "text"

# Patterns of series names. A role's colour goes to every series whose name begins with it.
ROLES = {
    "prefill.*": PREFILL,
    "decode.*": DECODE,
    "unified.*": UNIFIED,
    "shared.*": MUTED,
    "unassigned.*": UNKNOWN,
}
PERCENTILES = {".*p50": UNKNOWN, ".*p90": MUTED, ".*p99": BRIGHT}

STATES = {LOST: ("No data", UNKNOWN)} | {
    STATE_CODES[state]: (state.capitalize(), colour) for state, colour in palette.STATES.items()
}
