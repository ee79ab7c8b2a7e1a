"""Listens, and follows the web configuration as certificates are renewed and users change."""

import asyncio
import logging
import os
import socket
from functools import partial
from ipaddress import ip_address
from pathlib import Path

from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Handler

from exporter.config.settings import ConfigError
from exporter.config.web import WebConfig, read_web_config
from exporter.threads import in_thread
from exporter.web.app import make_app
from exporter.web.hosts import refuse_foreign_names
from exporter.web.site import Site
from exporter.words import printable

LOOK_EVERY = 5.0
LAST_REQUESTS = 2.0  # seconds that requests under way get to finish

log = logging.getLogger("sglang-exporter.web")
# aiohttp logs a traceback for each request that is not HTTP, and quotes its headers.
log.addFilter(lambda r: not (r.exc_info and isinstance(r.exc_info[1], HttpProcessingError)))


class ListenError(Exception):
    pass


class Listener:
    def __init__(self, site: Site, config: WebConfig, external_url: str | None = None) -> None:
        self._site, self._config = site, config
        self._names = [external_url] if external_url else []
        self._sockets: list[socket.socket] = []  # bound once, and lent to each runner
        self._lent: list[socket.socket] = []
        self._runner: web.AppRunner | None = None

    async def open(self, host: str, port: int) -> str:
        """Returns its URL."""
        loop, shown = asyncio.get_running_loop(), f"[{host}]" if ":" in host else host
        try:
            bound = await loop.create_server(
                asyncio.Protocol, host or None, port, start_serving=False
            )
            self._sockets = [each.dup() for each in bound.sockets]
            bound.close()
            self._names += [shown] if shown else []
            await self._take_over()
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
            raise ListenError(f"cannot listen on {shown}:{port}: {cause}") from None
        scheme = "https" if self._config.tls else "http"
        return f"{scheme}://{shown}:{self._sockets[0].getsockname()[1]}"

    async def close(self) -> None:
        if self._runner:
            await self._runner.cleanup()
        for each in self._sockets:
            each.close()

    async def _take_over(self) -> None:
        @web.middleware
        async def retire(request: web.Request, handler: Handler) -> web.StreamResponse:
            if self._runner is runner:
                return await handler(request)
            # A connection that was in its handshake outlives the runner, with the old settings.
            response = web.Response(status=503, text="The settings have changed: connect again\n")
            response.force_close()
            return response

        app = make_app(self._site, self._config)
        app.middlewares.insert(0, retire)
        # With TLS, the certificate already says which names are ours.
        bound = (ip_address(each.getsockname()[0]) for each in self._sockets)
        if all(address.is_loopback for address in bound) and not self._config.tls:
            app.middlewares.insert(0, refuse_foreign_names(*self._names))
        runner = web.AppRunner(app, access_log=None, logger=log, shutdown_timeout=LAST_REQUESTS)
        await runner.setup()
        # asyncio never answers a connection that it accepted in the turn before its server closed.
        for each in self._lent:
            asyncio.get_running_loop().remove_reader(each)
        await asyncio.sleep(0)
        old, self._runner = self._runner, runner
        for listening in old.sites if old else ():
            await listening.stop()
        self._lent = [each.dup() for each in self._sockets]
        for each in self._lent:
            await web.SockSite(runner, each, ssl_context=self._config.tls).start()
        if old:
            await old.cleanup()

    async def follow(self, path: Path) -> None:
        """For ever. Files are taken only once they stand still, as they may be half written."""
        seen, complaint = self._config.digest, ""
        while True:
            await asyncio.sleep(LOOK_EVERY)
            old, before = self._config, seen
            try:
                new = await in_thread(partial(read_web_config, path))
                if (old.tls and not new.tls) or (old.users and not new.users):
                    raise ConfigError(f"{path}: only a restart turns TLS or the login off")
            except ConfigError as error:
                if complaint != str(error):
                    log.warning("%s; the last good settings stay", printable(str(error)))
                complaint = str(error)
                continue
            seen, complaint = new.digest, ""
            if seen == before != old.digest:
                self._config = new
                await self._take_over()
                log.info("%s has been read again", path)
