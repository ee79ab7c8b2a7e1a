"""A report's content as plain text in sections and tables, whatever the format."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import tzinfo
from typing import TypeVar

from exporter.report.account import Account, ReportData
from exporter.report.charts import DrawnChart
from exporter.report.comparing import compared, has_too_few
from exporter.report.figures import Figures, Flow
from exporter.report.limits import lags, main_limit
from exporter.report.measures import BY_KEY, THROUGHPUT
from exporter.report.period import lasted, stamp
from exporter.report.settings import changes
from exporter.report.units import STYLES, Style, rate_style
from exporter.signals.charts import Unit
from exporter.signals.figures import FIGURES
from exporter.signals.findings import FINDINGS
from exporter.signals.limit import NOT_KNOWN, Bottleneck
from exporter.signals.outcomes import LossPlace, Outcome
from exporter.tables import UNKNOWN
from exporter.words import latency

MOST_INCIDENTS, MOST_SLOWDOWNS, MOST_CHANGES = 100, 10, 5
T = TypeVar("T")
Rows = Sequence[Sequence[str]]


@dataclass(frozen=True)
class Section:
    title: str
    text: Sequence[str] = ()
    tables: Sequence[Rows] = ()  # each with its header first
    charts: Sequence[DrawnChart] = ()
    points: Sequence[str] = ()  # a list, which comes after the text


_whole, _number, _percent = (STYLES[unit] for unit in (Unit.COUNT, Unit.NUMBER, Unit.RATIO))


def _show(value: float | None, style: Style) -> str:
    return UNKNOWN if value is None else style(value)


def _flows(f: Figures) -> dict[str, tuple[Flow | None, Style, Style]]:
    rows = ((FIGURES[name], flow) for name, flow in f.flows.items())
    return {row.title: (flow, STYLES[row.unit], rate_style(row.unit)) for row, flow in rows}


def _titled(values: Mapping[str, T]) -> dict[str, tuple[T, Style]]:
    return {FIGURES[name].title: (v, STYLES[FIGURES[name].unit]) for name, v in values.items()}


def _singles(account: Account) -> dict[str, tuple[float | None, Style]]:
    f = account.figures
    room = None if lags(account) else f.room
    return {
        "Cache hit rate": (f.cache_hit_ratio, _percent),
        "Mean requests in flight": (f.concurrency, _number),
        "Seconds without service": (f.unavailable_seconds, _whole),
        "Requests that met both objectives, at least": (f.met_objectives, _percent),
        "Mean capacity, requests a second": (room.capacity if room else None, _number),
        "GPU hours": (f.gpu_hours if account.running.gpus or f.cost else None, _number),
        "Whole cost over a million input tokens": (f.cost_per_million_input, _number),
        "Whole cost over a million output tokens": (f.cost_per_million_output, _number),
        **_titled(f.numbers),
        "Output tokens per joule": (f.tokens_per_joule, _number),
    }


def _table(header: Sequence[str], rows: Rows) -> list[Rows]:
    return [[header, *rows]] if rows else []


def sections(
    found: ReportData, before: Account | None, charts: Sequence[DrawnChart], zone: tzinfo | None
) -> list[Section]:
    """Those that have something to say."""
    account = found.account
    every = [
        *([_comparison(before, account, zone)] if before else []),
        _launches(found.launches, zone),
        _running(account, zone),
        _volume(account),
        _outcomes(account.figures),
        _latency(account.figures),
        *(_latency(each.account.figures, f": {name}") for name, each in found.models.items()),
        _waiting(account),
        *_slowdowns(account, zone),
        _incidents(account, zone),
        _timeline(account, zone),
        Section(
            "Charts",
            ["A break in a line means no samples, or no worker being read."],
            charts=charts,
        ),
    ]
    return [section for section in every if section.tables or section.charts]


def _launches(launches: Sequence[Account], zone: tzinfo | None) -> Section:
    shown = [BY_KEY[key] for key in (THROUGHPUT.key, "ttft_p50_seconds", "tpot_p50_seconds")]
    rows = [
        (
            stamp(each.period.start, zone),
            lasted(each.covered_seconds),
            ("; ".join(changes(before, each)[:MOST_CHANGES]) if before else "") or UNKNOWN,
            _whole(each.figures.total("requests")),
            *(_show(measure.value(each.figures), measure.style) for measure in shown),
            limit_title(each),
            "; ".join(change.effect for change in each.launch_changes) or UNKNOWN,
        )
        for before, each in zip((None, *launches), launches, strict=False)
    ]
    text = (
        "Throughput and latency follow the load that each launch had, idle time included. Only "
        "the last column is free of that. It has the steps that both launches ran at like loads."
    )
    titles = (measure.title for measure in shown)
    header = (
        "Began",
        "Lasted",
        "Changed",
        "Requests",
        *titles,
        "Limited by",
        "Against the one before",
    )
    return Section("Launches", [text], _table(header, rows))


def limit_title(account: Account) -> str:
    return UNKNOWN if (found := main_limit(account)) is None else found.row.title


def _running(account: Account, zone: tzinfo | None) -> Section:
    running = account.running
    workers = [
        [
            cell or UNKNOWN
            for cell in (w.deployment, w.host, w.worker, w.role, w.model, w.version, w.parallelism)
        ]
        for w in running.workers
    ]
    cards = ", ".join(f"{count} x {name}" for name, count in running.gpus.items())
    moves = [(stamp(c.at, zone), f"{c.worker} on {c.host}", c.what) for c in running.changes]
    text = [f"GPUs: {cards}."] if cards else []
    flags: list[Sequence[str]] = []
    if command := account.command:
        text.insert(0, f"The command was: {command.line}")
        flags = list({(w.role, _flags(w.settings)): None for w in running.workers if w.settings})
    return Section(
        "What was running",
        text,
        _table(("Deployment", "Host", "Worker", "Role", "Model", "SGLang", "Parallelism"), workers)
        + _table(("Role", "Launch settings"), flags)
        + _table(("About", "Worker", "Change"), moves[-MOST_INCIDENTS:]),
    )


def _flags(settings: Mapping[str, str]) -> str:
    return " ".join(f"{name}={value}" for name, value in settings.items())


def _volume(account: Account) -> Section:
    f = account.figures
    flows = [
        (name, amount(flow.total), rate(flow.mean), _show(flow.peak, rate))
        for name, (flow, amount, rate) in _flows(f).items()
        if flow and flow.total
    ]
    singles = [(name, style(value)) for name, (value, style) in _singles(account).items() if value]
    has_traffic = account.command and account.command.traffic
    over = "in which there was traffic" if has_traffic else "for which there is data"
    return Section(
        "How much was served",
        [f"Means are over the time {over}. A peak is the busiest minute."],
        _table(("", "Total", "Mean a second", "Peak a second"), flows)
        + _table(("", "Figure"), singles),
    )


def _outcomes(f: Figures) -> Section:
    whole = sum(f.outcomes.values())
    rows = [
        (name.capitalize(), Outcome(name).row.meaning, _whole(count), f"{count / whole:.1%}")
        for name, count in f.outcomes.items()
        if count >= 0.5
    ]
    places = [(LossPlace(place).words, _whole(count)) for place, count in f.lost_in.items()]
    return Section(
        "What became of the requests",
        ["Each counts once, even if a router retried it. Probes and warm-ups are left out."],
        _table(("Outcome", "Meaning", "Requests", "Share"), rows)
        + _table(("Lost", "Requests"), places),
    )


def _latency(f: Figures, whose: str = "") -> Section:
    rows = [
        (
            name,
            _whole(spread.samples),
            *map(style, (spread.p50, spread.p90, spread.p99)),
            UNKNOWN
            if spread.within is None
            else f"{spread.within:.1%} within {_show(spread.objective, style)}",
        )
        for name, (spread, style) in _titled(f.spreads).items()
        if spread
    ]
    text = (
        "Timed at the workers, without the router and the network. Percentiles are estimates. "
        "For speed, the high ones are the fastest transfers."
    )
    if f.failed >= 0.5:
        text += " Requests that failed or were refused count against the objectives."
    return Section(
        f"How fast{whose}", [text], _table(("", "Samples", "p50", "p90", "p99", "Objective"), rows)
    )


def _waiting(account: Account) -> Section:
    f, is_short_run = account.figures, lags(account)
    whole = sum(f.stages.values())
    stages = [
        (FIGURES[name].title, latency(mean), f"{mean / whole:.0%}")
        for name, mean in f.stages.items()
        if whole
    ]
    limits = [
        ("Not known" if name == NOT_KNOWN else Bottleneck.of(name).row.title, f"{share:.0%}")
        for name, share in f.limited_by.items()
        if share >= 0.005 and not is_short_run
    ]
    return Section(
        "Where the time went",
        ["The stages before a first token, and what requests were waiting for over the period."],
        _table(("Stage", "Mean", "Share"), stages)
        + _table(("Limited by", "Share of time"), limits),
    )


def _slowdowns(account: Account, zone: tzinfo | None) -> list[Section]:
    """One section for each of the longest."""
    longest = sorted(account.slowdowns, key=lambda each: each.start - each.end)[:MOST_SLOWDOWNS]
    found = []
    for each in sorted(longest, key=lambda each: each.start):
        length = lasted(each.end - each.start) + (" so far" if each.ongoing else "")
        text = (
            f"Model {each.model} was slower than usual for {length}. At its worst, {each.headline}."
        )
        rows = [
            (change.latency.upper(), latency(part.seconds), part.evidence, part.advice or UNKNOWN)
            for change in each.changes
            for part in change.parts
        ]
        table = _table(("Mean", "Adds", "Cause", "What to try"), rows)
        found.append(Section(f"Slow from {stamp(each.start, zone)}", [text], table))
    return found


def _when(
    start: float, end: float, ongoing: bool, account: Account, zone: tzinfo | None
) -> tuple[str, str]:
    """The cells of when it began, and of how long it lasted."""
    length = (lasted(end - start) if end > start else UNKNOWN) + (", not over" if ongoing else "")
    if start <= (account.watched if account.command else account.period).start < end:
        return "before the range", f"at least {length}"
    return stamp(start, zone), length


def _incidents(account: Account, zone: tzinfo | None) -> Section:
    gravest = sorted(account.stories, key=lambda each: -each.unavailable_seconds)[:MOST_INCIDENTS]
    rows = [
        (
            *_when(each.start, each.end, each.ongoing, account, zone),
            each.title + (f" on {each.cause.host}" if each.cause.host else ""),
            each.followed or "nothing",
            each.effect_in(lasted),
        )
        for each in sorted(gravest, key=lambda each: each.start)
    ]
    text = "The exporter's own page offers any evidence that was saved."
    header = ("Began", "Lasted", "Likely first cause", "What followed", "Effect on clients")
    return Section("Incidents", [text], _table(header, rows))


def _timeline(account: Account, zone: tzinfo | None) -> Section:
    # The opening sentences tell of a gap at either end.
    ends = account.period.start, account.period.end
    incidents = [
        e for e in account.incidents if e.kind != "gap" or e.host or not {e.start, e.end} & {*ends}
    ]
    several = len({each.deployment for each in incidents} - {""}) > 1
    longest = sorted(
        incidents, key=lambda each: (list(FINDINGS).index(each.finding), each.start - each.end)
    )[:MOST_INCIDENTS]
    rows = [
        (
            *_when(each.start, each.end, each.ongoing, account, zone),
            each.row.noun + (f": {each.detail}" if each.detail else ""),
            (" on ".join(filter(None, (each.subject, each.host))) or "everywhere")
            + (f" ({each.deployment})" if several and each.deployment else ""),
        )
        for each in sorted(longest, key=lambda each: each.start)
    ]
    text = "A hang is dated from when the scheduler fell silent. An outage includes the restart."
    if len(incidents) > MOST_INCIDENTS:
        text += f" These are the gravest of {len(incidents):,}; the JSON format has all."
    return Section("Timeline", [text], _table(("Began", "Lasted", "What", "Where"), rows))


def _comparable(account: Account) -> dict[str, tuple[float | None, Style]]:
    f = account.figures
    figures: dict[str, tuple[float | None, Style]] = {}
    for name, (flow, _, rate) in _flows(f).items():
        figures[f"{name}, a second"] = (flow.mean if flow else None, rate)
    for name, (spread, style) in _titled(f.spreads).items():
        figures[f"{name}, p50"] = (spread.p50 if spread else None, style)
        figures[f"{name}, p99"] = (spread.p99 if spread else None, style)
        figures[f"{name}, within the objective"] = (spread.within if spread else None, _percent)
    return figures | _singles(account)


def _change(old: float | None, new: float | None, style: Style) -> str:
    if old is not None and new is not None and style is _percent:
        return f"{100 * (new - old):+z.1f} points"
    if not old or new is None:
        return UNKNOWN
    return f"{_number(new / old)} times" if new > 10 * old else f"{new / old - 1:+z.1%}"


def _comparison(before: Account, after: Account, zone: tzinfo | None) -> Section:
    earlier, rows = _comparable(before), []
    is_empty = has_too_few(before) or has_too_few(after)
    for name, (new, style) in _comparable(after).items():
        old = earlier[name][0]
        if old or new:
            change = UNKNOWN if is_empty else _change(old, new, style)
            rows.append((name, _show(old, style), _show(new, style), change))
    span = f"{stamp(before.period.start, zone)} to {stamp(before.period.end, zone)}"
    run = f"the run {before.command.name}, from " if before.command else ""
    text = f"Before is {run}{span}, with {lasted(before.covered_seconds)} of data."
    return Section(
        "Before and after",
        [*compared(before, after), text],
        _table(("", "Before", "After", "Change"), rows),
    )
