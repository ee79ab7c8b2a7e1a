"""When Prometheus scraped the exporters, and when nothing is known."""

import asyncio
from collections.abc import Sequence
from itertools import pairwise
from statistics import median

from dashboards.queries import Scope, highest, total
from dashboards.report.prometheus import Prometheus
from exporter.health.spans import FindingSpan
from exporter.report.period import Period
from exporter.signals import health

MOST_SCRAPES = 200_000  # whose times are fetched


async def scraping(source: Prometheus, s: Scope, period: Period) -> tuple[float, list[FindingSpan]]:
    """The usual time between scrapes, or 0 without any, and when each exporter was not scraped."""
    step = 60 if period.is_long else period.fine_step
    ever = s.over(f"{period.seconds + 120}s").only().during("last_over_time", health.BUILD)
    hosts = await source.value(f"count({ever})", period.end) or 0
    source.is_large = hosts * period.seconds / step > MOST_SCRAPES
    if source.is_large:
        return await _scraping_a_fleet(source, s, period)
    # A sample is served for five minutes after its scrape, so its own time is asked for.
    lines = await source.lines(
        highest(f"timestamp({s.now(health.POLLS)})", "host"),
        Period(period.start - 120, period.end),
        step,
    )
    scrapes = {line.labels["host"]: sorted({at for _, at in line.samples}) for line in lines}
    every = sorted({at for times in scrapes.values() for at in times if at > period.start})
    usual = max([step, *(_usual_pause(times) for times in scrapes.values())])
    pause = 3 * usual
    if not any(times[-1] > period.start - usual for times in scrapes.values()):
        return 0.0, []
    blank = _holes(every, period, pause)
    gaps = [FindingSpan(*hole, "gap", "", "", "no exporter was scraped") for hole in blank]
    for host, times in scrapes.items():
        inner = _holes(times, Period(int(max(times[0], period.start)), int(times[-1])), pause)
        own = (
            h for h in inner if not any(h[0] >= a - pause and h[1] <= b + pause for a, b in blank)
        )
        gaps += [
            FindingSpan(*hole, "gap", host, "", "its exporter was not scraped") for hole in own
        ]
    return usual, gaps


async def _scraping_a_fleet(
    source: Prometheus, s: Scope, period: Period
) -> tuple[float, list[FindingSpan]]:
    """By counting samples in steps, so a gap is timed only to a step."""
    step, coarse = max(period.chart_step // 8, 130), max(period.chart_step, 130)
    s = s.only()
    counts, own = await asyncio.gather(
        source.lines(
            highest(s.over(f"{step}s").during("count_over_time", health.BUILD)), period, step
        ),
        source.lines(
            total(s.over(f"{coarse}s").during("count_over_time", health.BUILD), "host", "group"),
            period,
            coarse,
        ),
    )
    samples = [sample for line in counts for sample in line.samples]
    if not samples:
        return 0.0, []
    ends = [period.start, *(at for at, _ in samples), period.end + step]
    blank = [(a, b - step) for a, b in pairwise(ends) if b - step - a > step / 2]
    gaps = [FindingSpan(*hole, "gap", "", "", "no exporter was scraped") for hole in blank]
    for labels, seen in own:
        holes = ((a, b - coarse) for (a, _), (b, _) in pairwise(seen) if b - a > coarse)
        alone = (hole for hole in holes if not unseen(sum(hole) / 2, "", gaps))
        gaps += [
            FindingSpan(*hole, "gap", labels["host"], "", "its exporter was not scraped")
            for hole in alone
        ]
    return step / median(count for _, count in samples), gaps


def _usual_pause(times: list[float]) -> float:
    return median(b - a for a, b in pairwise(times)) if times[1:] else 0.0


def _holes(times: list[float], period: Period, pause: float) -> list[tuple[float, float]]:
    edges = [period.start, *(at for at in times if at > period.start), period.end]
    return [(start, end) for start, end in pairwise(edges) if end - start > pause]


def unseen(at: float, host: str, gaps: Sequence[FindingSpan], slack: float = 0) -> bool:
    """Prometheus repeats its last sample for five minutes after it stops scraping."""
    return any(gap.host in ("", host) and gap.start + slack < at < gap.end - slack for gap in gaps)
