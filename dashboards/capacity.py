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


def _holds(s: Scope) -> str:
    """The lower of the roles' sums, if every role has one."""
    each = f"{s.now(capacity.OBJECTIVE)} or {s.now(capacity.OBJECTIVE_FLOOR)}"
    lacking = f"{s.now(capacity.NOT_KNOWN)} unless on ({_SIDE}) ({each})"
    sums = total(total(each, _SIDE), MODEL, "min")
    return f"({sums} unless on ({MODEL}) ({lacking} or {s.now(capacity.MISSED)}))"


def objective_rate(s: Scope) -> str:
    """Where every worker of the role that binds knows its own."""
    s = _whole(s)
    known = s.now(capacity.OBJECTIVE)
    unsure = f"{s.now(capacity.NOT_KNOWN, reason='!not_serving')} unless ignoring (reason) {known}"
    sure = total(f"{total(known, _SIDE)} unless on ({_SIDE}) ({unsure})", MODEL, "min")
    return f"({sure} <= 1.001 * {_holds(s)})"


def objective_floor(s: Scope) -> str:
    """Where that is all that is known."""
    return f"({_holds(_whole(s))} unless {objective_rate(s)})"


def missed(s: Scope) -> str:
    """The demand of each model that misses its objectives at a load at which they should hold."""
    return f"({demand(s)} and on ({MODEL}) {_whole(s).now(capacity.MISSED)})"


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
    """Absent while a worker of that role has no model at all, because the sum would be too low."""
    s = _whole(s)
    unknown = s.now(capacity.NOT_KNOWN, reason="~" + "|".join(capacity.NOT_MODELLED))
    return f"{total(s.now(capacity.NEEDED), by)} unless on ({by}) {unknown}"
