"""What a person is told."""

from collections.abc import Sequence
from typing import NamedTuple

from exporter.incidents.record import IncidentRecord, stamp
from exporter.signals.availability import Level
from exporter.signals.findings import About
from exporter.snapshot import Status, WorkerStatus
from exporter.words import duration, listed, plural, printable, sentence

LONGEST_LINE = 400
IN_FULL = 3  # of the messages that are sent as one
# Chat services find mentions, links and tags by these signs, so look-alikes take their place.
_HARMLESS = str.maketrans("@<>[]", "\uff20\u2039\u203a\uff3b\uff3d")


class Message(NamedTuple):
    """It is stored until it has been sent."""

    time: float
    kind: str  # Apprise's: info, success, warning or failure
    title: str
    body: str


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


def opened(record: IncidentRecord, status: Status, url: str, prefix: str = "") -> Message:
    incident = record.incident
    findings = [finding for capture in record.captures for finding in capture.findings]
    lines = (
        *_clients(status, incident.deployment),
        f"It began at {stamp(incident.start)}. {sentence(record.verdict)}".strip(),
        sentence(f"evidence: {'; '.join(findings[:2])}") if findings else "",
        sentence(f"also, {incident.followed}") if incident.followed else "",
        f"What to do: {incident.cause.row.advice}",
    )
    kind = "failure" if incident.unavailable_seconds or incident.ongoing else "warning"
    return _message(status, kind, prefix + incident.title, lines, link_to(record, url))


def ended(record: IncidentRecord, status: Status, url: str) -> Message:
    incident, watched = record.incident, {worker.key for worker in status.workers}
    watched |= {(router.deployment, router.host, router.router) for router in status.routers}
    cause = incident.cause
    gone = cause.row.about in (About.WORKER, About.ROUTER) and cause.place not in watched
    lines = (
        *_clients(status, incident.deployment),
        f"It lasted {duration(incident.end - incident.start)}, and {incident.effect}.",
        f"{cause.subject} has not come back, and is no longer watched." if gone else "",
        sentence(f"also, {incident.followed}") if incident.followed else "",
    )
    title = f"{'closed' if gone else 'recovered'} after {incident.title}"
    return _message(status, "warning" if gone else "success", title, lines, link_to(record, url))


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
    """Those that had to wait go as one, with the newest first."""
    if len(messages) == 1:
        return messages[0]
    newest, *older = reversed(messages)
    parts = [newest.body]
    parts += [f"At {stamp(m.time)}, {m.title}\n{m.body}" for m in older[: IN_FULL - 1]]
    parts += ["\n".join(f"At {stamp(m.time)}, {m.title}" for m in older[IN_FULL - 1 :])]
    title = f"{newest.title} (and {len(older)} earlier)"
    return newest._replace(title=title, body="\n\n".join(filter(None, parts)))
