"""Waits until every target serves, for as long as it makes progress. It needs no running exporter.
With a router, it also waits until clients can be served through it.
With no target, it waits for the workers and routers on this host.
"""

import asyncio
import logging
import time
from collections.abc import Sequence

from rich.console import Console
from rich.live import Live
from rich.text import Text

from exporter.analysis.waiting import Outcome, Waiting
from exporter.cli.common import Parser
from exporter.cli.terminal import COLOURS
from exporter.config import settings
from exporter.config.load import add_flags, load_config
from exporter.config.settings import ConfigError, parse_duration
from exporter.config.target import Config
from exporter.monitor.loop import Monitor
from exporter.snapshot import Status
from exporter.sources.http import open_session
from exporter.words import duration, printable

EXIT_CODES = """exit codes:
  0  every target serves      3  one is hung
  1  --timeout ran out        4  one is down
  2  bad flags                5  one cannot be read, as without --enable-metrics"""
LOG_EVERY = 30.0


def main(argv: Sequence[str]) -> int:
    parser = Parser("sglang-exporter wait", __doc__, EXIT_CODES)
    parser.add_argument("targets", nargs="*", metavar="URL", help="workers, as with --worker")
    parser.add_argument(
        "--timeout", metavar="DURATION", help="give up after this long (default: never)"
    )
    add_flags(parser, (*settings.TARGETS, settings.DEPLOYMENT, *settings.TIMING))
    args = parser.read(argv)
    args.worker = [*(args.worker or ()), *args.targets]
    try:
        timeout = parse_duration(args.timeout) if args.timeout else float("inf")
    except ValueError as error:
        raise ConfigError(f"--timeout {error}") from None
    logging.disable()
    return asyncio.run(_wait(load_config(args), timeout))


async def _wait(config: Config, timeout: float) -> Outcome:
    waiting = Waiting(
        sum(len(each.workers) for each in config.deployments),
        any(each.router for each in config.deployments),
    )
    console, began = Console(soft_wrap=True), time.monotonic()
    logged: tuple[float, object] = (0.0, None)
    async with open_session() as session:
        monitor = Monitor(config, session)
        with Live(console=console, auto_refresh=False, transient=True) as live:
            while True:
                await monitor.poll()
                status, elapsed = monitor.snapshot().status, time.monotonic() - began
                outcome = waiting.outcome(status, elapsed, monitor.may_hide_servers)
                if outcome is None and elapsed >= timeout:
                    outcome = Outcome.TIMED_OUT
                if outcome is not None:
                    break
                states = [worker.state for worker in status.workers], status.availability
                if console.is_terminal:
                    live.update(_lines(status, elapsed), refresh=True)
                elif states != logged[1] or elapsed - logged[0] >= LOG_EVERY:
                    console.print(_lines(status, elapsed))
                    logged = elapsed, states
                await asyncio.sleep(min(config.interval, timeout - elapsed))
        monitor.close()
    console.print(_lines(status, elapsed))
    console.print(
        f"{outcome.name.lower().replace('_', ' ')} after {duration(elapsed)}", highlight=False
    )
    return outcome


def _lines(status: Status, elapsed: float) -> Text:
    stamp = f"[{duration(elapsed):>6}] "
    lines = [
        Text.assemble(
            stamp,
            printable(f"{worker.role or 'worker'} {worker.worker} "),
            (worker.state, COLOURS[worker.state]),
            printable(f": {worker.reason}"),
        )
        for worker in status.workers
    ]
    lines += [Text(stamp + printable(f"router {r.router}: {r.reason}")) for r in status.routers]
    lines += [
        Text(stamp + printable(f"deployment {each.deployment} is {each.level}: {each.reason}"))
        for each in status.availability
        if status.routers
    ]
    return Text("\n").join(lines or [Text(f"{stamp}no SGLang worker has been found")])
