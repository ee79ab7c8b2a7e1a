"""Serves a recording over HTTP on loopback, so that the whole real pipeline reads it."""

from bisect import bisect_right
from dataclasses import replace
from functools import partial

from aiohttp import web

from exporter.demo.recording import Moment
from exporter.demo.seam import Seam
from exporter.model import Host, Server

LOOPBACK = "127.0.0.1"


class Player:
    def __init__(self, frames: list[Moment], began: float) -> None:
        """`began` is the Unix time of the first frame."""
        self._frames, self._frame = frames, frames[0]
        self._began, self._loops, self._seam = began, 0, Seam()
        # By recorded port: the identity and start of its process, which lasts from loop to loop.
        self._runs = {s.port: (s.identity, self._began + s.started) for s in frames[0].host.servers}
        self._runners: dict[int, web.ServerRunner] = {}
        self.ports = dict.fromkeys(frames[0].answers, 0)  # from the recorded ones to ours
        self.length = frames[-1].at

    async def seek(self, seconds: float) -> None:
        loops, seconds = divmod(seconds, self.length)
        frame = self._frames[bisect_right(self._frames, seconds, key=lambda each: each.at) - 1]
        if loops > self._loops:
            self._seam.join(self._frames[-2], self._frames[0])
        self._frame, self._loops = frame, int(loops)
        self._runs = {
            s.port: self._runs.get(s.port) or self._new_run(s) for s in frame.host.servers
        }
        for port in self._runners.keys() - frame.answers.keys():
            self._seam.ended(port)
            await self._runners.pop(port).cleanup()
        for port in frame.answers.keys() - self._runners.keys():
            server = web.Server(partial(self._answer, port), access_log=None)
            runner = self._runners[port] = web.ServerRunner(server, shutdown_timeout=0.1)
            await runner.setup()
            await web.TCPSite(runner, LOOPBACK, self.ports[port]).start()
            self.ports[port] = runner.addresses[0][1]

    def _new_run(self, server: Server) -> tuple[tuple[int, int], float]:
        return (server.pid, self._loops), self._began + self._loops * self.length + server.started

    async def close(self) -> None:
        while self._runners:
            await self._runners.popitem()[1].cleanup()

    def scan(self) -> Host:
        host, runs = self._frame.host, self._runs
        servers = (
            replace(s, port=self.ports[s.port], identity=runs[s.port][0], started=runs[s.port][1])
            for s in host.servers
            if s.port and s.port in runs
        )
        return replace(host, servers=tuple(servers))

    async def _answer(self, port: int, request: web.BaseRequest) -> web.Response:
        missing = 404 if request.path in ("/readiness", "/model_info") else 503
        status, body = self._frame.answers.get(port, {}).get(request.path, (missing, ""))
        body = self._seam.shifted(port, request.path, body)
        for recorded, ours in self.ports.items():
            body = body.replace(f'//{LOOPBACK}:{recorded}"', f'//{LOOPBACK}:{ours}"')
        return web.Response(status=status, text=body)
