"""Shows workers, their states and reasons, headline figures and GPUs from a running exporter."""

import asyncio
import json
from collections.abc import Sequence

import msgspec
from aiohttp import ClientSession
from rich.console import Console
from rich.live import Live
from rich.text import Text

from exporter.cli.remote import add_exporter_flags, exporter_of, read
from exporter.cli.terminal import draw
from exporter.command import Failure, Parser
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


async def _show(target: Target, watch: bool, as_json: bool) -> None:
    console = Console()
    async with open_session() as session:
        if as_json:
            while True:
                # In ASCII, so that no name can steer a terminal.
                print(json.dumps(msgspec.to_builtins(await _read(session, target))), flush=True)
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
