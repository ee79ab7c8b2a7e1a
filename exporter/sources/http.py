"""The one way in which anything is fetched, and the naming of what can go wrong."""

import errno
from typing import TypeVar

import aiohttp
import msgspec

from exporter import __version__
from exporter.config.target import Target
from exporter.model import ReadError, Reason

MAX_BODY = 32 * 2**20
CONNECT_TIMEOUT = 3.0
T = TypeVar("T")


def open_session() -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0),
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


def decode(body: bytes, shape: type[T], path: str) -> T:
    """Keeps only the fields that `shape` names."""
    try:
        return msgspec.json.decode(body, type=shape)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        raise ReadError(Reason.MALFORMED, f"{path} is not the JSON expected") from None


async def _body(response: aiohttp.ClientResponse, path: str) -> bytes:
    chunks, size = [], 0
    async for chunk in response.content.iter_any():
        chunks.append(chunk)
        if (size := size + len(chunk)) > MAX_BODY:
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
            return ReadError(Reason.UNREACHABLE, "connecting times out")
        case aiohttp.ClientConnectorError():
            return ReadError(Reason.REFUSED, "the port is closed")
        case TimeoutError():
            return ReadError(Reason.TIMEOUT, f"{path} gives no answer within {timeout:g} s")
        case aiohttp.ClientResponseError():
            return ReadError(Reason.MALFORMED, "the port does not speak HTTP")
    return ReadError(Reason.CONNECTION, f"the connection breaks during {path}")
