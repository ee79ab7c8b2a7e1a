"""Follows events into incidents, and keeps each one's id as it grows. Pure."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from time import gmtime, strftime

from exporter.health.incidents import COMES_BACK, Incident, group
from exporter.health.spans import SLACK, FindingSpan, SpanLog, tidy
from exporter.incidents.record import IncidentRecord
from exporter.snapshot import Event

MOST_SPANS = 5000


class IncidentTracker:
    def __init__(self, span_log: SpanLog, records: Iterable[IncidentRecord]) -> None:
        self.span_log = span_log
        self.records = {record.id: record for record in records}
        self.current = [record for record in self.records.values() if not record.part_of]

    def update(self, events: Sequence[Event], now: float) -> list[IncidentRecord]:
        """Gives the incidents that may still change."""
        for event in events:
            self.span_log.add(event)
        incidents = group(tidy(self.span_log.until(now), 0, now))
        unmatched, self.current = self.current, []
        for incident in incidents:
            places = _by_place(incident.spans)
            same = [r for r in unmatched if any(_among(s, places) for s in r.incident.spans)]
            record = same[0] if same else self._new(incident)
            for other in same[1:]:
                other.part_of, other.told = record.id, "over"
            unmatched = [each for each in unmatched if not any(each is r for r in same)]
            record.incident, record.title = incident, incident.title
            self.current.append(record)
        for record in unmatched:  # what it rested on has turned out to be no fault
            record.withdrawn |= record.incident.ongoing
            record.incident = replace(record.incident, ongoing=False)
        self.current += [record for record in unmatched if record.told != "over"]
        self._forget(now)
        return self.current

    def _new(self, incident: Incident) -> IncidentRecord:
        name = strftime("%Y%m%d-%H%M%S", gmtime(incident.start))
        names = (f"{name}-{n}" if n > 1 else name for n in range(1, len(self.records) + 2))
        record = IncidentRecord(next(each for each in names if each not in self.records), incident)
        self.records[record.id] = record
        return record

    def _forget(self, now: float) -> None:
        """An incident that has been over for long can no longer change, so its spans may go."""
        since = now - COMES_BACK - 2 * SLACK
        self.current = [r for r in self.current if r.incident.end >= since or r.told != "over"]
        needed = _by_place(span for record in self.current for span in record.incident.spans)
        kept = [span for span in self.span_log.ended if span.end >= since or _among(span, needed)]
        self.span_log.ended = kept[-MOST_SPANS:]


def _by_place(spans: Iterable[FindingSpan]) -> dict[tuple[str, ...], list[FindingSpan]]:
    places: dict[tuple[str, ...], list[FindingSpan]] = {}
    for span in spans:
        places.setdefault(span.place, []).append(span)
    return places


def _among(span: FindingSpan, places: dict[tuple[str, ...], list[FindingSpan]]) -> bool:
    return any(span.touches(other, 0) for other in reversed(places.get(span.place, ())))
