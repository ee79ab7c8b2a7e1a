"""Finds the clients who call a worker themselves while its router is busy, by their errors.

A router counts each error that its workers give it, whether it retries or not. So the errors that
it has not met within a few seconds were somebody else's.
"""

from collections import defaultdict, deque
from collections.abc import Mapping

from exporter.counting.routed import SKEW
from exporter.signals.outcomes import STATUSES, Fate, LossPlace, Outcome, RouterCalls

Ending = tuple[str, Fate]  # with the key of its worker


class _Unmatched:
    """The workers' counts are positive and the router's negative, so that they cancel."""

    def __init__(self) -> None:
        self._counts: deque[tuple[float, Ending | None, float]] = deque()

    def add(self, now: float, ending: Ending | None, count: float) -> None:
        counts = self._counts
        while counts and counts[0][2] * count < 0:
            at, whose, left = counts.popleft()
            count += left
            if count * left > 0:
                counts.appendleft((at, whose, count))
                return
        if count:
            counts.append((now, ending, count))

    def older(self, moment: float) -> list[tuple[Ending | None, float]]:
        found = []
        while self._counts and self._counts[0][0] <= moment:
            found.append(self._counts.popleft()[1:])
        return found


class Bypass:
    def __init__(self) -> None:
        self._unmatched = defaultdict[Outcome, _Unmatched](_Unmatched)

    def add(self, key: str, ended: Mapping[Fate, float], now: float) -> None:
        """Of a worker's calls, while its router speaks for those that ended before a 200."""
        for fate, count in ended.items():
            if fate.early and fate.place is not LossPlace.WORKER:
                self._unmatched[fate.outcome].add(now, (key, fate), count)

    def settle(self, routers: RouterCalls, left: float, now: float) -> list[tuple[Ending, float]]:
        """`left`: the router's clients who have hung up before their first byte."""
        unmatched = self._unmatched
        unmatched[Outcome.CANCELLED].add(now, None, -left)
        for outcome in STATUSES:
            unmatched[outcome].add(now, None, -routers(f"met_{outcome}"))
        # A worker logs a 400 for such a client, and may have taken it for an invalid call.
        found = unmatched[Outcome.CANCELLED].older(now - SKEW)
        unmatched[Outcome.INVALID].add(now, None, sum(n for whose, n in found if not whose))
        for outcome in STATUSES:
            found += unmatched[outcome].older(now - SKEW * (2 if outcome is Outcome.INVALID else 1))
        return [(whose, count) for whose, count in found if whose]
