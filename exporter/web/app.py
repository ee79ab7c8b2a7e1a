"""The routes."""

import asyncio
import gzip
from typing import Protocol

import msgspec
from aiohttp import web

from exporter.snapshot import Snapshot
from exporter.web import exposition


class Publisher(Protocol):
    ready: bool

    def snapshot(self) -> Snapshot: ...

    async def scrape(self) -> Snapshot: ...


def make_app(publisher: Publisher) -> web.Application:
    async def metrics(request: web.Request) -> web.Response:
        body = exposition.render((await publisher.scrape()).groups)
        headers = {"Content-Type": exposition.CONTENT_TYPE, "Vary": "Accept-Encoding"}
        if "gzip" in request.headers.get("Accept-Encoding", ""):
            body = await asyncio.to_thread(gzip.compress, body, 1)
            headers["Content-Encoding"] = "gzip"
        return web.Response(body=body, headers=headers)

    async def status(_: web.Request) -> web.Response:
        body = msgspec.json.encode(publisher.snapshot().status)
        return web.Response(body=body, content_type="application/json")

    async def page(_: web.Request) -> web.Response:
        from exporter.web.page import render  # Jinja2 is loaded only if somebody looks

        return web.Response(text=render(publisher.snapshot().status), content_type="text/html")

    async def healthy(_: web.Request) -> web.Response:
        return web.Response(text="Healthy\n")

    async def ready(_: web.Request) -> web.Response:
        if publisher.ready:
            return web.Response(text="Ready\n")
        return web.Response(status=503, text="The first poll has not ended\n")

    app = web.Application()
    app.add_routes(
        [
            web.get("/", page),
            web.get("/metrics", metrics),
            web.get("/api/status", status),
            web.get("/-/healthy", healthy),
            web.get("/-/ready", ready),
        ]
    )
    return app
