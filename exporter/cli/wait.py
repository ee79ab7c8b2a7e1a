"""Waits until every target serves, for as long as it makes progress. It needs no running exporter.
With a router, it also waits until clients can be served through it.
With no target, it waits for the workers and routers on this host.
"""

import asyncio
import logging
import time
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import suppress

from aiohttp import ClientSession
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
from exporter.model import ReadError
from exporter.monitor.loop import Monitor
from exporter.snapshot import Phase, Status
from exporter.sources.http import fetch, open_session
from exporter.storage.folder import folder_of
from exporter.storage.starts import StartsSaver
from exporter.words import duration, printable

EXIT_CODES = """exit codes:
  0  every target serves      3  one is hung
  1  --timeout ran out        4  one is down
  2  bad flags                5  one cannot be read, as without --enable-metrics"""
MOST_LISTED = 50


def main(argv: Sequence[str]) -> int:
    parser = Parser("sglang-exporter wait", __doc__, EXIT_CODES)
    parser.add_argument("targets", nargs="*", metavar="URL", help="workers, or one router")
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
    config = load_config(args)
    if len(args.worker) == 1 and args.targets and not args.router:
        as_router = load_config(Namespace(**vars(args) | {"worker": None, "router": args.worker}))
        return asyncio.run(_wait(config, timeout, args.json, as_router))
    return asyncio.run(_wait(config, timeout, args.json))


async def _is_router(session: ClientSession, config: Config, status: Status) -> bool:
    """Whether the one target, which is not being read as a worker, is a router."""
    if not all(worker.problem and not worker.pid for worker in status.workers):
        return False
    with suppress(ReadError):
        for router in filter(None, (each.router for each in config.deployments)):
            return bool(await fetch(session, router.api, "/workers", config.timeout))
    return False


async def _wait(
    config: Config, timeout: float, as_json: bool = False, as_router: Config | None = None
) -> WaitResult:
    """`as_router` is for a target that turns out to be a router."""
    waiting = _waiting(config)
    console, began = Console(soft_wrap=True, stderr=as_json), time.monotonic()
    logged: dict[object, object] = {}
    async with open_session() as session:
        saver = _saver(config)
        monitor = Monitor(config, session, starts=saver.starts)
        monitor.subscribe(saver.take)
        with Live(console=console, auto_refresh=False, transient=True) as live:
            while True:
                await monitor.poll()
                status, elapsed = monitor.snapshot().status, time.monotonic() - began
                if as_router and await _is_router(session, as_router, status):
                    monitor.close()
                    waiting, monitor = _waiting(as_router), Monitor(as_router, session)
                    as_router = None
                    continue
                outcome = waiting.outcome(status, elapsed, monitor.may_hide_servers)
                if outcome is None and elapsed >= timeout:
                    outcome = WaitResult.TIMED_OUT
                if outcome is not None:
                    break
                if console.is_terminal:
                    lines = Text("\n").join(line for *_, line in _lines(status, elapsed))
                    live.update(Group(lines, _bars(status)), refresh=True)
                else:
                    _print_changes(console, status, elapsed, logged)
                await asyncio.sleep(min(config.interval, timeout - elapsed))
        if outcome is WaitResult.SERVING:
            await monitor.poll()  # a start is recorded at the next look at its process
        monitor.close()
        await saver.close()
    # The evidence of a fault is worth repeating.
    _print_changes(console, status, elapsed, logged if outcome is WaitResult.SERVING else {})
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


def _waiting(config: Config) -> Waiting:
    workers = sum(len(each.workers) for each in config.deployments)
    return Waiting(workers, any(each.router for each in config.deployments))


def _saver(config: Config) -> StartsSaver:
    if not config.storage_size:
        return StartsSaver(None, None)
    # The units of one host wait side by side, so each writes a file of its own.
    ports = [str(worker.address.port) for each in config.deployments for worker in each.workers]
    folder = folder_of(config).with_name("-".join(["wait", *ports[:1]]))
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


def _print_changes(
    console: Console, status: Status, elapsed: float, logged: dict[object, object]
) -> None:
    for subject, state, line in _lines(status, elapsed):
        if logged.get(subject) != state:
            logged[subject] = state
            console.print(line)


def _lines(status: Status, elapsed: float) -> Iterator[tuple[object, object, Text]]:
    """Each subject, with what must change for its line to be news."""
    stamp = f"[{duration(elapsed):>6}] "
    for w in status.workers:
        name, reason = printable(f"{w.role or 'worker'} {w.worker} "), printable(f": {w.reason}")
        line = Text.assemble(stamp, name, (w.state, w.state.row.terminal), reason)
        yield w.key, w.state.is_well or (w.state, w.start and w.start.phase), line
    for router in status.routers:
        line = Text(stamp + printable(f"router {router.router}: {router.reason}"))
        yield router.router, router.state and (router.state.is_well or router.state), line
    for each in status.availability if status.routers else ():
        said = f"deployment {each.deployment} is {each.level}: {each.reason}"
        yield each.deployment, each.level, Text(stamp + printable(said))
    if not (status.workers or status.routers):
        yield None, True, Text(f"{stamp}no SGLang worker has been found")
