"""One router's pages, turned into our series."""

from collections import Counter
from collections.abc import Mapping
from math import inf

from exporter.counting.growth import CounterGrowth
from exporter.counting.routed import SKEW, merged
from exporter.counting.saved import PagePacker, SavedCounts, pack_points, unpack_page, unpack_points
from exporter.counting.totals import RunningTotals, growth
from exporter.model import Page, Role, Setup
from exporter.signals import router
from exporter.signals.catalog import ROUTER_PAGE
from exporter.signals.declare import Metric, Points, number
from exporter.signals.outcomes import ROUTER_CALLS, RouterCalls
from exporter.signals.plan import Plan, make_plan
from exporter.signals.survey import survey

_COUNTERS = frozenset(name for name in ROUTER_PAGE.plain if name.endswith("_total"))


class RouterTraffic:
    def __init__(self) -> None:
        self.asked_at = self.refused_at = -inf  # when it last got a request, and refused one
        self._growth = CounterGrowth(_COUNTERS, router.OWN_POLLS)
        self._totals = RunningTotals(refine=False)  # it has no histograms
        self._plan, self._edition = Plan({}, (), {}), 0
        self._spare = 0.0  # the clients' calls that no answer explained at the poll before
        self._calls: RouterCalls | None = None
        self._read_at, self._unread = inf, False

    @property
    def totals(self) -> Points:
        return self._totals.points

    def gauges(self, page: Page) -> Points:
        return self._plan.read_gauges(page)

    def take_page(self, page: Page, now: float) -> None:
        grown, restarted = self._growth.advance(page)
        if self._edition != self._growth.edition and self._growth.known:
            self._edition, facts = self._growth.edition, survey((), Setup())
            known = self._growth.known
            self._plan = make_plan(router.SIGNALS, ROUTER_CALLS, known, Role.UNIFIED, facts)
        before = self.totals
        self._totals.add(self._plan.counted, grown)
        counts = Counter({name: growth(wires, grown) for name, wires in self._plan.counts.items()})
        calls = self._of_clients(counts, self._grown(before, router.REQUESTS))
        refused = calls["busy"] + counts["shed"]
        if (router.RESPONSES, ("503",)) in self.totals:
            self.totals[router.REFUSALS, ()] = (number(before, router.REFUSALS) or 0.0) + refused
        if calls["arrived"]:
            self.asked_at = now
        if refused:
            self.refused_at = now
        holds_back = "limiter" in counts or self._grown(before, router.RETRIES) > 0
        new = RouterCalls(calls, None, holds_back, restarted)
        both = merged([self._calls, new]) if self._calls and self._calls.counts else new
        self._calls = both._replace(in_flight=self._plan.total("in_flight", page))

    def _of_clients(self, counts: Mapping[str, float], routed: float) -> dict[str, float]:
        """Most routers count their answers to probes too. Those cannot be more than the answers to
        clients that nothing else explains or, where that is not counted, than their arrivals."""
        limited, bad = counts["limited"] + counts["shed"], counts["bad"]
        busy, error = counts["busy"] + counts["busy_by_path"], counts["error"]
        arrived = counts["arrived"] if "arrived" in counts else routed + counts["limited"]
        is_exact = "answered" in counts
        answered = counts["answered"] if is_exact else arrived
        spare = answered - counts["ok"] - limited - bad - busy - error - counts["gone"]
        maybe_busy = min(counts["maybe_busy"], max(spare + self._spare, 0.0))
        maybe_bad = min(counts["maybe_bad"], max(spare + self._spare - maybe_busy, 0.0))
        maybe_bad = maybe_bad if is_exact else 0.0
        self._spare = max(spare - maybe_busy - maybe_bad, 0.0)
        ours = {name: counts[name] for name in ("relayed_bad", "relayed_loss")}
        ours |= {name: counts[name] for name in counts if name.startswith("met")}
        ours |= {"arrived": arrived, "answered": answered, "limited": limited, "error": error}
        ours |= {"bad": bad + maybe_bad, "busy": busy + maybe_busy}
        others = limited + error + ours["bad"] + ours["busy"] + counts["gone"]
        return ours | {"ok": max(answered - others, 0.0)}

    def hand_over(self, answers: bool, now: float) -> RouterCalls | None:
        """What has happened since the last call. None if its page has never been read."""
        calls = self._calls or (RouterCalls() if self._growth.known else None)
        self._calls = calls and calls._replace(counts={}, restarted=False)
        if (calls and calls.counts) or not (answers or self._unread):
            self._read_at = now
        was_unread, self._unread = self._unread, now - self._read_at > SKEW
        return calls and calls._replace(unread=self._unread or was_unread)

    def remember(self) -> SavedCounts:
        return SavedCounts(PagePacker().pack(self._growth.known), [], pack_points(self.totals))

    def recall(self, counts: SavedCounts) -> None:
        self._growth.resume(unpack_page(counts.page))
        self._totals.points = unpack_points(counts.totals)

    def _grown(self, before: Points, metric: Metric, *labels: str) -> float:
        return (number(self.totals, metric, *labels) or 0) - (number(before, metric, *labels) or 0)
