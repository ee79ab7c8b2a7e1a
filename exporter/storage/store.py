"""The one store. A poll's figures and events, and all that follows from them, are saved in one
transaction, off the event loop. What cannot be saved waits, and is tried again at the next poll."""

import asyncio
import sqlite3
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from math import inf
from pathlib import Path
from typing import TypeVar

import msgspec

from exporter.config.address import Address
from exporter.config.target import Config
from exporter.signals.causes import Slowdown
from exporter.signals.declare import Group
from exporter.snapshot import Snapshot
from exporter.storage import ageing, migration, reader, restart, writer
from exporter.storage.answer import History, Question
from exporter.storage.batch import Batch
from exporter.storage.database import NAME, Database, NewerFormat, salvage, state_in
from exporter.storage.folder import log, set_aside
from exporter.storage.sampler import Sampler
from exporter.threads import in_thread
from exporter.tracking.memory import Memory

EXPIRE_EVERY = 600.0
# The rest of --storage.size is for the journal of a write, and for evidence.
SHARE_OF_SIZE = 0.8
SIZE_IN_MEMORY = 8 * 2**20
LAST_SAVE = 5.0  # seconds for which a stop waits for the disk
# This empty file exists while the store has the last poll. A full disk still lets it be removed.
UP_TO_DATE = "up-to-date"
T = TypeVar("T")


class StoreError(Exception):
    pass


