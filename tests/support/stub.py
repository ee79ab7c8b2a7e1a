"""An HTTP server that answers what a test tells it to."""

import asyncio
import json
from collections import Counter

from aiohttp import web

HANG = object()


class Stub:
    """`routes` maps a path to text, JSON, a status, (status, text), HANG, or a handler."""

    def __init__(self, routes=None, port=0, tls=None):
        self.routes = dict(routes or {})
        self.port, self._tls = port, tls
        self.calls = Counter()
        self.headers = []
        self._runner = None
        self._released = asyncio.Event()

    @property
    def address(self):
        return f"127.0.0.1:{self.port}"

    async def start(self):
        if self._runner is None:
            self._runner = web.ServerRunner(
                web.Server(self._answer, access_log=None, handler_cancellation=True),
                shutdown_timeout=0.01,
            )
            await self._runner.setup()
            await web.TCPSite(self._runner, "127.0.0.1", self.port, ssl_context=self._tls).start()
            self.port = self._runner.addresses[0][1]
        return self

    async def stop(self):
        runner, self._runner = self._runner, None
        if runner:
            await runner.cleanup()

    def release(self):
        """Lets the calls that hang look at their route again."""
        self._released.set()
        self._released.clear()

    async def _answer(self, request):
        self.calls[request.path] += 1
        self.headers.append((request.path, dict(request.headers)))
        while (route := self.routes.get(request.path, 404)) is HANG:
            await self._released.wait()
        if callable(route):
            route = route(request)
            route = await route if asyncio.iscoroutine(route) else route
        match route:
            case web.StreamResponse():
                return route
            case int():
                return web.Response(status=route)
            case tuple():
                return web.Response(status=route[0], text=route[1])
            case str() | bytes():
                return web.Response(body=route.encode() if isinstance(route, str) else route)
        return web.Response(text=json.dumps(route), content_type="application/json")
