"""Two readers of events: the log, and the recent ones that /api/events serves."""

import logging
from collections import deque

from exporter.monitor.log import log
from exporter.signals.findings import FINDINGS, Severity
from exporter.signals.states import State
from exporter.snapshot import Event, Snapshot
from exporter.words import printable

KEPT_OF_EACH_SEVERITY = 500
_LEVELS = {Severity.ROUTINE: logging.DEBUG, Severity.INFO: logging.INFO}
_UNREAD = (State.DOWN, State.UNREADABLE)


def log_events(snapshot: Snapshot) -> None:
    status = snapshot.status
    failing = {each.worker for each in status.workers if each.problem}
    failing |= {each.router for each in status.routers if each.problem}
    routed = {each.deployment for each in status.routers}
    for event in snapshot.events:
        level = _LEVELS.get(event.severity, logging.WARNING)
        # A call that fails is logged where it is made, once however often it comes and goes.
        fails = event.subject in failing and event.after in (*_UNREAD, State.SILENT)
        if fails or event.subject == FINDINGS["gpu_driver"].subject or event.before in _UNREAD:
            level = logging.DEBUG
        if event.kind == "availability":  # its cause has a line too, and without a router says all
            level = min(level, logging.INFO if event.deployment in routed else logging.DEBUG)
        log.log(level, "%s", printable(event.sentence))


class Journal:
    """Routine events do not push faults out."""

    def __init__(self) -> None:
        self._kept = {severity: deque[Event](maxlen=KEPT_OF_EACH_SEVERITY) for severity in Severity}

    def take(self, snapshot: Snapshot) -> None:
        for event in snapshot.events:
            self._kept[event.severity].append(event)

    def after(self, last_id: int) -> list[Event]:
        events = (event for some in self._kept.values() for event in some if event.id > last_id)
        return sorted(events, key=lambda event: event.id)
