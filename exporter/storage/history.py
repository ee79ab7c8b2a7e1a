"""Feeds the history from the polls, off the event loop. Whatever goes wrong costs only history."""

import asyncio
import sqlite3
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from math import inf
from pathlib import Path
from typing import TypeVar

import msgspec

from exporter.config.target import Config
from exporter.health.spans import AFRESH
from exporter.signals.declare import Group
from exporter.signals.findings import Severity
from exporter.snapshot import Event, Snapshot
from exporter.storage import reader, writer
from exporter.storage.answer import History, Question
from exporter.storage.database import NAME, Database, NewerFormat
from exporter.storage.folder import log, set_aside
from exporter.storage.retention import POLL
from exporter.storage.sampler import SampledPoll, Sampler
from exporter.threads import in_thread

WRITE_EVERY, EXPIRE_EVERY = 50.0, 600.0
MOST_POLLS_WAITING = 60
# The rest of --storage.size is for the journal of a write, for incidents and for a restart.
SHARE_OF_SIZE = 0.8
SIZE_IN_MEMORY = 8 * 2**20
CLOCK_STEP = 30.0  # seconds; the system's clock is never slewed by as much between two polls
T = TypeVar("T")


class HistoryError(Exception):
    pass


class HistoryStore:
    def __init__(
        self,
        folder: Path | None,
        config: Config,
        clock: Callable[[], float],
        recalled: Iterable[Group] | None = None,
    ) -> None:
        """Without a folder, a short history is kept in memory. `recalled` is None if the exporter
        remembers nothing of its last run."""
        self._path, self.config, self._clock = folder and folder / NAME, config, clock
        self._size = int(SHARE_OF_SIZE * config.storage_size) if folder else SIZE_IN_MEMORY
        self._sampler = Sampler(recalled or (), config.interval, config.fresh)
        self._afresh = recalled is None
        self._db: Database | None = None
        self._polls: deque[SampledPoll] = deque(maxlen=MOST_POLLS_WAITING)
        self._events: deque[Event] = deque(maxlen=10_000)
        self._turn = asyncio.Lock()
        self._task: asyncio.Task[None] | None = None
        self._written_at, self._expired_at = clock(), -inf
        self._offset: float | None = None  # of Unix time from our own clock, when we started
        self._leapt_from: float | None = None
        self._said: set[str] = set()
        self._failing = False

    def take(self, snapshot: Snapshot) -> bool:
        now = self._clock()
        self._polls.append(self._sampler.take(snapshot, now))
        self._events += filter(_is_kept, snapshot.events)
        if self._offset is None:
            self._offset = snapshot.status.time - now
        due = now - self._written_at >= WRITE_EVERY or 2 * len(self._polls) >= MOST_POLLS_WAITING
        if due and (self._task is None or self._task.done()):
            self._written_at, self._task = now, asyncio.create_task(self.write())
        return not self._failing

    async def write(self) -> None:
        with suppress(HistoryError):
            await self._use(lambda db: None)

    async def ask(self, question: Question) -> History:
        return await self._use(
            partial(reader.answer, question=question, interval=self.config.interval)
        )

    async def close(self) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self.write(), 2)

    async def _use(self, read: Callable[[Database], T]) -> T:
        """Writes what is waiting, and then reads. It keeps its turn if the caller leaves."""

        async def use() -> T:
            async with self._turn:
                return await in_thread(partial(self._guarded, read))

        task = asyncio.create_task(use())
        task.add_done_callback(lambda done: done.cancelled() or done.exception())
        return await asyncio.shield(task)

    def _guarded(self, read: Callable[[Database], T]) -> T:
        try:
            self._db = db = self._db or Database(self._path)
            self._write(db)
            self._said.discard("write")
            self._failing = False
            return read(db)
        except (sqlite3.Error, NewerFormat, msgspec.DecodeError, KeyError) as error:
            if self._db:  # it has noted ids that were not committed
                self._db.sql.close()
            self._db, self._failing = None, True
            if isinstance(error, sqlite3.OperationalError | NewerFormat):
                self._say("write", f"The history cannot be kept just now: {error}")
            elif self._path:
                with suppress(OSError):
                    set_aside(self._path, "it is damaged")
            raise HistoryError(str(error)) from None

    def _write(self, db: Database) -> None:
        polls, events = list(self._polls), list(self._events)
        if not polls:
            return
        # Retention goes by the slower clock, so that a leap forward does not empty the history.
        steady = self._clock() + (self._offset or 0.0)
        with db.sql:
            last = db.wholes().get(POLL, (0, 0))[1] / 1000
            if self._afresh:
                when = (polls[0].time, last, AFRESH, "", "", "", None, "started", "")
                events.insert(0, Event(0, *when, Severity.ROUTINE, findings=()))
            writer.add(db, self._in_order(db, polls, last, steady), events)
            if self._clock() - self._expired_at >= min(EXPIRE_EVERY, self.config.retention / 10):
                writer.expire(db, min(steady, polls[-1].time), self.config.retention)
                self._expired_at = self._clock()
            writer.shrink(db, self._size)
        db.sql.executescript("PRAGMA incremental_vacuum")
        written = set(map(id, polls))
        while self._polls and id(self._polls[0]) in written:
            self._polls.popleft()
        for _ in range(min(len(events) - self._afresh, len(self._events))):
            self._events.popleft()
        self._afresh = False

    def _in_order(
        self, db: Database, polls: list[SampledPoll], last: float, steady: float
    ) -> list[SampledPoll]:
        kept: list[SampledPoll] = []
        for poll in polls:
            if poll.time > steady + CLOCK_STEP and self._leapt_from is None:
                self._leapt_from = last
                self._say("clock", "The clock has leapt forward, so the history has a gap")
            if poll.time < last and self._leapt_from is not None and poll.time > self._leapt_from:
                writer.forget_after(db, self._leapt_from)  # the leap was the error
                kept = [each for each in kept if each.time <= self._leapt_from]
                last, self._leapt_from = self._leapt_from, None
            if poll.time >= last + 0.002:
                kept.append(poll)
                last = poll.time
            else:
                self._say(
                    "clock", "The clock has gone back, so no history is kept until it catches up"
                )
        return kept

    def _say(self, topic: str, sentence: str) -> None:
        if topic not in self._said:
            self._said.add(topic)
            log.warning(sentence)


def _is_kept(event: Event) -> bool:
    """Of the routine ones, only those that tell a later outage from a first start."""
    return event.severity is not Severity.ROUTINE or event.kind == "availability"
