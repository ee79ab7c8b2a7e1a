"""Waits until every target serves, for as long as it makes progress. It needs no running exporter.
With a router, it also waits until clients can be served through it.
With no target, it waits for the workers and routers on this host.
"""

import asyncio
import logging
import time
from collections.abc import Sequence
from contextlib import suppress

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from exporter.command import Parser, print_json
from exporter.config import settings
from exporter.config.load import add_flags, load_config
from exporter.config.settings import ConfigError, parse_duration
from exporter.config.target import Config
from exporter.health.starts import timing
from exporter.health.waiting import Waiting, WaitResult
from exporter.monitor.loop import Monitor
from exporter.snapshot import Phase, Status
from exporter.sources.http import open_session
from exporter.storage.folder import folder_of
from exporter.storage.starts import StartsSaver
from exporter.words import duration, printable

EXIT_CODES = """exit codes:
  0  every target serves      3  one is hung
  1  --timeout ran out        4  one is down
  2  bad flags                5  one cannot be read, as without --enable-metrics"""
LOG_EVERY, MOST_LISTED = 30.0, 50


def main(argv: Sequence[str]) -> int:
    parser = Parser("sglang-exporter wait", __doc__, EXIT_CODES)
    parser.add_argument("targets", nargs="*", metavar="URL", help="workers, as with --worker")
    parser.add_argument(
        "--timeout", metavar="DURATION", help="give up after this long (default: never)"
    )
    parser.add_argument(
        "--json", action="store_true", help="print the result; progress goes to stderr"
    )
    add_flags(parser, (*settings.TARGETS, settings.DEPLOYMENT, *settings.TIMING, *settings.STORAGE))
    args = parser.read(argv)
    args.worker = [*(args.worker or ()), *args.targets]
    try:
        timeout = parse_duration(args.timeout) if args.timeout else float("inf")
    except ValueError as error:
        raise ConfigError(f"--timeout {error}") from None
    logging.disable()
    return asyncio.run(_wait(load_config(args), timeout, args.json))


async def _wait(config: Config, timeout: float, as_json: bool = False) -> WaitResult:
    waiting = Waiting(
        sum(len(each.workers) for each in config.deployments),
        any(each.router for each in config.deployments),
    )
    console, began = Console(soft_wrap=True, stderr=as_json), time.monotonic()
    logged: tuple[float, object] = (0.0, None)
    async with open_session() as session:
        saver = _saver(config)
        monitor = Monitor(config, session, starts=saver.starts)
        monitor.subscribe(saver.take)
        with Live(console=console, auto_refresh=False, transient=True) as live:
            while True:
                await monitor.poll()
                status, elapsed = monitor.snapshot().status, time.monotonic() - began
                outcome = waiting.outcome(status, elapsed, monitor.may_hide_servers)
                if outcome is None and elapsed >= timeout:
                    outcome = WaitResult.TIMED_OUT
                if outcome is not None:
                    break
                phases = [(w.state, w.start and w.start.phase) for w in status.workers]
                states = phases, status.availability
                if console.is_terminal:
                    live.update(Group(_lines(status, elapsed), _bars(status)), refresh=True)
                elif states != logged[1] or elapsed - logged[0] >= LOG_EVERY:
                    console.print(_lines(status, elapsed))
                    logged = elapsed, states
                await asyncio.sleep(min(config.interval, timeout - elapsed))
        if outcome is WaitResult.SERVING:
            await monitor.poll()  # a start is recorded at the next look at its process
        monitor.close()
        await saver.close()
    console.print(_lines(status, elapsed))
    console.print(
        f"{outcome.name.lower().replace('_', ' ')} after {duration(elapsed)}", highlight=False
    )
    if as_json:
        print_json(_result(outcome, status, elapsed))
    return outcome


def _result(outcome: WaitResult, status: Status, elapsed: float) -> dict[str, object]:
    worst_first = sorted(status.workers, key=lambda each: each.state.rank)[:MOST_LISTED]
    return {
        "result": outcome.name.lower(),
        "exit_code": int(outcome),
        "seconds": round(elapsed, 1),
        "availability": status.availability,
        "workers": [
            {"worker": w.worker, "role": w.role, "state": w.state, "reason": w.reason}
            for w in worst_first
        ],
        "workers_left_out": len(status.workers) - len(worst_first),
    }


def _saver(config: Config) -> StartsSaver:
    if not config.storage_size:
        return StartsSaver(None, None)
    folder = folder_of(config).with_name("wait")
    with suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return StartsSaver(folder, folder.parent)


def _bars(status: Status) -> Table:
    """Of time where earlier starts are known, and else of weights. Otherwise the bar is empty."""
    bars = Table.grid(padding=(0, 1))
    for worker in status.workers:
        if start := worker.start:
            done, total = start.elapsed_seconds, start.expected_seconds
            if not total and start.phase is Phase.WEIGHTS:
                done, total = start.weights_read_bytes or 0.0, start.weights_bytes
            bar = ProgressBar(total or 1, min(done, 0.99 * total) if total else 0, width=30)
            bars.add_row(Text(printable(worker.worker)), bar, start.phase, timing(start))
    return bars


def _lines(status: Status, elapsed: float) -> Text:
    stamp = f"[{duration(elapsed):>6}] "
    lines = [
        Text.assemble(
            stamp,
            printable(f"{worker.role or 'worker'} {worker.worker} "),
            (worker.state, worker.state.row.terminal),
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
