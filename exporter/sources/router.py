"""The endpoints of a router: its list of workers, and its metrics on another port."""

import re
from dataclasses import dataclass
from functools import cache, partial

from aiohttp import ClientSession
from msgspec import Raw, Struct

from exporter.config.address import Address, parse_address
from exporter.config.target import Target
from exporter.model import Page, ReadError, Reason, Role
from exporter.signals.catalog import ROUTER_PAGE
from exporter.sources.answers import NULL, decode_list, optional
from exporter.sources.http import fetch_either
from exporter.sources.info import label_of
from exporter.sources.page import PageParser
from exporter.sources.worker import read_flag, read_page
from exporter.words import without_secrets

MAX_WORKERS = 4096
_ROLES = {"prefill": Role.PREFILL, "decode": Role.DECODE, "regular": Role.UNIFIED}
_RANK = re.compile(r"@\d+$")
_PARSER = PageParser(ROUTER_PAGE)


@dataclass(frozen=True)
class Listed:
    address: Address
    role: Role | None
    healthy: bool | None
    grpc: bool
    model: str = ""


@dataclass(frozen=True)
class Listing:
    workers: tuple[Listed, ...]
    unusable: int  # entries without a URL that is an address


class _Entry(Struct):
    url: str
    worker_type: Raw = NULL
    is_healthy: Raw = NULL
    connection_mode: Raw = NULL
    model_id: Raw = NULL


class _Workers(Struct):
    workers: list[Raw] | None = None
    urls: list[Raw] | None = None  # all that /list_workers gives, before sglang-router 0.2


async def read_listing(session: ClientSession, target: Target, timeout: float) -> Listing:
    body = await fetch_either(session, target, "/workers", timeout)
    answer = decode_list(body, _Workers, "/workers")
    if (entries := answer.urls if answer.workers is None else answer.workers) is None:
        raise ReadError(Reason.MALFORMED, "/workers is not the JSON expected")
    merged: dict[str, Listed] = {}
    unusable, address_of = 0, cache(partial(listed_address, router=target.address))
    for entry in map(_entry, entries):
        if entry is None or (address := address_of(_RANK.sub("", entry.url))) is None:
            unusable += 1
            continue
        other_rank, healthy = merged.get(address.key), optional(entry.is_healthy, bool)
        merged[address.key] = Listed(
            address,
            _ROLES.get(_word(entry.worker_type)),
            False if other_rank and other_rank.healthy is False else healthy,
            entry.url.startswith("grpc") or "grpc" in _word(entry.connection_mode),
            _model(entry.model_id),
        )
        if len(merged) > MAX_WORKERS:
            raise ReadError(Reason.TOO_LARGE, f"/workers lists over {MAX_WORKERS} workers")
    return Listing(tuple(merged.values()), unusable)


def _entry(raw: Raw) -> _Entry | None:
    url = optional(raw, str)
    return _Entry(url) if url else optional(raw, _Entry)


def _model(field: Raw) -> str:
    """A router calls it unknown if the worker would not say."""
    name = without_secrets(label_of(field) or "")
    return "" if name == "unknown" else name


def _word(field: Raw) -> str:
    return (optional(field, str) or "").lower()


def listed_address(url: str, router: Address) -> Address | None:
    try:
        address = parse_address(url.replace("grpc://", "http://").replace("grpcs://", "https://"))
    except ValueError:
        return None
    # A router's "localhost" is its own host, not ours.
    return address.on(router.host) if address.is_loopback and not router.is_local else address


async def read_metrics(session: ClientSession, target: Target, timeout: float) -> Page:
    return await read_page(session, target, _PARSER, timeout, None)


async def read_readiness(session: ClientSession, target: Target, timeout: float) -> bool:
    return await read_flag(session, target, "/readiness", timeout)
