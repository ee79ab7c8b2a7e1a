"""The wall at `/`. The server writes what is so now, and `static/wall.js` draws the charts."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple
from urllib.parse import urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined

from exporter.incidents.record import ADVICE, IncidentRecord
from exporter.model import Role, State
from exporter.signals import palette
from exporter.signals.capacity import Headroom
from exporter.signals.charts import CHARTS, GPU_CHARTS, Chart
from exporter.signals.limit import FAULTS, JAMS, WORDS, Bottleneck
from exporter.snapshot import GpuStatus, Status, WorkerStatus
from exporter.tables import gpu_state
from exporter.words import duration, printable, sentence

RANGES = ("5m", "15m", "1h", "6h", "24h", "7d", "30d", "90d")
MOST_INCIDENTS = 20
_WORST_FIRST = (
    *(State.DOWN, State.HUNG, State.STALLED, State.UNREADABLE, State.SILENT, State.PAUSED),
    *(State.STARTING, State.SERVING, State.IDLE),
)
_WELL = (State.SERVING, State.IDLE)
_COLOURS = {
    **{str(state): colour for state, colour in palette.STATES.items()},
    **{str(level): colour for level, colour in palette.LEVELS.items()},
    "up": palette.GOOD,
    "faulty": palette.BAD,
    "hint": palette.UNKNOWN,
}
_MEASURED_ELSEWHERE: dict[str | None, tuple[str, ...]] = {
    Role.PREFILL: ("ttft", "tpot", "decode", "requests"),
    Role.DECODE: ("prefill", "transfer"),
    Role.UNIFIED: ("transfer",),
}
_TEMPLATES = Environment(
    loader=PackageLoader("exporter.web", "."),
    autoescape=True,
    undefined=StrictUndefined,
    finalize=lambda value: printable(value) if type(value) is str else value,
    trim_blocks=True,
    lstrip_blocks=True,
)


class Fault(NamedTuple):
    state: str
    subject: str
    reason: str
    view: Mapping[str, str] | None = None


def _view_of(thing: WorkerStatus | GpuStatus) -> dict[str, str]:
    if isinstance(thing, GpuStatus):
        return {"gpu": str(thing.index)}
    return {"worker": thing.worker, "host": thing.host}


def _faults(status: Status) -> list[Fault]:
    faults = [
        Fault(
            w.state,
            f"{w.role or 'worker'} {w.worker}",
            "; ".join((w.reason, *w.hints)),
            _view_of(w),
        )
        for w in status.workers
        if w.state not in _WELL
    ]
    faults += [
        Fault(router.state, f"router {router.router}", router.reason)
        for router in status.routers
        if router.state and router.state not in _WELL
    ]
    faults += [
        Fault(gpu_state(card), f"GPU {card.index}", "; ".join(card.faults), _view_of(card))
        for card in status.gpus
        if card.faults
    ]
    order = (*_WORST_FIRST[:2], "faulty", *_WORST_FIRST[2:])
    faults.sort(key=lambda fault: order.index(fault.state))
    return faults + [
        Fault("hint", f"{w.role or 'worker'} {w.worker}", "; ".join(w.hints), _view_of(w))
        for w in status.workers
        if w.state in _WELL and w.hints
    ]


def _room_colour(room: Headroom | None, jammed: bool) -> str:
    """Orange is a jam, or a load beyond the rate at which the objectives hold."""
    if not (room and room.estimate and room.demand is not None):
        return palette.UNKNOWN
    if room.demand >= room.estimate.rate:
        return palette.BAD
    return palette.WARN if jammed or room.demand > room.estimate.objective_rate else palette.GOOD


def _charts(view: Mapping[str, str], role: str | None) -> dict[str, Chart]:
    if "gpu" in view:
        return GPU_CHARTS
    lacking = ("gpus", *_MEASURED_ELSEWHERE.get(role, ())) if "worker" in view else ()
    return {name: chart for name, chart in CHARTS.items() if name not in lacking}


def around(record: IncidentRecord) -> dict[str, str]:
    """The view of an incident. One that may still change is followed."""
    incident = record.incident
    margin = max(120, (incident.end - incident.start) / 4)
    view = {"incident": record.id, "from": f"{incident.start - margin:.0f}"}
    return view | ({"to": f"{incident.end + margin:.0f}"} if record.told == "over" else {})


def render(
    status: Status, query: Mapping[str, str] | None = None, records: Sequence[IncidentRecord] = ()
) -> str:
    """`query` says what is shown: a range of time, and a worker, a GPU or a model."""
    query = query or {}
    times = {name: query[name] for name in ("range", "from", "to") if name in query}
    view = {n: query[n] for n in ("deployment", "model", "worker", "host", "gpu") if query.get(n)}
    things: list[WorkerStatus | GpuStatus] = [*status.workers, *status.gpus]
    own = {k: v for k, v in view.items() if k in ("worker", "host", "gpu")}
    chosen = next((t for t in things if own and own.items() <= _view_of(t).items()), None)
    limit = Bottleneck[status.limited_by.upper()] if status.limited_by else None
    rooms = (r for r in status.capacity if view.get("model", r.model) == r.model)
    room = max(rooms, key=lambda each: each.used or -1, default=None)
    return _TEMPLATES.get_template("status.html").render(
        status=status,
        view=view,
        chosen=chosen,
        link=lambda to, when=times: "?" + urlencode({**to, **when}),
        view_of=_view_of,
        ranges=RANGES,
        shown_range=times.get("range", "" if times else "15m"),
        faults=_faults(status),
        records=records[:MOST_INCIDENTS],
        story=next((record for record in records if record.id == query.get("incident")), None),
        around=around,
        advice=ADVICE,
        duration=duration,
        sentence=sentence,
        workers=sorted(
            status.workers,
            key=lambda w: (
                _WORST_FIRST.index(w.state) if w.state not in _WELL else 99,
                w.role != "prefill",
            ),
        ),
        limit=(WORDS[limit], palette.LIMITS[limit]) if limit is not None else None,
        at_fault=limit in (*FAULTS, Bottleneck.STARTING),
        room=room,
        room_colour=_room_colour(room, limit in JAMS),
        colours=_COLOURS,
        gpu_state=gpu_state,
        charts=_charts(view, chosen.role if isinstance(chosen, WorkerStatus) else None),
    )
