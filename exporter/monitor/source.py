"""Timing and failure handling for every source: one call open, and what last came back."""

import asyncio
import socket
import time
from collections.abc import Awaitable, Callable, Container
from itertools import count
from math import inf
from typing import Generic, TypeVar

from aiohttp import ClientSession

from exporter.config.address import Address
from exporter.model import Answer, Problem, ReadError, Reason
from exporter.monitor.absence import NOTABLE, Absence
from exporter.monitor.log import FailureLog, log
from exporter.words import printable

Clock = Callable[[], float]
T = TypeVar("T")
LONGEST_RETRY = 10.0  # seconds in which we were present


class Calls:
    """What all sources share: the connections, the clock, and the calls begun in this round."""

    def __init__(self, session: ClientSession, clock: Clock, wall: Clock | None) -> None:
        """`clock` cannot be set. `wall` gives Unix time, and is the system's by default."""
        self.session, self.clock, self.wall = session, clock, wall or (lambda: time.time())
        # Beside a made-up clock, the system's would seem to be set at every poll.
        self.can_see_steps = wall is not None or clock is time.monotonic
        self.begun: list[asyncio.Task[None]] = []
        self.absence = Absence()
        self.host = socket.gethostname()  # once, because a series never changes its labels

    def machine(self, address: Address) -> str:
        """The `host` label."""
        return self.host if address.is_local else address.host

    def begin_round(self) -> list[asyncio.Task[None]]:
        self.begun = []
        return self.begun


class PolledSource(Generic[T]):
    def __init__(
        self,
        name: str,
        calls: Calls,
        then: Callable[[], None] | None,
        unlogged: Container[str] = (),
        long_wait: float = inf,
    ) -> None:
        """`then` runs after each call, read or not.

        A call that fails after `long_wait` was cut off, and does not end the wait for an answer.
        """
        self.value: T | None = None  # of the last call, if it succeeded
        self.problem: Problem | None = None
        self.at: float | None = None  # when the last call ended
        self.took, self._number = 0.0, 0
        self.waited = 0.0  # the part of `took` for which the exporter was present
        self._name, self._then, self._unlogged = printable(name), then, unlogged
        self._calls, self._clock = calls, calls.clock
        self._task: asyncio.Task[None] | None = None
        self._asked_at = self._absent = 0.0
        self._long_wait = long_wait
        self.cut_off_since: float | None = None
        self._complaints = FailureLog(name)

    @property
    def _opened_at(self) -> float:
        """A call has not kept us waiting while we were absent."""
        return min(self._asked_at + self._calls.absence.seconds - self._absent, self._clock())

    def pending(self, now: float) -> float | None:
        """For how long a call has been open."""
        return now - self._opened_at if self._task else None

    @property
    def answer(self) -> Answer[T]:
        open_since = self._opened_at if self._task else None
        since = open_since if self.cut_off_since is None else self.cut_off_since
        return Answer(self.value, self.problem, self.at, self.took, since, self._number)

    def start(self, call: Callable[[], Awaitable[T]]) -> bool:
        """Does nothing, and says so, while the last call is open."""
        if self._task:
            return False
        self._asked_at, self._absent = self._clock(), self._calls.absence.seconds
        self._task = asyncio.create_task(self._run(call))
        self._calls.begun.append(self._task)
        return True

    def reset(self) -> None:
        if self._task:
            self._task.cancel()
        self._task = self.value = self.problem = self.at = self.cut_off_since = None

    def fail(self, problem: Problem) -> None:
        self.value, self.problem = None, problem
        if problem.reason not in self._unlogged:
            self._complaints.bad(*problem)

    async def _witnessed(self, call: Callable[[], Awaitable[T]]) -> T:
        """If we were absent during a call, its answer may be old, and its timeout our own fault."""
        absence = self._calls.absence
        for attempt in count():
            before = absence.seconds
            try:
                value = await call()
                if attempt or absence.seconds - before < NOTABLE:
                    break
            except ReadError:
                waited = self._clock() - self._opened_at
                if absence.seconds - before < NOTABLE / 2 or waited >= LONGEST_RETRY:
                    raise
        return value

    async def _run(self, call: Callable[[], Awaitable[T]]) -> None:
        try:
            try:
                self.value, self.problem = await self._witnessed(call), None
            except ReadError as error:
                self.fail(error.problem)
                # Its frames hold the refused body, in a cycle that only a collection would free.
                error.__traceback__ = error.__context__ = None
            self._task, self.at, self._number = None, self._clock(), self._number + 1
            self.took, self.waited = self.at - self._asked_at, self.at - self._opened_at
            cut_off = self.problem and self.waited >= self._long_wait
            self.cut_off_since = (self.cut_off_since or self._opened_at) if cut_off else None
            if self._then:
                self._then()
        except Exception as error:  # a fault of ours costs one source, not the exporter
            self._task, self.at = None, self._clock()
            self.fail(Problem(Reason.INTERNAL, f"the exporter failed with {type(error).__name__}"))
            log.debug("%s", self._name, exc_info=True)
        if self.problem is None:
            self._complaints.good()
