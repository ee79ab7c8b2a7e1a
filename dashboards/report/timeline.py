"""What went wrong and when, and when nothing is known."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from itertools import pairwise
from statistics import median

from dashboards import availability, fleet
from dashboards.queries import WORKER, Scope, first, highest, labels_of, total
from dashboards.report.prometheus import SOME_HOSTS, STRETCH, Prometheus
from exporter.health.gpus import LOST, THROTTLED
from exporter.health.spans import FindingSpan, is_removal, tidy
from exporter.model import State
from exporter.report.period import Period, Samples, runs
from exporter.signals import availability as served
from exporter.signals import gpu, health, kv, router
from exporter.signals.declare import Metric
from exporter.words import plural

MOST_SCRAPES = 200_000  # whose times are fetched
ONE_EPISODE = 60  # seconds; faults closer together than this are one incident
OF_WORKERS = ("outage", "hang", "stall", "unreadable", "pause", "start")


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


async def incidents(
    source: Prometheus, s: Scope, period: Period, gaps: list[FindingSpan]
) -> list[FindingSpan]:
    step = period.fine_step
    slack = 4 * step  # to which the ends of a gap are known

    async def spans(
        kind: str,
        expr: str,
        clue: str,
        detail: Callable[[dict[str, str], Samples], str] = lambda *_: "",
        pause: float = step,
        backdated: bool = False,
    ) -> list[FindingSpan]:
        """With `backdated`, the value says how long ago it really began."""
        return [
            FindingSpan(
                start=max(run[0][0] - (run[0][1] if backdated else 0), period.start),
                end=min(run[-1][0] + step, period.end),
                kind=kind,
                host=labels.get("host", ""),
                subject=labels.get("worker")
                or labels.get("router")
                or (f"GPU {labels['gpu']}" if "gpu" in labels else ""),
                detail=detail(labels, run),
                ongoing=run[-1][0] == period.end,
                deployment=labels.get("deployment", ""),
            )
            for labels, samples in await source.lines(expr, period, step, clue)
            for run in runs(samples, pause)
            if not unseen(run[0][0], labels.get("host", ""), gaps, slack)
        ]

    wide, everywhere = s.over(f"{STRETCH + 60}s"), s
    s = replace(s, match={**s.match, "host": SOME_HOSTS})

    def state(kind: str, which: State, since: str = "") -> Awaitable[list[FindingSpan]]:
        expr = fleet.of_model(s, fleet.in_state(s, which))
        if since:
            dated = f"{highest(since, WORKER)} and on ({WORKER}) ({expr})"
            expr = first(dated, f"({expr}) * 0", on=WORKER)
        both = (health.STATE, health.FOLLOWER[health.STATE])
        clue = " or ".join(f"{wide.during('max_over_time', m, state=which)} == 1" for m in both)
        return spans(kind, expr, clue, backdated=bool(since))

    def counted(
        kind: str, metric: Metric, by: str, noun: str, **where: str
    ) -> Awaitable[list[FindingSpan]]:
        now = s.now(metric, **where)
        return spans(
            kind,
            total(highest(f"{now} - {now} offset {step}s > 0", ", ".join(labels_of(metric))), by),
            f"{wide.during('changes', metric, **where)} > 0",
            lambda _, run: plural(sum(value for _, value in run), noun),
            ONE_EPISODE,
        )

    def flagged(
        metric: Metric, value: int, detail: str, **where: str
    ) -> Awaitable[list[FindingSpan]]:
        extreme = "max_over_time" if value else "min_over_time"
        expr = highest(f"{s.now(metric, **where)} == {value}", fleet.CARD)
        clue = f"{wide.during(extreme, metric, **where)} == {value}"
        return spans("gpu", expr, clue, lambda *_: detail, ONE_EPISODE)

    closed = availability.unavailable(everywhere)
    has_served = f"{s.only('deployment').over('1d').during('max_over_time', served.AVAILABLE)} == 1"
    was_closed = f"{wide.only('deployment').during('min_over_time', served.AVAILABLE)} == 0"
    restarts = s.now(health.RESTARTS)
    mute = {"state": "~down|hung"}
    found = await asyncio.gather(
        spans(
            "unavailable",
            availability.with_reason(s, f"{closed} and on (deployment) {has_served}"),
            was_closed,
            lambda labels, _: labels.get("reason", ""),
        ),
        spans("opening", f"{closed} unless on (deployment) {has_served}", was_closed),
        spans(
            "router",
            highest(
                f"{s.only('deployment').now(router.STATE, **mute)} == 1", "deployment, host, router"
            ),
            f"{wide.only('deployment').during('max_over_time', router.STATE, **mute)} == 1",
        ),
        state("pause", State.PAUSED),
        state("start", State.STARTING, f"time() - {s.now(health.START_TIME)}"),
        state("hang", State.HUNG, s.now(health.LOOP_SILENCE)),
        state("stall", State.STALLED),
        state("outage", State.DOWN),
        # A supervisor can be quicker than a poll.
        spans(
            "outage",
            fleet.of_model(s, highest(f"{restarts} > {restarts} offset {step}s", WORKER)),
            f"{wide.during('changes', health.RESTARTS)} > 0",
        ),
        state("unreadable", State.UNREADABLE),
        counted("transfer", kv.TRANSFER_FAILURES, WORKER, "failed request"),
        counted("gpu", gpu.ECC_ERRORS, fleet.CARD, "uncorrected ECC error", type="uncorrected"),
        flagged(gpu.UP, 0, LOST),
        flagged(gpu.THROTTLED, 1, THROTTLED, reason=fleet.HARMFUL_THROTTLES),
        flagged(gpu.NVML_PROBLEM, 1, "the driver cannot be read", reason="!no_library"),
        spans(
            "gpu",
            f"time() - {s.now(gpu.XID_TIME)} < {4 * step + 60}",
            f"time() - {wide.during('max_over_time', gpu.XID_TIME)} < {STRETCH + 60}",
            lambda labels, _: f"Xid {labels['code']}",
            backdated=True,
        ),
    )
    # A worker that was scaled in is down for a moment, and then has no series.
    before = f"{s.nodes(health.UP)} offset {step}s == 0"
    was_unread = f"{wide.during('min_over_time', health.UP)} == 0"
    left = await spans(
        "", f"{highest(before, WORKER)} unless on ({WORKER}) {s.nodes(health.UP)}", was_unread
    )
    gone: dict[tuple[str, ...], list[FindingSpan]] = defaultdict(list)
    for each in left:
        gone[each.place].append(each)
    faults = (
        e
        for some in found
        for e in some
        if not (is_removal(e) and any(e.touches(g, step) for g in gone[e.place]))
    )
    trimmed = (_trimmed(each, gaps, slack) for each in faults)
    return sorted([*tidy(trimmed, period.start, period.end), *gaps], key=lambda each: each.start)


def unseen(at: float, host: str, gaps: Sequence[FindingSpan], slack: float = 0) -> bool:
    """Prometheus repeats its last sample for five minutes after it stops scraping."""
    return any(gap.host in ("", host) and gap.start + slack < at < gap.end - slack for gap in gaps)


def _trimmed(incident: FindingSpan, gaps: list[FindingSpan], slack: float) -> FindingSpan:
    if incident.detail.startswith("Xid"):
        return replace(incident, end=incident.start, ongoing=False)
    for gap in gaps:
        ends_inside = gap.start < incident.end <= gap.end
        if gap.host in ("", incident.host) and ends_inside and incident.start <= gap.start + slack:
            return replace(incident, end=max(gap.start, incident.start), ongoing=True)
    return incident
