"""Serves a recording of a real prefill/decode deployment, in a loop. It needs no GPU or network."""

import asyncio
import logging
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import NoReturn

from exporter.cli.serve import serve, start_logging
from exporter.command import Parser
from exporter.config import settings
from exporter.config.address import Address
from exporter.config.load import add_flags, load_config
from exporter.config.target import Config, Deployment, Router, Target
from exporter.demo import recording
from exporter.demo.player import LOOPBACK, Player
from exporter.incidents import courier
from exporter.incidents.manager import IncidentManager
from exporter.incidents.outbox import Outbox
from exporter.model import ReadError
from exporter.monitor.log import log
from exporter.monitor.loop import Monitor
from exporter.snapshot import Snapshot
from exporter.sources.http import open_session
from exporter.storage.store import Store

NOTICE = (
    "This is a recording of SGLang 1.0.1 serving a tiny model on a CPU, played in a loop: a "
    "slowdown from cache misses, a frozen scheduler, a crash and a restart."
)
# This many seconds are played at full speed first. They end early in the second loop's slowdown.
PAST, MOST_POLLS = 700.0, 180


class DemoMonitor(Monitor):
    def snapshot(self) -> Snapshot:
        snapshot = super().snapshot()
        return replace(
            snapshot, status=replace(snapshot.status, banner=snapshot.status.banner or NOTICE)
        )


def main(argv: Sequence[str]) -> int:
    parser = Parser("sglang-exporter demo", __doc__)
    add_flags(parser, (*settings.SERVING, *settings.TIMING))
    config = load_config(parser.read(argv))
    start_logging("info")
    log.info(NOTICE)
    asyncio.run(_demo(config))
    return 0


def no_gpus() -> NoReturn:
    raise ReadError("no_library", "the recording was made without GPUs")


def watching(player: Player, config: Config) -> Config:
    api, metrics = (
        Target(Address(LOOPBACK, player.ports[port]))
        for port in (recording.ROUTER, recording.ROUTER_METRICS)
    )
    return replace(config, deployments=(Deployment("recording", router=Router(api, metrics)),))


class _Clock:
    """Runs behind while the charts are being filled."""

    def __init__(self, behind: float) -> None:
        self._began = time.monotonic()
        self._unix_began, self._running = time.time() - behind, False
        self._played = 0.0

    def __call__(self) -> float:
        return 1 + self._played + (time.monotonic() - self._began) * self._running

    def unix(self) -> float:
        return time.time() if self._running else self._unix_began + self._played

    def step(self, seconds: float) -> bool:
        """False once it has caught up, from when it runs by itself."""
        self._running = self.unix() + seconds >= time.time()
        self._played += time.time() - self._unix_began - self._played if self._running else seconds
        self._began = time.monotonic()
        return not self._running


async def _demo(config: Config) -> None:
    clock = _Clock(min(PAST, MOST_POLLS * config.interval))
    player = Player(recording.load(), clock.unix())
    await player.seek(0)
    playing = None
    try:
        async with open_session() as session:
            monitor = DemoMonitor(
                watching(player, config), session, clock, player.scan, no_gpus, wall=clock.unix
            )
            store = Store(None, config, clock)
            incidents = IncidentManager(store, Outbox(store, (), courier.deliver))
            monitor.subscribe(store.take, "history")
            monitor.subscribe(incidents.take, "incidents")
            logging.disable()
            while clock.step(config.interval):
                await player.seek(clock())
                await monitor.poll()
            logging.disable(logging.NOTSET)
            playing = asyncio.create_task(_play(player, clock))
            await serve(monitor, config, {}, store, incidents)
    finally:
        if playing:
            playing.cancel()
        await player.close()


async def _play(player: Player, clock: _Clock) -> None:
    while True:
        await player.seek(clock())
        await asyncio.sleep(0.1)
