"""When to poll.

A scrape that lands sometimes just before a poll and sometimes just after sees data whose age jumps
by a whole interval, and rate() is then 10% off. So a scrape that lands near a poll moves it: a
poll that is nearly due starts at once and is waited for, and one a little further off is put back.
Later scrapes then fall clearly on one side. A move costs rate() about 1%, once.
"""

MOST_REACH = 0.3
# Lets the polls keep step with a scraper whose clock runs a little fast.
DRIFT = 0.001


class Cadence:
    def __init__(self, interval: float, now: float) -> None:
        self.due = now
        self._interval = interval
        self._reach = min(MOST_REACH, 0.06 * interval)
        # It advances by an interval a poll, so scrapes cannot add polls.
        self._earliest = now - self._reach
        self._put_back = False

    def polled(self, now: float) -> None:
        on_time = 0 <= now - self.due < self._reach
        self.due = (self.due if on_time else now) + self._interval
        self._earliest = max(self._earliest + self._interval * (1 - DRIFT), self.due - self._reach)
        self.due = max(self.due, self._earliest)
        self._put_back = False

    def scraped(self, now: float) -> bool:
        """Returns whether the scrape should wait for the next poll."""
        lead = self.due - now
        if lead <= self._reach:
            self.due = min(self.due, max(now, self._earliest))
            return True
        if lead < 3 * self._reach and not self._put_back:
            self.due, self._put_back = now + 3 * self._reach, True
        return False
