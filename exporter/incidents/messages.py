"""What a person is told."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from exporter.health.incidents import happened
from exporter.health.spans import FindingSpan
from exporter.incidents.record import IncidentRecord, stamp
from exporter.signals.availability import Level
from exporter.signals.findings import About, FindingRow
from exporter.snapshot import Status, WorkerStatus
from exporter.words import duration, listed, plural, printable, sentence

LONGEST_LINE = 400
IN_FULL = 3  # of the messages that are sent as one
MOST_TITLES = 300
# Chat services find mentions, links and tags by these signs, so look-alikes take their place.
_HARMLESS = str.maketrans("@<>[]", "\uff20\u2039\u203a\uff3b\uff3d")


class Message(NamedTuple):
    """It is stored until it has been sent."""

    time: float
    kind: str  # Apprise's: info, success, warning or failure
    title: str
    body: str
    topic: str = ""  # a later message on the same one outdates it
    urgent: bool = False  # a new fault, which must not wait for the receiver's budget
    repeat: bool = False  # a flapping service, which can wait for the next message


def _message(status: Status, kind: str, title: str, lines: Sequence[str], link: str) -> Message:
    texts = (f"SGLang on {status.host}: {title}", *filter(None, lines))
    heading, *body = (printable(text)[:LONGEST_LINE].translate(_HARMLESS) for text in texts)
    return Message(status.time, kind, heading, "\n".join([*body, link]))


def _clients(status: Status, deployment: str) -> list[str]:
    levels = [a for a in status.availability if deployment in ("", a.deployment)]
    worst = sorted(levels, key=lambda each: each.level is not Level.UNAVAILABLE)
    return [sentence(f"{each.level.row.sentence}: {each.reason}") for each in worst[:IN_FULL]]


def link_to(record: IncidentRecord, url: str) -> str:
    return f"{url}/?incident={record.id}"


def opened(
    record: IncidentRecord, spans: Sequence[FindingSpan], status: Status, url: str, prefix: str = ""
) -> Message:
    """Tells of these spans of an incident. The first is told in full."""
    incident, first = record.incident, spans[0]
    capture = record.capture_of(first)
    also = replace(incident, cause=first, spans=tuple(spans)).followed
    lines = (
        *_clients(status, incident.deployment),
        f"It began at {stamp(first.start)}. {sentence(record.verdicts.get(first.key, ''))}".strip(),
        f"It had stopped as planned {duration(first.excused)} before, and has not come back."
        if first.excused and not first.row.effect
        else "",
        sentence(incident.absence),
        sentence(f"evidence: {'; '.join(capture.findings[:2])}")
        if capture and capture.findings
        else "",
        sentence(f"also, {also}") if also else "",
        f"What to do: {advice}" if (advice := advice_for([first, *incident.spans], status)) else "",
    )
    kind = "failure" if incident.unavailable_seconds or incident.ongoing else "warning"
    message = _message(status, kind, prefix + happened(first), lines, link_to(record, url))
    return message._replace(topic=record.id, urgent=True)


def advice_for(spans: Iterable[FindingSpan], status: Status) -> str:
    """For the first of their subjects that is still unwell, by how it stands now."""
    holding: dict[tuple[str, str, str], list[FindingRow]] = defaultdict(list)
    for finding in status.findings:
        holding[finding.place] += [finding.row] if finding.row.advice else []
    for span in spans:
        if span.row.instant:  # it needs seeing to, although the moment has passed
            return span.row.advice
        if rows := holding[span.place]:
            return (span.row if span.row in rows else rows[0]).advice
    return ""


def ended(record: IncidentRecord, status: Status, url: str) -> Message:
    incident, watched = record.incident, {worker.key for worker in status.workers}
    watched |= {(router.deployment, router.host, router.router) for router in status.routers}
    cause = incident.cause
    gone = cause.row.about in (About.WORKER, About.ROUTER) and cause.place not in watched
    lines = (
        *_clients(status, incident.deployment),
        f"It lasted {incident.lasted}. {sentence(incident.effect)}",
        f"{cause.subject} has not come back, and is no longer watched." if gone else "",
        sentence(f"also, {incident.followed}") if incident.followed else "",
    )
    # As when the exporter was away for hours, and a new incident has taken over
    unwell = any(each.place == cause.place and each.row.is_fault for each in status.findings)
    unsure = gone or (unwell and not cause.row.instant)
    kind, title = ("warning", "closed") if unsure else ("success", "recovered")
    title += f" after {incident.title}"
    if record.planned:
        kind, title = "info", f"the stop of {cause.subject} was a planned restart"
        return _message(
            status,
            kind,
            title,
            ["It is no incident.", *_clients(status, incident.deployment)],
            f"{url}/",
        )._replace(topic=record.id)
    return _message(status, kind, title, lines, link_to(record, url))._replace(topic=record.id)


def started(starts: Sequence[tuple[WorkerStatus, float]], status: Status, url: str) -> Message:
    """Each worker comes with the seconds that its start took."""
    names = [f"{worker.role or 'worker'} {worker.worker}" for worker, _ in starts]
    who = listed(names) if len(names) <= IN_FULL else plural(len(names), "worker")
    models = sorted({worker.model for worker, _ in starts if worker.model})[:IN_FULL]
    deployments = {worker.deployment for worker, _ in starts}
    longest = duration(max(took for _, took in starts))
    lines = (
        f"The {'longest start' if len(starts) > 1 else 'start'} took {longest}.",
        f"Model: {', '.join(models)}" if models else "",
        *_clients(status, deployments.pop() if len(deployments) == 1 else ""),
    )
    verb = "have" if len(starts) > 1 else "has"
    return _message(status, "success", f"{who} {verb} started", lines, f"{url}/")


def merged(messages: Sequence[Message]) -> Message:
    """Those that had to wait go as one: the faults that still stand first, and then the newest."""
    if len(messages) == 1:
        return messages[0]
    newest = list(reversed(messages))
    latest = {message.topic: message for message in messages}
    standing = [
        m
        for m in newest
        if not m.topic or m is latest[m.topic] or latest[m.topic].kind == "failure"
    ]
    first, *full = sorted(standing, key=lambda message: message.kind != "failure")[:IN_FULL]
    rest = [m for m in newest if not any(m is each for each in (first, *full))]
    parts = [first.body, *(f"At {stamp(m.time)}, {m.title}\n{m.body}" for m in full)]
    parts += ["\n".join(f"At {stamp(m.time)}, {m.title}" for m in rest[:MOST_TITLES])]
    parts += [f"And {len(rest) - MOST_TITLES} more." if len(rest) > MOST_TITLES else ""]
    title = f"{first.title} (and {len(messages) - 1} more)"
    return first._replace(title=title, body="\n\n".join(filter(None, parts)))
