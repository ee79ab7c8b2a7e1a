"""Serves a recording over HTTP on loopback, so that the whole real pipeline reads it."""

import time
from bisect import bisect_right
from dataclasses import replace
from functools import partial

from aiohttp import web

from exporter.demo.recording import Frame
from exporter.model import Host

LOOPBACK = "127.0.0.1"


class Player:
    def __init__(self, frames: list[Frame]) -> None:
        self._frames, self._frame = frames, frames[0]
        self._loop_began = time.time()
        self._runners: dict[int, web.ServerRunner] = {}
        self.ports = dict.fromkeys(frames[0].answers, 0)  # from the recorded ones to ours
        self.length = frames[-1].at

    async def seek(self, seconds: float) -> None:
        seconds %= self.length
        frame = self._frames[bisect_right(self._frames, seconds, key=lambda each: each.at) - 1]
        if frame.at < self._frame.at:
            self._loop_began = time.time() - seconds
        self._frame = frame
        for port in self._runners.keys() - frame.answers.keys():
            await self._runners.pop(port).cleanup()
        for port in frame.answers.keys() - self._runners.keys():
            server = web.Server(partial(self._answer, port), access_log=None)
            runner = self._runners[port] = web.ServerRunner(server, shutdown_timeout=0.1)
            await runner.setup()
            await web.TCPSite(runner, LOOPBACK, self.ports[port]).start()
            self.ports[port] = runner.addresses[0][1]

    async def close(self) -> None:
        while self._runners:
            await self._runners.popitem()[1].cleanup()

    def scan(self) -> Host:
        host = self._frame.host
        servers = (
            replace(server, port=self.ports[server.port], started=self._loop_began + server.started)
            for server in host.servers
            if server.port
        )
        return replace(host, servers=tuple(servers))

    async def _answer(self, port: int, request: web.BaseRequest) -> web.Response:
        status, body = self._frame.answers.get(port, {}).get(request.path, (503, ""))
        for recorded, ours in self.ports.items():
            body = body.replace(f'//{LOOPBACK}:{recorded}"', f'//{LOOPBACK}:{ours}"')
        return web.Response(status=status, text=body)
