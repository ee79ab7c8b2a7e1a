"""Refuses foreign names on loopback. Any web page can point a name of its own at 127.0.0.1, and
its reader's browser then lets it read the answers."""

import socket
from contextlib import suppress
from functools import cache
from ipaddress import ip_address
from urllib.parse import urlsplit

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from exporter.threads import in_thread

_REFUSAL = (
    "On loopback, sglang-exporter answers only to this host's own names. If you reach it by "
    "another, give that address as --web.external-url.\n"
)


def refuse_foreign_names(*own: str) -> Middleware:
    """`own` are further URLs or names of this exporter."""
    names = {"localhost", "host.docker.internal", *map(_name_in, (socket.gethostname(), *own))}
    full_name = cache(socket.getfqdn)  # it may ask DNS, so it comes last

    async def is_ours(name: str) -> bool:
        with suppress(ValueError):
            return bool(ip_address(name))
        if name in names or name.endswith(".localhost"):
            return True
        return name == _name_in(await in_thread(full_name))

    @web.middleware
    async def middleware(request: web.Request, handler: Handler) -> web.StreamResponse:
        if not await is_ours(_name_in(request.headers.get("Host", "localhost"))):
            raise web.HTTPForbidden(text=_REFUSAL)
        return await handler(request)

    return middleware


def _name_in(address: str) -> str:
    with suppress(ValueError):
        host = urlsplit(address if "://" in address else f"//{address}").hostname
        return (host or "?").removesuffix(".")
    return "?"
