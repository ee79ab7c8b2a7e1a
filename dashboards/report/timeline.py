"""What went wrong and when, and when nothing is known."""

import asyncio
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from statistics import median

from dashboards import fleet
from dashboards.queries import WORKER, Scope, first, highest, total
from dashboards.report.period import Period
from dashboards.report.prometheus import Prometheus, Samples
from exporter.model import State
from exporter.signals import gpu, health, kv
from exporter.signals.declare import Metric


@dataclass(frozen=True)
class Incident:
    start: float
    end: float
    kind: str  # a key of KINDS
    host: str
    subject: str  # a worker, a GPU, or nothing for the whole host
    detail: str = ""
    ongoing: bool = False


SLACK = 15  # seconds after a scrape for which its data stands
KINDS = {
    "start": "start",
    "hang": "hang",
    "stall": "stall",
    "outage": "outage",
    "unreadable": "unreadable spell",
    "transfer": "KV transfer fault",
    "gpu": "GPU fault",
    "gap": "gap in the data",
}


def runs(samples: Samples, longest_pause: float) -> Iterator[Samples]:
    run = samples[:1]
    for before, sample in pairwise(samples):
        if sample[0] - before[0] > longest_pause:
            yield run
            run = []
        run.append(sample)
    yield run


async def coverage(source: Prometheus, s: Scope, period: Period) -> tuple[float, list[Incident]]:
    """For how many seconds any exporter was scraped, and when each one was not."""
    step = 60 if period.is_long else period.fine_step
    # A sample is served for five minutes after its scrape, so its own time is asked for.
    lines = await source.lines(highest(f"timestamp({s.now(health.POLLS)})", "host"), period, step)
    scrapes = {line.labels["host"]: sorted({at for _, at in line.samples}) for line in lines}
    every = sorted({at for times in scrapes.values() for at in times if at > period.start})
    if not every:
        return 0.0, []
    pause = 3 * max([step, *(_usual_pause(times) for times in scrapes.values())])
    blank = _holes(every, period, pause)
    gaps = [Incident(*hole, "gap", "", "", "no exporter was scraped") for hole in blank]
    for host, times in scrapes.items():
        inner = _holes(times, Period(int(times[0]), int(times[-1])), pause)
        own = (
            h for h in inner if not any(h[0] >= a - pause and h[1] <= b + pause for a, b in blank)
        )
        gaps += [Incident(*hole, "gap", host, "", "its exporter was not scraped") for hole in own]
    return period.seconds - sum(end - start for start, end in blank), gaps


def _usual_pause(times: list[float]) -> float:
    return median(b - a for a, b in pairwise(times)) if times[1:] else 0.0


def _holes(times: list[float], period: Period, pause: float) -> list[tuple[float, float]]:
    edges = [period.start, *(at for at in times if at > period.start), period.end]
    return [(start, end) for start, end in pairwise(edges) if end - start > pause]


async def incidents(
    source: Prometheus, s: Scope, period: Period, gaps: list[Incident]
) -> list[Incident]:
    step = period.fine_step

    async def spans(
        kind: str,
        expr: str,
        detail: Callable[[dict[str, str], Samples], str] = lambda *_: "",
        pause: float = step,
        backdated: bool = False,
    ) -> list[Incident]:
        """With `backdated`, the value says how long ago it really began."""
        return [
            Incident(
                start=max(run[0][0] - (run[0][1] if backdated else 0), period.start),
                end=min(run[-1][0] + step, period.end),
                kind=kind,
                host=labels.get("host", ""),
                subject=labels.get("worker") or (f"GPU {labels['gpu']}" if "gpu" in labels else ""),
                detail=detail(labels, run),
                ongoing=run[-1][0] == period.end,
            )
            for labels, samples in await source.lines(expr, period, step)
            for run in runs(samples, pause)
            if not unseen(run[0][0], labels.get("host", ""), gaps)
        ]

    def state(which: State, since: str | None = None) -> str:
        held = fleet.of_model(s, fleet.in_state(s, which))
        if since is None:
            return held
        return first(
            f"{highest(since, WORKER)} and on ({WORKER}) ({held})", f"({held}) * 0", on=WORKER
        )

    def rose(metric: Metric, by: str, **where: str) -> str:
        now = s.now(metric, **where)
        return total(f"{now} - {now} offset {step}s > 0", by)

    def added(noun: str) -> Callable[[dict[str, str], Samples], str]:
        return lambda _, run: f"{noun}: {sum(value for _, value in run):.0f}"

    launched = f"time() - {s.now(health.START_TIME)}"
    xid = f"{s.now(gpu.XID_TIME)} > time() - {4 * step + 60}"
    throttled = f"{s.now(gpu.THROTTLED, reason=fleet.HARMFUL_THROTTLES)} == 1"
    driver = f"{s.now(gpu.NVML_PROBLEM, reason='!no_library')} == 1"
    found = await asyncio.gather(
        spans("start", state(State.STARTING, launched), backdated=True),
        spans("hang", state(State.HUNG, s.now(health.LOOP_SILENCE)), backdated=True),
        spans("stall", state(State.STALLED)),
        spans("outage", state(State.DOWN)),
        spans("unreadable", state(State.UNREADABLE)),
        spans("transfer", rose(kv.TRANSFER_FAILURES, WORKER), added("failed requests"), 300),
        spans("gpu", f"{s.now(gpu.UP)} == 0", lambda *_: "lost"),
        spans(
            "gpu",
            rose(gpu.ECC_ERRORS, fleet.CARD, type="uncorrected"),
            added("uncorrected ECC errors"),
            300,
        ),
        spans(
            "gpu", f"time() - ({xid})", lambda labels, _: f"Xid {labels['code']}", backdated=True
        ),
        spans(
            "gpu", highest(throttled, fleet.CARD), lambda *_: "slowed by heat or power supply", 300
        ),
        spans("gpu", driver, lambda labels, _: f"driver unreadable: {labels['reason']}"),
    )
    # A start that hangs and moves again is backdated to one launch twice: the later part stays.
    merged: dict[tuple[object, ...], Incident] = {}
    for each in (_trimmed(each, gaps) for some in found for each in some):
        merged[each.kind, each.host, each.subject, each.detail, round(each.start)] = each
    return sorted([*merged.values(), *gaps], key=lambda each: each.start)


def unseen(at: float, host: str, gaps: list[Incident]) -> bool:
    """Prometheus repeats its last sample for five minutes after it stops scraping."""
    return any(gap.host in ("", host) and gap.start + SLACK < at < gap.end for gap in gaps)


def _trimmed(incident: Incident, gaps: list[Incident]) -> Incident:
    if incident.detail.startswith("Xid"):
        return replace(incident, end=incident.start, ongoing=False)
    for gap in gaps:
        if gap.host in ("", incident.host) and incident.start < gap.start < incident.end <= gap.end:
            return replace(incident, end=gap.start, ongoing=False, detail="its end was not seen")
    return incident
