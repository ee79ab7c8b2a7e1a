"""The routes."""

import gzip
import re
from functools import partial
from pathlib import Path
from typing import Protocol
from urllib.parse import urlencode

import msgspec
from aiohttp import web

from exporter.config.web import WebConfig
from exporter.incidents.manager import IncidentManager
from exporter.signals.declare import Group
from exporter.snapshot import Event, Snapshot
from exporter.storage.history import HistoryStore
from exporter.threads import in_thread
from exporter.web import exposition, manual, past
from exporter.web.incidents import routes as incident_routes


class Publisher(Protocol):
    ready: bool

    def snapshot(self) -> Snapshot: ...

    async def scrape(self) -> Snapshot: ...

    def events(self, after: int = 0) -> list[Event]: ...


def _live(snapshot: Snapshot) -> Snapshot:
    if not snapshot.live:
        raise web.HTTPServiceUnavailable(text=f"{snapshot.status.banner}\n")
    return snapshot


def make_app(
    publisher: Publisher,
    config: WebConfig,
    history: HistoryStore | None = None,
    incidents: IncidentManager | None = None,
) -> web.Application:
    async def metrics(request: web.Request) -> web.Response:
        snapshot = _live(await publisher.scrape())
        own = (
            [Group((("host", snapshot.status.host),), incidents.outbox.points())]
            if incidents
            else []
        )
        body = exposition.render((*snapshot.groups, *own))
        headers = {"Content-Type": exposition.CONTENT_TYPE, "Vary": "Accept-Encoding"}
        if "gzip" in request.headers.get("Accept-Encoding", ""):
            body = await in_thread(partial(gzip.compress, body, 1))
            headers["Content-Encoding"] = "gzip"
        return web.Response(body=body, headers=headers)

    async def status(_: web.Request) -> web.Response:
        body = msgspec.json.encode(_live(publisher.snapshot()).status)
        return web.Response(body=body, content_type="application/json")

    async def events(request: web.Request) -> web.Response:
        if not re.fullmatch("[0-9]{1,18}", after := request.query.get("after", "0")):
            raise web.HTTPBadRequest(text="`after` must be the id of an event\n")
        body = msgspec.json.encode({"events": publisher.events(int(after))})
        return web.Response(body=body, content_type="application/json")

    async def page(request: web.Request) -> web.Response:
        from exporter.web.page import around, render  # Jinja2 is loaded only if somebody looks

        named = (
            r
            for r in (incidents.records if incidents else ())
            if r.id == request.query.get("incident")
        )
        if (record := next(named, None)) and request.query.keys() == {"incident"}:
            raise web.HTTPFound(f"?{urlencode(around(record))}")
        text = render(
            publisher.snapshot().status, request.query, incidents.records if incidents else ()
        )
        return web.Response(text=text, content_type="text/html")

    async def lost(request: web.Request) -> web.Response:
        known = (
            "/, /metrics, /api/status, /api/events, /api/history, /api/incidents, /-/healthy, "
            "/-/ready, /-/workers/alive and /-/workers/ready"
        )
        raise web.HTTPNotFound(text=f"sglang-exporter has no such page. It serves {known}.\n")

    async def healthy(_: web.Request) -> web.Response:
        _live(publisher.snapshot())
        return web.Response(text="Healthy\n")

    async def ready(_: web.Request) -> web.Response:
        if publisher.ready and _live(publisher.snapshot()):
            return web.Response(text="Ready\n")
        return web.Response(status=503, text="The first poll has not ended\n")

    async def add_headers(_: web.Request, response: web.StreamResponse) -> None:
        response.headers.update(config.headers)

    app = web.Application()
    app.on_response_prepare.append(add_headers)
    if config.users:
        from exporter.web.login import require_login  # and bcrypt only if there are logins

        app.middlewares.append(require_login(config.users))
    app.add_routes(
        [
            web.get("/", page),
            web.get("/metrics", metrics),
            web.get("/api/status", status),
            web.get("/api/events", events),
            web.get("/-/healthy", healthy),
            web.get("/-/ready", ready),
            *past.routes(history, history.config.thresholds_file if history else None),
            *incident_routes(lambda: publisher.snapshot(), incidents),
            *manual.routes(),
            web.static("/static", Path(__file__).with_name("static")),
            web.get("/{anything:.+}", lost),
        ]
    )
    return app
