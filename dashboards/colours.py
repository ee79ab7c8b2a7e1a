"""The boards' colours: by series name and by state code."""

from dashboards.fleet import LOST
from exporter.signals.palette import BRIGHT, DECODE, MUTED, PREFILL, UNIFIED, UNKNOWN
from exporter.signals.states import State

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
    state.code: (state.capitalize(), state.row.colour) for state in State
}
