"""What is kept of an incident. It is stored, and is the JSON of /api/incidents."""

import time
from collections.abc import Iterator
from math import inf

from msgspec import Struct

from exporter.health.incidents import Incident, happened
from exporter.health.spans import FindingSpan
from exporter.words import duration, printable, sentence

MOST_LINES = 60


class SavedEvidence(Struct):
    """The evidence of one fault."""

    kind: str
    host: str
    subject: str
    began: float
    folder: str = ""  # inside the incident's own; empty if nothing was saved
    findings: list[str] = []  # the most telling one first
    missing: list[str] = []  # why each piece could not be had, and how to allow it


class IncidentRecord(Struct):
    id: str
    incident: Incident
    title: str = ""
    verdict: str = ""  # what the exporter said when it could tell
    captures: list[SavedEvidence] = []
    told: str = ""  # what people last heard: open, unavailable or over
    told_until: float = 0.0  # its end, as it then stood
    came_back: bool = False
    part_of: str = ""  # the id of the incident that it turned out to belong to
    withdrawn: bool = False  # it turned out to be no fault, as when a worker is scaled in
    planned: bool = False  # that is because it was a planned restart
    advice: str = ""  # for how things stand now; nothing once it is over
    # By the keys of its spans: those that people have heard of, and what was said of each
    told_of: list[str] | None = None  # None in a record of version 0.1.0
    verdicts: dict[str, str] = {}

    @property
    def stands(self) -> bool:
        return not (self.part_of or self.withdrawn)

    def age(self, now: float) -> float:
        """One that a wrong clock has dated far in the future counts as the oldest."""
        return age if (age := now - self.incident.start) > -3600 else inf

    def capture_of(self, span: FindingSpan) -> SavedEvidence | None:
        wanted = span.kind, span.subject, span.first_dated
        return next((c for c in self.captures if (c.kind, c.subject, c.began) == wanted), None)

    @property
    def findings(self) -> list[str]:
        """Those of its first cause come first, and the others name their subject."""
        own = self.incident.cause.subject
        captures = sorted(self.captures, key=lambda capture: capture.subject != own)
        return [
            f if c.subject == own else f"of {c.subject}: {f}" for c in captures for f in c.findings
        ]

    @property
    def has_files(self) -> bool:
        return any(capture.folder for capture in self.captures)


def stamp(moment: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(moment))


def summary(record: IncidentRecord) -> str:
    return "".join(f"{printable(line)}\n" for line in _lines(record))


def _lines(record: IncidentRecord) -> Iterator[str]:
    incident = record.incident
    lasted = duration(incident.end - incident.start)
    yield from (f"Incident {record.id}: {incident.title}", "")
    yield f"It began at {stamp(incident.start)}, and " + (
        f"had not ended {lasted} later." if incident.ongoing else f"lasted {incident.lasted}."
    )
    where = f" on {incident.cause.host}" if incident.cause.host else ""
    yield f"Likely first cause: {incident.title}{where}."
    yield from [sentence(record.verdict)] if record.verdict else ()
    yield f"Effect on clients: {incident.effect}."
    yield from [f"What to do: {record.advice}"] if record.advice else ()
    yield from ("", "What happened")
    for span in incident.spans[:MOST_LINES]:
        length = f", for {duration(span.end - span.start)}" if span.end > span.start else ""
        why = (
            f"; the reason then was: {span.detail}"
            if span == incident.cause and span.kind == "unavailable"
            else ""
        )
        length += " so far" if span.ongoing else ""
        yield f"  {stamp(span.start)}  {happened(span)}{length}{why}"
    if len(incident.spans) > MOST_LINES:
        yield f"  and {len(incident.spans) - MOST_LINES} more"
    for capture in record.captures:
        where = f", in {capture.folder}/" if capture.folder else ""
        yield from ("", f"Evidence of {capture.subject}{where}")
        yield from (f"  {sentence(finding)}" for finding in capture.findings)
        yield from (f"  Not saved: {line.rstrip('.')}." for line in capture.missing)
