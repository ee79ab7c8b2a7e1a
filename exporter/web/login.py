"""Basic authentication against bcrypt hashes."""

import asyncio
from collections.abc import Mapping
from functools import partial
from hashlib import sha256

import bcrypt
from aiohttp import BasicAuth, web
from aiohttp.typedefs import Handler, Middleware

from exporter.threads import in_thread

BCRYPT_BYTES = 72  # what it reads of a password


def require_login(users: Mapping[str, str]) -> Middleware:
    """bcrypt is slow by design. A login that has passed skips it, and the others take turns, so
    wrong passwords cost one core at most and do not delay Prometheus."""
    hashes = {name.encode(): hashed.encode() for name, hashed in users.items()}
    passed: dict[bytes, bytes] = {}
    turn = asyncio.Lock()

    async def admits(request: web.Request, name: bytes, password: bytes) -> bool:
        # An unknown name takes as long to refuse as a known one.
        hashed = hashes.get(name) or next(iter(hashes.values()))
        proof = sha256(hashed + password).digest()
        if passed.get(name) == proof:
            return True
        async with turn:
            waiting = request.transport is not None
            right = waiting and await in_thread(partial(bcrypt.checkpw, password, hashed))
        if right and name in hashes:
            passed[name] = proof
        return right and name in hashes

    @web.middleware
    async def middleware(request: web.Request, handler: Handler) -> web.StreamResponse:
        login = _login(request.headers.get("Authorization", ""))
        if login and await admits(request, *login):
            return await handler(request)
        challenge = {"WWW-Authenticate": 'Basic realm="sglang-exporter", charset="UTF-8"'}
        return web.Response(status=401, text="Unauthorized\n", headers=challenge)

    return middleware


def _login(header: str) -> tuple[bytes, bytes] | None:
    """Latin-1 gives the very bytes that were sent, whatever their encoding."""
    try:
        login = BasicAuth.decode(header, "latin1")
    except ValueError:
        return None
    return login.login.encode("latin1"), login.password.encode("latin1")[:BCRYPT_BYTES]
