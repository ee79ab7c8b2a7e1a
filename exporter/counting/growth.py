"""Turns the pages of one process into what grew, through restarts, gaps and glitches."""

from collections.abc import Container
from operator import sub
from typing import NamedTuple

from exporter.model import Distribution, Page, Series, Value
from exporter.signals.declare import Read

# A series that leaves the page is remembered, or its return would count from 0. With labels that
# churn for ever, that needs an end: twice the largest page, and this many more.
SPARE_SERIES = 500
# A page that is a little behind the last, as from a cache, is no restart.
SLIGHT_FALL = 0.9
# More polls than a process that has just started can have been asked between two of ours.
LEAP = 10
LIFETIME_COUNT, LIFETIME_POLLS = 100_000, 1000


class Step(NamedTuple):
    grown: Page
    restarted: bool


class CounterGrowth:
    def __init__(
        self, steady: Container[str], own_polls: Read | None = None, with_pid: str | None = None
    ) -> None:
        """`steady` names the counters that only a restart lowers."""
        self.known: Page = {}
        self.edition = 0  # changes whenever the set of known series does
        self.replaced = False  # the next page is known to be a new process's
        self._steady, self._own_polls, self._with_pid = steady, own_polls, with_pid
        self._low: Page = {}
        self._displaced: Page = {}  # what was known before the last restart
        self._pages = self._largest = 0
        self._last_polls = self._displaced_polls = 0.0

    def resume(self, known: Page) -> None:
        """Takes up the levels that were known before the exporter restarted."""
        if known:
            self.known, self._pages, self._largest = known, 2, len(known)
            self._last_polls = self._polls(known)
            self.edition += 1

    def advance(self, page: Page) -> Step:
        self._pages, self._largest = self._pages + 1, max(self._largest, len(page))
        polls = self._polls(page)
        if self._displaced and polls >= self._displaced_polls:
            if polls >= self._last_polls + LEAP:  # no restart: another server stood in
                self.known, self._low, self._last_polls = self._displaced, {}, polls
                self.edition += 1
            self._displaced = {}
        changed = {s: value for s, value in page.items() if self.known.get(s) != value}
        restarted = self._pages > 1 and (self.replaced or self._restarted(page, changed))
        is_another = self._is_another(polls, restarted)
        self.replaced = False
        self._last_polls = polls if polls or restarted else self._last_polls
        if self._pages == 1 or is_another:
            self.known, self._low = dict(page), {}
            self.edition += 1
            return Step({}, restarted)
        known, unseen = self.known, self._missed_at_first(changed)
        if restarted:
            self._displaced_polls = self._polls(known)
            self._displaced = known if self._displaced_polls else {}
            known, changed, unseen, self._low = {}, page, {}, {}
        size, grown, low = len(known), {}, {}
        known |= unseen
        for series, value in changed.items():
            before = known.get(series)
            if _is_junk(value):
                continue
            if before is not None and _is_junk(before):  # so its level is not known until now
                before = value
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
        if len(known) > 2 * self._largest + SPARE_SERIES:
            known = {series: value for series, value in known.items() if series in page}
            self.edition += 1
        self.known, self._low = known, low
        return Step(grown, restarted)

    def _missed_at_first(self, changed: Page) -> Page:
        """A partial first page of an old process must not make a lifetime count as one poll."""
        if self._pages != 2 or max(map(_size, self.known.values()), default=0) < LIFETIME_COUNT:
            return {}
        families = {series.name for series in self.known}
        lifetimes = {s.name for s, value in changed.items() if _size(value) >= LIFETIME_COUNT}
        return {s: value for s, value in changed.items() if s.name in lifetimes - families}

    def _is_another(self, polls: float, restarted: bool) -> bool:
        """Whether a long-running server has taken the address, as behind a proxy."""
        if polls < LIFETIME_POLLS:
            return False
        return restarted or polls > LEAP * self._last_polls + LIFETIME_POLLS

    def _polls(self, page: Page) -> float:
        """How often the server has been asked for its page, where it says."""
        if self._own_polls is None:
            return 0
        family = self._own_polls.family
        counts = (v for s, v in page.items() if s.name == family and self._counts_our_polls(s))
        return max(map(_size, counts), default=0)

    def _restarted(self, page: Page, changed: Page) -> bool:
        new_pid = any(s.name == self._with_pid and s not in self.known for s in changed)
        if new_pid and self._pids_replaced(page):
            return True
        fallen = [s for s, v in changed.items() if s.name in self._steady and self._fell(s, v)]
        if not fallen or any(map(self._counts_our_polls, fallen)):
            return bool(fallen)
        # One counter that falls among many that do not is junk. Taking it for a restart would
        # count all the others from 0 again.
        compared = [
            series
            for series, value in page.items()
            if series.name in self._steady
            and _size(self.known.get(series, 0.0))
            and not _is_junk(value)
        ]
        return 2 * len(fallen) >= len(compared)

    def _fell(self, series: Series, value: Value) -> bool:
        least = _size(self.known.get(series, 0.0)) * SLIGHT_FALL
        return not _is_junk(value) and _size(value) < least

    def _counts_our_polls(self, series: Series) -> bool:
        own = self._own_polls
        return own is not None and series.name == own.family and own.matches(series.labels)

    def _pids_replaced(self, page: Page) -> bool:
        old, new = (
            {series.labels.get("pid") for series in some if series.name == self._with_pid}
            for some in (self.known, page)
        )
        return bool(old) and old.isdisjoint(new)


def _is_junk(value: Value) -> bool:
    return isinstance(value, float) and not value >= 0


def _size(value: Value) -> float:
    if isinstance(value, Distribution):
        return value.cumulative[-1]
    return 0.0 if _is_junk(value) else value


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
