"""The wall at `/`. The server writes what is so now, and `static/wall.js` draws the charts."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import inf
from typing import NamedTuple
from urllib.parse import urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined

from exporter.incidents.record import IncidentRecord
from exporter.signals import palette
from exporter.signals.capacity import Headroom
from exporter.signals.charts import CHARTS, Chart
from exporter.signals.figures import lines_on
from exporter.signals.findings import FINDINGS, About, Origin, Severity
from exporter.signals.limit import DETOURS, FAULTS, JAMS, Bottleneck
from exporter.signals.states import STATES, WELL
from exporter.snapshot import GpuStatus, Status, WorkerStatus
from exporter.tables import CHIPS, gpu_state
from exporter.web import why
from exporter.words import duration, latency, per_second, printable, sentence

RANGES = ("5m", "15m", "1h", "6h", "24h", "7d", "30d", "90d")
MOST_INCIDENTS = 20
_HAVE_CARDS = ("slowdown", "slower_launch")
_WORST_FIRST = list(STATES)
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
        if w.state not in WELL
    ]
    faults += [
        Fault(router.state, f"router {router.router}", router.reason)
        for router in status.routers
        if router.state and router.state not in WELL
    ]
    faults += [
        Fault(gpu_state(card), f"GPU {card.index}", "; ".join(card.faults), _view_of(card))
        for card in status.gpus
        if card.faults
    ]
    faults += [
        Fault(each.row.severity, each.who, f"{each.row.noun}: {each.evidence}")
        for each in status.findings
        if each.row.origin is Origin.OWN and each.name not in _HAVE_CARDS
    ]
    # A faulty GPU, and a grave finding, come after the states that are surely out of service.
    order = (*_WORST_FIRST[:2], "faulty", Severity.CRITICAL, *_WORST_FIRST[2:], *reversed(Severity))
    faults.sort(key=lambda fault: order.index(fault.state))
    told = {each.sentence for slowdown in status.slowdowns for each in slowdown.causes}
    untold = ((w, [hint for hint in w.hints if hint not in told]) for w in status.workers)
    return faults + [
        Fault("hint", f"{w.role or 'worker'} {w.worker}", "; ".join(hints), _view_of(w))
        for w, hints in untold
        if w.state in WELL and hints
    ]


def _room_tile(room: Headroom, jammed: bool) -> tuple[str, str]:
    """Its figure and its colour. Orange is a jam, or a load at which the objectives do not hold."""
    objective, is_full = room.objective, (room.used or 0) >= 1
    warning = palette.BAD if is_full else palette.WARN
    if room.missed or (objective and not objective.rate):
        return "Objectives missed" if room.missed else "Objectives out of reach", warning
    if not objective or room.demand is None:
        return "Not known", palette.UNKNOWN
    said = f"{'At least' if objective.at_least else 'About'} {per_second(objective.rate)}/s"
    if room.demand > objective.rate and objective.at_least and not (jammed or is_full):
        return said, palette.UNKNOWN
    return said, warning if jammed or is_full or room.demand > objective.rate else palette.GOOD


def _strain(room: Headroom) -> float:
    if room.missed or not room.objective:
        return inf if room.missed else -1
    return (room.demand or 0) / room.objective.rate if room.objective.rate else inf


def _charts(view: Mapping[str, str], role: str | None) -> dict[str, Chart]:
    if "gpu" in view:
        return {n: replace(c, title=c.gpu_title) for n, c in CHARTS.items() if c.gpu_title}
    if "worker" in view:
        return {n: c for n, c in CHARTS.items() if (role in c.roles if role else c.roles)}
    return {name: chart for name, chart in CHARTS.items() if chart.on_wall}


def _marks(view: Mapping[str, str]) -> dict[str, dict[str, str]]:
    """The colours of the charts' bands, and of their lines for events. A worker's own view is
    shaded for its own grave faults too."""
    bands = {name: row.colour for name, row in FINDINGS.items() if row.band}
    own = (row for row in FINDINGS.values() if "worker" in view and row.about is About.WORKER)
    bands |= {row.name: palette.BAD for row in own if row.severity is Severity.CRITICAL}
    return {"bands": bands, "events": {severity: severity.colour for severity in Severity}}


def around(record: IncidentRecord) -> dict[str, str]:
    """The view of an incident. One that may still change is followed."""
    incident = record.incident
    margin = max(120, (incident.end - incident.start) / 4)
    view = {"incident": record.id, "from": f"{incident.start - margin:.0f}"}
    return view | ({"to": f"{incident.end + margin:.0f}"} if record.told == "over" else {})


def render(status: Status, query: Mapping[str, str], records: Sequence[IncidentRecord]) -> str:
    """`query` says what is shown: a range of time, and a worker, a GPU or a model."""
    times = {name: query[name] for name in ("range", "from", "to") if name in query}
    view = {n: query[n] for n in ("deployment", "model", "worker", "host", "gpu") if query.get(n)}
    things: list[WorkerStatus | GpuStatus] = [*status.workers, *status.gpus]
    own = {k: v for k, v in view.items() if k in ("worker", "host", "gpu")}
    chosen = next((t for t in things if own and own.items() <= _view_of(t).items()), None)
    limit = Bottleneck.of(status.limited_by) if status.limited_by else None
    rooms = (r for r in status.capacity if view.get("model", r.model) == r.model)
    room = max(rooms, key=_strain, default=None)
    reasons = why.present(status, view.get("deployment", ""), view.get("model", ""))
    return _TEMPLATES.get_template("status.html").render(
        status=status,
        view=view,
        chosen=chosen,
        link=lambda to, when=times: "?" + urlencode({**to, **when}),
        view_of=_view_of,
        ranges=RANGES,
        shown_range=times.get("range", "" if times else "15m"),
        faults=_faults(status),
        slowdowns=[] if "to" in times else reasons.slowdowns[:2],
        launches=[] if "to" in times else reasons.launches[:2],
        latency=latency,
        records=records[:MOST_INCIDENTS],
        story=next((record for record in records if record.id == query.get("incident")), None),
        around=around,
        duration=duration,
        sentence=sentence,
        workers=sorted(
            status.workers,
            key=lambda w: (
                w.state.rank,
                w.role != "prefill",
            ),
        ),
        limit=limit.row if limit is not None else None,
        at_fault=limit in (*FAULTS, Bottleneck.STARTING),
        room=room,
        per_second=per_second,
        room_tile=room and _room_tile(room, limit in (*JAMS, *DETOURS)),
        chips=CHIPS,
        marks=_marks(view),
        lines_on=lines_on,
        gpu_state=gpu_state,
        charts=_charts(view, chosen.role if isinstance(chosen, WorkerStatus) else None),
    )
