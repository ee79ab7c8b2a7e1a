"""The charts of the page and of the report. Each line is a series of /api/history."""

from typing import NamedTuple

from exporter.signals import palette as c

MEDIAN, TAIL = c.MUTED, "text"  # the tail has the colour of the text around it


class ChartLine(NamedTuple):
    series: str
    label: str
    colour: str


class Chart(NamedTuple):
    title: str
    unit: str  # count, seconds, bytes, bytes/s, ratio, watts or celsius
    lines: tuple[ChartLine, ...]
    empty: str = "No data"


def _percentiles(name: str, label: str = "") -> tuple[ChartLine, ...]:
    return ChartLine(f"{name}_p50", f"{label}p50", MEDIAN), ChartLine(
        f"{name}_p99", f"{label}p99", TAIL
    )


CHARTS = {
    "prefill": Chart(
        "Prefill tokens/s",
        "count",
        (
            ChartLine("computed", "computed", c.PREFILL),
            ChartLine("cached", "cached", c.PALE_PREFILL),
        ),
    ),
    "ttft": Chart("Time to first token", "seconds", _percentiles("ttft"), "No samples"),
    "tpot": Chart(
        "Time per output token",
        "seconds",
        (
            *_percentiles("tpot"),
            ChartLine("itl_p50", "ITL p50", c.PALE_DECODE),
            ChartLine("itl_p99", "ITL p99", c.DECODE),
        ),
        "No samples",
    ),
    "decode": Chart("Decode tokens/s", "count", (ChartLine("generated", "generated", c.DECODE),)),
    "transfer": Chart(
        "KV transfer",
        "bytes/s",
        (ChartLine("kv_bytes", "sent", c.TRANSFER),),
        "Not disaggregated, or not read",
    ),
    "requests": Chart(
        "Requests/s",
        "count",
        (ChartLine("requests", "ended", c.UNIFIED), ChartLine("errors", "5xx", c.BAD)),
    ),
    "queues": Chart(
        "Requests waiting",
        "count",
        (
            ChartLine("waiting_prefill", "for prefill", c.PREFILL),
            ChartLine("waiting_transfer", "for transfer", c.TRANSFER),
            ChartLine("waiting_decode", "for decode", c.DECODE),
            ChartLine("waiting_unified", "for a batch", c.UNIFIED),
            ChartLine("running", "running", MEDIAN),
        ),
    ),
    "kv": Chart(
        "KV cache in use, fullest worker",
        "ratio",
        (
            ChartLine("kv_prefill", "prefill", c.PREFILL),
            ChartLine("kv_decode", "decode", c.DECODE),
            ChartLine("kv_unified", "unified", c.UNIFIED),
        ),
    ),
    "gpus": Chart(
        "GPUs",
        "ratio",
        (
            ChartLine("gpu_busy", "busy", MEDIAN),
            ChartLine("gpu_power", "power, of the limit", c.UNIFIED),
        ),
        "No GPU is being read",
    ),
}
GPU_CHARTS = {
    "gpus": CHARTS["gpus"]._replace(title="Work"),
    "watts": Chart("Power", "watts", (ChartLine("gpu_watts", "drawn", c.UNIFIED),)),
    "heat": Chart("Temperature", "celsius", (ChartLine("gpu_celsius", "core", TAIL),)),
    "memory": Chart("Memory", "bytes", (ChartLine("gpu_bytes", "in use", c.PREFILL),)),
}
