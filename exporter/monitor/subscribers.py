"""Hands each snapshot to those who want it. One that fails costs no poll."""

from collections.abc import Callable

from exporter.monitor.log import FailureLog, log
from exporter.monitor.source import Clock
from exporter.signals import health
from exporter.signals.declare import Points
from exporter.snapshot import Snapshot

Take = Callable[[Snapshot], object]


class Subscribers:
    def __init__(self, clock: Clock) -> None:
        self.points: Points = {}  # how each one fared with the last snapshot
        self._clock = clock
        self._all: dict[Take, tuple[str, FailureLog]] = {}

    def add(self, take: Take, name: str) -> None:
        name = name or f"subscriber_{len(self._all) + 1}"
        self._all.setdefault(take, (name, FailureLog("the exporter")))

    def hand_out(self, snapshot: Snapshot) -> None:
        for take, (name, failures) in self._all.items():
            began = self._clock()
            try:
                well = take(snapshot) is not False
                failures.good()
            except Exception as error:
                well = False
                failures.bad("failed", f"a reader of events failed with {type(error).__name__}")
                log.debug("%s", name, exc_info=True)
            self.points[health.SUBSCRIBER_SUCCESS, (name,)] = float(well)
            self.points[health.SUBSCRIBER_DURATION, (name,)] = round(self._clock() - began, 6)
