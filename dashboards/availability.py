"""Whether each deployment's clients can be served, over all its exporters."""

from dashboards import fleet
from dashboards.queries import Scope, first, highest, total
from exporter.signals import availability
from exporter.signals.availability import Level
from exporter.signals.declare import Metric

CODES = {Level.UNAVAILABLE: 0, Level.DEGRADED: 1, Level.AVAILABLE: 2}
_DOOR = "deployment, host, address"


def speaking(s: Scope, metric: Metric, function: str = "") -> str:
    """A deployment's routers speak for it. Without any, its unified workers do."""
    s = s.only("deployment")
    routers, workers = (
        s.during(function, metric, kind=kind) if function else s.now(metric, kind=kind)
        for kind in ("router", "worker")
    )
    has_router = s.now(availability.AVAILABLE, kind="router")
    return f"({routers} or ({workers} unless on (deployment) {has_router}))"


def _open(s: Scope) -> str:
    """Of two exporters that see one router, the one that knows of a fault is right."""
    return total(speaking(s, availability.AVAILABLE), _DOOR, "min")


def unavailable(s: Scope) -> str:
    return f"{highest(_open(s), 'deployment')} == 0"


def degraded(s: Scope) -> str:
    """An exporter on a router's host does not see a worker die elsewhere, but that host's does."""
    s = s.only("deployment")
    signs = f"{_open(s)} == 0 or {s.now(availability.DEGRADED)} == 1 or {fleet.trusted_but_dead(s)}"
    return f"group by (deployment) ({signs}) unless ({unavailable(s)})"


def level(s: Scope) -> str:
    """One of CODES for each deployment."""
    known = f"group by (deployment) ({_open(s)}) * {CODES[Level.AVAILABLE]}"
    return first(unavailable(s), degraded(s), known, on="deployment")


def with_reason(s: Scope, expr: str) -> str:
    """Adds `reason` to the deployments of `expr` that are unavailable."""
    reasons = highest(speaking(s, availability.REASON), "deployment, reason")
    one = f"topk by (deployment) (1, {reasons} and on (deployment) ({unavailable(s)}))"
    return first(f"({expr}) * on (deployment) group_left (reason) {one}", expr, on="deployment")


def seconds_unavailable(s: Scope) -> str:
    """In the window, at the address that fared best."""
    lost = highest(speaking(s, availability.UNAVAILABLE_TIME, "increase"), _DOOR)
    return f"{total(lost, 'deployment', 'min')} and on (deployment) {_open(s)}"
