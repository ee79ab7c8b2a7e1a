"""Finds the requests that reached a router, and of which neither it nor a worker tells the end."""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from math import inf

from exporter.counting.balance import SERVED, Fates
from exporter.signals.outcomes import RouterCalls

SKEW = 12.0  # seconds within which a router and its worker tell of the same call
IN_FLIGHT_STANDS = 25.0  # seconds for which the router's gauge of open calls can be old


@dataclass
class Remainder:
    """Arrivals less outcomes less the workers' open calls. It is stored."""

    count: float = 0.0
    unanswered: float = 0.0  # the most that can still be in the router
    open_at_workers: float | None = None
    left_early: float = 0.0  # attempts that were cut off, by a client or by the router
    accepted: float = 0.0  # the router's 200s for which no worker has told of an end yet
    withheld: float = 0.0  # whole answers of workers, for which the router has sent no 200 yet

    def __post_init__(self) -> None:
        self._past: deque[tuple[float, float, float, float]] = deque()
        self._stuck = self._awaited = False

    def begin(self, routers: RouterCalls, stuck: bool, awaited: bool) -> None:
        """Of a poll. Decode's answers may not get through the router, if prefill is `stuck` or if
        some of prefill's are still `awaited`."""
        self.accepted = min(self.accepted, self.open_at_workers or 0.0) + routers("ok")
        self.withheld = min(self.withheld, self.unanswered)
        self._stuck, self._awaited = (each and bool(routers.counts) for each in (stuck, awaited))

    def passed_on(self, ended: Fates) -> Fates:
        """Those of a worker's attempts that were a client's stream or answer."""
        fates = Fates()
        for fate, count in ((fate, n) for fate, n in ended.items() if not fate.early):
            is_doubted = self._stuck or (self._awaited and fate == SERVED)
            sure = min(count, self.accepted) if is_doubted else count
            self.accepted = max(self.accepted - sure, 0.0)
            self.withheld += count - sure if fate == SERVED else 0.0
            fates[fate] += sure
        return fates

    def abandoned(self, at_prefill: float) -> float:
        """Of the calls that have hung up on prefill, those whose answer was being withheld."""
        count = min(at_prefill, self.withheld)
        self.withheld -= count
        return count

    def add(self, routers: RouterCalls, ended: float, open_at_workers: float) -> float:
        """Returns how many of the withheld answers have now been passed on."""
        served = min(self.withheld, max(self.accepted - open_at_workers, 0.0))
        self.withheld, self.accepted = self.withheld - served, self.accepted - served
        before = open_at_workers if self.open_at_workers is None else self.open_at_workers
        self.count += routers("arrived") - ended - served - (open_at_workers - before)
        unanswered = self.unanswered + routers("arrived") - routers("answered")
        self.unanswered = 0.0 if routers.restarted else max(unanswered, 0.0)
        self.open_at_workers = open_at_workers
        return served

    def cancelled(self, attempts: float) -> float:
        """An attempt that was cut off is a request only if the router has given it no answer."""
        sure = min(self.left_early + attempts, max(self.count, 0.0))
        self.left_early = min(self.left_early + attempts - sure, attempts)
        self._take(sure, min(sure, self.unanswered))
        return sure

    def settle(self, in_flight: float | None, calm: bool, now: float) -> float:
        """The requests that are surely gone. `calm`: nothing can be waiting in the router."""
        past = self._past
        past.append((now, self.count, self.unanswered, inf if in_flight is None else in_flight))
        while len(past) > 3 and past[1][0] <= now - IN_FLIGHT_STANDS:
            past.popleft()
        if len(past) < 3:
            return 0.0
        gone = min(count - unanswered for _, count, unanswered, _ in list(past)[-3:])
        if past[0][0] <= now - IN_FLIGHT_STANDS:
            # Most routers count no answer for a call whose client has hung up.
            self._take(0.0, max(min(unanswered - seen for *_, unanswered, seen in past), 0.0))
            # Some clients call the workers themselves.
            self._take(min(max(count for _, count, *_ in past), 0.0), 0.0)
        # The pages are not read at one instant, so without a fault a difference must last.
        if calm:
            lasted = past[0][0] <= now - IN_FLIGHT_STANDS
            gone = min(count for _, count, *_ in past) if lasted else 0.0
        gone = max(gone, 0.0)
        self._take(gone, 0.0)
        return gone

    def _take(self, count: float, unanswered: float) -> None:
        if count or unanswered:
            self.count, self.unanswered = self.count - count, self.unanswered - unanswered
            past = [(at, c - count, max(u - unanswered, 0.0), i) for at, c, u, i in self._past]
            self._past.clear()
            self._past.extend(past)


def merged(routers: Iterable[RouterCalls]) -> RouterCalls:
    routers = list(routers)
    counts = {name: sum(r(name) for r in routers) for each in routers for name in each.counts}
    flights = [each.in_flight for each in routers]
    return RouterCalls(
        counts,
        None if None in flights else sum(filter(None, flights)),
        any(each.holds_back for each in routers),
        any(each.restarted for each in routers),
        any(each.unread for each in routers),
    )
