"""The main signals over time, with the incidents marked."""

import io
from collections import defaultdict
from collections.abc import Callable, Mapping
from datetime import tzinfo
from math import nan
from typing import NamedTuple

from matplotlib import dates, rc_context, ticker
from matplotlib.figure import Figure

from exporter.health.spans import FindingSpan
from exporter.report.account import Account
from exporter.report.period import Samples, local, runs
from exporter.report.units import rate_style
from exporter.signals import palette
from exporter.signals.charts import CHARTS
from exporter.signals.figures import ChartLine, lines_on
from exporter.words import latency

_ON_PAPER = {palette.MUTED: palette.UNKNOWN, palette.TEXT: "#14171F"}
# In inches. A phone shows the narrow one at about its own size, so that its text can be read.
WIDE, NARROW = (9, 2.6), (3.9, 3.1)


class DrawnChart(NamedTuple):
    name: str
    title: str
    svg: str
    narrow: str  # for a phone, if it was asked for


def drawn(
    lines: Mapping[str, Samples],
    step: float,
    account: Account,
    zone: tzinfo | None,
    narrow_too: bool,
) -> list[DrawnChart]:
    found = []
    for name, chart in CHARTS.items():
        some = {line: lines[line.series] for line in lines_on(name) if lines.get(line.series)}
        if chart.in_report and some:
            shapes = (WIDE, NARROW) if narrow_too else (WIDE,)
            svgs = [
                _draw(rate_style(chart.unit), some, step, shape, account, zone) for shape in shapes
            ]
            found.append(DrawnChart(name, chart.title, svgs[0], "".join(svgs[1:])))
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
        major_formatter=dates.ConciseDateFormatter(locator, shown_zone, show_offset=False),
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
    text = io.StringIO()
    with rc_context({"svg.hashsalt": "report", "svg.fonttype": "none"}):
        figure.savefig(text, format="svg", metadata={"Date": None, "Creator": None})
    return text.getvalue()
