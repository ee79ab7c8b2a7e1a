"""How much more each model's workers can take, over all their exporters."""

from dashboards.queries import MODEL, Scope, first, highest, labelled, total
from exporter.signals import capacity

_SIDE = f"{MODEL}, role"


def _whole(s: Scope) -> Scope:
    return s.only("deployment", "model")


def _binding(s: Scope, each: str) -> str:
    """The role whose workers add up to the least, if that is anything."""
    sums = total(f"{each} or {s.now(capacity.NOT_KNOWN)} * 0", _SIDE)
    return f"bottomk by ({MODEL}) (1, {sums}) > 0"


def _unknown(s: Scope) -> str:
    return s.now(capacity.NOT_KNOWN, reason="!not_serving")


def rate(s: Scope) -> str:
    """The lower of the roles' sums. A role without an estimate must be known to lie above it."""
    s = _whole(s)
    each = f"{s.now(capacity.CAPACITY)} or ignoring (bound) {s.now(capacity.BOUND, bound='lower')}"
    return total(f"{_binding(s, each)} unless on ({_SIDE}) {_unknown(s)}", MODEL)


def lowest(s: Scope, series: str) -> str:
    """Of the roles' sums of `series`, wherever the capacity is known."""
    return f"{total(total(series, _SIDE), MODEL, 'min')} and {rate(s)}"


def bound(s: Scope, which: str) -> str:
    return lowest(s, _whole(s).now(capacity.BOUND, bound=which))


def _holds(s: Scope) -> str:
    each = f"{s.now(capacity.OBJECTIVE)} or {s.now(capacity.OBJECTIVE_FLOOR)}"
    return f"({_binding(s, each)} unless on ({MODEL}) {s.now(capacity.MISSED)})"


def _unsure(s: Scope) -> str:
    return f"({_unknown(s)} unless ignoring (reason) {s.now(capacity.OBJECTIVE)})"


def objective_rate(s: Scope) -> str:
    """Where every worker of the role that binds knows its own."""
    s = _whole(s)
    return total(f"{_holds(s)} unless on ({_SIDE}) {_unsure(s)}", MODEL)


def objective_or_floor(s: Scope, sure: str, at_least: str) -> str:
    """With one of these two as its `claim`."""
    s = _whole(s)
    names = first(
        labelled(total(_unsure(s), _SIDE, "group"), "claim", at_least),
        labelled(total(s.now(capacity.OBJECTIVE), _SIDE, "group"), "claim", sure),
        on=_SIDE,
    )
    return total(f"{_holds(s)} * on ({_SIDE}) group_left (claim) ({names})", f"{MODEL}, claim")


def named_demand(s: Scope, usual: str, too_slow: str) -> str:
    """Its `name` is `too_slow` if the objectives are missed at a load at which they should hold."""
    missed = f"{demand(s)} and on ({MODEL}) {_whole(s).now(capacity.MISSED)}"
    return first(labelled(missed, "name", too_slow), labelled(demand(s), "name", usual), on=MODEL)


def tightest(s: Scope) -> str:
    """The model with the least room within its objectives."""
    s = _whole(s)
    missed = total(s.now(capacity.MISSED), MODEL, "group")
    return f"topk(1, {demand(s)} / on ({MODEL}) {_holds(s)} or {missed} + Inf)"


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
