"""Whether two periods or runs can be compared, what was changed, and what came of it."""

from math import exp

from exporter.report.account import Account
from exporter.report.measures import MEASURES, PER_GPU, THROUGHPUT, Measure
from exporter.report.reasons import reasons
from exporter.report.settings import changes, has_settings
from exporter.words import listed

# Beyond this, a difference may come from the load and not from the change under test.
UNLIKE_FACTOR = 1.25
_UNLIKE = "The two loads are too unlike to judge a change by"
_LATENCIES = {
    "ttft": "the median first token",
    "tpot": "the median output token",
    "e2e": "the median request's end",
}


def _differ(old: float | None, new: float | None) -> bool:
    return max(old or 0, new or 0) > UNLIKE_FACTOR * min(old or 0, new or 0)


def unlike_lengths(one: Account, other: Account) -> list[str]:
    pairs = {
        name: (one.figures.numbers[name], other.figures.numbers[name])
        for name in ("prompt", "output")
    }
    return [f"{name} length" for name, pair in pairs.items() if all(pair) and _differ(*pair)]


def _rate_is_result(before: Account, after: Account) -> bool:
    """A benchmark, or any fixed number of clients, sends more requests to a faster server."""
    in_flight = before.figures.concurrency, after.figures.concurrency
    return bool(before.command and after.command) or (all(in_flight) and not _differ(*in_flight))


def has_too_few(account: Account) -> bool:
    """A run is what its user meant to measure, however small."""
    least = 1 if account.command else account.figures.min_requests
    return account.figures.total("requests") < least


def unlike(before: Account, after: Account) -> str | None:
    """A warning, if the two loads differ too much for the rest to be compared."""
    if has_too_few(before) or has_too_few(after):
        return f"{_UNLIKE}: one had almost no requests."
    rates = before.figures.rate("requests"), after.figures.rate("requests")
    parts = ["request rate"] if _differ(*rates) and not _rate_is_result(before, after) else []
    parts += unlike_lengths(before, after)
    return f"{_UNLIKE}: they differ in {listed(parts)}." if parts else None


def compared(before: Account, after: Account) -> list[str]:
    """The result, what was changed, and then any reasons."""
    if warning := unlike(before, after):
        return [warning, _changed(before, after)]
    measures = [
        each
        for each in MEASURES
        if (each.spread or (each is THROUGHPUT and _rate_is_result(before, after)))
        if each is not PER_GPU and each.value(before.figures) and each.value(after.figures)
    ]
    gains = {each: each.gain(after, before) for each in measures if each.differs(after, before)}
    return [_outcome(measures, gains), _changed(before, after), *_reasons(before, after, gains)]


def _outcome(measures: list[Measure], gains: dict[Measure, float]) -> str:
    if not measures:
        return "Latency cannot be compared, because a period has no samples or several models."
    if not gains:
        what = listed([each.title.removesuffix(", p50") for each in measures])
        return f"The result is no different. These stayed within the noise: {what}."
    better = [gain > 0 for gain in gains.values()]
    outcome = "better" if all(better) else "mixed" if any(better) else "worse"
    return f"The result is {outcome}: {listed([_moved(*each) for each in gains.items()])}."


def _moved(measure: Measure, gain: float) -> str:
    if measure is THROUGHPUT:
        return f"throughput {'rose' if gain > 0 else 'fell'} by {abs(exp(gain) - 1):.0%}"
    when = "sooner" if gain > 0 else "later"
    return f"{_LATENCIES[measure.spread]} came {abs(exp(-gain) - 1):.0%} {when}"


def _reasons(before: Account, after: Account, gains: dict[Measure, float]) -> list[str]:
    said: dict[str, None] = {}
    for measure, gain in gains.items():
        assert measure.aim
        worse, better = (before, after) if gain > 0 else (after, before)
        for each in reasons(worse.figures, better.figures, measure.aim):
            said[f"{'Before' if gain > 0 else 'Afterwards'}, {each.evidence}."] = None
    return list(said)


def _changed(before: Account, after: Account) -> str:
    if found := changes(before, after):
        return f"These launch settings changed: {'; '.join(found)}."
    if not (has_settings(before) and has_settings(after)):
        return "The launch settings cannot be compared, because one period has none on record."
    return "No launch setting that is on record changed."
