"""The wall at `/`. The server writes what is so now, and `static/wall.js` draws the charts."""

from collections.abc import Mapping, Sequence
from math import inf
from urllib.parse import urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined

from exporter.incidents.record import IncidentRecord
from exporter.model import Role
from exporter.signals import palette
from exporter.signals.capacity import Headroom
from exporter.signals.causes import Slowdown
from exporter.signals.charts import CHARTS, Chart
from exporter.signals.figures import lines_on
from exporter.signals.findings import FINDINGS, About, Severity
from exporter.signals.launches import LaunchChange
from exporter.signals.limit import DETOURS, FAULTS, JAMS, Bottleneck
from exporter.snapshot import GpuStatus, Status, WorkerStatus
from exporter.tables import CHIPS, gpu_state
from exporter.web.faults import grouped, view_of
from exporter.web.narrowing import narrowed
from exporter.words import duration, latency, per_second, printable, sentence

RANGES = ("5m", "15m", "1h", "6h", "24h", "7d", "30d", "90d")
MOST_INCIDENTS = 20
FEW_WORKERS = 12  # beyond which each is only a small tile
_TEMPLATES = Environment(
    loader=PackageLoader("exporter.web", "."),
    autoescape=True,
    undefined=StrictUndefined,
    finalize=lambda value: printable(value) if type(value) is str else value,
    trim_blocks=True,
    lstrip_blocks=True,
)


def _room_tile(room: Headroom, jammed: bool) -> tuple[str, str]:
    """Its figure and its colour. Orange is a jam, or a load at which the objectives do not hold."""
    objective, is_full = room.objective, (room.used or 0) >= 1
    warning = palette.BAD if is_full else palette.WARN
    if room.missed or (objective and not objective.rate):
        return "Objectives missed" if room.missed else "Objectives out of reach", warning
    if not objective:
        return "Not known", palette.UNKNOWN
    said = f"{'At least' if objective.at_least else 'About'} {per_second(objective.rate)}/s"
    if room.demand is None:
        return said, palette.UNKNOWN
    if room.demand > objective.rate and objective.at_least and not (jammed or is_full):
        return said, palette.UNKNOWN
    return said, warning if jammed or is_full or room.demand > objective.rate else palette.GOOD


def _strain(room: Headroom) -> float:
    if room.missed or not room.objective:
        return inf if room.missed else -1
    return (room.demand or 0) / room.objective.rate if room.objective.rate else inf


def _charts(view: Mapping[str, str], role: str | None, status: Status) -> dict[str, Chart]:
    if "gpu" in view:
        return {name: chart for name, chart in CHARTS.items() if chart.of_gpu}
    if "worker" in view:
        return {n: c for n, c in CHARTS.items() if (role in c.roles if role else c.roles)}
    is_unified = {worker.role for worker in status.workers} == {Role.UNIFIED}
    return {n: c for n, c in CHARTS.items() if c.on_wall and not (is_unified and n == "transfer")}


def _choices(status: Status) -> dict[str, dict[str, str]]:
    """The views of each model of each deployment, by their names. One alone needs no switch."""
    pairs = sorted({(worker.deployment, worker.model) for worker in status.workers if worker.model})
    pairs += [(e.deployment, "") for e in status.availability if e.deployment not in dict(pairs)]
    several = len(dict(pairs)) > 1
    views = {
        ": ".join(filter(None, (deployment if several else "", model))): {"deployment": deployment}
        | ({"model": model} if model else {})
        for deployment, model in pairs
    }
    return {"All": {}} | views if len(views) > 1 else {}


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


def render(whole: Status, query: Mapping[str, str], records: Sequence[IncidentRecord]) -> str:
    """`query` says what is shown: a range of time, and a worker, a GPU or a model."""
    times = {name: query[name] for name in ("range", "from", "to") if name in query}
    view = {n: query[n] for n in ("deployment", "model", "worker", "host", "gpu") if query.get(n)}
    status = narrowed(whole, view.get("deployment", ""), view.get("model", ""))
    things: list[WorkerStatus | GpuStatus] = [*status.workers, *status.gpus]
    own = {k: v for k, v in view.items() if k in ("worker", "host", "gpu")}
    chosen = next((t for t in things if own and own.items() <= view_of(t).items()), None)
    limit = Bottleneck.of(status.limited_by) if status.limited_by else None
    room = max(status.capacity, key=_strain, default=None)
    homes = {"", *(each.deployment for each in status.availability)}
    listed = [each for each in records if status is whole or each.incident.deployment in homes]
    has_deployments = len(whole.availability) > 1

    def name_of(each: Headroom | Slowdown | LaunchChange) -> str:
        return f"{each.deployment}: {each.model}" if has_deployments else each.model

    return _TEMPLATES.get_template("status.html").render(
        status=status,
        view=view,
        chosen=chosen,
        choices=_choices(whole),
        name_of=name_of,
        has_deployments=has_deployments,
        link=lambda to, when=times: "?" + urlencode({**to, **when}),
        view_of=view_of,
        ranges=RANGES,
        shown_range=times.get("range", "" if times else "15m"),
        is_past="to" in times,
        faults=grouped(status),
        latency=latency,
        records=listed[:MOST_INCIDENTS],
        story=next((record for record in records if record.id == query.get("incident")), None),
        around=around,
        duration=duration,
        sentence=sentence,
        workers=sorted(status.workers, key=lambda w: (w.state.rank, w.role != "prefill")),
        few_workers=FEW_WORKERS,
        limit=limit.row if limit is not None else None,
        at_fault=limit in (*FAULTS, Bottleneck.STARTING),
        is_closed=any(each.level == "unavailable" for each in status.availability),
        room=room,
        per_second=per_second,
        room_tile=room and _room_tile(room, limit in (*JAMS, *DETOURS)),
        chips=CHIPS,
        marks=_marks(view),
        lines_on=lines_on,
        lines=lambda chart: [each[:3] for each in lines_on(chart)],
        gpu_state=gpu_state,
        charts=_charts(view, chosen.role if isinstance(chosen, WorkerStatus) else None, status),
    )
