"""Turns the pages of one process into what grew, through restarts, gaps and glitches."""

from collections.abc import Container
from operator import sub
from typing import NamedTuple

from exporter.model import Distribution, Page, Series, Value
from exporter.signals.declare import Read

# A series that leaves the page is remembered, or its return would count from 0. With labels that
# churn for ever, that needs an end.
MOST_REMEMBERED_ABSENT = 10_000


class Step(NamedTuple):
    grown: Page
    restarted: bool


class Ledger:
    def __init__(
        self, steady: Container[str], own_polls: Read | None = None, with_pid: str | None = None
    ) -> None:
        """`steady` names the counters that only a restart lowers."""
        self.known: Page = {}
        self.edition = 0  # changes whenever the set of known series does
        self._steady, self._own_polls, self._with_pid = steady, own_polls, with_pid
        self._low: Page = {}
        self._begun = False

    def advance(self, page: Page) -> Step:
        if not self._begun:
            self._begun, self.known, self.edition = True, dict(page), 1
            return Step({}, False)
        known = self.known
        changed = {s: value for s, value in page.items() if known.get(s) != value}
        restarted = self._restarted(page, changed)
        if restarted:
            known, changed, self._low = {}, page, {}
        size, grown, low = len(known), {}, {}
        for series, value in changed.items():
            if isinstance(value, float) and value < 0:
                continue
            before = known.get(series)
            growth = _growth(value, before)
            if growth is None and series in self._low:
                # Low twice running is a new level. Once is a glitch, and the old level stands.
                growth = _growth(value, self._low[series])
            elif growth is None:
                low[series] = value
                continue
            known[series] = value
            if growth:
                grown[series] = growth
        self.edition += restarted or len(known) != size
        if len(known) > len(page) + MOST_REMEMBERED_ABSENT:
            known = {series: value for series, value in known.items() if series in page}
            self.edition += 1
        self.known, self._low = known, low
        return Step(grown, restarted)

    def _restarted(self, page: Page, changed: Page) -> bool:
        fell = rose = 0
        for series, value in changed.items():
            before = self.known.get(series)
            if series.name == self._with_pid and before is None and self._pids_replaced(page):
                return True
            if series.name in self._steady and isinstance(before, float):
                assert isinstance(value, float)
                if 0 <= value < before and self._counts_our_polls(series):
                    return True
                fell += 0 <= value < before
                rose += value > before
        # One counter that falls among many that rise is junk. Taking it for a restart would count
        # all the others from 0 again.
        return fell > 0 and fell >= rose

    def _counts_our_polls(self, series: Series) -> bool:
        own = self._own_polls
        return own is not None and series.name == own.family and own.matches(series.labels)

    def _pids_replaced(self, page: Page) -> bool:
        old, new = (
            {series.labels.get("pid") for series in some if series.name == self._with_pid}
            for some in (self.known, page)
        )
        return bool(old) and old.isdisjoint(new)


def _growth(value: Value, before: Value | None) -> Value | None:
    """None if `value` cannot have followed `before`."""
    if isinstance(value, float):
        growth = value - (before if isinstance(before, float) else 0.0)
        return growth if growth >= 0 else None
    if isinstance(before, Distribution):
        if before.bounds != value.bounds:
            return None
        counts = tuple(map(sub, value.cumulative, before.cumulative))
        value = Distribution(value.bounds, counts, value.total - before.total)
    return value if value.cumulative[-1] >= 0 and value.total >= 0 else None
