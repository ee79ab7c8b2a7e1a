"""What the routes read."""

from typing import NamedTuple, Protocol

from aiohttp import web

from exporter.incidents.manager import IncidentManager
from exporter.snapshot import Event, Snapshot
from exporter.storage.store import Store
from exporter.web.metrics import MetricsPage


class Publisher(Protocol):
    ready: bool

    def snapshot(self) -> Snapshot: ...

    async def scrape(self) -> Snapshot: ...

    def events(self, after: int = 0) -> list[Event]: ...


class Site(NamedTuple):
    publisher: Publisher
    metrics: MetricsPage
    store: Store
    incidents: IncidentManager


def live(snapshot: Snapshot) -> Snapshot:
    if not snapshot.live:
        raise web.HTTPServiceUnavailable(text=f"{snapshot.status.banner}\n")
    return snapshot
