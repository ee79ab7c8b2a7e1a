"""Saves a few minutes of what a deployment answers, to attach to a bug report.
The file holds no keys, prompts, paths, addresses or model names. Ctrl-C ends it early.
"""

import asyncio
import logging
import signal
import time
from collections.abc import Sequence
from pathlib import Path

from exporter.command import Failure, Parser
from exporter.config import settings
from exporter.config.load import add_flags, load_config
from exporter.config.settings import ConfigError, parse_duration
from exporter.config.target import Config
from exporter.monitor.loop import Monitor
from exporter.recording.file import create
from exporter.recording.recorder import Recorder
from exporter.sources.http import open_session
from exporter.words import duration, plural, printable, size


def main(argv: Sequence[str]) -> int:
    parser = Parser("sglang-exporter record", __doc__)
    parser.add_argument("targets", nargs="*", metavar="URL", help="workers, as with --worker")
    parser.add_argument("--duration", default="3m", help="how long to record (default: 3m)")
    parser.add_argument(
        "--out", type=Path, metavar="FILE", help="default: sglang-recording-DATE-TIME.jsonl.xz"
    )
    add_flags(parser, (*settings.TARGETS, settings.INTERVAL))
    args = parser.read(argv)
    args.worker = [*(args.worker or ()), *args.targets]
    try:
        seconds = parse_duration(args.duration)
    except ValueError as error:
        raise ConfigError(f"--duration {error}") from None
    path = args.out or Path(time.strftime("sglang-recording-%Y%m%d-%H%M%S.jsonl.xz"))
    logging.disable()
    try:
        pages = asyncio.run(_record(load_config(args), path, seconds))
    except OSError as error:
        raise Failure(f"cannot write {path}: {error.strerror}") from None
    print(printable(f"Saved {plural(pages, 'page')} to {path} ({size(path.stat().st_size)})."))
    return 0


async def _record(config: Config, path: Path, seconds: float) -> int:
    async with open_session() as session:
        monitor = Monitor(config, session)
        await monitor.poll(config.timeout)
        status, (workers, routers) = monitor.snapshot().status, monitor.targets
        monitor.close()
        if not workers and not routers:
            raise Failure("no SGLang server was found on this host: give --worker or --router")
        recorder = Recorder(config, workers, routers)
        with create(path) as file:
            for each in status.workers:
                print(printable(f"{each.worker} is {each.state}: {each.reason}"))
            for router in status.routers:
                print(printable(f"router {router.router}: {router.reason}"))
            print(f"Recording for {duration(seconds)}.", flush=True)
            task = asyncio.create_task(recorder.run(session, file))
            for number in (signal.SIGTERM, signal.SIGINT):
                asyncio.get_running_loop().add_signal_handler(number, task.cancel)
            await asyncio.wait([task], timeout=seconds)
            task.cancel()
            await asyncio.wait([task])
            if not task.cancelled() and isinstance(failed := task.exception(), ExceptionGroup):
                raise failed.exceptions[0]
    if not recorder.pages:
        path.unlink()
        raise Failure("no target gave a page, so nothing was saved")
    return recorder.pages.total()
