"""Spells of trouble. The history makes them from events, and the report also from Prometheus."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from exporter.health.events import GONE, HEALTHY
from exporter.health.gpus import is_instant
from exporter.model import State
from exporter.signals.availability import Level
from exporter.snapshot import Event

KINDS = {  # the gravest first
    "unavailable": "time without service",
    "outage": "outage",
    "router": "dead router",
    "hang": "hang",
    "stall": "stall",
    "gpu": "GPU fault",
    "transfer": "KV transfer fault",
    "unreadable": "unreadable worker",
    "pause": "pause",
    "start": "start",
    "opening": "wait for the first start",
    "gap": "gap in the data",
}
HARMLESS = ("pause", "start", "opening", "gap")
_KIND_OF: dict[tuple[str, str], str] = {
    ("worker", State.DOWN): "outage",
    ("worker", State.HUNG): "hang",
    ("worker", State.STALLED): "stall",
    ("worker", State.UNREADABLE): "unreadable",
    ("worker", State.PAUSED): "pause",
    ("worker", State.STARTING): "start",
    ("router", State.DOWN): "router",
    ("router", State.HUNG): "router",
    ("availability", Level.UNAVAILABLE): "unavailable",
}
# Two findings this close together, in seconds, are of one moment: polls and scrapes differ in time.
SLACK = 20.0
AFRESH = "exporter"  # the kind of a stored event that says that nothing before it was remembered
REMOVED_WITHIN = 120.0
SERVING = (Level.AVAILABLE, Level.DEGRADED)
NEVER_UP = "it was not seen running before"


@dataclass(frozen=True)
class FindingSpan:
    start: float
    end: float
    kind: str  # a key of KINDS
    host: str
    subject: str  # a worker, a router, a GPU, or nothing for a whole host or deployment
    detail: str = ""
    ongoing: bool = False  # when the data ends
    deployment: str = ""

    @property
    def place(self) -> tuple[str, str, str]:
        return self.deployment, self.host, self.subject

    def touches(self, other: "FindingSpan", slack: float = SLACK) -> bool:
        return self.start <= other.end + slack and other.start <= self.end + slack


def is_removal(span: FindingSpan) -> bool:
    """Of a span at whose end its subject was no longer watched, as after scaling in.

    A deployment is no longer watched once the last of its workers on this host has been removed.
    """
    brief = span.end - span.start <= REMOVED_WITHIN
    return brief and span.kind in ("outage", "unreadable", "unavailable")


@dataclass
class SpanLog:
    """Makes spans of events, one by one. It is stored."""

    begun: dict[str, FindingSpan] = field(default_factory=dict)
    ended: list[FindingSpan] = field(default_factory=list)
    served: set[str] = field(default_factory=set)  # the deployments that have been available
    seen_at: float = 0.0

    def interrupt(self, at: float) -> None:
        self.ended += [replace(span, end=max(at, span.start)) for span in self.begun.values()]
        self.begun = {}

    def add(self, event: Event) -> None:
        if event.kind == AFRESH:
            self.interrupt(event.began)
        key = "\n".join((event.kind, event.deployment, event.host, event.subject))
        if old := self.begun.pop(key, None):
            old = replace(old, end=max(event.began, old.start))
            self.ended += [] if event.after == GONE and is_removal(old) else [old]
        kind, detail, subject = _KIND_OF.get((event.kind, event.after)), "", event.subject

        def span(kind: str, detail: str) -> FindingSpan:
            host = event.host if subject else ""
            times = event.began, event.began
            return FindingSpan(*times, kind, host, subject, detail, False, event.deployment)

        if event.kind == "restart":  # a supervisor can be quicker than a poll
            self.ended.append(span("outage", ""))
        elif event.kind == "gpu" and event.after not in (HEALTHY, GONE):
            faults, known = event.after.split(", "), (event.before or "").split(", ")
            self.ended += [span("gpu", f) for f in faults if is_instant(f) and f not in known]
            detail = ", ".join(fault for fault in faults if not is_instant(fault))
            kind = detail and "gpu"
        elif event.kind == "availability":
            if event.after in SERVING:
                self.served.add(event.deployment)
            kind = kind and (kind if event.deployment in self.served else "opening")
            detail, subject = event.evidence, ""
        elif event.before is None and event.after == State.DOWN:
            detail = NEVER_UP
        if kind:
            self.begun[key] = span(kind, detail)

    def until(self, end: float) -> list[FindingSpan]:
        return [*self.ended, *(replace(s, end=end, ongoing=True) for s in self.begun.values())]


def from_events(events: Iterable[Event], served: Iterable[str], end: float) -> list[FindingSpan]:
    """`served` names the deployments that had been available before the first event."""
    spells = SpanLog(served=set(served))
    for event in events:
        spells.add(event)
    return spells.until(end)


def covered(spans: Iterable[FindingSpan]) -> float:
    """Seconds. Time that several spans share counts once."""
    seconds = reached = 0.0
    for span in sorted(spans, key=lambda span: span.start):
        seconds += max(span.end - max(span.start, reached), 0.0)
        reached = max(reached, span.end)
    return seconds


def tidy(spans: Iterable[FindingSpan], start: float, end: float) -> list[FindingSpan]:
    """Says each thing once and for its whole length, within a range."""
    spans = _merged(spans)
    index: dict[tuple[str, ...], list[FindingSpan]] = defaultdict(list)
    for span in spans:
        index[span.kind, span.deployment].append(span)
        index[span.kind, *span.place].append(span)
    spans = _merged(filter(None, (_in_context(span, index) for span in spans)))
    inside = (span for span in spans if span.end >= start and span.start <= end)
    return [
        replace(s, start=max(s.start, start), end=min(s.end, end), ongoing=s.ongoing or s.end > end)
        for s in inside
    ]


def _merged(spans: Iterable[FindingSpan]) -> list[FindingSpan]:
    merged: list[FindingSpan] = []
    last: dict[tuple[str, ...], int] = {}
    for span in sorted(spans, key=lambda span: span.start):
        detail, deployment = (
            span.detail * (span.kind == "gpu"),
            span.deployment * (not span.subject),
        )
        key = (span.kind, span.host, span.subject, detail, deployment)
        if key in last and (old := merged[last[key]]).touches(span, 1.0):
            later = max(old, span, key=lambda each: each.end)
            merged[last[key]] = replace(old, end=later.end, ongoing=later.ongoing)
        else:
            last[key] = len(merged)
            merged.append(span)
    return merged


def _in_context(
    span: FindingSpan, index: Mapping[tuple[str, ...], Sequence[FindingSpan]]
) -> FindingSpan | None:
    """`index` has the spans of each kind, by deployment and by place."""

    def near(kind: str, *where: str) -> Iterator[FindingSpan]:
        return (s for s in index.get((kind, *(where or (span.deployment,))), ()) if s.touches(span))

    if span.kind in ("outage", "router"):
        # A port that is closed before the first start is no fault. A dead worker is out until its
        # restart is over.
        if any(s.start >= span.start - SLACK for s in near("opening")):
            return None if any(near("start")) or not span.ongoing else span
        restart = next((s for s in near("start", *span.place) if s.end >= span.end), None)
        if restart and span.detail == NEVER_UP:
            return None
        return replace(span, end=restart.end, ongoing=restart.ongoing) if restart else span
    if span.kind == "opening":  # unless we began to watch in the middle of a fault
        faulty = any(s.start < span.end for s in (*near("hang"), *near("stall")))
        return replace(span, kind="unavailable") if faulty else span
    if span.kind != "unavailable":
        return span
    if "paused" in span.detail:
        return None
    # Clients fail from the moment of a hang, and not only once it is declared.
    causes = (s for s in (*near("hang"), *near("stall")) if s.start < span.start < s.end + 1)
    return replace(span, start=max((each.start for each in causes), default=span.start))
