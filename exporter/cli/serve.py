"""Prometheus exporter for SGLang and its GPUs. With no target, it watches this host's servers."""

import asyncio
import gc
import logging
import signal
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Protocol

from exporter import __version__
from exporter.cli import COMMANDS
from exporter.command import Failure, Parser
from exporter.config import settings
from exporter.config.load import add_flags, load_config
from exporter.config.target import Config
from exporter.config.web import read_web_config
from exporter.incidents import courier
from exporter.incidents.manager import IncidentManager
from exporter.incidents.outbox import Outbox
from exporter.monitor.log import log
from exporter.monitor.loop import Monitor
from exporter.snapshot import Snapshot
from exporter.sources.http import open_session
from exporter.storage import maintenance
from exporter.storage.folder import claim, folder_of
from exporter.storage.starts import StartsSaver
from exporter.storage.store import Store, has_watched
from exporter.web.metrics import MetricsPage
from exporter.web.server import Listener, ListenError
from exporter.web.site import Site
from exporter.words import plural

COLLECT_EVERY = 60.0


def main(argv: Sequence[str]) -> int:
    commands = "\n".join(f"  {name:13}{text}" for name, text in COMMANDS.items())
    parser = Parser("sglang-exporter", __doc__, f"commands, each with its own --help:\n{commands}")
    add_flags(parser, settings.EVERY)
    parser.add_argument("--config.check", action="store_true", help="validate and exit")
    parser.add_argument("--log.level", choices=("debug", "info", "warning"), default="info")
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    args = parser.read(argv)
    config = load_config(args)
    asyncio.run(courier.check(config.notify))
    if vars(args)["config.check"]:
        print(_summary(config))
        return 0
    start_logging(vars(args)["log.level"])
    asyncio.run(_serve(config))
    return 0


def start_logging(level: str) -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    log.setLevel(level.upper())


def _summary(config: Config) -> str:
    lines = [f"The configuration is valid: a poll every {config.interval:g} s of"]
    for each in config.deployments:
        targets = [f"{worker.role or 'worker'} {worker.address.name}" for worker in each.workers]
        targets += [f"router {each.router.api.address.name}"] if each.router else []
        lines.append(f"  {each.name}: {', '.join(targets) or 'the servers found on this host'}")
    web = read_web_config(config.web_file)
    logins = plural(len(web.users), "login") if web.users else "no login"
    lines += [f"It would tell {plural(len(config.notify), 'receiver')}."] if config.notify else []
    return "\n".join([*lines, f"It would serve {'HTTPS' if web.tls else 'HTTP'}, with {logins}."])


async def _serve(config: Config) -> None:
    if read_web_config(config.web_file).tls and not config.external_url:
        config = replace(config, external_url=config.url.replace("http", "https", 1))
    folder = claim(config, partial(has_watched, config)) if config.storage_size else None
    store = Store(folder, config, time.monotonic)
    async with open_session() as session:
        starts = StartsSaver(folder, folder and folder.parent)
        planned = partial(maintenance.read, folder_of(config).parent)
        monitor = Monitor(
            config, session, memory=store.memory, starts=starts.starts, maintenance=planned
        )
        store.follow(monitor.remember, monitor.recalled())
        incidents = IncidentManager(store, Outbox(store, config.notify, courier.deliver))
        await serve(monitor, config, {"starts": starts}, store, incidents)


class Subscriber(Protocol):
    def take(self, snapshot: Snapshot) -> bool | None: ...

    async def close(self) -> None: ...


async def serve(
    monitor: Monitor,
    config: Config,
    others: Mapping[str, Subscriber],
    store: Store,
    incidents: IncidentManager,
) -> None:
    """Until SIGTERM or SIGINT."""
    metrics = MetricsPage(incidents.outbox.points)
    listener = Listener(
        Site(monitor, metrics, store, incidents),
        read_web_config(config.web_file),
        config.external_url,
    )
    subscribers = {**others, "incidents": incidents, "metrics": metrics}
    try:
        url = await listener.open(*config.listen)
    except ListenError as error:
        await asyncio.gather(listener.close(), incidents.outbox.close())
        raise Failure(f"{error} (see --web.listen-address)") from None
    monitor.subscribe(store.take, "history")
    for name, subscriber in subscribers.items():
        monitor.subscribe(subscriber.take, name)
    stop = asyncio.Event()
    jobs = [stop.wait(), monitor.run(), _collect_garbage()]
    jobs += [listener.follow(config.web_file)] if config.web_file else []
    tasks = [asyncio.create_task(job) for job in jobs]
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    log.info("sglang-exporter %s listens on %s", __version__, url)
    try:
        for ended in (await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED))[0]:
            ended.result()
    finally:
        await listener.close()  # first, so that nothing is scraped after the last save
        for task in tasks:
            task.cancel()
        await asyncio.gather(*(each.close() for each in subscribers.values()))
        await store.close()


async def _collect_garbage() -> None:
    """A poll makes thousands of short-lived objects and few cycles, so Python is told to look
    seldom. It would then take hours to free a worker that has left, which is a cycle."""
    gc.freeze()
    gc.set_threshold(500_000)
    while True:
        await asyncio.sleep(COLLECT_EVERY)
        gc.collect()
