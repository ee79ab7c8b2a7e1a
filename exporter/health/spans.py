"""The times for which findings held. The history and the incidents make them from events, and the
report also from Prometheus."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from exporter.health import uncoded
from exporter.health.events import GONE
from exporter.signals.availability import LEVELS
from exporter.signals.findings import FINDINGS, FindingRow
from exporter.snapshot import Event, Finding

# Two findings this close together, in seconds, are of one moment: polls and scrapes differ in time.
SLACK = 20.0
AFRESH = "exporter"  # the kind of a stored event that says that nothing before it was remembered
REMOVED_WITHIN = 120.0
_LATE = "declared late"  # among the kinds of an index
SERVING = tuple(level for level, row in LEVELS.items() if row.serves)


@dataclass(frozen=True)
class FindingSpan:
    start: float
    end: float
    kind: str  # of its row
    host: str
    subject: str  # a worker, a router, a GPU, or nothing for a whole host or deployment
    detail: str = ""
    ongoing: bool = False  # when the data ends
    deployment: str = ""
    finding: str = ""  # the name of its row

    def __post_init__(self) -> None:
        if not self.finding:
            object.__setattr__(self, "finding", uncoded.finding_of_span(self.kind, self.detail))
        if self.finding not in FINDINGS:
            raise ValueError(f"there is no finding called {self.finding}")

    @classmethod
    def of(cls, finding: Finding, start: float, end: float, ongoing: bool = False) -> "FindingSpan":
        deployment, host, subject = finding.place
        kind, detail = finding.row.kind, finding.detail
        return cls(start, end, kind, host, subject, detail, ongoing, deployment, finding.name)

    def as_finding(self, name: str) -> "FindingSpan":
        return replace(self, kind=FINDINGS[name].kind, finding=name)

    @property
    def row(self) -> FindingRow:
        return FINDINGS[self.finding]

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
        if event.kind == "availability" and event.after in SERVING:
            self.served.add(event.deployment)
        if event.kind == "restart":  # a supervisor can be quicker than a poll
            died = Finding("outage", event.deployment, event.host, event.subject)
            self.ended.append(FindingSpan.of(died, event.began, event.began))
        topic = "\n".join((event.kind, event.deployment, event.host, event.subject, ""))
        before = {k: self.begun.pop(k) for k in list(self.begun) if f"{k}\n".startswith(topic)}
        findings = uncoded.findings_of_event(event) if event.findings is None else event.findings
        for finding in findings:
            span = FindingSpan.of(finding, event.began, event.began)
            if event.kind == "availability" and event.deployment not in self.served:
                span = span.as_finding("opening")
            if not span.row.instant:
                key = f"{topic}{finding.name} {finding.code}"
                self.begun[key] = before.pop(key, span)
            elif finding.began == event.began:
                self.ended.append(span)
        for old in before.values():
            old = replace(old, end=max(event.began, old.start))
            self.ended += [] if event.after == GONE and is_removal(old) else [old]

    def until(self, end: float) -> list[FindingSpan]:
        return [*self.ended, *(replace(s, end=end, ongoing=True) for s in self.begun.values())]


def from_events(events: Iterable[Event], served: Iterable[str], end: float) -> list[FindingSpan]:
    """`served` names the deployments that had been available before the first event."""
    spells = SpanLog(served=set(served))
    for event in events:
        spells.add(event)
    return spells.until(end)


def time_in(spans: Iterable[FindingSpan]) -> float:
    """Seconds. Time that several spans share counts once."""
    seconds = reached = 0.0
    for span in sorted(spans, key=lambda span: span.start):
        seconds += max(span.end - max(span.start, reached), 0.0)
        reached = max(reached, span.end)
    return seconds


def tidy(spans: Iterable[FindingSpan], start: float, end: float) -> list[FindingSpan]:
    """Says each thing once and for its whole length, within a range."""
    spans = _merged(span for span in spans if not span.row.planned)
    index: dict[tuple[str, ...], list[FindingSpan]] = defaultdict(list)
    for span in spans:
        for kind in (span.kind, _LATE) if span.row.declared_late else (span.kind,):
            index[kind, span.deployment].append(span)
            index[kind, *span.place].append(span)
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
        detail = span.detail if span.kind == "gpu" else ""  # a GPU can have several faults at once
        key = (span.kind, span.host, span.subject, detail, "" if span.subject else span.deployment)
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
        if restart and span.finding == "worker_not_seen":
            return None
        return replace(span, end=restart.end, ongoing=restart.ongoing) if restart else span
    if span.kind == "opening":  # unless we began to watch in the middle of a fault
        faulty = any(s.start < span.end for s in near(_LATE))
        return span.as_finding("unavailable") if faulty else span
    if span.kind != "unavailable":
        return span
    # Clients fail from the moment of a hang, and not only once it is declared.
    causes = (s for s in near(_LATE) if s.start < span.start < s.end + 1)
    return replace(span, start=max((each.start for each in causes), default=span.start))
