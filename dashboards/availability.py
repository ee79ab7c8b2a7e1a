"""Whether each deployment's clients can be served, over all its exporters."""

from dashboards import fleet
from dashboards.queries import Scope, first, highest, total
from exporter.signals import availability
from exporter.signals.availability import PLANNED_TIME, Level
from exporter.signals.declare import Metric

CODES = {Level.UNAVAILABLE: 0, Level.DEGRADED: 1, Level.AVAILABLE: 2}
POLLS_APART = 2  # seconds by which the two counts of one stop can differ
_ENTRYPOINT = "deployment, host, address"


def speaking(s: Scope, metric: Metric, function: str = "", **where: str) -> str:
    """A deployment's routers speak for it. Without any, its unified workers do."""
    s = s.only("deployment")
    routers, workers = (
        s.during(function, metric, kind=kind) if function else s.now(metric, kind=kind, **where)
        for kind in ("router", "worker")
    )
    has_router = s.now(availability.AVAILABLE, kind="router")
    return f"({routers} or ({workers} unless on (deployment) {has_router}))"


def _open(s: Scope) -> str:
    """Of two exporters that see one router, the one that knows of a fault is right."""
    return total(speaking(s, availability.AVAILABLE), _ENTRYPOINT, "min")


def unavailable(s: Scope) -> str:
    return f"{highest(_open(s), 'deployment')} == 0"


def lost(s: Scope) -> str:
    """Unavailable, and not only because somebody has paused it."""
    reasons = "|".join(availability.PAUSED_REASONS)
    paused, other = (speaking(s, availability.REASON, reason=how + reasons) for how in "~!")
    return f"({unavailable(s)}) unless on (deployment) ({paused} unless on (deployment) {other})"


def has_served(s: Scope) -> str:
    """Until then a deployment waits for its first start, which is no outage."""
    return f"{s.only('deployment').over('1d').during('max_over_time', availability.AVAILABLE)} == 1"


def level(s: Scope) -> str:
    """One of CODES for each deployment: 1 if any address is open, and 1 more if nothing is amiss.

    An exporter on a router's host does not see a worker die elsewhere, but that host's does.
    """
    s = s.only("deployment")
    signs = f"{s.now(availability.DEGRADED)} == 1 or {fleet.trusted_in_pods(s)}"
    whole = total(f"{_open(s)} or ({signs}) * 0", "deployment", "min")
    return f"{highest(_open(s), 'deployment')} + {whole}"


def with_reason(s: Scope, expr: str) -> str:
    """Adds `reason` to the deployments of `expr` in which some address is unavailable."""
    s = s.only("deployment")
    reasons = total(s.now(availability.REASON), "deployment, reason", "group")
    each = first(
        f"topk by (deployment) (1, {reasons})",
        total(s.now(availability.AVAILABLE), "deployment", "group"),
        on="deployment",
    )
    return f"({expr}) * on (deployment) group_left (reason) ({each})"


def seconds_unavailable(s: Scope) -> str:
    """In the window, at the address that fared best."""
    lost = highest(speaking(s, availability.UNAVAILABLE_TIME, "increase"), _ENTRYPOINT)
    return f"{total(lost, 'deployment', 'min')} and on (deployment) {_open(s)}"


def had_outage(s: Scope) -> str:
    """The deployments whose time without service in the window was not all planned."""
    planned = highest(s.only("deployment").during("increase", PLANNED_TIME), "deployment")
    lost = total(speaking(s, availability.UNAVAILABLE_TIME, "increase"), "deployment", "min")
    return f"{lost} > {planned} + {POLLS_APART}"


def was_closed(s: Scope) -> str:
    """The deployments in which some address that speaks for them was unavailable in the window."""
    return f"{speaking(s, availability.AVAILABLE, 'min_over_time')} == 0"
