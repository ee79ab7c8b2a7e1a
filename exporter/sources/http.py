"""The one way in which anything is fetched, and the naming of what can go wrong."""

import errno
import socket
from functools import partial

import aiohttp
from aiohttp.abc import AbstractResolver, ResolveResult

from exporter import __version__
from exporter.config.target import Target
from exporter.model import ReadError, Reason
from exporter.threads import in_thread

MAX_BODY = 32 * 2**20
CONNECT_TIMEOUT = 3.0
# What older releases call these.
OLD_PATHS = {
    "/server_info": "/get_server_info",
    "/model_info": "/get_model_info",
    "/workers": "/list_workers",
}
_EXHAUSTED = (errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM)


class _Resolver(AbstractResolver):
    """aiohttp's own shares a few threads, so names that hang would hold up those that do not."""

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        found = await in_thread(partial(socket.getaddrinfo, host, port, family, socket.SOCK_STREAM))
        return [
            ResolveResult(hostname=host, host=str(at[0]), port=port, family=af, proto=0, flags=0)
            for af, *_, at in found
        ]

    async def close(self) -> None:
        pass


def open_session() -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, resolver=_Resolver()),
        cookie_jar=aiohttp.DummyCookieJar(),
        headers={
            "User-Agent": f"sglang-exporter/{__version__}",
            # OpenMetrics would rename SGLang's series, and compressing would cost the worker CPU.
            "Accept": "text/plain; version=0.0.4, application/json",
            "Accept-Encoding": "identity",
        },
    )


async def fetch(
    session: aiohttp.ClientSession,
    target: Target,
    path: str,
    timeout: float,
    form: dict[str, str] | None = None,
) -> bytes:
    try:
        async with session.request(
            "POST" if form else "GET",
            target.address.url + path,
            data=form,
            headers=target.headers,
            ssl=target.access.tls or True,
            allow_redirects=False,
            timeout=aiohttp.ClientTimeout(timeout, connect=min(CONNECT_TIMEOUT, timeout / 2)),
        ) as response:
            if response.status != 200:
                raise _refusal(response.status, path)
            return await _body(response, path)
    except (aiohttp.ClientError, OSError) as error:
        raise _failure(error, path, timeout) from None


async def fetch_either(
    session: aiohttp.ClientSession, target: Target, path: str, timeout: float
) -> bytes:
    """Tries the path's older name if it is not found. If neither is, the error names `path`."""
    try:
        return await fetch(session, target, path, timeout)
    except ReadError as error:
        if error.problem.reason != Reason.NOT_FOUND:
            raise
    try:
        return await fetch(session, target, OLD_PATHS[path], timeout)
    except ReadError as error:
        raise _refusal(404, path) if error.problem.reason == Reason.NOT_FOUND else error from None


async def _body(response: aiohttp.ClientResponse, path: str) -> bytes:
    chunks, size = [], 0
    async for chunk in response.content.iter_any():
        chunks.append(chunk)
        size += len(chunk)
        if max(size, response.content_length or 0) > MAX_BODY:
            raise ReadError(Reason.TOO_LARGE, f"{path} is larger than {MAX_BODY >> 20} MiB")
    return b"".join(chunks)


def _refusal(status: int, path: str) -> ReadError:
    if status in (401, 403):
        return ReadError(Reason.UNAUTHORIZED, f"{path} answers {status}: give the right API key")
    if status == 404:
        return ReadError(Reason.NOT_FOUND, f"{path} answers 404")
    if 300 <= status < 400:
        return ReadError(Reason.REDIRECT, f"{path} redirects: give the final address")
    return ReadError(Reason.HTTP_ERROR, f"{path} answers {status}")


def _failure(error: Exception, path: str, timeout: float) -> ReadError:
    match error:
        case OSError() if error.errno in _EXHAUSTED:  # which says nothing about the other side
            return ReadError(Reason.INTERNAL, "the exporter is out of descriptors or memory")
        case aiohttp.ClientConnectorDNSError():
            return ReadError(Reason.DNS, "its name does not resolve")
        case aiohttp.ClientConnectorCertificateError():
            return ReadError(
                Reason.TLS, "its certificate is not trusted: check the name, or give a CA"
            )
        case aiohttp.ClientSSLError():
            return ReadError(Reason.TLS, "the TLS handshake fails")
        case aiohttp.ClientConnectorError(errno=errno.EHOSTUNREACH | errno.ENETUNREACH):
            return ReadError(Reason.UNREACHABLE, "there is no route to its host")
        case aiohttp.ConnectionTimeoutError():
            return ReadError(Reason.UNREACHABLE, "finding its host or connecting times out")
        case aiohttp.ClientConnectorError():
            return ReadError(Reason.REFUSED, "the port is closed")
        case TimeoutError():
            return ReadError(Reason.TIMEOUT, f"{path} gives no answer within {timeout:g} s")
        case aiohttp.ClientResponseError():
            return ReadError(Reason.MALFORMED, "its answer is not HTTP that can be read")
    return ReadError(Reason.CONNECTION, f"the connection breaks during {path}")
