"""Which of a worker's endpoints are called, and when."""

from collections.abc import Callable, Container
from functools import partial
from math import inf
from typing import Any

from exporter.config.target import Config, Target
from exporter.health.liveness import USELESS
from exporter.health.state import UNANSWERED
from exporter.model import Answers, Loads, Page, Reason, Setup
from exporter.monitor.source import Calls, PolledSource
from exporter.sources import worker as source
from exporter.tracking.tracker import Questions

# How long an endpoint that said no is left alone.
RETRY_REFUSED_AFTER = 60.0
LARGEST_KEPT = 2**20
_ROUTINE = {*UNANSWERED, Reason.NOT_FOUND, Reason.NO_METRICS}
_REFUSALS = {Reason.NOT_FOUND, Reason.UNAUTHORIZED}


class Endpoints:
    def __init__(self, name: str, calls: Calls, config: Config, then: Callable[[], None]) -> None:
        """`then` runs after each call for the page."""
        self._calls, self._timeout = calls, config.timeout
        self.page = PolledSource[Page](name, calls, then)
        self.loads = PolledSource[Loads](name, calls, None, _ROUTINE, config.fresh)
        self.info = PolledSource[Setup](name, calls, None, _ROUTINE, config.fresh)
        self.ready = PolledSource[bool](name, calls, None, set(Reason))
        self.keeps_pages = False
        self.pages: dict[str, tuple[float, bytes]] = {}  # the last good ones, for evidence

    def _keep(self, path: str, body: bytes) -> None:
        kept = {path: (self._calls.wall(), body[:LARGEST_KEPT])}
        self.pages = self.pages | kept if self.keeps_pages else {}

    def ask_page(self, target: Target, may_be_empty: bool) -> bool:
        """False while the last call is open."""
        read = source.read_follower if may_be_empty else source.read_metrics
        return self.page.start(
            partial(read, self._calls.session, target, self._timeout, self._keep)
        )

    @property
    def answers(self) -> Answers:
        return Answers(self.page.answer, self.loads.answer, self.info.answer, self.ready.answer)

    def ask_aside(self, target: Target, questions: Questions) -> None:
        """The calls that a poll never waits for. They go only to a worker whose page was read."""
        session = self._calls.session
        if self.page.value is None:
            return
        if self._is_due(self.loads, _REFUSALS):
            self.loads.start(partial(source.read_loads, session, target, self._keep))
        if (questions.probe or self.info.value is None) and self._is_due(self.info, USELESS):
            self.info.start(partial(source.read_setup, session, target))
        if questions.ready and self._is_due(self.ready, _REFUSALS):
            self.ready.start(partial(source.read_ready, session, target, self._timeout))

    def _is_due(self, call: PolledSource[Any], lasting: Container[str]) -> bool:
        if call.problem is None or call.problem.reason not in lasting:
            return True
        return self._calls.clock() - (call.at or 0) >= RETRY_REFUSED_AFTER

    def forget_aside(self, before: float) -> None:
        """Drops the calls and the answers that were meant for an earlier process."""
        for each in (self.loads, self.info, self.ready):
            if each.answer.predates(before):
                each.reset()

    def close(self) -> None:
        self.page.reset()
        self.forget_aside(inf)
