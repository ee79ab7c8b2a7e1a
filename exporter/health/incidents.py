"""Groups spans into incidents. The page, the command and the report all use this."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import chain

from exporter.health.spans import SLACK, FindingSpan, time_in
from exporter.signals.findings import FINDINGS
from exporter.words import duration, listed, plural

# Seconds. Faults that begin this close together have one cause.
TOGETHER = 120.0
# A fault that comes back within this time has not been mended.
COMES_BACK = 300.0
_KINDS = {row.kind for row in FINDINGS.values()}


@dataclass(frozen=True)
class Incident:
    """It is stored, and is part of the JSON of /api/incidents and of the report."""

    start: float
    end: float
    ongoing: bool
    cause: FindingSpan  # the likely first one
    spans: tuple[FindingSpan, ...]
    unavailable_seconds: float

    @property
    def deployment(self) -> str:
        return max(span.deployment for span in self.spans)

    @property
    def title(self) -> str:
        return happened(self.cause)

    @property
    def followed(self) -> str:
        """What else happened, or nothing."""
        others = {
            happened(span): None
            for span in self.spans
            if span.kind != "unavailable" and happened(span) != self.title
        }
        more = [plural(len(others) - 3, "more fault")] if len(others) > 3 else []
        return listed([*list(others)[:3], *more]) if others else ""

    @property
    def unseen(self) -> float:
        """For how long after `end` it may have gone on, while the exporter was away."""
        return max(span.unseen for span in self.spans if span.end >= self.end - 1)

    @property
    def absence(self) -> str:
        """Why its length is only a lower bound, or nothing."""
        before = max(span.unseen_before for span in self.spans if span.start <= self.start + 1)
        after = "after it was last seen" if self.end > self.start else "when it happened"
        ends = (("when it began", before), (after, self.unseen))
        parts = [f"for {duration(seconds)} {when}" for when, seconds in ends if seconds]
        return f"the exporter was away {listed(parts)}" if parts else ""

    @property
    def lasted(self) -> str:
        """As in "it lasted ..."."""
        length = duration(self.end - self.start)
        return f"at least {length}: {self.absence}" if self.absence else length

    @property
    def effect(self) -> str:
        return self.effect_in(duration)

    def effect_in(self, words_for: Callable[[float], str]) -> str:
        if closed := [span for span in self.spans if span.kind == "unavailable"]:
            least = "at least " if any(span.unseen or span.unseen_before for span in closed) else ""
            said = f"clients could not be served for {least}{words_for(self.unavailable_seconds)}"
            planned = sum(span.excused for span in closed)
            return f"{said}, after {words_for(planned)} in a planned restart" if planned else said
        return "no time without service was seen"


def happened(span: FindingSpan) -> str:
    return span.row.title.format(
        subject=span.subject, detail=span.detail, deployment=span.deployment, host=span.host
    )


@dataclass
class _Story:
    spans: list[FindingSpan] = field(default_factory=list)
    ends: dict[tuple[str, ...], float] = field(default_factory=dict)  # of each kind and subject
    deployments: set[str] = field(default_factory=set)
    hosts: set[str] = field(default_factory=set)
    faulty_hosts: set[str] = field(default_factory=set)  # with a fault of a GPU or of their own
    end: float = 0.0

    def add(self, span: FindingSpan) -> None:
        self.spans.append(span)
        self.ends[span.kind, *span.place] = span.end
        self.deployments |= {span.deployment} - {""}
        (self.faulty_hosts if not span.deployment else self.hosts).add(span.host)
        self.end = max(self.end, span.end)

    def explains(self, span: FindingSpan) -> bool:
        soon = span.start - self.spans[-1].start <= TOGETHER
        if span.host in self.faulty_hosts or (not span.deployment and span.host in self.hosts):
            return soon or self._goes_on(span)
        return span.deployment in self.deployments and (
            self._goes_on(span) or (soon and span.start <= self.end)
        )

    def has_had(self, span: FindingSpan) -> bool:
        return span.start - self.ends.get((span.kind, *span.place), -1e9) <= COMES_BACK

    def _goes_on(self, span: FindingSpan) -> bool:
        """As when a hung worker is killed, or the other role runs out of work that can move."""
        if span.row.effect:
            return span.deployment in self.deployments and span.start <= self.end
        return any(span.start <= self.ends.get((k, *span.place), -1e9) + 1 for k in _KINDS)


def group(spans: Iterable[FindingSpan]) -> list[Incident]:
    """`spans` are tidy. The oldest incident is first."""
    stories: list[_Story] = []
    current: list[_Story] = []
    # An effect can be seen a poll or a scrape before its cause.
    for span in sorted(
        filter(_counts, spans), key=lambda s: s.start + (SLACK if s.row.effect else 0)
    ):
        current = [story for story in current if span.start - story.end <= COMES_BACK + SLACK]
        older = [story for story in current if story.spans[0].start <= span.end]
        older.sort(key=lambda story: -story.spans[-1].start)
        caused, again = (
            (s for s in older if s.explains(span)),
            (s for s in older if s.has_had(span)),
        )
        near = chain(caused, again) if span.row.effect else chain(again, caused)
        if (story := next(near, None)) is None:
            stories.append(story := _Story())
            current.append(story)
        story.add(span)
    return [_incident(story.spans) for story in stories]


def _counts(span: FindingSpan) -> bool:
    after = span.row.incident_after
    return after is not None and span.end - span.start >= after


def _incident(spans: list[FindingSpan]) -> Incident:
    spans = sorted(spans, key=lambda span: span.start)
    # A GPU's fault shows a moment after the death that it causes.
    cause = min(spans, key=lambda s: (s.row.effect, s.start - (0 if s.deployment else SLACK)))
    closed = time_in(span for span in spans if span.kind == "unavailable")
    end, ongoing = max(span.end for span in spans), any(span.ongoing for span in spans)
    return Incident(spans[0].start, end, ongoing, cause, tuple(spans), closed)
