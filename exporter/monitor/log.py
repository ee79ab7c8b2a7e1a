"""One log line for a fault, however long it lasts and however it comes and goes."""

import logging

from exporter.words import printable

log = logging.getLogger("sglang-exporter")
GOOD_POLLS_TO_END = 12


class FailureLog:
    def __init__(self, name: str) -> None:
        self._name = printable(name)
        self._open: dict[str, str] = {}
        self._good = 0

    def bad(self, reason: str, detail: str) -> None:
        self._good = 0
        if reason not in self._open:
            self._open[reason] = detail
            log.warning("%s: %s", self._name, detail)

    def good(self) -> None:
        self._good += 1
        if self._open and self._good >= GOOD_POLLS_TO_END:
            ended = "; ".join(self._open.values())
            log.info("%s: well for %d polls, after: %s", self._name, self._good, ended)
            self._open.clear()
