"""Why one run or period did worse than another, in the causes of slowness."""

from collections.abc import Iterator
from math import log
from typing import NamedTuple

from exporter.report.figures import Figures
from exporter.report.limits import jams_of, waited
from exporter.report.measures import Aim
from exporter.report.units import STYLES
from exporter.signals.causes import Cause
from exporter.signals.charts import Unit
from exporter.words import latency

SMALL = 0.08  # a growth, as a logarithm
QUEUED = "queued"  # requests waited for a turn that the other gave them at once
_ALL = frozenset(Aim)
_NOT_FIRST, _LATENCY = _ALL - {Aim.FIRST_TOKEN}, _ALL - {Aim.THROUGHPUT, Aim.ENERGY}
_number = STYLES[Unit.NUMBER]


class Difference(NamedTuple):
    cause: str
    evidence: str  # of the worse one, as "it"
    size: float  # a growth, by which the reasons are ranked
    explains: frozenset[Aim] = _ALL


def reasons(worse: Figures, better: Figures, aim: Aim) -> list[Difference]:
    """The largest is first."""
    every = (*_of_requests(worse, better), *_of_batches(worse, better), *_of_work(worse, better))
    found = sorted(
        (e for e in every if aim in e.explains and e.size > SMALL), key=lambda e: -e.size
    )
    return found[:2]


def _growth(value: float | None, other: float | None) -> float:
    return log(value / other) if value and other else 0.0


def _of_requests(f: Figures, other: Figures) -> Iterator[Difference]:
    hits = f.cache_hit_ratio or 0.0, other.cache_hit_ratio or 0.0
    said = "its cache hit rate was {:.0%}, against {:.0%}".format(*hits)
    yield Difference(Cause.CACHE_MISSES, said, _growth(1.01 - hits[0], 1.01 - hits[1]))
    for cause, name, what in (
        (Cause.LONGER_PROMPTS, "prompt", "prompts"),
        (Cause.LONGER_OUTPUTS, "output", "answers"),
    ):
        lengths = f.numbers[name] or 0.0, other.numbers[name] or 0.0
        said = "its {} had {:,.0f} tokens, against {:,.0f}".format(what, *lengths)
        yield Difference(cause, said, _growth(*lengths), _ALL if name == "prompt" else _LATENCY)
    # At a fixed rate, a slower server has more in flight. That is an effect, and no cause.
    more, faster = _growth(f.concurrency, other.concurrency), _growth(*_rates(f, other))
    sent = _at_once(f.concurrency or 0, other.concurrency or 0)
    if more > 0.2 and faster > SMALL:
        yield Difference(Cause.MORE_REQUESTS, f"it was sent {sent}", more, _LATENCY)
    if more < -0.2 and faster < -SMALL:
        yield Difference("fewer_requests", f"it was sent only {sent}", -more, _ALL - _LATENCY)


def _at_once(count: float, other: float) -> str:
    return f"{_number(round(count, 1))} requests at once, against {_number(round(other, 1))}"


def _rates(f: Figures, other: Figures) -> tuple[float | None, float | None]:
    return f.rate("requests"), other.rate("requests")


def _batch(f: Figures) -> float:
    """Without step timers, it is the requests that are in flight and do not wait."""
    return f.decode_batch or max((f.concurrency or 0) - (f.rate("requests") or 0) * waited(f), 0)


def _of_batches(f: Figures, other: Figures) -> Iterator[Difference]:
    larger = _growth(_batch(f), _batch(other))
    batches = _at_once(_batch(f), _batch(other))
    if larger < 0 and waited(f) > 1.5 * waited(other) + 0.05:
        room = "".join(f", mostly for {jam.row.noun}" for jam in jams_of(f)[:1])
        said = f"it decoded only {batches}, while the others waited {latency(waited(f))}{room}"
        yield Difference(QUEUED, said, -larger, _ALL - {Aim.LATER_TOKENS})
    slower = _growth(f.decode_step, other.decode_step)
    steps = f"{latency(f.decode_step or 0)}, against {latency(other.decode_step or 0)}"
    # At the same rate of tokens, a batch is larger only because its tokens are slower.
    is_effect = _growth(f.rate("generated"), other.rate("generated")) < SMALL
    if larger > SMALL and not is_effect and (slower > 0 or not f.decode_step):
        took = f", so a step took {steps}" if f.decode_step else ""
        yield Difference(
            "larger_batches", f"it decoded {batches}{took}", larger, frozenset({Aim.LATER_TOKENS})
        )
    # A step grows at most in proportion to its batch, and to its contexts.
    by_load = max(_growth(f.numbers["prompt"], other.numbers["prompt"]), 0.0)
    by_load += 0.0 if is_effect and slower > 0.7 * larger else max(larger, 0.0)
    said = f"its decode steps took {steps}, which its load does not explain"
    yield Difference(Cause.SLOW_STEPS, said, 1.5 * (slower - by_load))


def _of_work(f: Figures, other: Figures) -> Iterator[Difference]:
    each = f.prefill_token or 0.0, other.prefill_token or 0.0
    if abs((f.cache_hit_ratio or 0) - (other.cache_hit_ratio or 0)) < 0.1:
        said = "its prefill took {} for 1,000 tokens, against {}"
        said = said.format(*(latency(1000 * seconds) for seconds in each))
        yield Difference(Cause.SLOW_STEPS, said, _growth(*each) / 2)
    gains = f.decode_gain or 0.0, other.decode_gain or 0.0
    said = "a step gave each request {:.1f} tokens, against {:.1f}".format(*gains)
    yield Difference(
        Cause.DRAFTS_REJECTED, said, -_growth(*gains) if max(gains) > 1.2 else 0.0, _NOT_FIRST
    )
    shares = [(e.numbers["retracted"] or 0) / max(e.total("requests"), 1) for e in (f, other)]
    said = "it retracted {:.0%} of its requests, against {:.0%}".format(*shares)
    yield Difference(Cause.RETRACTIONS, said, 2 * (shares[0] - shares[1]))
    sent = [each.stages.get("prefill_transfer_kv_cache", 0.0) for each in (f, other)]
    said = "sending a request's KV took {}, against {}".format(*map(latency, sent))
    before = sum(other.stages.values())
    size = _growth(before + sent[0] - sent[1], before) if sent[0] > sent[1] > 0 else 0.0
    yield Difference(Cause.SLOW_TRANSFER, said, size, _ALL - {Aim.LATER_TOKENS})
