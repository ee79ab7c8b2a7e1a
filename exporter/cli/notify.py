"""Sends a test message to each receiver, and says which of them took it."""

import asyncio
import socket
import time
from collections.abc import Sequence

from exporter.command import Parser, print_json
from exporter.config import settings
from exporter.config.load import add_flags, load_config
from exporter.config.settings import ConfigError
from exporter.config.target import Config
from exporter.incidents import courier
from exporter.incidents.messages import Message


def main(argv: Sequence[str]) -> int:
    parser = Parser("sglang-exporter notify", __doc__)
    add_flags(parser, settings.NOTIFYING)
    parser.add_argument("--json", action="store_true", help="print their numbers as JSON")
    config = load_config(args := parser.read(argv))
    if not config.notify:
        raise ConfigError("give --notify.url, --notify.url-file or a --config.file that has one")
    taken = asyncio.run(_send(config))
    receivers = list(enumerate(taken, 1))
    if args.json:
        failed = [number for number, sent in receivers if not sent]
        print_json({"failed": failed, "taken": [number for number, sent in receivers if sent]})
    for number, sent in () if args.json else receivers:
        refused = "did not take the message: check its address, its token, and that it answers"
        print(f"receiver {number} {'took the message' if sent else refused}")
    return 0 if all(taken) else 1


async def _send(config: Config) -> list[bool]:
    await courier.check(config.notify)
    title = f"SGLang on {socket.gethostname()}: a test message"
    body = f"Incidents will be told of here, with a link to\n{config.url}/"
    message = Message(time.time(), "info", title, body)
    return await asyncio.gather(*(courier.deliver(url, message) for url in config.notify))