class Store:
    def __init__(self, folder: Path | None, config: Config, clock: Callable[[], float]) -> None:
        """Without a folder, a short history is kept in memory."""
        self.folder, self.config, self._clock = folder, config, clock
        self.oldest = 0.0  # what ended before this time has expired
        self._size = int(SHARE_OF_SIZE * config.storage_size) if folder else SIZE_IN_MEMORY
        self._db: Database | None = None
        self._waiting, self._turn = Batch(), asyncio.Lock()
        self._saving: asyncio.Task[None] | None = None
        self._marking: asyncio.Task[None] | None = None
        self._expired_at, self._failing, self._migrating = -inf, False, False
        self._is_marked = self._is_latest = bool(folder and (folder / UP_TO_DATE).exists())
        self._found: dict[str, bytes] = {}
        with suppress(StoreError):
            self._guarded(self._load)
        self.memory = restart.usable(self._found.pop(restart.NAME, None), self._is_latest)
        self._remember: Callable[[], Memory] | None = None
        self._sampler = Sampler((), config.fresh)
        self.is_afresh = not self.memory.told
        self._slowdowns: tuple[Slowdown, ...] = ()  # that go on

    def follow(self, remember: Callable[[], Memory], recalled: list[Group]) -> None:
        """`recalled` has the totals that the monitor has made of `memory`."""
        self._remember = remember if self.folder else None
        self._sampler, self.memory = Sampler(recalled, self.config.fresh), Memory()

    def found(self, prefix: str, shape: type[T]) -> list[T]:
        """Once: what the last run had put under the names that begin so."""
        found = decoded(self._found, prefix, shape)
        self._found = {k: data for k, data in self._found.items() if not k.startswith(prefix)}
        return found

    def put(self, name: str, content: object) -> None:
        """All that is put in one turn of the event loop is saved together. None deletes."""
        if self.folder:
            self._waiting.state[name] = None if content is None else msgspec.json.encode(content)
            self._save_soon()

    def take(self, snapshot: Snapshot) -> bool:
        if not self.config.storage_size:
            return True
        self._slowdowns = snapshot.status.slowdowns
        if self._waiting.polls or (
            self._saving and not self._saving.done() and self._turn.locked()
        ):
            self._mark(False)
        self._waiting.add(self._sampler.take(snapshot, self._clock()), snapshot.events)
        if self._remember:
            self._waiting.state[restart.NAME] = restart.encode(self._remember())
        self._save_soon()
        return not self._failing

    async def saved(self, patience: float) -> None:
        """Waits until all that has been given is saved, or has failed to be."""
        if self._saving and not self._saving.done():
            await asyncio.wait([self._saving], timeout=patience)

    async def ask(self, question: Question) -> History:
        await self.saved(1)
        interval, whole_until = self.config.interval, self._sampler.whole_until
        found = await self._use(lambda db: reader.answer(db, question, interval, whole_until))
        for each in self._slowdowns:  # only their earlier pieces are stored
            own = (
                p
                for p in found.slowdowns
                if (p.deployment, p.model) == (each.deployment, each.model)
            )
            rest = replace(each, start=max((each.start, *(piece.end for piece in own))))
            found.slowdowns += [rest] if question.covers(rest) else []
        return found

    async def close(self) -> None:
        self._save_soon()
        await self.saved(LAST_SAVE)
        if self._marking:
            await asyncio.wait([self._marking], timeout=1)

    def _load(self, db: Database) -> None:
        self._found = db.state()
        if self.folder and not self._found:
            self._found, self._is_latest = migration.read(self.folder)
            self._waiting.state |= self._found
            self._waiting.events += migration.lost_ends(db, self._found)
            self._migrating = True

    def _save_soon(self) -> None:
        if self._saving is None or self._saving.done():
            self._saving = asyncio.create_task(self._save())

    async def _save(self) -> None:
        while self._waiting:
            batch, self._waiting = self._waiting, Batch()
            try:
                await self._use(partial(self._write, batch))
            except StoreError as error:
                if not self._failing:
                    log.warning("Nothing can be stored just now, so it is tried again: %s", error)
                self._waiting, self._failing = batch.then(self._waiting), True
                break
            self._failing = False
        self._mark(not self._failing)

    def _write(self, batch: Batch, db: Database) -> None:
        first = [batch.afresh(db.last_poll() / 1000)] if self.is_afresh and batch.polls else []
        due = self._clock() - self._expired_at >= min(EXPIRE_EVERY, self.config.retention / 10)
        with db.transaction():
            db.put(batch.state)
            writer.add(db, batch.polls, [*first, *batch.events])
            if due and batch.polls:
                self.oldest = ageing.expire(db, batch.polls[-1].time, self.config.retention)
                self._expired_at = self._clock()
            ageing.shrink(db, self._size)
        self.is_afresh &= not first
        with suppress(OSError, sqlite3.Error):  # the batch is saved, whatever happens here
            if db.value("PRAGMA page_count") * db.value("PRAGMA page_size") > self._size or due:
                db.sql.executescript("PRAGMA incremental_vacuum")
            for name in migration.OLD_FILES if self._migrating else ():
                (Path(self.folder or "") / name).unlink(missing_ok=True)
            self._migrating = False

    def _mark(self, up_to_date: bool) -> None:
        async def mark(path: Path, before: asyncio.Task[None] | None) -> None:
            await (before or asyncio.sleep(0))
            with suppress(OSError):
                await in_thread(path.touch if up_to_date else path.unlink)

        if self.folder and self._is_marked != up_to_date:
            self._is_marked = up_to_date
            self._marking = asyncio.create_task(mark(self.folder / UP_TO_DATE, self._marking))

    async def _use(self, work: Callable[[Database], T]) -> T:
        """Once it has its turn, it keeps that until the work is done, even if the caller leaves."""

        def done(task: asyncio.Task[T]) -> None:
            self._turn.release()
            if not task.cancelled():
                task.exception()

        await self._turn.acquire()
        task = asyncio.create_task(in_thread(partial(self._guarded, work)))
        task.add_done_callback(done)
        return await asyncio.shield(task)

    def _guarded(self, work: Callable[[Database], T], may_mend: bool = True) -> T:
        path = self.folder and self.folder / NAME
        try:
            self._db = self._db or Database(path)
            return work(self._db)
        except (sqlite3.Error, NewerFormat, ValueError, TypeError, KeyError) as error:
            if self._db and path:
                self._db.sql.close()
                self._db = None
            if path and may_mend and type(error) in (sqlite3.DatabaseError, sqlite3.IntegrityError):
                with suppress(OSError, sqlite3.Error):
                    salvage(set_aside(path, "it is damaged. Whatever can be read is copied"), path)
                return self._guarded(work, may_mend=False)
            raise StoreError(str(error)) from None


def decoded(state: Mapping[str, bytes], prefix: str, shape: type[T]) -> list[T]:
    """What cannot be read is skipped."""
    found = []
    for data in (data for name, data in state.items() if name.startswith(prefix)):
        with suppress(ValueError):
            found.append(msgspec.json.decode(data, type=shape))
    return found


def state_of(folder: Path) -> dict[str, bytes]:
    """What an exporter has put there, for another program to read."""
    return state_in(folder) or migration.read(folder).state


def has_watched(config: Config, folder: Path) -> bool:
    """Whether that folder's exporter watched what this one is to watch."""
    memory = restart.stored(state_of(folder).get(restart.NAME))
    if config.finder:
        found = [w.found_at for w in memory.workers] + [r.metrics for r in memory.routers]
        return any(found) or not found
    watched = {w.key for w in memory.workers} | {Address(*r.api).key for r in memory.routers}
    given = [worker for each in config.deployments for worker in each.workers]
    given += [each.router.api for each in config.deployments if each.router]
    return any(target.address.key in watched for target in given)
