"""The charts of the page and of the report. A figure's row says on which chart it is drawn."""

from dataclasses import dataclass
from enum import StrEnum

from exporter.model import Role
from exporter.signals.declare import DECODE, EVERY_ROLE, ONLY_PREFILL, PREFILL


class Unit(StrEnum):
    COUNT = "count"
    NUMBER = "number"  # unlike a count, it has fractions
    SECONDS = "seconds"
    BYTES = "bytes"
    SPEED = "bytes/s"
    RATIO = "ratio"
    WATTS = "watts"
    CELSIUS = "celsius"
    JOULES = "joules"


@dataclass(frozen=True)
class Chart:
    title: str
    unit: Unit
    empty: str = "No data"
    on_wall: bool = True
    roles: frozenset[Role] = EVERY_ROLE  # the workers whose own view has it
    of_gpu: bool = False  # a GPU's own view has it
    in_report: bool = True


def _of_a_gpu(title: str, unit: Unit) -> Chart:
    return Chart(title, unit, on_wall=False, roles=frozenset(), of_gpu=True, in_report=False)


_ONLY_STREAMS = "No samples. Only streamed requests have this latency"
CHARTS = {
    "prefill": Chart("Prefill tokens/s", Unit.COUNT, roles=PREFILL),
    "ttft": Chart("Time to first token", Unit.SECONDS, _ONLY_STREAMS, roles=DECODE),
    "tpot": Chart("Time per output token", Unit.SECONDS, _ONLY_STREAMS, roles=DECODE),
    "transfer": Chart(
        "KV transfer", Unit.SPEED, "Not disaggregated, or not read", roles=ONLY_PREFILL
    ),
    "e2e": Chart("Time for a whole request", Unit.SECONDS, "No samples", roles=DECODE),
    "decode": Chart("Decode tokens/s", Unit.COUNT, roles=DECODE),
    "requests": Chart("Requests/s", Unit.COUNT, roles=frozenset()),
    "ended": Chart("Requests/s", Unit.COUNT, on_wall=False, roles=DECODE, in_report=False),
    "queues": Chart("Requests waiting", Unit.COUNT),
    "kv": Chart("KV cache in use, fullest worker", Unit.RATIO, in_report=False),
    "gpus": _of_a_gpu("Work", Unit.RATIO),
    "watts": _of_a_gpu("Power", Unit.WATTS),
    "heat": _of_a_gpu("Temperature", Unit.CELSIUS),
    "memory": _of_a_gpu("Memory", Unit.BYTES),
}
