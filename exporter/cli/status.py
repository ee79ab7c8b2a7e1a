"""Shows workers, their states and reasons, headline figures and GPUs from a running exporter."""

import asyncio
from collections.abc import Sequence

import msgspec
from aiohttp import ClientSession
from rich.console import Console
from rich.live import Live
from rich.text import Text

from exporter.cli.remote import add_exporter_flags, exporter_of, read
from exporter.cli.terminal import draw
from exporter.command import Failure, Parser, print_json
from exporter.config.target import Target
from exporter.snapshot import Status
from exporter.sources.http import open_session

REFRESH = 2.0


def main(argv: Sequence[str]) -> int:
    parser = Parser("sglang-exporter status", __doc__)
    parser.add_argument("url", nargs="?", help="the exporter, as with --url")
    parser.add_argument("--watch", action="store_true", help="keep it up to date")
    parser.add_argument(
        "--json", action="store_true", help="as /api/status; one line each with --watch"
    )
    add_exporter_flags(parser)
    args = parser.read(argv)
    asyncio.run(_show(exporter_of(args, args.url), args.watch, args.json))
    return 0


async def _read(session: ClientSession, target: Target) -> Status:
    return await read(session, target, "/api/status", Status)


def _worst_first(status: Status) -> dict[str, object]:
    workers = sorted(status.workers, key=lambda each: each.state.rank)
    levels = sorted(status.availability, key=lambda each: -each.level.row.severity.rank)
    findings = sorted(status.findings, key=lambda each: -each.row.severity.rank)
    first: dict[str, object] = {"availability": levels, "findings": findings, "workers": workers}
    return first | {k: v for k, v in msgspec.to_builtins(status).items() if k not in first}


async def _show(target: Target, watch: bool, as_json: bool) -> None:
    console = Console()
    async with open_session() as session:
        if as_json:
            while True:
                print_json(_worst_first(await _read(session, target)))
                if not watch:
                    return
                await asyncio.sleep(REFRESH)
        if not watch:
            console.print(draw(await _read(session, target)))
            return
        with Live(console=console, auto_refresh=False) as live:
            while True:
                try:
                    view = draw(await _read(session, target))
                except Failure as failure:
                    view = Text(str(failure), "bold red")
                if console.is_terminal:
                    live.update(view, refresh=True)
                else:
                    console.print(view)
                await asyncio.sleep(REFRESH)
