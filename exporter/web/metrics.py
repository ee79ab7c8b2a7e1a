"""The body of /metrics.

A large fleet's page takes most of a second to write. So it is written after each round, a little
at a time, and a scrape gets the last one that is finished.
"""

import asyncio
import gzip
from collections.abc import Callable
from functools import partial

from exporter.signals.declare import Group, Points
from exporter.snapshot import Snapshot
from exporter.threads import in_thread
from exporter.web.exposition import Exposition, render

LARGE = 256  # workers
GROUPS_AT_ONCE = 16


class MetricsPage:
    def __init__(self, own: Callable[[], Points]) -> None:
        """`own` gives the series of this host that no snapshot has."""
        self._own = own
        self._prepared: tuple[bytes, bytes] | None = None  # plain, and compressed
        self._task: asyncio.Task[None] | None = None

    def take(self, snapshot: Snapshot) -> None:
        if self._task and not self._task.done():
            return
        last, self._task = self._task, None
        if len(snapshot.status.workers) <= LARGE or (last and last.exception()):
            self._prepared = None
        else:
            self._task = asyncio.create_task(self._prepare(snapshot))
        if last:
            last.result()

    async def close(self) -> None:
        if self._task:
            self._task.cancel()

    def prepared(self, compressed: bool) -> bytes | None:
        return self._prepared[compressed] if self._prepared else None

    async def of(self, snapshot: Snapshot, compressed: bool) -> bytes:
        body = render(self._groups(snapshot))
        return await in_thread(partial(gzip.compress, body, 1)) if compressed else body

    def _groups(self, snapshot: Snapshot) -> tuple[Group, ...]:
        return *snapshot.groups, Group((("host", snapshot.status.host),), self._own())

    async def _prepare(self, snapshot: Snapshot) -> None:
        text, groups = Exposition(), self._groups(snapshot)
        for first in range(0, len(groups), GROUPS_AT_ONCE):
            text.add(groups[first : first + GROUPS_AT_ONCE])
            await asyncio.sleep(0)
        body = text.finish()
        self._prepared = body, await in_thread(partial(gzip.compress, body, 1))
