"""Decides what people have yet to hear of an incident. Pure."""

from collections.abc import Callable

from exporter.health.incidents import COMES_BACK, TOGETHER
from exporter.health.spans import FindingSpan
from exporter.incidents import messages
from exporter.incidents.messages import Message
from exporter.incidents.record import IncidentRecord
from exporter.snapshot import Status


def news(
    record: IncidentRecord,
    waits: Callable[[FindingSpan], bool],
    status: Status,
    url: str,
    calm: float,
) -> Message | None:
    """Notes in the record what it has told. `waits` holds a span back for now. An incident counts
    as over after `calm` seconds, or after five minutes if it has come back once."""
    incident, told_of = record.incident, set(record.told_of or ())
    untold = [] if record.withdrawn else [s for s in incident.spans if s.key not in told_of]
    held = [span for span in untold if waits(span)]
    # An effect is told together with its cause.
    new = [span for span in untold if span not in held and not (held and span.row.effect)]
    message = None
    if new:
        message = _of_faults(record, new, told_of, status, url)
        record.told_of = [s.key for s in incident.spans if s.key in told_of or s in new]
        lost = any(span.kind == "unavailable" for span in incident.spans if span not in held)
        instant = incident.start == incident.end and not incident.ongoing and not record.told
        record.came_back |= record.told == "over"
        record.told = "over" if instant else "unavailable" if lost else "open"
    elif record.told != "over" and not (held or incident.ongoing):
        quiet = 0.0 if record.withdrawn else COMES_BACK if record.came_back else calm
        if status.time - incident.end >= quiet or status.time < incident.end:
            message = messages.ended(record, status, url) if record.told else None
            record.told = "over"
    record.told_until = incident.end
    return message


def _of_faults(
    record: IncidentRecord, new: list[FindingSpan], told_of: set[str], status: Status, url: str
) -> Message | None:
    incident = record.incident
    new = sorted(new, key=lambda span: (span != incident.cause, span.row.effect))
    old = [span for span in incident.spans if span.key in told_of]
    if record.told in ("", "over"):
        again = any(span.place == new[0].place for span in old)
        return messages.opened(record, new, status, url, "again, " if again else "")
    known = {span.place for span in old}
    if strangers := [span for span in new if span.place not in known and not span.row.effect]:
        return messages.opened(record, strangers, status, url)
    if not (losses := [span for span in new if span.kind == "unavailable"]):
        return None  # as when a hung worker is killed, or its peer stalls
    ends = [span.end for span in old if span.kind == "unavailable"]
    prefix = f"clients have {'again' if ends else 'now'} lost service, after "
    causes = [s for s in incident.spans if not s.row.effect and s.touches(losses[-1])]
    message = messages.opened(record, causes[::-1] or losses, status, url, prefix)
    flaps = bool(ends) and losses[-1].start - max(ends) < TOGETHER
    return message._replace(urgent=not flaps, repeat=flaps)
