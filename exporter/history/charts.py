"""The charts of the page and of the report. Each line is a series of /api/history."""

from typing import NamedTuple

from exporter import palette as c

MEDIAN, TAIL = c.MUTED, "text"  # the tail has the colour of the text around it


class Line(NamedTuple):
    series: str
    label: str
    colour: str


class Chart(NamedTuple):
    title: str
    unit: str  # count, seconds, bytes, bytes/s, ratio, watts or celsius
    lines: tuple[Line, ...]
    empty: str = "No data"


def _percentiles(name: str, label: str = "") -> tuple[Line, ...]:
    return Line(f"{name}_p50", f"{label}p50", MEDIAN), Line(f"{name}_p99", f"{label}p99", TAIL)


CHARTS = {
    "prefill": Chart(
        "Prefill tokens/s",
        "count",
        (Line("computed", "computed", c.PREFILL), Line("cached", "cached", c.PALE_PREFILL)),
    ),
    "ttft": Chart("Time to first token", "seconds", _percentiles("ttft"), "No samples"),
    "tpot": Chart(
        "Time per output token",
        "seconds",
        (
            *_percentiles("tpot"),
            Line("itl_p50", "ITL p50", c.PALE_DECODE),
            Line("itl_p99", "ITL p99", c.DECODE),
        ),
        "No samples",
    ),
    "decode": Chart("Decode tokens/s", "count", (Line("generated", "generated", c.DECODE),)),
    "transfer": Chart(
        "KV transfer",
        "bytes/s",
        (Line("kv_bytes", "sent", c.TRANSFER),),
        "Not disaggregated, or not read",
    ),
    "requests": Chart(
        "Requests/s", "count", (Line("requests", "ended", c.UNIFIED), Line("errors", "5xx", c.BAD))
    ),
    "queues": Chart(
        "Requests waiting",
        "count",
        (
            Line("waiting_prefill", "for prefill", c.PREFILL),
            Line("waiting_transfer", "for transfer", c.TRANSFER),
            Line("waiting_decode", "for decode", c.DECODE),
            Line("waiting_unified", "for a batch", c.UNIFIED),
            Line("running", "running", MEDIAN),
        ),
    ),
    "kv": Chart(
        "KV cache in use, fullest worker",
        "ratio",
        (
            Line("kv_prefill", "prefill", c.PREFILL),
            Line("kv_decode", "decode", c.DECODE),
            Line("kv_unified", "unified", c.UNIFIED),
        ),
    ),
    "gpus": Chart(
        "GPUs",
        "ratio",
        (Line("gpu_busy", "busy", MEDIAN), Line("gpu_power", "power, of the limit", c.UNIFIED)),
        "No GPU is being read",
    ),
}
GPU_CHARTS = {
    "gpus": CHARTS["gpus"]._replace(title="Work"),
    "watts": Chart("Power", "watts", (Line("gpu_watts", "drawn", c.UNIFIED),)),
    "heat": Chart("Temperature", "celsius", (Line("gpu_celsius", "core", TAIL),)),
    "memory": Chart("Memory", "bytes", (Line("gpu_bytes", "in use", c.PREFILL),)),
}
