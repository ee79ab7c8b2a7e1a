"""One log line for a fault, however long it lasts and however it comes and goes."""

import logging
from collections.abc import Iterable

from exporter.model import State
from exporter.snapshot import WorkerStatus
from exporter.words import printable

log = logging.getLogger("sglang-exporter")
GOOD_POLLS_TO_END = 12


class Complaints:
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


class StuckWorkers:
    """Logs hangs and stalls from statuses. It is a released name: the monitor logs events."""

    def __init__(self) -> None:
        self._states: dict[str, State] = {}

    def note(self, workers: Iterable[WorkerStatus]) -> None:
        before, self._states = self._states, {}
        for worker in workers:
            name, state = worker.worker, worker.state
            if state in (State.HUNG, State.STALLED):
                self._states[name] = state
                if before.get(name) is not state:
                    log.warning("%s", _line(worker))
            elif name in before and state is State.UNREADABLE:
                self._states[name] = before[name]  # it may still be stuck
            elif name in before:
                log.info("%s", _line(worker))


def _line(worker: WorkerStatus) -> str:
    return printable(f"{worker.worker} is {worker.state}: {worker.reason}")
