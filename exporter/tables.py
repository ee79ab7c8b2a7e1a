"""A status as tables of text, the same for the page and the terminal."""

from collections.abc import Callable
from typing import NamedTuple

from exporter.signals import palette
from exporter.signals.availability import LEVELS
from exporter.signals.capacity import Headroom
from exporter.signals.findings import Origin, Severity
from exporter.signals.limit import Bottleneck
from exporter.signals.outcomes import Outcome
from exporter.signals.states import STATES
from exporter.snapshot import (
    Finding,
    GpuStatus,
    ModelStatus,
    RecentRequests,
    RouterStatus,
    Status,
    WorkerStatus,
)
from exporter.words import duration, latency, per_second, printable, size

UNKNOWN = "-"


class Chip(NamedTuple):
    """How a word for a condition is shown."""

    colour: str
    terminal: str


CHIPS: dict[str, Chip] = {
    **{state: Chip(row.colour, row.terminal) for state, row in STATES.items()},
    **{level: Chip(row.colour, row.terminal) for level, row in LEVELS.items()},
    **{severity: Chip(severity.colour, "bold") for severity in Severity},
    "up": Chip(palette.GOOD, "bold green"),
    "faulty": Chip(palette.BAD, "bold red"),
    "hint": Chip(palette.UNKNOWN, ""),
}


class TableRow(NamedTuple):
    cells: tuple[str, ...]
    state: str | None = None  # names the colour of the first cell
    remark: str = ""


class Table(NamedTuple):
    title: str
    columns: tuple[str, ...]
    rows: list[TableRow]


def tables(status: Status) -> list[Table]:
    several = len({each.deployment for each in status.workers}) > 1
    every = [
        Table(
            "Can clients be served?",
            ("State", "Deployment"),
            [TableRow((a.level, a.deployment), a.level, a.reason) for a in status.availability],
        ),
        Table(
            "Workers",
            ("State", "Worker", "Role", "Model", "Running", "Queued", "KV cache", "GPUs"),
            [_worker(worker, several) for worker in status.workers],
        ),
        Table(
            f"Last {duration(status.window_seconds)}",
            (
                *("Model", "Prefill tok/s", "Cached tok/s", "Decode tok/s"),
                *("TTFT p50 / p99", "TPOT p50 / p99", "In all p50 / p99", "KV transfer"),
            ),
            [_model(model, several) for model in status.models],
        ),
        Table(
            f"Requests in the last {duration(status.window_seconds)}",
            ("Model", *(outcome.capitalize() for outcome in Outcome), "Open now"),
            [_requests(each, several) for each in status.requests],
        ),
        Table(
            "How much more can it take?",
            ("Model", "Demand, requests/s", "Capacity in use"),
            [_headroom(each, several) for each in status.capacity],
        ),
        Table(
            "Routers",
            ("State", "Router"),
            [_router(router) for router in status.routers],
        ),
        Table(
            "GPUs",
            ("State", "GPU", "Worker", "In a kernel", "Memory", "Power", "Temperature"),
            [_gpu(gpu) for gpu in status.gpus],
        ),
    ]
    limit = Bottleneck.of(status.limited_by) if status.limited_by else None
    if limit is not None:
        every.insert(
            4, Table("Limited by", ("In the last minute",), [TableRow((limit.row.title,))])
        )
    own = [_finding(each) for each in status.findings if each.row.origin is Origin.OWN]
    every.insert(1, Table("Needs attention", ("Severity", "Where", "What"), own))
    return [table._replace(rows=list(map(_clean, table.rows))) for table in every if table.rows]


def _clean(row: TableRow) -> TableRow:
    return TableRow(tuple(map(printable, row.cells)), row.state, printable(row.remark))


def _up(up: bool) -> str:
    return "up" if up else "down"


def _show(value: float | None, style: str | Callable[[float], str] = "{:,.0f}") -> str:
    if value is None:
        return UNKNOWN
    return style.format(value) if isinstance(style, str) else style(value)


def _pair(first: float | None, second: float | None, style: Callable[[float], str]) -> str:
    return UNKNOWN if first is None else f"{style(first)} / {_show(second, style)}"


def _worker(worker: WorkerStatus, several: bool) -> TableRow:
    cells = (
        worker.state,
        f"{worker.deployment}: {worker.worker}" if several else worker.worker,
        (worker.role or UNKNOWN) + (" (follower)" if worker.follower else ""),
        worker.model or UNKNOWN,
        _show(worker.running),
        _show(worker.queued),
        _show(worker.kv_cache_usage, "{:.0%}"),
        ",".join(map(str, worker.gpus)) or UNKNOWN,
    )
    return TableRow(
        cells, worker.state, "; ".join((worker.reason, *worker.hints)).replace(".; ", ". ")
    )


def _finding(finding: Finding) -> TableRow:
    row = finding.row
    return TableRow((row.severity, finding.who, row.noun), row.severity, finding.evidence)


def _router(router: RouterStatus) -> TableRow:
    state = router.state or _up(router.up)
    return TableRow((state, router.router), state, router.reason)


def _model(model: ModelStatus, several: bool) -> TableRow:
    cells = (
        f"{model.deployment}: {model.model}" if several else model.model,
        _show(model.prefill_computed_per_second),
        _show(model.prefill_cached_per_second),
        _show(model.decode_per_second),
        _pair(model.ttft_p50, model.ttft_p99, latency),
        _pair(model.tpot_p50, model.tpot_p99, latency),
        _pair(model.e2e_p50, model.e2e_p99, latency),
        _show(model.kv_transfer_bytes_per_second, lambda value: f"{size(value)}/s"),
    )
    stand_in = "inter-token latency stands in for TPOT, which this SGLang does not record"
    remark = stand_in if model.tpot_basis == "token" else ""
    if model.ttft_p50 is None and model.e2e_p50 is not None:
        remark = "no request has streamed a first token, so only the time in all is known"
    return TableRow(cells, remark=remark)


def _requests(recent: RecentRequests, several: bool) -> TableRow:
    name = recent.model or "(the router's own)"
    counts = (_show(recent.outcomes.get(outcome)) for outcome in Outcome)
    return TableRow(
        (f"{recent.deployment}: {name}" if several else name, *counts, _show(recent.open))
    )


_MORE = "`sglang-exporter capacity` says how to serve more."


def _headroom(room: Headroom, several: bool) -> TableRow:
    name = f"{room.deployment}: {room.model}" if several else room.model
    cells = name, _show(room.demand, per_second), _show(room.used, "{:.0%}")
    return TableRow(cells, remark=" ".join((*room.sentences[:2], _MORE)))


def gpu_state(gpu: GpuStatus) -> str:
    return "faulty" if gpu.up and gpu.faults else _up(gpu.up)


def _gpu(gpu: GpuStatus) -> TableRow:
    state = gpu_state(gpu)
    cells = (
        state,
        f"{gpu.index} {gpu.name}",
        ", ".join(gpu.workers) or UNKNOWN,
        _show(gpu.utilization, "{:.0%}"),
        _pair(gpu.memory_used_bytes, gpu.memory_total_bytes, lambda v: f"{v / 2**30:.1f} GiB"),
        _show(gpu.power_watts, "{:.0f} W"),
        _show(gpu.temperature_celsius, "{:.0f} °C"),
    )
    return TableRow(cells, state, "; ".join(gpu.faults))
