"""The endpoints of a worker. None of them makes it generate anything."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from functools import lru_cache, partial
from typing import Any, TypeGuard

from aiohttp import ClientSession
from msgspec import Raw, Struct

from exporter.config.target import Target
from exporter.model import Loads, Page, Problem, ReadError, Reason, Role, Series, Setup
from exporter.signals.catalog import WORKER_PAGE
from exporter.signals.survey import ENCODER_FAMILIES
from exporter.sources.answers import NULL, decode_list, optional
from exporter.sources.http import fetch, fetch_either
from exporter.sources.info import MODES, label_of, setup_of, uses_mla
from exporter.sources.page import PageParser
from exporter.threads import in_thread

# A call that reaches the scheduler cannot be taken back, and calls behind a silent scheduler pile
# up. So they are left open for long, but a lost one is made again before it reads as a hang.
SCHEDULER_TIMEOUT = 45.0
MAX_GROUPS = 1024
_FIGURES = [(name, name.split(".")[1:]) for name in WORKER_PAGE.plain if name.startswith("loads.")]
ENCODER = Problem(
    Reason.ENCODER,
    "it is an encoder-only server, which has no scheduler and makes no tokens: leave it out, and "
    "let Prometheus scrape its own /metrics",
)
_NUMBERS = (float, int)
_LARGE_PAGE = 2**20
Keep = Callable[[str, bytes], None]  # is given the path and the body of each good answer
_PARSER = PageParser(WORKER_PAGE, ("sglang:", "sglang_"))


async def read_page(
    session: ClientSession,
    target: Target,
    parser: PageParser,
    timeout: float,
    keep: Keep | None,
) -> Page:
    body = await fetch(session, target, "/metrics", timeout)
    parse = partial(parser.parse, body, target.address.url)
    page = await in_thread(parse) if len(body) > _LARGE_PAGE else parse()
    if keep:
        keep("/metrics", body)
    return page


async def read_metrics(session: ClientSession, target: Target, timeout: float, keep: Keep) -> Page:
    try:
        page = await read_page(session, target, _PARSER, timeout, keep)
    except ReadError as error:
        if error.problem.reason != Reason.NOT_FOUND:
            raise
        hint = "check that it has --enable-metrics (or, if it is a router, give it as --router)"
        raise ReadError(Reason.NOT_FOUND, f"/metrics answers 404: {hint}") from None
    if any(series.name in ENCODER_FAMILIES for series in page):
        raise ReadError(*ENCODER)
    if not page:
        hint = "unless it is warming up, check the port and start it with --enable-metrics"
        raise ReadError(Reason.NO_METRICS, f"/metrics holds no SGLang series: {hint}")
    return page


async def read_follower(session: ClientSession, target: Target, timeout: float, keep: Keep) -> Page:
    """A follower node has no front end, and on older releases nothing to show."""
    try:
        return await read_metrics(session, target, timeout, keep)
    except ReadError as error:
        if error.problem.reason not in (Reason.NOT_FOUND, Reason.NO_METRICS):
            raise
        return {}


class _Loads(Struct):
    loads: list[dict[str, Any]]
    timestamp: Raw = NULL
    version: Raw = NULL
    process_start_time: Raw = NULL


async def read_loads(session: ClientSession, target: Target, keep: Keep) -> Loads:
    body = await fetch(session, target, "/v1/loads", SCHEDULER_TIMEOUT)
    answer = decode_list(body, _Loads, "/v1/loads")
    if len(answer.loads) > MAX_GROUPS:
        raise ReadError(Reason.TOO_LARGE, f"/v1/loads lists over {MAX_GROUPS} schedulers")
    if not answer.loads:
        raise ReadError(Reason.NO_METRICS, "/v1/loads lists no scheduler")
    keep("/v1/loads", body)
    page: Page = {}
    stamps, role = [], None
    for entry in answer.loads:
        group = str(entry.get("dp_rank") or 0)[:8]
        page |= {_series(name, group): value for name, value in _figures(entry)}
        if _is_number(stamp := entry.get("timestamp")):
            stamps.append(stamp)
        if isinstance(split := entry.get("disaggregation"), dict):
            role = MODES.get(str(split.get("mode")))
    # Its clock need not agree with ours, so its times are compared only with each other.
    moment, started = (
        optional(answer.timestamp, datetime),
        optional(answer.process_start_time, float),
    )
    now = moment.timestamp() if moment and moment.tzinfo else None
    lag = max(0.0, now - min(stamps)) if now and stamps else 0.0
    age = max(0.0, now - started) if now and started else None
    return Loads(page, lag, role, label_of(answer.version), started, age, bool(now and stamps))


def _is_number(value: object) -> TypeGuard[float]:
    return isinstance(value, _NUMBERS) and not isinstance(value, bool) and abs(value) < 1e18


def _figures(entry: dict[str, Any]) -> Iterator[tuple[str, float]]:
    for name, path in _FIGURES:
        value: Any = entry
        for key in path:
            if isinstance(value, dict):
                value = value.get(key)
            else:
                in_list = isinstance(value, list) and key.isdecimal() and int(key) < len(value)
                value = value[int(key)] if in_list else None
        if _is_number(value):
            yield name, float(value)


@lru_cache(maxsize=4096)
def _series(name: str, group: str) -> Series:
    return Series.of(name, {"dp_rank": group})


async def read_setup(session: ClientSession, target: Target) -> Setup:
    """/server_info is answered by the scheduler loop, so an answer is also a sign of life."""
    setup = setup_of(await fetch_either(session, target, "/server_info", SCHEDULER_TIMEOUT))
    if setup.role is Role.PREFILL and setup.mla is None:
        with suppress(ReadError):
            body = await fetch_either(session, target, "/model_info", SCHEDULER_TIMEOUT)
            return replace(setup, mla=uses_mla(body))
    return setup


async def read_ready(session: ClientSession, target: Target, timeout: float) -> bool:
    """Raises where the worker has no such flag, as before 0.5.20."""
    return await read_flag(session, target, "/ready", timeout)


async def read_flag(session: ClientSession, target: Target, path: str, timeout: float) -> bool:
    try:
        await fetch(session, target, path, timeout)
    except ReadError as error:
        if error.problem.reason != Reason.HTTP_ERROR:
            raise
        return False
    return True
