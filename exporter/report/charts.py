"""The main signals over time, with the incidents marked."""

import io
from collections import defaultdict
from collections.abc import Callable, Mapping
from datetime import tzinfo
from itertools import cycle
from math import nan
from operator import add
from typing import NamedTuple
from warnings import catch_warnings

from matplotlib import dates, rc_context, ticker
from matplotlib.figure import Figure

from exporter.health.spans import FindingSpan
from exporter.report.account import Account, ReportData
from exporter.report.period import Samples, local, runs
from exporter.report.units import Style, rate_style
from exporter.signals import palette
from exporter.signals.charts import CHARTS, Unit
from exporter.signals.figures import ChartLine, lines_on
from exporter.words import latency

_ON_PAPER = {palette.MUTED: palette.UNKNOWN, palette.TEXT: "#14171F"}
_BARS = (
    palette.PREFILL,
    palette.WARN,
    palette.DECODE,
    palette.TRANSFER,
    palette.UNIFIED,
    palette.UNKNOWN,
)
_TICKS = ["%Y", "%b", "%d", "%H:%M", "%H:%M", "%H:%M:%S"]  # for steps from years to seconds
_ROUND_TICKS = ["", "%Y", "%b", "%b %d", "%H:%M", "%H:%M:%S"]
# In inches. A phone shows the narrow one at about its own size, so that its text can be read.
WIDE, NARROW = (9, 2.6), (3.9, 3.1)


class DrawnChart(NamedTuple):
    name: str
    title: str
    svg: str
    narrow: str  # for a phone, if it was asked for


def drawn(data: ReportData, zone: tzinfo | None, narrow_too: bool) -> list[DrawnChart]:
    """With several models, each has its own charts of latency."""
    found, shapes = [], (WIDE, NARROW) if narrow_too else (WIDE,)
    for name, chart in CHARTS.items():
        parts = (chart.unit is Unit.SECONDS and data.models) or {"": data}
        for number, (model, part) in enumerate(parts.items(), 1):
            some = {line: had for line in lines_on(name) if (had := part.lines.get(line.series))}
            if chart.in_report and some:
                style = rate_style(chart.unit)
                svgs = [_draw(style, some, part.step, each, data.account, zone) for each in shapes]
                key, title = (f"{name}-{number}", f": {model}") if model else (name, "")
                found.append(DrawnChart(key, chart.title + title, svgs[0], "".join(svgs[1:])))
    return found


def _draw(
    style: Callable[[float], str],
    lines: Mapping[ChartLine, Samples],
    step: float,
    shape: tuple[float, float],
    account: Account,
    zone: tzinfo | None,
) -> str:
    period = account.watched
    shown_zone = zone or local(period.end, None).tzinfo

    def day(at: float) -> float:
        return at / 86400  # matplotlib counts days from 1970

    figure = Figure(figsize=shape, layout="constrained")
    axes = figure.subplots()
    for line, samples in lines.items():
        broken = [point for run in runs(samples, 1.6 * step) for point in (*run, (nan, nan))]
        times, values = [day(at) for at, _ in broken], [value for _, value in broken]
        axes.plot(
            times,
            values,
            ".-",
            color=_ON_PAPER.get(line.colour, line.colour),
            label=line.label,
            lw=1.4,
            ms=1.5,
        )
    marked: dict[str, list[FindingSpan]] = defaultdict(list)
    for span in account.incidents:
        marked[span.row.noun].append(span)
    for noun, spans in marked.items():
        row = spans[0].row
        axes.broken_barh(
            [(day(s.start), day(max(s.end - s.start, period.seconds / 400))) for s in spans],
            (0, 1) if row.band else (0.95, 0.05),  # or overlaps turn to mud
            transform=axes.get_xaxis_transform(),
            label=noun,
            color=row.colour,
            alpha=0.22 if row.band else 0.9,
            lw=0,
        )
    locator = dates.AutoDateLocator(shown_zone, minticks=2, maxticks=round(1.2 * shape[0]))
    axes.xaxis.set(
        major_locator=locator,
        major_formatter=dates.ConciseDateFormatter(
            locator, shown_zone, _TICKS, _ROUND_TICKS, show_offset=False
        ),
    )
    values = [value for samples in lines.values() for _, value in samples]
    # One stall would flatten all the rest of a latency's chart.
    if style is latency and max(values) > 50 * min(values) > 0:
        axes.set(yscale="log", ylabel="log scale")
    else:
        axes.set(ylim=(0, None))
        axes.yaxis.set_major_locator(ticker.MaxNLocator(4))
    axes.yaxis.set_major_formatter(ticker.FuncFormatter(lambda value, _: style(value)))
    axes.set(
        xlim=(day(period.start), day(period.end)), xlabel=f"Time ({local(period.end, zone):%Z})"
    )
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", alpha=0.25)
    figure.legend(
        loc="outside upper right", ncols=6 if shape is WIDE else 2, frameon=False, fontsize="small"
    )
    return _svg(figure)


def bars(
    name: str, title: str, style: Style, values: Mapping[str, Mapping[str, float]], narrow_too: bool
) -> DrawnChart:
    """One bar for each name in `values`, made of its parts."""
    parts = list(dict.fromkeys(part for each in values.values() for part in each))
    svgs = []
    for width in (WIDE[0], NARROW[0])[: 1 + narrow_too]:
        legend = 0.2 * (len(parts) if width < WIDE[0] else 2) if len(parts) > 1 else 0
        figure = Figure(figsize=(width, 0.15 + legend + 0.32 * len(values)), layout="constrained")
        axes, left = figure.subplots(), [0.0] * len(values)
        for part, colour in zip(parts, cycle(_BARS), strict=False):
            sizes = [each.get(part, 0.0) for each in values.values()]
            drawn = axes.barh(range(len(values)), sizes, 0.7, left, color=colour, label=part)
            left = [*map(add, left, sizes)]
        axes.bar_label(drawn, [*map(style, left)], padding=4)
        names = [each if len(each) <= 20 else f"{each[:9]}…{each[-10:]}" for each in values]
        axes.set_yticks(range(len(values)), names, parse_math=False)
        axes.set(xticks=[], xlim=(0, 1.25 * max(left)), ylim=(len(values) - 0.5, -0.5))
        axes.spines[["top", "right", "bottom"]].set_visible(False)
        if len(parts) > 1:
            columns = 3 if width == WIDE[0] else 1
            figure.legend(loc="outside upper left", ncols=columns, frameon=False, fontsize="small")
        svgs.append(_svg(figure))
    return DrawnChart(name, title, svgs[0], "".join(svgs[1:]))


def _svg(figure: Figure) -> str:
    text = io.StringIO()
    # The reader's own fonts draw the text, so a name may have letters that Matplotlib's lack.
    with (
        rc_context({"svg.hashsalt": "report", "svg.fonttype": "none"}),
        catch_warnings(action="ignore"),
    ):
        figure.savefig(text, format="svg", metadata={"Date": None, "Creator": None})
    return text.getvalue()
