"""Whether two periods can be compared, what was changed between them, and what came of it."""

from collections import defaultdict

from exporter.report.account import Account
from exporter.report.figures import Figures
from exporter.words import listed

# Beyond these, a difference may come from the load and not from the change under test.
UNLIKE_FACTOR, UNLIKE_HIT_RATIO = 1.25, 0.1
NOISE = 1.05


def _differ(old: float | None, new: float | None, factor: float = UNLIKE_FACTOR) -> bool:
    return max(old or 0, new or 0) > factor * min(old or 0, new or 0)


def _rate(figures: Figures) -> float | None:
    return flow.mean if (flow := figures.flows["requests"]) else None


def _same_clients(before: Figures, after: Figures) -> bool:
    """A fixed number of clients sends more requests to a faster server. That is the same load."""
    return bool(before.concurrency) and not _differ(before.concurrency, after.concurrency)


def unlike(before: Figures, after: Figures) -> str | None:
    """A warning, if the two loads differ too much for the rest to be compared."""
    ended = before.flows["requests"], after.flows["requests"]
    if any(flow is None or flow.total < after.min_requests for flow in ended):
        return "The two loads are too unlike to judge a change by: one had almost no requests."
    hits = before.cache_hit_ratio, after.cache_hit_ratio
    differences = {
        "request rate": _differ(_rate(before), _rate(after)) and not _same_clients(before, after),
        "prompt length": _differ(before.numbers["prompt"], after.numbers["prompt"]),
        "output length": _differ(before.numbers["output"], after.numbers["output"]),
        "cache hit rate": abs((hits[0] or 0) - (hits[1] or 0)) > UNLIKE_HIT_RATIO,
    }
    parts = [name for name, differs in differences.items() if differs]
    return (
        f"The two loads are too unlike to judge a change by: they differ in {listed(parts)}."
        if parts
        else None
    )


def compared(before: Account, after: Account) -> list[str]:
    return [
        unlike(before.figures, after.figures) or _outcome(before.figures, after.figures),
        _changed(before, after),
    ]


def _outcome(before: Figures, after: Figures) -> str:
    load = "The two loads were alike in request rate, lengths and cache hits."
    old, new = _rate(before) or 0, _rate(after) or 0
    if _same_clients(before, after) and _differ(old, new, NOISE):
        load = (
            f"About {after.concurrency:,.0f} requests were in flight in both periods, and "
            f"{abs(new / old - 1):.0%} {'more' if new > old else 'fewer'} ended each second."
        )
    pairs = {
        "the median first token": (before.spreads["ttft"], after.spreads["ttft"]),
        "the median output token": (
            before.spreads["tpot"] or before.spreads["itl"],
            after.spreads["tpot"] or after.spreads["itl"],
        ),
    }
    moves = {
        name: new.p50 < old.p50
        for name, (old, new) in pairs.items()
        if old and new and _differ(old.p50, new.p50, NOISE)
    }
    if not any(old and new for old, new in pairs.values()):
        return f"{load} Latency cannot be compared, because a period has no samples of it."
    if not moves:
        return f"{load} Latency stayed within 5%."
    words = listed(
        [f"{name} came {'sooner' if sooner else 'later'}" for name, sooner in moves.items()]
    )
    outcome = "better" if all(moves.values()) else "mixed" if any(moves.values()) else "worse"
    return f"{load} The result is {outcome}: {words}."


def _changed(before: Account, after: Account) -> str:
    old, new = _settings(before), _settings(after)
    changes = [
        f"{role} {name} from {_shown(old[role].get(name))} to {_shown(new[role].get(name))}"
        for role in sorted(old.keys() & new.keys())
        for name in old[role] | new[role]
        if old[role].get(name) != new[role].get(name)
    ]
    if changes:
        return f"These launch settings changed: {'; '.join(changes)}."
    if not old.keys() & new.keys():
        return "The launch settings cannot be compared, because one period has none on record."
    return "No launch setting that is on record changed."


def _settings(account: Account) -> dict[str, dict[str, set[str]]]:
    """By role, the values that its workers had."""
    roles: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    counts: dict[str, int] = defaultdict(int)
    for worker in (each for each in account.running.workers if each.settings):
        counts[worker.role] += 1
        for name, value in {**worker.settings, "version": worker.version}.items():
            roles[worker.role][name].add(value)
    return {role: {**names, "workers": {str(counts[role])}} for role, names in roles.items()}


def _shown(values: set[str] | None) -> str:
    return " and ".join(sorted(values)) if values else "unset"
