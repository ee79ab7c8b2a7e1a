"""Splits the change of a model's mean latency among its causes, in seconds.

Each stage's change is measured. It is then charged to the roots that can account for it, but for
no more than they can. What is left over is unexplained.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from math import inf, sqrt
from typing import NamedTuple

from exporter.model import Role
from exporter.signals.causes import Cause
from exporter.speed.roots import Compared, Roots, Traced, busy, growth, prefill_step
from exporter.speed.usual import SURE
from exporter.speed.work import Work

ROOM = 3.0  # a wait may grow by this many times what the simple formulas give
NOTABLE = 0.005  # seconds
MOSTLY = 0.75
_STAGES = {
    Role.UNIFIED: ("intake", "queue", "forward"),
    Role.PREFILL: ("queue", "forward", "transfer"),
    Role.DECODE: ("prepare", "room", "handoff", "slot"),
}
Parts = dict[tuple[Cause, str], float]  # by cause and worker
Workers = Sequence[tuple[Compared, Traced]]


class _Claim(NamedTuple):
    seconds: float  # that the formulas give
    roots: Roots
    most: float = ROOM  # times that


def in_scheduler(work: Work, role: Role) -> float:
    """Of the time to a first token."""
    return work.mean(*_STAGES[role])


def in_front_end(work: Work, role: Role) -> float | None:
    """The time to a first token that was spent outside the scheduler, if that can be told."""
    timed = work["handoff_n" if role is Role.DECODE else "forward_n"]
    if not (work["ttft_n"] and timed):
        return None
    # Long waits end in different blocks than their stages do, so the open calls must bear it out.
    most = 2 * max(work.mean("outside"), 1.0) / (work.per("ttft_n", "seconds") or inf)
    outside = work.mean("ttft") - in_scheduler(work, role)
    return min(outside, most) if work["outside_n"] else outside


def _charge(seconds: float, *claims: _Claim) -> tuple[Roots, float]:
    """With the seconds that are left."""
    valid = [claim for claim in claims if claim.seconds > 0 and claim.roots]
    taken = min(max(seconds, 0.0), sum(claim.seconds * claim.most for claim in valid))
    roots = sum((claim.roots.scaled_to(claim.seconds) for claim in valid), Roots())
    return roots.scaled_to(taken), seconds - taken


def _transfer_chance(now: Work) -> float:
    """Of its mean. A transfer that meets a running step is seen to be over only after that step."""
    return prefill_step(now) * sqrt(busy(now) * (1 - busy(now)) / max(now["transfer_n"], 1.0))


def _before_first_token(worker: Compared, traced: Traced, traffic: Roots) -> Roots:
    usual, now, role = worker.usual, worker.now, worker.role
    step, ahead = (
        _Claim(traced.step_seconds, traced.step),
        _Claim(traced.in_the_way, traced.prefill),
    )
    own = _Claim(traced.prefill_seconds, traced.prefill, inf if traced.is_saturated else ROOM)
    stages = ("room", "slot") if role is Role.DECODE else ("queue", "forward")
    waited = worker.grown(*stages)
    if not (now["forward_n"] or now["handoff_n"]):  # its release does not time its stages
        waited = worker.grown("first")
    roots, left = _charge(waited, own, step)
    if now.mean("skewed") >= 0.5 > usual.mean("skewed"):
        roots = roots.scaled_to(waited - left) + {Cause.UNEVEN_LOAD: left}
    elif now["full"] or worker.grown("queue") > max(waited / 2, 0.0) < traced.batch.total:
        roots += traced.batch.scaled_to(left)
    if role is Role.PREFILL:
        prompts = traffic.only(Cause.LONGER_PROMPTS)
        larger = _Claim(usual.mean("transfer") * prompts.total, prompts)
        more, left = _charge(worker.grown("transfer"), larger, ahead)
        is_slow = left > max(usual.mean("transfer") / 2, NOTABLE, SURE * _transfer_chance(now))
        return roots + more + {Cause.SLOW_TRANSFER: left * is_slow}
    before, after = in_front_end(usual, role), in_front_end(now, role)
    if before is None or after is None:
        return roots
    # With n above 1, a call's prompt passes the scheduler alone, and its samples wait for that.
    outside = worker.grown("ttft") - worker.grown(*_STAGES[role])
    again, outside = _charge(outside, _Claim(roots.total, roots, now.mean("further")))
    in_front = min(after - before, outside) if again else after - before
    # A request waits unseen for the step that is running, and so does its first token.
    more, left = _charge(in_front, step, ahead)
    is_slow = left > max(usual.mean("ttft") / 3, NOTABLE)
    return roots + again + more + {Cause.FRONT_END: left * is_slow}


def of_first_tokens(workers: Workers, traffic: Roots, change: float) -> Parts:
    shares = [
        (worker.name, _before_first_token(worker, traced, traffic), worker.share)
        for worker, traced in workers
    ]
    parts = _added((name, roots.scaled_to(roots.total * share)) for name, roots, share in shares)
    # Between the roles, a request waits for a step on each side. It also waits for room that is
    # held by those whose KV is late.
    split = [pair for pair in workers if pair[0].role is not Role.UNIFIED]
    is_jammed = any(traced.is_saturated for _, traced in split)
    is_jammed |= any(worker.now["sending"] for worker, _ in split)
    lags = _added(
        (worker.name, roots.scaled_to(seconds * worker.share))
        for worker, traced in split
        for roots, seconds in (
            (traced.step, traced.step_seconds),
            (traced.prefill, traced.in_the_way),
        )
    )
    left, lags = change - sum(parts.values()), parts if is_jammed and parts else lags
    if left > 0 and (whole := sum(lags.values())):
        times = left / whole if is_jammed else min(left / whole, ROOM)
        parts = {key: parts.get(key, 0.0) + times * lags.get(key, 0.0) for key in parts | lags}
    return _whole(parts, change)


def of_later_tokens(workers: Workers, change: float) -> Parts:
    tokens = sum(worker.now["later_n"] for worker, _ in workers)

    def each() -> Iterator[tuple[str, Roots]]:
        for worker, traced in workers:
            grown = growth(worker.usual.mean("later"), worker.now.mean("later"))
            explained = min(traced.token.total / grown, 1.0) if grown > 0 else 0.0
            seconds = worker.grown("later") * worker.now["later_n"] / tokens
            yield worker.name, traced.token.scaled_to(seconds * explained)

    return _whole(_added(each()), change)


def _added(of_workers: Iterator[tuple[str, Roots]]) -> Parts:
    parts: Parts = defaultdict(float)
    for name, roots in of_workers:
        for cause, seconds in roots.items():
            parts[cause, name] += seconds
    return dict(parts)


def _whole(parts: Parts, change: float) -> Parts:
    """Where other things have become faster, the causes give way in proportion."""
    explained = sum(parts.values())
    scaled = {key: seconds * min(change / explained, 1.0) for key, seconds in parts.items()}
    return scaled | {(Cause.UNEXPLAINED, ""): max(change - explained, 0.0)}


def owners(parts: Mapping[tuple[Cause, str], float]) -> dict[Cause, str]:
    """The worker that has most of each cause, or nothing if no one worker has."""
    found = {}
    for cause in {cause for cause, _ in parts}:
        own = {name: size for (each, name), size in parts.items() if each is cause}
        most = max(own, key=own.__getitem__)
        is_its = cause.row.of_a_worker and own[most] >= MOSTLY * sum(own.values())
        found[cause] = most if is_its else ""
    return found
