"""The loop itself. It polls whether or not anybody scrapes, and judges once a poll."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from aiohttp import ClientSession

from exporter.config.target import Config, Router, Target
from exporter.health.availability import Downtime
from exporter.health.starts import Starts
from exporter.model import Host, Problem, Reason
from exporter.monitor import discovery
from exporter.monitor.cadence import Cadence
from exporter.monitor.fleet import Fleet
from exporter.monitor.journal import Journal, log_events
from exporter.monitor.log import FailureLog, log
from exporter.monitor.publish import Past, publish
from exporter.monitor.source import Calls, Clock, PolledSource
from exporter.signals.declare import Group
from exporter.signals.gpu import Gpu
from exporter.snapshot import Event, Snapshot, Status
from exporter.sources.nvml.driver import Driver
from exporter.sources.processes import Scanner
from exporter.threads import in_thread
from exporter.tracking.judgement import judge_workers
from exporter.tracking.memory import Memory
from exporter.words import duration

LONGEST_WAIT = 1.0
AT_ONCE = 8  # workers asked in one turn of the event loop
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
    ) -> None:
        """`memory` is what `remember` gave before the exporter restarted."""
        memory = memory or Memory()
        self._config, self._clock = config, clock
        self._scan, self._sweep = scan or Scanner().scan, sweep or Driver().sweep
        self._calls = Calls(session, clock, wall)
        self._fleet = Fleet(config, self._calls, memory, starts)
        self._host = PolledSource[Host]("processes", self._calls, self._took_host)
        self._gpus = PolledSource[tuple[Gpu, ...]]("no GPU metrics", self._calls, self._took_gpus)
        self._cadence = Cadence(config.interval, clock())
        self._moved = asyncio.Event()
        self._round: asyncio.Task[None] | None = None
        self._round_began = asyncio.Event()
        self._crowded = False  # the last round was all work, for longer than a scrape would wait
        self._said_nothing_found = False
        self._past = Past(Downtime(config.fresh))
        self._past.downtime.seconds |= memory.unavailable
        self._past.downtime.closed_at |= memory.unavailable_at
        self._past.changes.told |= memory.told
        self._past.changes.told_at = memory.told_at
        self._journal = Journal()
        self._subscribers: dict[Callable[[Snapshot], None], FailureLog] = {}
        self.subscribe(log_events)
        self.subscribe(self._journal.take)
        self._snapshot = publish(config, self._fleet, self._host, self._gpus, clock())
        self._judged_at = clock()
        self.ready = False

    def subscribe(self, take: Callable[[Snapshot], None]) -> None:
        """`take` gets each new snapshot on the event loop, so it must not block."""
        self._subscribers.setdefault(take, FailureLog("the exporter"))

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
        for slot, problem in ((self._host, _SCAN_STUCK), (self._gpus, _SWEEP_STUCK)):
            if (slot.pending(self._clock()) or 0) >= self._config.timeout:
                slot.fail(problem)
        calls, began = self._calls.begin_round(), self._clock()
        self._host.start(lambda: in_thread(self._scan))
        # Processes first, or a starting worker's closed port would read as down.
        if calls and not self.ready:
            await asyncio.wait(calls, timeout=patience / 2)
        self._gpus.start(lambda: in_thread(self._sweep))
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
        self._publish()
        self.ready = True

    def _publish(self) -> None:
        now = self._clock()
        self._snapshot = publish(self._config, self._fleet, self._host, self._gpus, now, self._past)
        self._judged_at = now
        for take, complaints in self._subscribers.items():
            try:
                take(self._snapshot)
            except Exception as error:  # which must cost no poll
                complaints.bad("failed", f"a reader of events failed with {type(error).__name__}")
                log.debug("%s", take, exc_info=True)

    def close(self) -> None:
        if self._round:
            self._round.cancel()
        self._fleet.close()
        self._host.reset()
        self._gpus.reset()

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
        old = self._snapshot.status
        banner = f"Nothing is shown, because the exporter has not polled for {duration(age)}."
        status = Status(old.version, old.host, old.time, old.window_seconds, (), (), (), (), ())
        return Snapshot((), replace(status, banner=banner), live=False)

    def events(self, after: int = 0) -> list[Event]:
        """The recent ones whose id is above `after`, oldest first."""
        return self._journal.after(after)

    def counted(self) -> list[Group]:
        """Each worker's and router's totals. Before the first poll, those that were recalled."""
        now, fleet = self._clock(), self._fleet
        seen = [watch.observe(now) for watch in fleet.workers.values()]
        groups = [
            group for each in judge_workers(seen, self._config.limits) for group in each.groups
        ]
        return groups + [watch.view({}, now).group for watch in fleet.routers.values()]

    def remember(self) -> Memory:
        downtime = self._past.downtime
        counted = dict(downtime.seconds), dict(downtime.closed_at)
        changes = self._past.changes
        return Memory(*self._fleet.remember(), *counted, dict(changes.told), changes.told_at)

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
        if self._gpus.took > self._config.fresh:  # what it read before it stuck is old
            self._gpus.fail(_SWEEP_STUCK)

    def _took_host(self) -> None:
        if self._host.took > self._config.fresh:
            self._host.fail(_SCAN_STUCK)
        if host := self._host.value:
            self._fleet.saw_host(host.servers, self._gpus.value or (), host.pods)
            if self._fleet.finder and not (host.servers or host.strays or self._said_nothing_found):
                log.warning(discovery.NOTHING_FOUND)
            self._said_nothing_found = True
