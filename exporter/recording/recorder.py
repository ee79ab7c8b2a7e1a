"""Calls each endpoint in a loop of its own, and writes down what it answers."""

import asyncio
import time
from collections import Counter
from collections.abc import Sequence
from typing import IO

from aiohttp import ClientSession

from exporter import __version__
from exporter.config.target import Config, Router, Target
from exporter.model import ReadError, Reason
from exporter.recording.file import FORMAT, Header, RecordedAnswer, line
from exporter.recording.scrub import Scrubber
from exporter.sources.http import OLD_PATHS, fetch
from exporter.sources.router import listed_address
from exporter.sources.worker import SCHEDULER_TIMEOUT

_STATUS = {Reason.UNAUTHORIZED: 401, Reason.NOT_FOUND: 404, Reason.HTTP_ERROR: 503}
_EACH_POLL = ("/metrics", "/v1/loads", "/ready")
_SELDOM = ("/server_info", "/model_info")
_REACH_THE_SCHEDULER = ("/v1/loads", "/server_info")


class Recorder:
    def __init__(
        self, config: Config, workers: Sequence[Target], routers: Sequence[Router]
    ) -> None:
        self.pages: Counter[str] = Counter()  # read so far, by target
        self._config, self._routers = config, routers
        self._workers = {f"worker{n}": worker for n, worker in enumerate(workers, 1)}
        self._names = {worker.address.key: name for name, worker in self._workers.items()}
        self._scrubber = Scrubber(self._target_at)

    def _target_at(self, url: str) -> str | None:
        addresses = (listed_address(url, router.api.address) for router in self._routers)
        return next((self._names[a.key] for a in addresses if a and a.key in self._names), None)

    async def run(self, session: ClientSession, file: IO[bytes]) -> None:
        """Until it is cancelled."""
        began = time.monotonic()

        async def follow(name: str, target: Target, path: str) -> None:
            every = self._config.fresh if path in _SELDOM else self._config.interval
            while True:
                at = time.monotonic()
                answer = await self._ask(session, name, target, path, round(at - began, 3))
                file.write(line(answer))
                if answer.status == 404 and path in OLD_PATHS:
                    path = OLD_PATHS[path]
                else:
                    await asyncio.sleep(at + every - time.monotonic())

        calls = [(*pair, path) for pair in self._workers.items() for path in _EACH_POLL + _SELDOM]
        for n, router in enumerate(self._routers, 1):
            calls += [(f"router{n}", router.api, path) for path in ("/workers", "/readiness")]
            calls.append((f"router{n}", router.metrics, "/metrics"))
        file.write(line(Header(FORMAT, {"sglang-exporter": __version__})))
        async with asyncio.TaskGroup() as loops:
            for call in calls:
                loops.create_task(follow(*call))

    async def _ask(
        self, session: ClientSession, name: str, target: Target, path: str, at: float
    ) -> RecordedAnswer:
        slow = path.replace("/get_", "/") in _REACH_THE_SCHEDULER
        try:
            body = await fetch(
                session, target, path, SCHEDULER_TIMEOUT if slow else self._config.timeout
            )
        except ReadError as error:
            reason = Reason(error.problem.reason)
            return RecordedAnswer(at, name, path, _STATUS.get(reason), error=reason)
        if path == "/metrics":
            self.pages[name] += 1
        return RecordedAnswer(
            at, name, path, 200, self._scrubber.scrub(path, body.decode(errors="replace"))
        )
