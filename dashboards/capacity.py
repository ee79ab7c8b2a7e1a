"""How much more each model's workers can take, over all their exporters."""

from dashboards.queries import MODEL, Scope, highest, total
from exporter.signals import capacity

_SIDE = f"{MODEL}, role"


def _whole(s: Scope) -> Scope:
    return s.only("deployment", "model")


def rate(s: Scope) -> str:
    """The lower of the roles' sums. A role without an estimate must be known to lie above it."""
    s = _whole(s)
    known, floor = s.now(capacity.CAPACITY), s.now(capacity.BOUND, bound="lower")
    unknown = s.now(capacity.NOT_KNOWN, reason="!not_serving")
    least = f"{known} or ignoring (bound) {floor} or ignoring (bound, reason) {unknown} * 0"
    sums = total(f"{total(known, _SIDE)} unless on ({_SIDE}) {unknown}", MODEL, "min")
    lacking = f"{s.now(capacity.NOT_KNOWN)} unless on ({_SIDE}) {s.now(capacity.DEMAND)}"
    floors = total(total(least, _SIDE), MODEL, "min")
    return f"({sums} <= 1.001 * {floors} unless on ({MODEL}) ({lacking}))"


def lowest(s: Scope, series: str) -> str:
    """Of the roles' sums of `series`, wherever the capacity is known."""
    return f"{total(total(series, _SIDE), MODEL, 'min')} and {rate(s)}"


def bound(s: Scope, which: str) -> str:
    return lowest(s, _whole(s).now(capacity.BOUND, bound=which))


def objective_rate(s: Scope) -> str:
    return lowest(s, _whole(s).now(capacity.OBJECTIVE))


def demand(s: Scope) -> str:
    return highest(total(_whole(s).now(capacity.DEMAND), _SIDE), MODEL)


def used(s: Scope) -> str:
    return f"{demand(s)} / {rate(s)}"


def ceiling(s: Scope) -> str:
    """1 for each model, with the `role` and the `ceiling` that bind."""
    s = _whole(s)
    binding = f"bottomk by ({MODEL}) (1, {total(s.now(capacity.CAPACITY), _SIDE)})"
    counted = total(f"{s.now(capacity.CEILING)} and on ({_SIDE}) {binding}", f"{_SIDE}, ceiling")
    return f"group by ({_SIDE}, ceiling) (topk by ({MODEL}) (1, {counted}))"


def needed(s: Scope, by: str = "role") -> str:
    """Absent while some exporter of that role cannot tell, because the sum would be too low."""
    s = _whole(s)
    unknown = s.now(capacity.NOT_KNOWN, reason="!not_serving")
    return f"{total(s.now(capacity.NEEDED), by)} unless on ({by}) {unknown}"
