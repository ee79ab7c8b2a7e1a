"""Serves a recording of a real prefill/decode deployment, in a loop. It needs no GPU or network."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import NoReturn

from exporter.cli.common import Parser
from exporter.cli.serve import serve, start_logging
from exporter.config import settings
from exporter.config.address import Address
from exporter.config.load import add_flags, load_config
from exporter.config.target import Config, Deployment, Router, Target
from exporter.demo import recording
from exporter.demo.player import LOOPBACK, Player
from exporter.model import ReadError
from exporter.monitor.complaints import log
from exporter.monitor.loop import Monitor
from exporter.snapshot import Snapshot
from exporter.sources.http import open_session

NOTICE = (
    "This is a recording of SGLang 1.0.1 serving a tiny model on a CPU, played in a loop: mixed "
    "load, prefill-heavy load, decode-heavy load, a frozen scheduler, a crash and a restart. "
    "The faults begin after about 4 minutes."
)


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


async def _demo(config: Config) -> None:
    player = Player(recording.load())
    await player.seek(0)
    playing = asyncio.create_task(_play(player))
    try:
        async with open_session() as session:
            monitor = DemoMonitor(
                watching(player, config), session, scan=player.scan, sweep=no_gpus
            )
            await serve(monitor, config)
    finally:
        playing.cancel()
        await player.close()


async def _play(player: Player) -> None:
    began = time.monotonic()
    while True:
        await asyncio.sleep(0.1)
        await player.seek(time.monotonic() - began)
