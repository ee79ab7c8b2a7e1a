"""Spells of trouble. The history makes them from events, and the report also from Prometheus."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from exporter.analysis.events import GONE, HEALTHY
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


@dataclass(frozen=True)
class Span:
    start: float
    end: float
    kind: str  # a key of KINDS
    host: str
    subject: str  # a worker, a router, a GPU, or nothing for a whole host or deployment
    detail: str = ""
    ongoing: bool = False  # when the data ends
    deployment: str = ""

    def touches(self, other: "Span", slack: float = SLACK) -> bool:
        return self.start <= other.end + slack and other.start <= self.end + slack


def from_events(events: Iterable[Event], served: Iterable[str], end: float) -> list[Span]:
    """`served` names the deployments that had been available before the first event."""
    spans: list[Span] = []
    begun: dict[tuple[str, ...], Span] = {}
    served = set(served)
    for event in events:
        if event.kind == AFRESH:
            spans += [replace(span, end=max(event.began, span.start)) for span in begun.values()]
            begun = {}
        key = (event.kind, event.deployment, event.host, event.subject)
        if old := begun.pop(key, None):
            spans.append(replace(old, end=max(event.began, old.start)))
        kind, detail, subject = _KIND_OF.get((event.kind, event.after)), "", event.subject
        if event.kind == "gpu" and event.after not in (HEALTHY, GONE):
            kind, detail = "gpu", event.after
        elif event.kind == "availability":
            if event.after in (Level.AVAILABLE, Level.DEGRADED):
                served.add(event.deployment)
            kind = kind and (kind if event.deployment in served else "opening")
            detail, subject = event.evidence, ""
        if kind:
            host = event.host if subject else ""
            begun[key] = Span(
                event.began, end, kind, host, subject, detail, False, event.deployment
            )
    return [*spans, *(replace(span, ongoing=True) for span in begun.values())]


def tidy(spans: Iterable[Span], start: float, end: float) -> list[Span]:
    """Says each thing once and for its whole length, within a range."""
    spans = _merged(spans)
    spans = _merged(filter(None, (_in_context(span, spans) for span in spans)))
    inside = (span for span in spans if span.end >= start and span.start <= end)
    return [
        replace(s, start=max(s.start, start), end=min(s.end, end), ongoing=s.ongoing or s.end > end)
        for s in inside
    ]


def _merged(spans: Iterable[Span]) -> list[Span]:
    merged: list[Span] = []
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


def _in_context(span: Span, spans: Sequence[Span]) -> Span | None:
    if span.kind not in ("outage", "router", "unavailable", "opening"):
        return span
    near = [s for s in spans if s.touches(span) and s.deployment == span.deployment]
    kinds = {each.kind for each in near}
    if span.kind in ("outage", "router"):
        # A port that is closed before the first start is no fault. A dead worker is out until its
        # restart is over.
        if any(s.kind == "opening" and s.start >= span.start - SLACK for s in near):
            return None if "start" in kinds or not span.ongoing else span
        starts = (s for s in near if s.kind == "start" and s.subject == span.subject)
        restart = next((s for s in starts if s.host == span.host and s.end > span.end), span)
        return replace(span, end=restart.end, ongoing=restart.ongoing)
    if span.kind == "opening":  # unless we began to watch in the middle of a fault
        return replace(span, kind="unavailable") if kinds & {"hang", "stall"} else span
    if "paused" in span.detail:
        return None
    # Clients fail from the moment of a hang, and not only once it is declared.
    causes = (s for s in near if s.kind in ("hang", "stall") and s.start < span.start < s.end + 1)
    return replace(span, start=max((each.start for each in causes), default=span.start))
