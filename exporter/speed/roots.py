"""Traces what has slowed one worker back to the root causes.

Each figure here is a product, so its growth as a logarithm is a sum. Prefill's busy time is the
rate times a request's cost. The batch is the rate times an answer's length times a token's time.
"""

from collections.abc import Mapping
from math import exp, log, sqrt
from typing import NamedTuple

from exporter.model import Role
from exporter.signals.causes import SLOWER, Cause
from exporter.speed.expected import StepCheck, checks
from exporter.speed.fitting import prefill_time
from exporter.speed.work import Work

FULLEST = 0.95  # of prefill's time, beyond which its queue only grows
ROOM = 2.0  # a cause may explain this many times what the simple formulas give
OFTEN = 0.02  # of the requests are retracted


class Roots(dict[Cause, float]):
    def __missing__(self, cause: Cause) -> float:
        return 0.0

    def __add__(self, other: Mapping[Cause, float]) -> "Roots":
        sums = ((cause, self[cause] + other.get(cause, 0.0)) for cause in {**self, **other})
        return Roots(pair for pair in sums if pair[1] > 0)

    @property
    def total(self) -> float:
        return sum(self.values())

    def scaled_to(self, total: float) -> "Roots":
        own = self.total
        return Roots() + {cause: part * total / own for cause, part in self.items() if own > 0}

    def only(self, *causes: Cause) -> "Roots":
        return Roots() + {cause: self[cause] for cause in causes}


class Compared(NamedTuple):
    """One worker, as it usually is and as it has lately been."""

    name: str
    role: Role
    usual: Work
    now: Work
    share: float  # of the requests of its role, lately
    usual_share: float  # that it would have now, if the routing had stayed as it was
    was_slow: bool  # at the last verdict

    def grown(self, *stages: str) -> float:
        known = [name for name in stages if self.now[f"{name}_n"] and self.usual[f"{name}_n"]]
        return self.now.mean(*known) - self.usual.mean(*known)


class Traced(NamedTuple):
    """Growths, as logarithms, and what they come to in seconds."""

    steps: Mapping[str, StepCheck]
    own: Roots  # what has changed about this worker
    prefill: Roots  # of a prompt's time, with its wait
    prefill_seconds: float
    is_saturated: bool
    in_the_way: float  # seconds by which the prefill step that a newcomer meets has grown
    step: Roots  # of a decode step
    step_seconds: float
    token: Roots  # of a later token's time
    batch: Roots


def growth(usual: float, now: float) -> float:
    return log(now / usual) if usual > 0 and now > 0 else 0.0


def busy(work: Work) -> float:
    return min(work.per("prefill_seconds", "group_seconds"), FULLEST)


def lacks_graphs(work: Work) -> float:
    """The share of its decode steps."""
    return work["ungraphed"] / (work["graphed"] + work["ungraphed"] or 1.0)


