"""The main signals over time, with the incidents marked."""

import asyncio
import io
from collections.abc import Callable
from datetime import tzinfo
from math import nan
from typing import NamedTuple

from matplotlib import dates, rc_context, ticker
from matplotlib.figure import Figure

from dashboards import colours
from dashboards.queries import Scope, total
from dashboards.report.figures import coarse
from dashboards.report.gather import Account
from dashboards.report.period import local
from dashboards.report.prometheus import Prometheus, Samples
from dashboards.report.timeline import KINDS, runs
from exporter.signals import kv, queues, traffic
from exporter.words import latency, size

_SHADES = {
    "start": colours.WAIT,
    "hang": colours.BAD,
    "outage": "#3A0008",
    "gap": colours.MUTED,
}
_STRIPS = {
    "stall": colours.WARN,
    "gpu": colours.BAD,
    "transfer": colours.UNIFIED,
    "unreadable": colours.UNKNOWN,
}
_MEDIAN, _TAIL = colours.UNKNOWN, "#14171F"


class Chart(NamedTuple):
    name: str
    title: str
    svg: str


class _Plan(NamedTuple):
    title: str
    style: Callable[[float], str]
    lines: dict[str, tuple[str, str]]  # by legend: a query and a colour


def _plans(s: Scope, h: Scope) -> dict[str, _Plan]:
    """`h` is the scope for histograms."""
    count, prompt = "{:,.6g}".format, traffic.PREFILL_TOKENS

    def waiting(role: str, queue: str) -> str:
        return total(s.now(queues.QUEUED, role=role, queue=queue))

    return {
        "prefill": _Plan(
            "Prompt tokens a second",
            count,
            {
                "computed": (s.per_second(prompt, source="computed"), colours.PREFILL),
                "cached": (s.per_second(prompt, source="cached"), colours.PALE_PREFILL),
            },
        ),
        "decode": _Plan(
            "Output tokens a second",
            count,
            {"generated": (s.per_second(traffic.GENERATED_TOKENS), colours.DECODE)},
        ),
        "ttft": _Plan(
            "Time to first token",
            latency,
            {
                "p50": (h.quantile(0.5, traffic.TTFT), _MEDIAN),
                "p99": (h.quantile(0.99, traffic.TTFT), _TAIL),
            },
        ),
        "tpot": _Plan(
            "Time per output token",
            latency,
            {
                "p50": (h.quantile(0.5, traffic.TPOT), _MEDIAN),
                "p99": (h.quantile(0.99, traffic.TPOT), _TAIL),
                "inter-token p50": (
                    h.quantile(0.5, traffic.ITL, unless=traffic.TPOT),
                    colours.PALE_DECODE,
                ),
                "inter-token p99": (
                    h.quantile(0.99, traffic.ITL, unless=traffic.TPOT),
                    colours.DECODE,
                ),
            },
        ),
        "transfer": _Plan(
            "KV bytes sent a second",
            size,
            {"sent": (s.per_second(kv.TRANSFER_BYTES), colours.TRANSFER)},
        ),
        "queues": _Plan(
            "Requests waiting",
            count,
            {
                "for prefill": (waiting("!decode", "waiting"), colours.PREFILL),
                "for transfer": (waiting("prefill", "inflight"), colours.TRANSFER),
                "for decode": (waiting("decode", "!transfer"), colours.DECODE),
            },
        ),
    }


async def charts(
    source: Prometheus, s: Scope, account: Account, zone: tzinfo | None
) -> list[Chart]:
    period, step = account.watched, account.watched.chart_step
    window = max(60, step)

    async def chart(name: str, plan: _Plan) -> Chart | None:
        found = await asyncio.gather(
            *(source.lines(expr, period, step) for expr, _ in plan.lines.values())
        )
        lines = {
            legend: some[0].samples for legend, some in zip(plan.lines, found, strict=True) if some
        }
        return Chart(name, plan.title, _draw(plan, lines, account, zone)) if lines else None

    plans = _plans(s.over(f"{window}s"), coarse(s, period, window + step * period.is_long))
    return [each for each in await asyncio.gather(*map(chart, plans, plans.values())) if each]


def _draw(plan: _Plan, lines: dict[str, Samples], account: Account, zone: tzinfo | None) -> str:
    period = account.watched
    shown_zone = zone or local(period.end, None).tzinfo

    def day(at: float) -> float:
        return at / 86400  # matplotlib counts days from 1970

    figure = Figure(figsize=(9, 2.6), layout="constrained")
    axes = figure.subplots()
    for legend, samples in lines.items():
        broken = [point for run in runs(samples, period.chart_step) for point in (*run, (nan, nan))]
        times, values = [day(at) for at, _ in broken], [value for _, value in broken]
        axes.plot(times, values, ".-", color=plan.lines[legend][1], label=legend, lw=1.4, ms=1.5)
    for kind in KINDS:
        spans = [
            (day(i.start), day(max(i.end - i.start, period.seconds / 400)))
            for i in account.incidents
            if i.kind == kind
        ]
        if spans:
            axes.broken_barh(
                spans,
                (0, 1) if kind in _SHADES else (0.95, 0.05),  # or overlaps turn to mud
                transform=axes.get_xaxis_transform(),
                label=KINDS[kind],
                color=(_SHADES | _STRIPS)[kind],
                alpha=0.22 if kind in _SHADES else 0.9,
                lw=0,
            )
    locator = dates.AutoDateLocator(tz=shown_zone)
    axes.xaxis.set(
        major_locator=locator,
        major_formatter=dates.ConciseDateFormatter(locator, shown_zone, show_offset=False),
    )
    values = [value for samples in lines.values() for _, value in samples]
    # One stall would flatten all the rest of a latency's chart.
    if plan.style is latency and max(values) > 50 * min(values) > 0:
        axes.set(yscale="log", ylabel="log scale")
    else:
        axes.set(ylim=(0, None))
        axes.yaxis.set_major_locator(ticker.MaxNLocator(4))
    axes.yaxis.set_major_formatter(ticker.FuncFormatter(lambda value, _: plan.style(value)))
    axes.set(
        xlim=(day(period.start), day(period.end)), xlabel=f"Time ({local(period.end, zone):%Z})"
    )
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", alpha=0.25)
    figure.legend(loc="outside upper right", ncols=8, frameon=False, fontsize="small")
    text = io.StringIO()
    with rc_context({"svg.hashsalt": "report", "svg.fonttype": "none"}):
        figure.savefig(text, format="svg", metadata={"Date": None, "Creator": None})
    return text.getvalue()
