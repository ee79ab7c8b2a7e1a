"""The routes for incidents, their evidence, and a supervisor's probes."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

import msgspec
from aiohttp import web

from exporter.config.address import parse_address
from exporter.health import probes
from exporter.incidents.manager import IncidentManager
from exporter.snapshot import Snapshot, WorkerStatus
from exporter.threads import in_thread
from exporter.words import printable


def _is_at(address: str, name: str) -> bool:
    """Any name of this host will do for a local server."""
    with suppress(ValueError):
        return parse_address(address).key == parse_address(name).key
    return False


def _chooser(name: str) -> Callable[[WorkerStatus], bool]:
    return lambda worker: name in ("", worker.worker) or _is_at(worker.address, name)


def _answer(probe: probes.Probe) -> web.Response:
    lines = ("pass" if probe.passes else "fail", *(f"  {printable(r)}" for r in probe.reasons))
    return web.Response(status=200 if probe.passes else 503, text="\n".join(lines) + "\n")


def routes(snapshot: Callable[[], Snapshot], incidents: IncidentManager) -> list[web.RouteDef]:
    async def probe(request: web.Request) -> web.Response:
        now, name = snapshot(), request.query.get("worker", "")
        wants_ready = request.path.endswith("ready")
        if router := next((r for r in now.status.routers if _is_at(r.router, name)), None):
            return _answer(probes.of_router(now.status, router, wants_ready))
        if wants_ready:
            return _answer(probes.ready(now, _chooser(name)))
        return _answer(probes.alive(now, _chooser(name), incidents.holds))

    async def listing(_: web.Request) -> web.Response:
        body = msgspec.json.encode({"incidents": incidents.records})
        return web.Response(body=body, content_type="application/json")

    async def download(request: web.Request) -> web.Response:
        record = next((r for r in incidents.records if r.id == request.match_info["id"]), None)
        if not (record and incidents.archive.folders):
            raise web.HTTPNotFound(
                text="No files of that incident are kept. /api/incidents lists them.\n"
            )
        headers = {"Content-Disposition": f'attachment; filename="incident-{record.id}.zip"'}
        body = await in_thread(partial(incidents.archive.folders.zipped, record))
        return web.Response(body=body, content_type="application/zip", headers=headers)

    return [
        web.get("/-/workers/alive", probe),
        web.get("/-/workers/ready", probe),
        web.get("/api/incidents", listing),
        web.get("/api/incidents/{id}.zip", download),
    ]
