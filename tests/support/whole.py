"""The whole exporter with its store and one receiver, on clocks that the test moves. It can be
stopped, killed and started again."""

import asyncio
from functools import partial

from exporter.health import probes
from exporter.incidents.manager import IncidentManager
from exporter.incidents.outbox import Outbox
from exporter.model import Host
from exporter.storage import maintenance
from exporter.storage.answer import Question
from exporter.storage.store import Store
from tests.support.rig import Rig, configure

EPOCH = 1.8e9


class Whole:
    def __init__(self, session, folder, *flags):
        self.session, self.folder, self.flags = session, folder, flags
        folder.mkdir(exist_ok=True)
        self.now, self.offset = 1000.0, EPOCH - 1000  # so the system's clock begins at EPOCH
        self.host, self.sent, self.sent_at = Host(), [], []
        self.before_poll = lambda: None
        self.rig = None
        self._ticked = asyncio.Event()

    @property
    def time(self):
        return self.now + self.offset

    @property
    def status(self):
        return self.rig.status

    @property
    def records(self):
        return self.incidents.records

    @property
    def kinds(self):
        return [message.kind for message in self.sent]

    @property
    def passes_alive(self):
        return probes.alive(self.rig.monitor.snapshot(), bool, self.incidents.holds).passes

    def start(self, *flags):
        self.flags = flags or self.flags
        self.store = store = Store(self.folder, configure(*self.flags), lambda: self.now)
        self.rig = Rig(
            self.session,
            *self.flags,
            scan=lambda: self.host,
            memory=store.memory,
            now=self.now,
            wall=lambda: self.time,
            maintenance=partial(maintenance.read, self.folder.parent),
        )
        monitor = self.rig.monitor
        store.follow(monitor.remember, monitor.recalled())
        outbox = Outbox(store, ["url"], self._deliver, lambda: self.now, self._sleep)
        self.incidents = IncidentManager(store, outbox)
        outbox.flush = self._flush
        return self

    async def poll(self, after=5.0):
        self.now += after
        self.rig.now = self.now
        self.before_poll()
        self._ticked.set()
        self._ticked.clear()
        output = await self.rig.poll(0)
        self.store.take(snapshot := self.rig.monitor.snapshot())  # so that a failure is raised
        self.incidents.take(snapshot)
        await self.incidents.settled()
        for _ in range(2):  # a message is sent after one save, and struck off by the next
            await self.store.saved(10)
            await asyncio.sleep(0)
        await self.store.saved(10)
        return output

    async def run(self, seconds):
        """While the exporter is not running, only time passes."""
        for _ in range(round(seconds / 5)):
            if self.rig:
                await self.poll()
            else:
                self.now += 5
                self.before_poll()

    async def kill(self):
        self.rig.monitor.close()
        await self.incidents.outbox.close()
        await (self.store._marking or asyncio.sleep(0))
        self.rig = None

    async def stop(self):
        self.rig.monitor.close()
        await self.incidents.close()
        await self.store.close()
        self.rig = None

    async def history(self, start=EPOCH, end=None, **narrowed):
        return await self.store.ask(Question(start, end or self.time, summary=True, **narrowed))

    async def _deliver(self, _, message):
        self.sent.append(message)
        self.sent_at.append(self.now)
        return True

    async def _flush(self, _):
        """The real one waits in real time for a message that waits for our clock."""
        await self.store.saved(10)

    async def _sleep(self, _):
        await self._ticked.wait()
