"""The boards' colours: the exporter's palette, by series name and by state code."""

from dashboards.fleet import LOST, STATE_CODES
from exporter import palette

GOOD, WAIT, WARN, BAD = palette.GOOD, palette.WAIT, palette.WARN, palette.BAD
UNKNOWN, MUTED, BRIGHT, PLAIN = palette.UNKNOWN, palette.MUTED, palette.BRIGHT, "text"
PREFILL, DECODE, UNIFIED = palette.PREFILL, palette.DECODE, palette.UNIFIED
TRANSFER, PALE_PREFILL, PALE_DECODE = palette.TRANSFER, palette.PALE_PREFILL, palette.PALE_DECODE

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
