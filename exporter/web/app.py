"""The routes."""

import re
from pathlib import Path
from urllib.parse import urlencode

import msgspec
from aiohttp import web

from exporter.config.web import WebConfig
from exporter.web import exposition, manual, past
from exporter.web.incidents import routes as incident_routes
from exporter.web.site import Site, live

SAVE_FIRST = 0.25  # seconds


def make_app(site: Site, config: WebConfig) -> web.Application:
    publisher, incidents = site.publisher, site.incidents

    async def metrics(request: web.Request) -> web.Response:
        headers = {"Content-Type": exposition.CONTENT_TYPE, "Vary": "Accept-Encoding"}
        if compressed := "gzip" in request.headers.get("Accept-Encoding", ""):
            headers["Content-Encoding"] = "gzip"
        body = site.metrics.prepared(compressed) if publisher.snapshot().live else None
        if not body:
            snapshot = live(await publisher.scrape())
            # After a kill, the counters go on from the store, and must not be lower than these.
            await site.store.saved(SAVE_FIRST)
            body = await site.metrics.of(snapshot, compressed)
        return web.Response(body=body, headers=headers)

    async def status(_: web.Request) -> web.Response:
        body = msgspec.json.encode(live(publisher.snapshot()).status)
        return web.Response(body=body, content_type="application/json")

    async def events(request: web.Request) -> web.Response:
        if not re.fullmatch("[0-9]{1,18}", after := request.query.get("after", "0")):
            raise web.HTTPBadRequest(text="`after` must be the id of an event\n")
        body = msgspec.json.encode({"events": publisher.events(int(after))})
        return web.Response(body=body, content_type="application/json")

    async def page(request: web.Request) -> web.Response:
        from exporter.web.page import around, render  # Jinja2 is loaded only if somebody looks

        named = (r for r in incidents.records if r.id == request.query.get("incident"))
        if (record := next(named, None)) and request.query.keys() == {"incident"}:
            raise web.HTTPFound(f"?{urlencode(around(record))}")
        text = render(publisher.snapshot().status, request.query, incidents.records)
        return web.Response(text=text, content_type="text/html")

    async def lost(request: web.Request) -> web.Response:
        known = (
            "/, /metrics, /api/status, /api/events, /api/history, /api/incidents, /api/findings, "
            "/-/healthy, /-/ready, /-/workers/alive and /-/workers/ready"
        )
        raise web.HTTPNotFound(text=f"sglang-exporter has no such page. It serves {known}.\n")

    async def healthy(_: web.Request) -> web.Response:
        live(publisher.snapshot())
        return web.Response(text="Healthy\n")

    async def ready(_: web.Request) -> web.Response:
        if publisher.ready and live(publisher.snapshot()):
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
            *past.routes(site.store, lambda: live(publisher.snapshot()).status),
            *incident_routes(lambda: publisher.snapshot(), incidents),
            *manual.routes(),
            web.static("/static", Path(__file__).with_name("static")),
            web.get("/{anything:.+}", lost),
        ]
    )
    return app
