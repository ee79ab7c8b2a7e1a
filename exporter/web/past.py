"""The routes that read the history: /api/history, /api/findings and the page's report."""

import asyncio
import time
from collections.abc import Callable, Mapping
from math import isfinite

import msgspec
from aiohttp import web
from msgspec.structs import replace

from exporter.config.settings import parse_duration
from exporter.report.account import models_in
from exporter.report.child import NoReport, html_report
from exporter.report.launches import launch_periods
from exporter.snapshot import Status
from exporter.storage.answer import History, Question
from exporter.storage.store import Store, StoreError
from exporter.web import why

LONGEST = 400 * 86400
PATIENCE = 60.0


def question_of(query: Mapping[str, str], summary: bool = False) -> Question:
    try:
        end = float(query.get("to") or time.time())
        back = query.get("range") or query.get("since") or "15m"
        start = float(query.get("from") or end - parse_duration(back))
    except ValueError:
        start = end = float("nan")
    if not (isfinite(start) and 0 <= start < end < 1e11 and end - start <= LONGEST):
        raise web.HTTPBadRequest(
            text="The range cannot be read. Give `range` as in 15m, or `from` and `to` as Unix "
            "seconds, up to 400 days.\n"
        )
    names = {name: query.get(name, "") for name in ("deployment", "model", "worker", "host", "gpu")}
    return Question(start, end, **names, summary=summary or "summary" in query)


def _unless_abandoned(request: web.Request) -> None:
    if request.transport is None or request.transport.is_closing():
        raise web.HTTPRequestTimeout


def routes(store: Store, status: Callable[[], Status]) -> list[web.RouteDef]:
    # Queries take turns here, so that at most one is ahead of a save or of evidence.
    one_query, one_report = asyncio.Lock(), asyncio.Lock()

    async def ask(request: web.Request, question: Question) -> History:
        if not store.config.storage_size:
            raise web.HTTPNotFound(text="No history is kept, because --storage.size is 0.\n")
        try:
            async with asyncio.timeout(PATIENCE), one_query:
                _unless_abandoned(request)
                return await store.ask(question)
        except (StoreError, TimeoutError) as error:
            cause = str(error) or "its disk does not answer"
            raise web.HTTPServiceUnavailable(
                text=f"The history cannot be read: {cause}.\n"
            ) from None

    async def history(request: web.Request) -> web.Response:
        body = msgspec.json.encode(await ask(request, question_of(request.query)))
        return web.Response(body=body, content_type="application/json")

    async def report(request: web.Request) -> web.Response:
        whole = {k: v for k, v in request.query.items() if k not in ("worker", "host", "gpu")}
        answers = [await ask(request, question := question_of(whole, summary=True))]
        if summary := answers[0].summary:
            parts = [replace(question, model=name) for name in models_in(summary)]
            parts += [
                replace(question, start=launch.start, end=launch.end)
                for launch in launch_periods(summary.spells)
            ]
            answers += [await ask(request, part) for part in parts]
        thresholds = store.config.thresholds_file
        try:
            async with one_report:
                _unless_abandoned(request)
                page = await html_report(
                    answers, request.query.get("zone", ""), thresholds, store.folder
                )
        except NoReport as error:
            raise web.HTTPUnprocessableEntity(text=f"{error}\n") from None
        name = time.strftime("sglang-report-%Y%m%d-%H%M%S.html")
        headers = {"Content-Disposition": f'attachment; filename="{name}"'}
        return web.Response(body=page, content_type="text/html", charset="utf-8", headers=headers)

    findings = why.route(status, lambda request: ask(request, question_of(request.query)))
    return [web.get("/api/history", history), web.get("/report", report), findings]
