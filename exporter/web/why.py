"""/api/findings: why it is slower than usual, now or in a past range."""

from collections.abc import Awaitable, Callable

import msgspec
from aiohttp import web

from exporter.health.spans import time_in
from exporter.report.period import lasted
from exporter.signals.launches import left_out
from exporter.signals.limit import JAMS
from exporter.snapshot import Explanations, Status
from exporter.storage.answer import History
from exporter.web.narrowing import narrowed
from exporter.words import latency, listed

MOST_SLOWDOWNS = 50
_MORE = "`sglang-exporter incidents` says more."
_RANGE = {"range", "since", "from", "to"}


def present(whole: Status, deployment: str = "", model: str = "") -> Explanations:
    status = narrowed(whole, deployment, model)
    slowdowns = status.slowdowns
    slow = {(each.deployment, each.model) for each in slowdowns}
    told = {(each.cause, each.worker) for slowdown in slowdowns for each in slowdown.causes}
    handicaps = tuple(
        each
        for each in status.handicaps
        if (each.reasoning.cause, each.reasoning.worker) not in told
    )
    notes = [
        f"Deployment {each.deployment} is {each.level}: {each.reason}. {_MORE}"
        for each in status.availability
        if each.level in ("unavailable", "degraded")
    ]
    for each in status.models:
        if (each.deployment, each.model) not in slow:
            means = (("TTFT", each.usual_ttft), ("TPOT", each.usual_tpot))
            usual = [f"a mean {name} of {latency(mean)}" for name, mean in means if mean]
            notes.append(
                f"No slowdown of {each.model} shows. Its usual is {listed(usual)}."
                if usual
                else f"Too few requests for {each.model} have been seen to know its usual speed."
            )
    if not slowdowns and status.limited_by in {jam.cause for jam in JAMS}:
        notes.append("Requests wait, though. `sglang-exporter status` says what limits them.")
    notes += filter(None, [left_out(status.launches)])
    such = "that model and deployment" if deployment or model else "a known model"
    nothing = () if slowdowns or notes else (f"No worker of {such} is being read.",)
    worst_first = tuple(sorted(status.findings, key=lambda each: -each.row.severity.rank))
    return Explanations(slowdowns, handicaps, (*notes, *nothing), worst_first, status.launches)


def past(history: History) -> Explanations:
    """The longest ones, the newest first."""
    slowdowns = history.slowdowns
    if not (slowdowns or history.times):
        return Explanations((), (), ("The exporter has no data of this range.",))
    kept = sorted(slowdowns, key=lambda each: each.start - each.end)[:MOST_SLOWDOWNS]
    closed = time_in(span for span in history.spans if span.kind == "unavailable")
    notes = [f"Clients could not be served for {lasted(closed)}. {_MORE}"] if closed else []
    notes += [] if kept else ["No slowdown was found in this range."]
    if len(slowdowns) > len(kept):
        notes.append(f"These are the longest of {len(slowdowns):,}. Ask for a shorter range.")
    newest_first = tuple(sorted(kept, key=lambda each: -each.start))
    return Explanations(newest_first, (), tuple(notes), launches=tuple(history.launches))


def route(
    status: Callable[[], Status], history: Callable[[web.Request], Awaitable[History]]
) -> web.RouteDef:
    async def findings(request: web.Request) -> web.Response:
        asked = request.query
        if _RANGE & asked.keys():
            found = past(await history(request))
        else:
            found = present(status(), asked.get("deployment", ""), asked.get("model", ""))
        return web.Response(body=msgspec.json.encode(found), content_type="application/json")

    return web.get("/api/findings", findings)
