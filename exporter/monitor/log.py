"""One log line for a fault, however long it lasts and however it comes and goes."""

import logging

from exporter.health.state import CLOSED, UNANSWERED
from exporter.model import Reason
from exporter.words import printable

log = logging.getLogger("sglang-exporter")
GOOD_POLLS_TO_END = 12
NO_WORKERS = "empty"
# What every server does before its first start, and what it does between a closed port and serving.
# A server that never comes up, or that hangs, gets a warning of its own.
_BEFORE = {*CLOSED, NO_WORKERS, "no_library"}
_WHILE_STARTING = {*UNANSWERED, Reason.NO_METRICS, Reason.HTTP_ERROR}


class FailureLog:
    def __init__(self, name: str) -> None:
        self._name = printable(name)
        self._open: dict[str, str] = {}
        self._good, self._was_well = 0, False

    def bad(self, reason: str, detail: str) -> None:
        self._good = 0
        if reason not in self._open:
            is_expected = reason in _BEFORE and not self._was_well
            is_expected |= reason in _WHILE_STARTING and not self._open.keys().isdisjoint(CLOSED)
            self._open[reason] = detail
            log.log(logging.INFO if is_expected else logging.WARNING, "%s: %s", self._name, detail)

    def good(self) -> None:
        self._good, self._was_well = self._good + 1, True
        if self._open and self._good >= GOOD_POLLS_TO_END:
            ended = "; ".join(self._open.values())
            log.info("%s: well for %d polls, after: %s", self._name, self._good, ended)
            self._open.clear()
