"""The real monitor and exposition, polling over HTTP, with a clock that the test moves."""

import asyncio
from argparse import ArgumentParser

from exporter.config import settings
from exporter.config.load import add_flags, load_config
from exporter.incidents.manager import IncidentManager
from exporter.incidents.outbox import Outbox
from exporter.model import Host
from exporter.monitor.loop import Monitor
from exporter.storage.store import Store
from exporter.web.exposition import render
from exporter.web.metrics import MetricsPage
from exporter.web.site import Site
from tests.support.output import Output


def configure(*flags):
    parser = ArgumentParser()
    add_flags(parser, settings.EVERY)
    return load_config(parser.parse_args([str(flag) for flag in flags]))


class Rig:
    def __init__(self, session, *flags, scan=None, sweep=None, memory=None, now=1000.0, **more):
        self.session, self.flags, self.now = session, flags, now
        self.host, self.gpus = Host(), ()
        self.monitor = Monitor(
            configure(*flags),
            session,
            lambda: self.now,
            scan or (lambda: self.host),
            sweep or (lambda: self.gpus),
            memory,
            **more,
        )
        self.patience = 10.0  # real seconds; lower it where a call is meant to hang

    async def poll(self, after=5.0):
        self.now += after
        await self.monitor.poll(self.patience)
        return self.output()

    async def settle(self, release):
        """Lets the calls that hang end, without another poll."""
        waiting = asyncio.all_tasks()
        release()
        await asyncio.wait(
            [task for task in waiting if task.get_coro().__qualname__ == "PolledSource._run"]
        )

    @property
    def site(self):
        """What the routes read, without a history or receivers."""
        store = Store(None, configure("--storage.size=0"), lambda: self.now)
        incidents = IncidentManager(store, Outbox(store, (), None))
        return Site(self.monitor, MetricsPage(dict), store, incidents)

    def output(self):
        return Output(render(self.monitor.snapshot().groups).decode())

    @property
    def status(self):
        return self.monitor.snapshot().status

    def worker(self, address=None):
        (found,) = (w for w in self.status.workers if address in (None, w.worker))
        return found
