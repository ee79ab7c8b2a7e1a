"""The loop itself. It polls whether or not anybody scrapes, and judges once a poll."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

from aiohttp import ClientSession

from exporter.config.target import Config, Router, Target
from exporter.health.planned import Maintenance
from exporter.health.starts import Starts
from exporter.model import Host, Problem, Reason
from exporter.monitor import discovery
from exporter.monitor.absence import NOTABLE
from exporter.monitor.cadence import Cadence
from exporter.monitor.fleet import Fleet
from exporter.monitor.journal import Journal, log_events
from exporter.monitor.log import log
from exporter.monitor.publish import SnapshotMaker
from exporter.monitor.source import Calls, Clock, PolledSource
from exporter.monitor.subscribers import Subscribers, Take
from exporter.signals import health
from exporter.signals.declare import Group, Points
from exporter.signals.gpu import Gpu
from exporter.snapshot import Event, Snapshot
from exporter.sources.nvml.driver import Driver
from exporter.sources.processes import Scanner
from exporter.threads import in_thread
from exporter.tracking.judgement import series_of
from exporter.tracking.memory import Memory
from exporter.words import duration

LONGEST_WAIT = 1.0
AT_ONCE = 3  # workers asked or observed in one turn of the event loop
_SCAN_STUCK = Problem(Reason.TIMEOUT, "reading /proc does not return")
_SWEEP_STUCK = Problem(Reason.TIMEOUT, "a call to the NVIDIA driver does not return")


class Monitor:
    def __init__(
        self,
        config: Config,
        session: ClientSession,
        clock: Clock = time.monotonic,
        scan: Callable[[], Host] | None = None,
        sweep: Callable[[], tuple[Gpu, ...]] | None = None,
        memory: Memory | None = None,
        wall: Clock | None = None,
        starts: Starts | None = None,
        maintenance: Callable[[], Maintenance | None] | None = None,
    ) -> None:
        """`memory` is what `remember` gave before the exporter restarted."""
        memory = memory or Memory()
        self._config, self._clock = config, clock
        key = config.finder.access.key if config.finder else None
        self._scan, self._sweep = scan or Scanner(key=key).scan, sweep or Driver().sweep
        self._calls = Calls(session, clock, wall)
        self._fleet = Fleet(config, self._calls, memory, starts or Starts())
        self._host = PolledSource[Host]("processes", self._calls, self._took_host)
        self._gpus = PolledSource[tuple[Gpu, ...]]("no GPU metrics", self._calls, self._took_gpus)
        self._read_window = maintenance
        self._window = PolledSource[Maintenance | None]("maintenance", self._calls, None)
        self._cadence = Cadence(config.interval, clock())
        self._moved = asyncio.Event()
        self._round: asyncio.Task[None] | None = None
        self._round_began = asyncio.Event()
        self._crowded = False  # the last round was all work, for longer than a scrape would wait
        self._said_nothing_found = False
        self._maker = SnapshotMaker(
            config, self._calls, self._fleet, self._host, self._gpus, memory
        )
        self._judging = asyncio.Lock()  # rounds can overlap
        self._journal, self._subscribers = Journal(), Subscribers(clock)
        self.subscribe(log_events, "log")
        self.subscribe(self._journal.take, "events")
        self._snapshot = Snapshot((), self._maker.empty(None, self._calls.wall()))
        self._judged_at = clock()
        self.ready = False

    def subscribe(self, take: Take, name: str = "") -> None:
        """`take` gets each new snapshot on the event loop, so it must not block. It returns False
        while the work that it leaves to the background is failing."""
        self._subscribers.add(take, name)

    async def run(self) -> None:
        try:
            while True:
                while (lead := self._cadence.due - self._clock()) > 0:
                    self._moved.clear()
                    with suppress(TimeoutError):
                        await asyncio.wait_for(self._moved.wait(), lead)
                self._cadence.polled(self._clock())
                self._round = asyncio.create_task(self.poll())
                self._round_began.set()
                self._round_began.clear()
                if self._crowded or not self.ready:
                    await asyncio.wait([self._round])
        finally:
            self.close()

    async def poll(self, patience: float = LONGEST_WAIT) -> None:
        """One round. It returns when all has been read, or after `patience`; slow calls go on."""
        absence = self._calls.absence
        if self._clock is time.monotonic:  # on any other clock, real seconds mean nothing
            absence.start()
        before, began = absence.seconds, self._clock()
        await self._ask(patience)
        if absence.seconds - before >= NOTABLE:  # what was read before that is old
            await self._ask(patience)
        async with self._judging:
            await self._publish(began)
        self.ready = True

    async def _ask(self, patience: float) -> None:
        if (self._host.pending(self._clock()) or 0) >= self._config.timeout:
            self._host.fail(_SCAN_STUCK)
        if (self._gpus.pending(self._clock()) or 0) >= self._config.timeout:
            self._sweep_is_stuck()
        calls, began = self._calls.begin_round(), self._clock()
        self._host.start(lambda: in_thread(self._scan))
        # Processes first, or a starting worker's closed port would read as down.
        if calls and not self.ready:
            await asyncio.wait(calls, timeout=patience / 2)
        self._gpus.start(lambda: in_thread(self._sweep))
        if self._read_window:
            self._window.start(partial(in_thread, self._read_window))
        # Asked all at once, a large fleet's answers would hold the event loop for seconds.
        for number, _ in enumerate(self._fleet.asking(), 1):
            if number % AT_ONCE == 0:
                await asyncio.sleep(0)
        took = self._clock() - began
        self._crowded = took > LONGEST_WAIT
        with suppress(TimeoutError):
            async with asyncio.timeout(max(patience - took, patience / 4)):
                # What comes back can start more: a router's new worker, a first /v1/loads.
                while waiting := [call for call in calls if not call.done()]:
                    await asyncio.wait(waiting)

    async def _publish(self, began: float) -> None:
        seen = {}
        for number, (key, watch) in enumerate(list(self._fleet.workers.items()), 1):
            is_known, observed = watch.is_known, watch.observe()
            if is_known:
                seen[key] = observed
            if number % AT_ONCE == 0:
                await asyncio.sleep(0)
        seen = {key: each for key, each in seen.items() if key in self._fleet.workers}
        self._judged_at = self._clock()
        absent: Points = {(health.OWN_ABSENCE, ()): round(self._calls.absence.seconds, 3)}
        own, window = self._subscribers.points | absent, self._window.value
        snapshot = self._maker.make(seen, own, window, self._judged_at)
        self._snapshot = replace(snapshot, took=self._judged_at - began)
        self._subscribers.hand_out(self._snapshot)

    def close(self) -> None:
        if self._round:
            self._round.cancel()
        self._calls.absence.stop()
        self._fleet.close()
        self._host.reset()
        self._gpus.reset()
        self._window.reset()

    async def scrape(self) -> Snapshot:
        """Waits up to a second for a poll that is due or under way, unless polls take longer."""
        if self._crowded:
            return self.snapshot()
        due = self._cadence.scraped(self._clock())
        self._moved.set()
        with suppress(TimeoutError):
            async with asyncio.timeout(LONGEST_WAIT):
                if due:
                    await self._round_began.wait()
                if self._round:
                    await asyncio.wait([self._round])
        return self.snapshot()

    def snapshot(self) -> Snapshot:
        """The last one, or one without figures if the polls have stopped."""
        age = self._clock() - self._judged_at
        if age <= self._config.fresh + LONGEST_WAIT:
            return self._snapshot
        banner = f"Nothing is shown, because the exporter has not polled for {duration(age)}."
        return Snapshot((), self._maker.empty(banner, self._snapshot.status.time), live=False)

    def events(self, after: int = 0) -> list[Event]:
        """The recent ones whose id is above `after`, oldest first."""
        return self._journal.after(after)

    def recalled(self) -> list[Group]:
        """Before the first poll: the totals that the exporter's last run left."""
        seen = [watch.observe() for watch in self._fleet.workers.values()]
        groups = [group for each in seen for group in series_of(each, each.worker.status)]
        groups += self._maker.accounts.groups(self._calls.host)
        return groups + [w.view({}, self._clock()).group for w in self._fleet.routers.values()]

    def remember(self) -> Memory:
        return self._maker.remember()

    @property
    def targets(self) -> tuple[list[Target], list[Router]]:
        """The workers and the routers that are being polled."""
        workers = [watch.target for watch in self._fleet.workers.values() if not watch.blocked]
        return workers, [watch.router for watch in self._fleet.routers.values()]

    @property
    def may_hide_servers(self) -> bool:
        """Whether a local port may belong to a server whose process cannot be tied to it."""
        host = self._host.value
        return host is None or any(
            discovery.is_hidden(s) or s.port is None for s in host.servers if not s.is_router
        )

    def _took_gpus(self) -> None:
        if self._gpus.waited > self._config.fresh:  # what it read before it stuck is old
            self._sweep_is_stuck()

    def _sweep_is_stuck(self) -> None:
        if not self._gpus.answer.failed("no_library"):
            self._gpus.fail(_SWEEP_STUCK)

    def _took_host(self) -> None:
        if self._host.waited > self._config.fresh:
            self._host.fail(_SCAN_STUCK)
        if host := self._host.value:
            asked_at = self._host.answer.asked_at or 0.0
            self._fleet.saw_host(host, self._gpus.value or (), asked_at)
            if self._fleet.finder and not (host.servers or host.strays or self._said_nothing_found):
                log.info(discovery.NOTHING_FOUND)
            self._said_nothing_found = True
