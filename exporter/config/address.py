"""Addresses as people type them, and which of them mean the same server."""

import re
import socket
from base64 import b64encode
from dataclasses import dataclass, field, replace
from functools import cache
from ipaddress import ip_address
from urllib.parse import unquote, urlsplit

import psutil

SGLANG_PORT = 30000
_HERE = ("localhost", "0.0.0.0")
_SUFFIXES = re.compile(r"(/v1(/chat/completions|/completions|/models)?|/metrics|/workers)?/*$")
_HOST = re.compile(r"[\w-]{1,63}(\.[\w-]{1,63})*\.?|[0-9a-f.]*:[0-9a-f:.]+(%\w+)?", re.ASCII)


@dataclass(frozen=True)
class Address:
    host: str
    port: int
    scheme: str = "http"
    prefix: str = ""
    login: str | None = field(default=None, repr=False)  # an Authorization header
    here: bool = False  # known to be this host, whatever it is called

    @property
    def url(self) -> str:
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.host, self.host)
        return f"{self.scheme}://{_join(host, self.port)}{self.prefix}"

    @property
    def name(self) -> str:
        """The `worker` or `router` label."""
        host = "127.0.0.1" if self.host in _HERE else "::1" if self.host == "::" else self.host
        return _join(host, self.port) + self.prefix

    @property
    def key(self) -> str:
        """Equal for all the names of one server that can be told without asking DNS."""
        host = "this host" if self.host in _own_names() else self.host
        return _join(host, self.port) + self.prefix

    @property
    def place(self) -> tuple[str, int, str, str]:
        """Enough to make it again, without its login."""
        return self.host, self.port, self.scheme, self.prefix

    @property
    def is_loopback(self) -> bool:
        return self.host in (*_HERE, "::", "::1") or bool(re.fullmatch(r"127(\.\d+){3}", self.host))

    @property
    def is_local(self) -> bool:
        return self.here or self.is_loopback or self.host in _own_names()

    def on(self, host: str) -> "Address":
        return replace(self, host=host)


def parse_address(text: str, default_port: int = SGLANG_PORT) -> Address:
    """Errors never quote the text, which may hold a password."""
    # A DP-aware router appends @rank, which a URL parser would take for a login.
    text = re.sub(r"@\d+$", "", text.strip())
    example = f"write host:{default_port}, or"
    try:
        parts = urlsplit(text if "://" in text else f"//{text}")
        host, port = parts.hostname or "", parts.port
    except ValueError:
        raise ValueError(f"has no valid host and port: {example} [::1]:{default_port}") from None
    if parts.scheme not in ("", "http", "https"):
        raise ValueError("must begin with http:// or https://")
    if "@" in parts.path + parts.query + parts.fragment:  # or half a login would pass for the host
        raise ValueError("has an @ after a /, ? or #: in a password, write those as %2F, %3F, %23")
    if host.isdecimal() or not _HOST.fullmatch(host) or port == 0 or len(text) > 1024:
        raise ValueError(f"is not an address: {example} http://host:{default_port}")
    if not re.fullmatch(r"[\w/.~%-]*", parts.path, re.ASCII):
        raise ValueError("has a path with unusual characters")
    login = None
    if parts.username is not None:
        login = basic_login(unquote(parts.username), unquote(parts.password or ""))
    port = port or {"": default_port, "http": 80, "https": 443}[parts.scheme]
    host = str(ip_address(host)) if ":" in host else host
    return Address(host, port, parts.scheme or "http", _SUFFIXES.sub("", parts.path, 1), login)


def basic_login(user: str, password: str) -> str:
    return "Basic " + b64encode(f"{user}:{password}".encode()).decode()


def _join(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


@cache
def _own_names() -> frozenset[str]:
    addresses = (each.address for some in psutil.net_if_addrs().values() for each in some)
    return frozenset({*_HERE, "127.0.0.1", "::", "::1", socket.gethostname().lower(), *addresses})
