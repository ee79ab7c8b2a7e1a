"""One row for each figure. The history keeps it, and the page, the report and the boards show it.

The names are stored in the history, so a name must keep its meaning.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from exporter.model import Role
from exporter.signals import gpu, health, kv, launches, outcomes, palette, queues, router, traffic
from exporter.signals.charts import Unit
from exporter.signals.declare import Merge, Metric
from exporter.signals.outcomes import LossPlace, Outcome


class Shape(Enum):
    """How a figure's steps merge into longer ones, and what the report says of it."""

    FLOW = auto()  # a counter: its total, its mean rate and its busiest minute
    COUNT = auto()  # a counter: its total
    MEAN = auto()  # a histogram or a summary: its mean
    STAGE = auto()  # a mean that is one part of the time to a first token
    SPREAD = auto()  # a histogram: its percentiles
    LEVEL = auto()  # a gauge, drawn by its mean in each step
    PEAK = auto()  # a gauge, drawn by its peak in each step, because a mean would hide a jam


@dataclass(frozen=True, eq=False)
class Selector:
    metric: Metric
    where: Mapping[str, str] = field(default_factory=dict)  # patterns that labels must match
    part: str = ""  # of a histogram or a summary: "_sum" or "_count"

    def matches(self, labels: Mapping[str, str]) -> bool:
        return all(re.fullmatch(want, labels.get(name, "")) for name, want in self.where.items())


class Drawn(NamedTuple):
    chart: str  # a key of CHARTS
    label: str
    colour: str
    median_colour: str = palette.MUTED  # of a SPREAD, whose `colour` is that of its tail


@dataclass(frozen=True, eq=False)
class Figure:
    name: str
    shape: Shape
    title: str  # without one, the report's tables leave it out
    unit: Unit
    series: Selector | None
    drawn: Drawn | None = None
    plus: Selector | None = None  # it is added to `series`
    per: Metric | None = None  # a gauge is divided by this one
    # In place of `series`: counts of the same thing at different places, of which the larger holds
    larger_of: tuple[str, ...] = ()
    across: Merge = Merge.SUM  # how the gauges of several workers or GPUs become one
    key: str = ""  # in the report's JSON, if that is not its name
    # A total that is absent is 0 wherever this figure is known. If it is empty, it always is.
    zero_with: str | None = None
    objective: str = ""  # the threshold that it should stay within
    percentiles: tuple[int, ...] = ()  # that the history draws

    @property
    def is_gauge(self) -> bool:
        return self.shape in (Shape.LEVEL, Shape.PEAK)

    @property
    def bounds(self) -> tuple[float, ...]:
        return self.series.metric.bounds if self.series else ()

    def stored(self) -> Iterator[tuple[str, Selector]]:
        """The names under which it is kept, each with the series that go into it."""
        for series in filter(None, (self.series, self.plus)):
            if self.shape in (Shape.MEAN, Shape.STAGE):
                for part in ("_sum", "_count"):
                    yield self.name + part, Selector(series.metric, series.where, part)
            else:
                yield self.name, series


def _of(metric: Metric, **where: str) -> Selector:
    return Selector(metric, where)


def _stage(name: str, title: str, series: Selector | None = None) -> Figure:
    return Figure(name, Shape.STAGE, title, Unit.SECONDS, series or _of(traffic.STAGE, stage=name))


def _latency(name: str, title: str, metric: Metric, drawn: Drawn, objective: str) -> Figure:
    return Figure(
        name,
        Shape.SPREAD,
        title,
        Unit.SECONDS,
        _of(metric),
        drawn,
        objective=objective,
        percentiles=(50, 99),
    )


def _waiting(name: str, label: str, colour: str, role: Role, queue: str) -> Figure:
    series = _of(queues.QUEUED, role=role, queue=queue)
    return Figure(
        f"waiting_{name}", Shape.PEAK, "", Unit.COUNT, series, Drawn("queues", label, colour)
    )


def _pool(role: Role, colour: str) -> Figure:
    series, drawn = _of(kv.USAGE, role=role), Drawn("kv", role, colour)
    return Figure(f"kv_{role}", Shape.PEAK, "", Unit.RATIO, series, drawn, across=Merge.MAX)


def _of_gpus(
    name: str, unit: Unit, metric: Metric, drawn: Drawn, per: Metric | None = None
) -> Figure:
    return Figure(name, Shape.LEVEL, "", unit, _of(metric), drawn, per=per, across=Merge.MEAN)


def _part(name: str, series: Selector, plus: Selector | None = None) -> Figure:
    """A count that only goes into another figure."""
    return Figure(name, Shape.COUNT, "", Unit.COUNT, series, plus=plus)


