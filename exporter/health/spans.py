"""The times for which findings held. The history and the incidents make them from events, and the
report also from Prometheus."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from math import inf

from exporter.health import uncoded
from exporter.health.events import AFRESH, CLOCK, GONE, RENAMED
from exporter.signals.availability import LEVELS
from exporter.signals.findings import FINDINGS, FindingRow
from exporter.snapshot import Event, Finding

# Two findings this close together, in seconds, are of one moment: polls and scrapes differ in time.
SLACK = 20.0
REMOVED_WITHIN = 120.0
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
    unseen: float = 0.0  # it ended in these seconds after `end`, while the exporter was away
    unseen_before: float = 0.0  # it began in these seconds before `start`, for the same reason
    excused: float = 0.0  # seconds for which it had been a planned restart, before `start`
    first_dated: float = field(default=0.0, compare=False)  # its start, before any correction

    def __post_init__(self) -> None:
        object.__setattr__(self, "first_dated", self.first_dated or self.start)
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

    @property
    def key(self) -> str:
        """It stays the same when the span is dated back, the clock is set or the host renamed."""
        return f"{self.kind} {self.deployment} {self.subject} {self.first_dated}"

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

    def interrupt(self, at: float, unseen: float = 0.0) -> None:
        self.ended += [replace(s, end=max(at, s.start), unseen=unseen) for s in self.begun.values()]
        self.begun = {}

    def add(self, event: Event) -> list[FindingSpan]:
        """Returns the spans that have turned out to be no fault."""
        if event.kind == AFRESH:
            self.interrupt(event.began, max(event.time - event.began, 0.0))
        elif event.kind == CLOCK:
            self._shift(event.time - event.began)
        elif event.kind == RENAMED:
            self._rename(event.subject, event.after)
        if event.kind == "availability" and event.after in SERVING:
            self.served.add(event.deployment)
        if event.kind == "restart":  # a supervisor can be quicker than a poll
            died = Finding("outage", event.deployment, event.host, event.subject)
            self.ended.append(
                replace(FindingSpan.of(died, event.began, event.began), unseen=event.unseen)
            )
        topic = "\n".join((event.kind, event.deployment, event.host, event.subject, ""))
        before = {k: self.begun.pop(k) for k in list(self.begun) if f"{k}\n".startswith(topic)}
        findings = uncoded.findings_of_event(event) if event.findings is None else event.findings
        for finding in findings:
            span = FindingSpan.of(finding, event.began, event.began)
            span = replace(span, unseen_before=event.unseen_before)
            if event.kind == "availability" and event.deployment not in self.served:
                span = span.as_finding("opening")
            if not span.row.instant:
                key = f"{topic}{finding.name} {finding.code}"
                self.begun[key] = before.pop(key, span)
            elif finding.began == event.began:
                self.ended.append(span)
        removed: list[FindingSpan] = []
        for old in before.values():
            old = replace(old, end=max(event.began, old.start), unseen=event.unseen)
            was_removed = event.after == GONE and not event.unseen and is_removal(old)
            (removed if was_removed else self.ended).append(old)
        return removed

    def _shift(self, step: float) -> None:
        """What is going on keeps its length, and so moves, with all that led up to it."""

        def moved(span: FindingSpan) -> FindingSpan:
            return replace(span, start=span.start + step, end=span.end + step)

        going_on = [replace(span, end=inf) for span in self.begun.values()]
        for number in reversed(range(len(self.ended))):
            span = self.ended[number]
            if any(_leads_up_to(span, later) for later in going_on):
                going_on.append(span)
                self.ended[number] = moved(span)
        self.begun = {key: moved(span) for key, span in self.begun.items()}

    def _rename(self, old: str, new: str) -> None:
        def moved(span: FindingSpan) -> FindingSpan:
            return replace(span, host=new) if span.host == old else span

        def topic(key: str) -> str:
            kind, deployment, host, *rest = key.split("\n")
            return "\n".join((kind, deployment, new if host == old else host, *rest))

        self.begun = {topic(key): moved(span) for key, span in self.begun.items()}
        self.ended = list(map(moved, self.ended))

    def until(self, end: float) -> list[FindingSpan]:
        return [*self.ended, *(replace(s, end=end, ongoing=True) for s in self.begun.values())]


def _leads_up_to(span: FindingSpan, later: FindingSpan) -> bool:
    related = span.place == later.place or (
        span.deployment == later.deployment and later.kind == "unavailable"
    )
    return related and span.touches(later, 1.0)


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
