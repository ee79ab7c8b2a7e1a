"""One router's pages, turned into our series."""

from math import inf

from exporter.counting.growth import CounterGrowth
from exporter.counting.saved import PagePacker, SavedCounts, pack_points, unpack_page, unpack_points
from exporter.counting.totals import RunningTotals
from exporter.model import Page, Role, Setup
from exporter.signals import router
from exporter.signals.catalog import ROUTER_PAGE
from exporter.signals.declare import Metric, Points, number
from exporter.signals.plan import Plan, make_plan
from exporter.signals.survey import survey

_COUNTERS = frozenset(name for name in ROUTER_PAGE.plain if name.endswith("_total"))


class RouterTraffic:
    def __init__(self) -> None:
        self.asked_at = self.refused_at = -inf  # when it last got a request, and refused one
        self._growth = CounterGrowth(_COUNTERS, router.OWN_POLLS)
        self._totals = RunningTotals(refine=False)  # it has no histograms
        self._plan, self._edition = Plan({}, (), {}), 0
        self._unrefused = 0.0  # of the requests that arrived at the poll before

    @property
    def totals(self) -> Points:
        return self._totals.points

    def gauges(self, page: Page) -> Points:
        return self._plan.read_gauges(page)

    def take_page(self, page: Page, now: float) -> None:
        grown = self._growth.advance(page).grown
        if self._edition != self._growth.edition and self._growth.known:
            self._edition = self._growth.edition
            facts = survey((), Setup())
            self._plan = make_plan(router.SIGNALS, self._growth.known, Role.UNIFIED, facts)
        before = self.totals
        self._totals.add(self._plan.counted, grown)
        # Most routers count the 503s of readiness probes too. A request is refused at once, so
        # there are no more refusals than requests that have just arrived.
        arrived = self._grown(before, router.REQUESTS)
        refused = min(self._grown(before, router.RESPONSES, "503"), arrived + self._unrefused)
        self._unrefused = max(arrived - refused, 0.0)
        if (router.RESPONSES, ("503",)) in self.totals:
            self.totals[router.REFUSALS, ()] = (number(before, router.REFUSALS) or 0.0) + refused
        if arrived:
            self.asked_at = now
        if refused:
            self.refused_at = now

    def remember(self) -> SavedCounts:
        return SavedCounts(PagePacker().pack(self._growth.known), [], pack_points(self.totals))

    def recall(self, counts: SavedCounts) -> None:
        self._growth.resume(unpack_page(counts.page))
        self._totals.points = unpack_points(counts.totals)

    def _grown(self, before: Points, metric: Metric, *labels: str) -> float:
        return (number(self.totals, metric, *labels) or 0) - (number(before, metric, *labels) or 0)
