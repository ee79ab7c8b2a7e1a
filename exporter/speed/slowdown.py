"""Notices that a model has become slower than usual, and says why."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from exporter.signals.causes import Cause, Latency, LatencyChange, Reasoning
from exporter.speed.explanation import Parts, of_first_tokens, of_later_tokens, owners
from exporter.speed.reasons import reasoning
from exporter.speed.roots import Compared, Roots, growth, trace
from exporter.speed.usual import BY_ITSELF, LIKELY, SURE, Departure, departure, lasting
from exporter.speed.work import Work

MATTERS, STILL_MATTERS = 1.15, 1.1  # times the usual
LEAST_SECONDS = {Latency.TTFT: 0.02, Latency.TPOT: 0.001}
SMALL_SHARE = 0.03
_LEFT = "A backlog is left from earlier. "
_TRAFFIC = {
    Cause.MORE_REQUESTS: "rate",
    Cause.LONGER_PROMPTS: "prompt",
    Cause.CACHE_MISSES: "misses",
    Cause.LONGER_OUTPUTS: "output",
}


class Explanation(NamedTuple):
    changes: tuple[LatencyChange, ...]
    causes: tuple[Reasoning, ...]
    is_sure: bool  # enough to begin a slowdown


def slower(usual: Work, blocks: Sequence[Work], already: bool) -> dict[Latency, Departure]:
    """The latencies that are above the usual in these blocks, and still were at their end."""
    found, goes_on = {}, False
    for name in Latency:
        calmer, now = lasting(usual, blocks, name), departure(usual, Work.of(blocks), name)
        if not (now and calmer and now.now - now.usual >= LEAST_SECONDS[name]):
            continue
        if now.exceeds(2.0, STILL_MATTERS) if already else calmer.exceeds(LIKELY, MATTERS):
            found[name], last = now, departure(usual, Work.of(blocks[len(blocks) * 5 // 8 :]), name)
            goes_on |= last is not None and last.exceeds(0.0, STILL_MATTERS)
    return found if goes_on else {}


def explain(
    usual: Work,
    blocks: Sequence[Work],
    slow: Mapping[Latency, Departure],
    workers: Sequence[Compared],
    signs: Mapping[str, list[str]],
) -> Explanation:
    """`signs` has what the host shows of each worker."""
    now = Work.of(blocks)
    changed = ((cause, departure(usual, now, name)) for cause, name in _TRAFFIC.items())
    traffic = Roots(
        {c: found.growth for c, found in changed if found and found.exceeds(LIKELY, 1.1)}
    )
    traced = [(worker, trace(worker, traffic)) for worker in workers]
    parts = {
        name: of_first_tokens(traced, traffic, found.now - found.usual)
        if name is Latency.TTFT
        else of_later_tokens(traced, found.now - found.usual)
        for name, found in slow.items()
    }
    # Each latency weighs by how much it has grown.
    shares: Parts = defaultdict(float)
    for name, found in slow.items():
        weight = found.growth / sum(each.growth for each in slow.values())
        for key, seconds in parts[name].items():
            shares[key] += weight * seconds / (found.now - found.usual)
    told = {
        cause: reasoning(cause, name, traced, usual, now, signs)
        for cause, name in owners(shares).items()
    }
    changes = (
        LatencyChange.of(
            name, each.usual, each.now, _ranked(parts[name], told, each.now - each.usual)
        )
        for name, each in slow.items()
    )
    causes = _ranked(shares, told, 0.0)
    return Explanation(
        tuple(sorted(changes, key=lambda each: -growth(each.usual_seconds, each.seconds))),
        causes,
        _is_sure(usual, blocks, causes, list(slow)),
    )


def with_backlog(found: Explanation, earlier: Reasoning) -> Explanation:
    """A backlog outlasts what has caused it, so what nothing else explains stays with that."""
    if found.causes[0].cause is not Cause.UNEXPLAINED or earlier.cause is Cause.UNEXPLAINED:
        return found
    left = replace(earlier, evidence=_LEFT + earlier.evidence.removeprefix(_LEFT))

    def charged(parts: Sequence[Reasoning]) -> tuple[Reasoning, ...]:
        own = [each for each in parts if each.cause in (Cause.UNEXPLAINED, earlier.cause)]
        share, seconds = sum(each.share for each in own), sum(each.seconds for each in own)
        kept = [each for each in parts if each not in own]
        kept += [replace(left, share=share, seconds=seconds)] if own else []
        return tuple(sorted(kept, key=lambda each: -each.share))

    changes = tuple(replace(each, parts=charged(each.parts)) for each in found.changes)
    return found._replace(changes=changes, causes=charged(found.causes))


def _ranked(parts: Parts, told: Mapping[Cause, Reasoning], seconds: float) -> tuple[Reasoning, ...]:
    """A part that is too small to trust goes to the largest."""
    whole, shares = sum(parts.values()), dict.fromkeys(told, 0.0)
    for (cause, _), size in parts.items():
        shares[cause] += size / whole
    kept = {cause: share for cause, share in shares.items() if share >= SMALL_SHARE}
    kept[max(kept, key=kept.__getitem__)] += 1 - sum(kept.values())
    return tuple(
        replace(told[cause], share=share, seconds=share * seconds)
        for cause, share in sorted(kept.items(), key=lambda each: -each[1])
    )


def _is_sure(
    usual: Work, blocks: Sequence[Work], causes: Sequence[Reasoning], slow: Sequence[Latency]
) -> bool:
    def stands_out(name: str, deviations: float, least: float) -> bool:
        return (found := lasting(usual, blocks, name)) is not None and found.exceeds(
            deviations, least
        )

    def is_shown(each: Reasoning) -> bool:
        if each.cause in _TRAFFIC:
            return stands_out(_TRAFFIC[each.cause], SURE, MATTERS)
        return each.cause is not Cause.UNEXPLAINED and any(
            stands_out(name, SURE, MATTERS) for name in slow
        )

    shown = sum(each.share for each in causes if is_shown(each))
    return shown >= 0.4 or any(stands_out(name, BY_ITSELF, 2.0) for name in slow)
