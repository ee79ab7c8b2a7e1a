"""Hands a message to Apprise, in a process of its own.

So the exporter never loads Apprise, and a receiver that hangs can be given up. The URL goes
through a pipe, and nothing that Apprise says is repeated, because both hold the secret.
"""

import asyncio
import json
import sys
from contextlib import suppress

from exporter.config.settings import ConfigError
from exporter.incidents.messages import Message

PATIENCE = 30.0
_NOT_A_URL = 3  # as in `send`, which must not be imported here


async def deliver(url: str, message: Message | None) -> bool:
    """Without a message, it only checks the URL."""
    pipe, nowhere = asyncio.subprocess.PIPE, asyncio.subprocess.DEVNULL
    with suppress(OSError, TimeoutError):
        child = await asyncio.create_subprocess_exec(
            sys.executable,
            "-P",
            "-m",
            "exporter.incidents.send",
            stdin=pipe,
            stdout=nowhere,
            stderr=nowhere,
        )
        try:
            await asyncio.wait_for(child.communicate(json.dumps([url, message]).encode()), PATIENCE)
        finally:
            with suppress(ProcessLookupError):
                child.kill()
            await child.wait()
        if child.returncode == _NOT_A_URL and message is None:
            raise ValueError
        return child.returncode == 0
    return False


async def check(urls: tuple[str, ...]) -> None:
    for number, url in enumerate(urls, 1):
        try:
            await deliver(url, None)
        except ValueError:
            raise ConfigError(
                f"notify.url number {number} is not a URL that Apprise knows: write one such as "
                "slack://..., ntfy://host/topic or json://host/path"
            ) from None
