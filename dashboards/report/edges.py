"""Exact growth from Prometheus's own samples, for ranges too short to extrapolate over."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable
from itertools import pairwise

from dashboards.report.prometheus import TimeSeries
from exporter.report.period import Samples

# A scrape shows the exporter's last poll, which by default is up to this many seconds older.
POLL_LAG = 5.0
Scraper = tuple[str, str]  # job and instance


def scraper_of(line: TimeSeries) -> Scraper:
    return line.labels.get("job", ""), line.labels.get("instance", "")


def edges(
    activity: Iterable[TimeSeries], start: float, end: float
) -> dict[Scraper, tuple[float, float]]:
    """For each scraper, between which times its counters' growth belongs to the range.

    An end of the range falls between two scrapes. If all was quiet just outside it, as around a
    benchmark, what those scrapes differ by was served inside. Otherwise it is shared by time.
    """
    busy: dict[Scraper, dict[float, bool]] = defaultdict(dict)
    for line in activity:
        grew = busy[scraper_of(line)]
        for (_, before), (at, after) in pairwise(line.samples):
            grew[at] = grew.get(at, False) or after != before
    found = {}
    for scraper, grew in busy.items():
        times = sorted(grew)
        before, after = bisect_right(times, start) - 1, bisect_left(times, end + POLL_LAG)
        first = times[before] if before >= 0 and not grew[times[before]] else start
        quiet_after = not any(grew[at] for at in times[after + 1 : after + 2])
        last = max(times[min(after, len(times) - 1)], end) if times and quiet_after else end
        found[scraper] = first, last
    return found


def grown(samples: Samples, start: float, end: float) -> float:
    """A counter that falls has started again from 0."""
    total = 0.0
    for (since, before), (until, after) in pairwise(samples):
        inside = min(until, end) - max(since, start)
        if inside > 0:
            total += (after - before if after >= before else after) * inside / (until - since)
    return total


def once(copies: Iterable[tuple[Samples, float, float]]) -> float:
    """The growth of a counter that several jobs or exporters report, at once or in turn."""
    total, covered = 0.0, 0.0
    for samples, start, end in sorted(copies, key=lambda c: (max(c[0][0][0], c[1]), -c[0][-1][0])):
        total += grown(samples, max(start, covered), end)
        covered = max(covered, end if samples[-1][0] >= end else samples[-1][0])
    return total
