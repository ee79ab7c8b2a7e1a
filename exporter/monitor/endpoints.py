"""Which of a worker's endpoints are called, and when."""

from collections.abc import Callable, Container
from functools import partial
from math import inf
from typing import Any

from exporter.config.target import Target
from exporter.health.liveness import USELESS
from exporter.health.state import UNANSWERED
from exporter.model import Answers, Loads, Page, Reason, Setup
from exporter.monitor.source import Calls, PolledSource
from exporter.sources import worker as source

# How long an endpoint that said no is left alone.
RETRY_REFUSED_AFTER = 60.0
LARGEST_KEPT = 2**20
_ROUTINE = {*UNANSWERED, Reason.NOT_FOUND, Reason.NO_METRICS}
_REFUSALS = {Reason.NOT_FOUND, Reason.UNAUTHORIZED}
Then = Callable[[], None]


class Endpoints:
    def __init__(
        self,
        name: str,
        calls: Calls,
        timeout: float,
        page: Then,
        loads: Then,
        info: Then,
        ready: Then,
        long_wait: float = inf,
    ) -> None:
        """Each `Then` runs after a call to that endpoint."""
        self._calls, self._timeout = calls, timeout
        self.page = PolledSource[Page](name, calls, page)
        self.loads = PolledSource[Loads](name, calls, loads, _ROUTINE, long_wait)
        self.info = PolledSource[Setup](name, calls, info, _ROUTINE, long_wait)
        self.ready = PolledSource[bool](name, calls, ready, set(Reason))
        self.keeps_pages = False
        self.pages: dict[str, tuple[float, bytes]] = {}  # the last good ones, for evidence

    def _keep(self, path: str, body: bytes) -> None:
        kept = {path: (self._calls.wall(), body[:LARGEST_KEPT])}
        self.pages = self.pages | kept if self.keeps_pages else {}

    def ask_page(self, target: Target, may_be_empty: bool = False) -> bool:
        """False while the last call is open."""
        read = source.read_follower if may_be_empty else source.read_metrics
        return self.page.start(
            partial(read, self._calls.session, target, self._timeout, self._keep)
        )

    @property
    def answers(self) -> Answers:
        return Answers(self.page.answer, self.loads.answer, self.info.answer, self.ready.answer)

    def ask_aside(self, target: Target, starting: bool, probe: bool = False) -> None:
        """The calls that a poll never waits for. They go only to a worker whose page was read.

        `starting` asks for /ready, which also tells of a pause. `probe` asks for /server_info
        again, to see whether the scheduler loop answers.
        """
        session = self._calls.session
        if self.page.value is None:
            return
        if self._is_due(self.loads, _REFUSALS):
            self.loads.start(partial(source.read_loads, session, target, self._keep))
        if (probe or self.info.value is None) and self._is_due(self.info, USELESS):
            self.info.start(partial(source.read_setup, session, target))
        if starting and self._is_due(self.ready, _REFUSALS):
            self.ready.start(partial(source.read_ready, session, target, self._timeout))

    def _is_due(self, slot: PolledSource[Any], lasting: Container[str]) -> bool:
        if slot.problem is None or slot.problem.reason not in lasting:
            return True
        return self._calls.clock() - (slot.at or 0) >= RETRY_REFUSED_AFTER

    def forget_aside(self) -> None:
        for slot in (self.loads, self.info, self.ready):
            slot.reset()

    def close(self) -> None:
        self.page.reset()
        self.forget_aside()