def trace(worker: Compared, traffic: Roots) -> Traced:
    """`traffic` has how the requests have changed, beyond chance."""
    usual, now = worker.usual, worker.now
    steps = checks(usual, now)
    # A fault makes the batch grow, and so takes the load to where less can be proved.
    is_slow = any(c.is_slow or (worker.was_slow and c.ratio > SLOWER) for c in steps.values())
    slow = {p: log(c.ratio) for p, c in steps.items() if is_slow and c.measured > c.expected}
    direct = Roots() + {Cause.SLOW_STEPS: slow.get("decode", 0.0)}
    if lacks_graphs(now) > lacks_graphs(usual) + 0.2 and (check := steps.get("decode")):
        # The yardstick's slope is of steps with graphs, and must not swallow their loss.
        expected = min(check.expected, usual.step * sqrt(max(now.batch / usual.batch, 1.0)))
        direct, slow = Roots() + {Cause.NO_CUDA_GRAPH: log(now.step / expected)}, {}
    elif lacks_graphs(now) > lacks_graphs(usual) + 0.2:
        direct = Roots() + {Cause.NO_CUDA_GRAPH: growth(usual.mean("later"), now.mean("later"))}
    drafts = growth(now.gain, usual.gain)
    drafts = drafts if drafts > 0.1 and now["later_n"] else 0.0
    load = traffic.only(Cause.MORE_REQUESTS) + {Cause.UNEVEN_LOAD: _favoured(worker)}
    cost, each = _cost(worker, traffic)
    cost += {Cause.SLOW_STEPS: slow.get("prefill", 0.0)}
    before, after = busy(usual), busy(now)
    if not usual["prefill_seconds"]:
        before = min(each * usual.per("arrived", "group_seconds"), FULLEST)
        after = min(before * exp((cost + load).total), FULLEST)
    waits = (cost + load).scaled_to(growth(1 - after, 1 - before))
    prefill = cost + waits
    pauses = waits if worker.role is Role.UNIFIED else Roots()
    # A longer context is taken to weigh half as much in a step as a larger batch.
    size = load + traffic.only(Cause.LONGER_OUTPUTS)
    contexts = {Cause.LONGER_PROMPTS: traffic[Cause.LONGER_PROMPTS] / 2}
    rejected = Roots() + {Cause.DRAFTS_REJECTED: drafts}
    step, token = _token(worker, direct, rejected, size + contexts, pauses)
    return Traced(
        steps,
        direct + rejected + cost.only(Cause.SLOW_STEPS) + load.only(Cause.UNEVEN_LOAD),
        prefill,
        each / (1 - before) * (exp(prefill.total) - 1),
        after > 0.85 and bool(prefill),
        after * prefill_step(now) - before * prefill_step(usual),
        step,
        (usual.step or usual.mean("later")) * (exp(step.total) - 1),
        token,
        size + contexts + token,
    )


def prefill_step(work: Work) -> float:
    return work.per("prefill_seconds", "prefill_steps") or work.mean("forward")


def _favoured(worker: Compared) -> float:
    """By how much its share of the requests has grown, if that is beyond chance."""
    more, arrived = growth(worker.usual_share, worker.share), max(worker.now["arrived"], 1.0)
    return more if more > max(3.5 * sqrt((1 - worker.usual_share) / arrived), 0.2) else 0.0


def _cost(worker: Compared, traffic: Roots) -> tuple[Roots, float]:
    """The growth of a prompt's own prefill time, and the usual seconds of that."""
    usual, tokens = worker.usual, traffic.only(Cause.LONGER_PROMPTS, Cause.CACHE_MISSES)
    if worker.role is Role.DECODE:
        return Roots(), 0.0
    each, by_tokens = usual.per("prefill_seconds", "prompts_n") or usual.mean("forward"), 0.7
    if time := prefill_time(usual.prefill):
        by_tokens = max(time.each * time.usual / (time.fixed + time.each * time.usual), 0.2)
    return tokens.scaled_to(log(1 + by_tokens * (exp(tokens.total) - 1))), each


def _token(
    worker: Compared, direct: Roots, rejected: Roots, size: Roots, pauses: Roots
) -> tuple[Roots, Roots]:
    """Of a decode step, and of a token. What makes tokens slower also makes the batch larger."""
    usual, now = worker.usual, worker.now
    whole = growth(usual.mean("later"), now.mean("later"))
    stepped = growth(usual.step, now.step) if usual.step else whole - rejected.total - pauses.total
    between = max(whole - stepped - rejected.total, 0.0)
    pauses = pauses.scaled_to(min(between, ROOM * pauses.total))
    if now["retracted"] > max(OFTEN * now["requests"], 1.5 * _expected(worker, "retracted"), 2):
        pauses += {Cause.RETRACTIONS: between - pauses.total}
    larger = size + direct + rejected + pauses
    step = direct + larger.scaled_to(min(stepped - direct.total, ROOM * larger.total))
    return step, step + rejected + pauses


def _expected(worker: Compared, name: str) -> float:
    return worker.usual.per(name, "requests") * worker.now["requests"]
