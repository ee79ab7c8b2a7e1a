"""The endpoints of a router: its list of workers, and its metrics on another port."""

from dataclasses import dataclass

from aiohttp import ClientSession
from msgspec import Struct

from exporter.config.address import Address, parse_address
from exporter.config.target import Target
from exporter.model import Page, ReadError, Reason, Role
from exporter.signals.catalog import ROUTER_PAGE
from exporter.sources.http import decode, fetch
from exporter.sources.page import PageParser
from exporter.sources.worker import read_page

MAX_WORKERS = 4096
_ROLES = {"prefill": Role.PREFILL, "decode": Role.DECODE, "regular": Role.UNIFIED}
_PARSER = PageParser(ROUTER_PAGE)


@dataclass(frozen=True)
class Listed:
    address: Address
    role: Role | None
    healthy: bool | None
    grpc: bool


@dataclass(frozen=True)
class Listing:
    workers: tuple[Listed, ...]
    unusable: int  # entries whose URL is not an address


class _Entry(Struct):
    url: str
    worker_type: str = ""
    is_healthy: bool | None = None
    connection_mode: str = ""


class _Workers(Struct):
    workers: list[_Entry]


async def read_listing(session: ClientSession, target: Target, timeout: float) -> Listing:
    entries = decode(
        await fetch(session, target, "/workers", timeout), _Workers, "/workers"
    ).workers
    if len(entries) > MAX_WORKERS:
        raise ReadError(Reason.TOO_LARGE, f"/workers lists over {MAX_WORKERS} entries")
    merged: dict[str, Listed] = {}
    unusable = 0
    for entry in entries:
        if (address := listed_address(entry.url, target.address)) is None:
            unusable += 1
            continue
        other_rank = merged.get(address.key)
        merged[address.key] = Listed(
            address,
            _ROLES.get(entry.worker_type.lower()),
            False if other_rank and other_rank.healthy is False else entry.is_healthy,
            entry.url.startswith("grpc") or "grpc" in entry.connection_mode.lower(),
        )
    return Listing(tuple(merged.values()), unusable)


def listed_address(url: str, router: Address) -> Address | None:
    try:
        address = parse_address(url.replace("grpc://", "http://").replace("grpcs://", "https://"))
    except ValueError:
        return None
    # A router's "localhost" is its own host, not ours.
    return address.on(router.host) if address.is_loopback and not router.is_local else address


async def read_metrics(session: ClientSession, target: Target, timeout: float) -> Page:
    return await read_page(session, target, _PARSER, timeout)