def of_outcome(outcome: Outcome) -> str:
    return f"requests_{outcome}"


def _outcome(outcome: Outcome) -> Figure:
    return Figure(
        of_outcome(outcome),
        Shape.COUNT,
        "",
        Unit.COUNT,
        _of(outcomes.OUTCOMES, outcome=outcome),
        Drawn("requests", outcome, outcome.row.colour),
        zero_with=None if outcome is Outcome.SERVED else of_outcome(Outcome.SERVED),
    )


_FATES = (
    *map(_outcome, Outcome),
    *(_part(f"lost_{place}", _of(outcomes.LOST, place=place)) for place in LossPlace),
    _part("excused", _of(outcomes.EXCUSED)),
)
FATES = tuple(figure.name for figure in _FATES)
_ROWS = (
    *_FATES,
    Figure(
        "requests",
        Shape.FLOW,
        "Requests ended",
        Unit.COUNT,
        _of(traffic.FINISHED),
        Drawn("ended", "ended", palette.UNIFIED),
    ),
    Figure(
        "computed",
        Shape.FLOW,
        "Prompt tokens computed",
        Unit.COUNT,
        _of(traffic.PREFILL_TOKENS, source="computed"),
        Drawn("prefill", "computed", palette.PREFILL),
    ),
    Figure(
        "cached",
        Shape.FLOW,
        "Prompt tokens from cache",
        Unit.COUNT,
        _of(traffic.PREFILL_TOKENS, source="cached"),
        Drawn("prefill", "cached", palette.PALE_PREFILL),
    ),
    Figure(
        "generated",
        Shape.FLOW,
        "Output tokens",
        Unit.COUNT,
        _of(traffic.GENERATED_TOKENS),
        Drawn("decode", "generated", palette.DECODE),
    ),
    Figure(
        "kv_bytes",
        Shape.FLOW,
        "KV transferred",
        Unit.BYTES,
        _of(kv.TRANSFER_BYTES),
        Drawn("transfer", "sent", palette.TRANSFER),
    ),
    _latency(
        "ttft", "Time to first token", traffic.TTFT, Drawn("ttft", "", palette.TEXT), "ttft_seconds"
    ),
    _latency(
        "tpot",
        "Time per output token",
        traffic.TPOT,
        Drawn("tpot", "", palette.TEXT),
        "tpot_seconds",
    ),
    _latency(
        "itl",
        "Inter-token latency, where TPOT is missing",
        traffic.ITL,
        Drawn("tpot", "ITL", palette.DECODE, palette.PALE_DECODE),
        "tpot_seconds",
    ),
    _latency(
        "e2e", "Time for a whole request", traffic.DURATION, Drawn("e2e", "", palette.TEXT), ""
    ),
    Figure(
        "kv_duration", Shape.SPREAD, "KV transfer time", Unit.SECONDS, _of(kv.TRANSFER_DURATION)
    ),
    Figure(
        "kv_speed",
        Shape.SPREAD,
        "KV transfer speed, one rank",
        Unit.SPEED,
        _of(kv.TRANSFER_SPEED),
        Drawn("transfer", "speed", palette.TEXT, palette.TEXT),
        percentiles=(50,),
    ),
    Figure(
        "prompt",
        Shape.MEAN,
        "Mean prompt length, tokens",
        Unit.COUNT,
        _of(traffic.PROMPT_LENGTH),
        key="prompt_length",
    ),
    Figure(
        "output",
        Shape.MEAN,
        "Mean output length, tokens",
        Unit.COUNT,
        _of(traffic.OUTPUT_LENGTH),
        key="output_length",
    ),
    _part("duration_sum", Selector(traffic.DURATION, part="_sum")),
    _part("decode_seconds", _of(launches.STEP_TIME, phase="decode")),
    _part("prefill_seconds", _of(launches.STEP_TIME, phase="prefill")),
    _part("decode_steps", _of(launches.DECODE_STEPS)),
    _part("decode_batches", _of(launches.DECODE_BATCHES)),
    _part("worker_errors", _of(traffic.RESPONSES, code="5..")),
    _part("router_errors", _of(router.RESPONSES, code="5([1-9].|0[^3])"), _of(router.REFUSALS)),
    Figure(
        "errors",
        Shape.COUNT,
        "5xx answers",
        Unit.COUNT,
        None,
        Drawn("ended", "5xx", palette.BAD),
        larger_of=("worker_errors", "router_errors"),  # a router passes its workers' errors on
        key="server_errors",
    ),
    Figure(
        "aborted",
        Shape.COUNT,
        "Aborted requests",
        Unit.COUNT,
        _of(traffic.ABORTED),
        zero_with="requests",
    ),
    Figure(
        "retracted",
        Shape.COUNT,
        "Retractions",
        Unit.COUNT,
        _of(traffic.RETRACTED),
        zero_with="requests",
    ),
    _part("prefill_failures", _of(kv.TRANSFER_FAILURES, role="prefill")),
    _part("decode_failures", _of(kv.TRANSFER_FAILURES, role="decode")),
    Figure(
        "transfer_failures",
        Shape.COUNT,
        "Failed KV transfers",
        Unit.COUNT,
        None,
        larger_of=("prefill_failures", "decode_failures"),
        zero_with="kv_bytes",
    ),
    Figure(
        "restarts", Shape.COUNT, "Worker restarts", Unit.COUNT, _of(health.RESTARTS), zero_with=""
    ),
    Figure("energy", Shape.COUNT, "GPU energy, kWh", Unit.JOULES, _of(gpu.ENERGY)),
    # Along a request's path. Decode's own stages run beside these, so they are not added.
    _stage("request_process", "Intake"),
    _stage("prefill_bootstrap", "Waiting for decode to reserve room"),
    _stage("queue", "Waiting for prefill", _of(traffic.QUEUE_TIME, role="prefill|unified")),
    _stage("prefill_forward", "Prefill compute"),
    _stage("prefill_transfer_kv_cache", "KV transfer"),
    _stage("decode_waiting", "Waiting for a decode slot"),
    _waiting("prefill", "for prefill", palette.PREFILL, Role.PREFILL, "waiting|grammar"),
    _waiting("transfer", "for transfer", palette.TRANSFER, Role.PREFILL, "inflight"),
    _waiting(
        "decode", "for decode", palette.DECODE, Role.DECODE, "prealloc|waiting|grammar|retracted"
    ),
    # Decode's queues mostly hold these too, but not if it is hung or has never heard of them.
    _waiting("room", "for room", palette.PALE_DECODE, Role.PREFILL, "bootstrap"),
    _waiting("unified", "for a batch", palette.UNIFIED, Role.UNIFIED, "waiting|grammar"),
    Figure(
        "running",
        Shape.LEVEL,
        "",
        Unit.COUNT,
        _of(queues.RUNNING, role="decode|unified"),
        Drawn("queues", "running", palette.MUTED),
    ),
    _pool(Role.PREFILL, palette.PREFILL),
    _pool(Role.DECODE, palette.DECODE),
    _pool(Role.UNIFIED, palette.UNIFIED),
    _of_gpus("gpu_busy", Unit.RATIO, gpu.UTILIZATION, Drawn("gpus", "busy", palette.MUTED)),
    _of_gpus(
        "gpu_power",
        Unit.RATIO,
        gpu.POWER,
        Drawn("gpus", "power, of the limit", palette.UNIFIED),
        per=gpu.POWER_LIMIT,
    ),
    _of_gpus("gpu_watts", Unit.WATTS, gpu.POWER, Drawn("watts", "drawn", palette.UNIFIED)),
    _of_gpus("gpu_celsius", Unit.CELSIUS, gpu.TEMPERATURE, Drawn("heat", "core", palette.TEXT)),
    _of_gpus("gpu_bytes", Unit.BYTES, gpu.MEMORY_USED, Drawn("memory", "in use", palette.PREFILL)),
)
FIGURES = {figure.name: figure for figure in _ROWS}
# The exporter's verdicts are kept beside the figures. These are of one model, and each
# `ceiling.ROLE.CEILING` or `limit.CAUSE` among the sums is the time for which that one held.
CAPACITIES = ("capacity", "capacity_low", "capacity_high", "objective_rate")
GPU_SECONDS = "gpu_seconds"
STEP_TIMES = ("decode_seconds", "prefill_seconds")  # their rates tell when a run began and ended


def shaped(*shapes: Shape) -> dict[str, Figure]:
    return {name: figure for name, figure in FIGURES.items() if figure.shape in shapes}


FLOWS = shaped(Shape.FLOW)


class ChartLine(NamedTuple):
    series: str  # of /api/history
    label: str
    colour: str
    figure: Figure
    percentile: int = 0


def lines_of(figure: Figure) -> list[ChartLine]:
    if not (drawn := figure.drawn):
        return []
    return [
        ChartLine(
            f"{figure.name}_p{p}",
            f"{drawn.label} p{p}".strip(),
            drawn.median_colour if p == 50 else drawn.colour,
            figure,
            p,
        )
        for p in figure.percentiles
    ] or [ChartLine(figure.name, drawn.label, drawn.colour, figure)]


def lines_on(chart: str) -> list[ChartLine]:
    own = (each for each in FIGURES.values() if each.drawn and each.drawn.chart == chart)
    return [line for figure in own for line in lines_of(figure)]
