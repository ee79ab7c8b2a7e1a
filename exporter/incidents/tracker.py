"""Follows events into incidents, and keeps each one's id as it grows. Pure."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from math import inf
from time import gmtime, strftime

from exporter.health.incidents import COMES_BACK, Incident, group
from exporter.health.spans import SLACK, FindingSpan, SpanLog
from exporter.health.tidying import PLANNED, tidy
from exporter.incidents.record import IncidentRecord
from exporter.snapshot import Event

MOST_SPANS = 5000


class IncidentTracker:
    def __init__(self, span_log: SpanLog, records: Iterable[IncidentRecord]) -> None:
        self.span_log = span_log
        self.records = {record.id: record for record in records}
        logged = span_log.until(span_log.seen_at)
        for record in (each for each in self.records.values() if each.told_of is None):
            spans = record.incident.spans if record.told else ()
            record.told_of = [span.key for span in (*spans, *filter(_matcher(spans), logged))]
        self.current = [record for record in self.records.values() if record.stands]
        self.absorbed: list[IncidentRecord] = []  # became part of another at the last update

    def update(self, events: Sequence[Event], now: float) -> list[IncidentRecord]:
        """Gives the incidents that may still change."""
        removed = [span for event in events for span in self.span_log.add(event)]
        spans = self.span_log.until(now)
        incidents = group(tidy(spans, -inf, inf))
        unmatched, self.current, self.absorbed = self.current, [], []
        for incident in incidents:
            is_among = _matcher(incident.spans)
            same = [r for r in unmatched if any(map(is_among, r.incident.spans))]
            record = same[0] if same else self._new(incident)
            self.absorbed += same[1:]
            for other in same[1:]:
                other.part_of, other.told = record.id, "over"
                record.told_of = sorted({*(record.told_of or ()), *(other.told_of or ())})
            unmatched = [each for each in unmatched if not any(each is r for r in same)]
            record.incident, record.title = incident, incident.title
            self.current.append(record)
        known = {span.key for span in (*spans, *removed)}
        plans = {span.place for span in spans if span.kind == PLANNED}
        for record in unmatched:
            if any(span.key in known for span in record.incident.spans):  # but is no longer a fault
                record.withdrawn = True
                record.planned = record.incident.cause.place in plans
            record.incident = replace(record.incident, ongoing=False)
        self.current += [r for r in unmatched if r.told != "over" or r.withdrawn]
        self._forget(now)
        return self.current

    def _new(self, incident: Incident) -> IncidentRecord:
        name = strftime("%Y%m%d-%H%M%S", gmtime(incident.start))
        names = (f"{name}-{n}" if n > 1 else name for n in range(1, len(self.records) + 2))
        record = IncidentRecord(
            next(n for n in names if n not in self.records), incident, told_of=[]
        )
        self.records[record.id] = record
        return record

    def _forget(self, now: float) -> None:
        """An incident that has been over for long can no longer change, so its spans may go."""
        since = now - COMES_BACK - 2 * SLACK
        self.current = [r for r in self.current if r.incident.end >= since or r.told != "over"]
        is_needed = _matcher(span for record in self.current for span in record.incident.spans)
        kept = [span for span in self.span_log.ended if span.end >= since or is_needed(span)]
        # Without its plan, what is left of a planned restart would be a fault.
        left = [*kept, *(replace(span, end=now) for span in self.span_log.begun.values())]
        plans = [span for span in self.span_log.ended if span.kind == PLANNED and span not in kept]
        kept += [
            plan
            for plan in plans
            if any(plan.touches(s) for s in left if s.row.effect or s.place == plan.place)
        ]
        self.span_log.ended = sorted(kept, key=lambda span: span.end)[-MOST_SPANS:]

    def drop(self, record: IncidentRecord) -> None:
        del self.records[record.id]
        self.current = [each for each in self.current if each is not record]


def _matcher(spans: Iterable[FindingSpan]) -> Callable[[FindingSpan], bool]:
    """Whether a span is one of these, or overlaps one at the same place."""
    keys, places = set(), defaultdict(list)
    for span in spans:
        keys.add(span.key)
        places[span.place].append(span)
    return lambda span: (
        span.key in keys
        or any(span.touches(other, 0) for other in reversed(places.get(span.place, ())))
    )
