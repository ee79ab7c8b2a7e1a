"""Everything that a report says, as data. This is also its JSON form."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from exporter.config.thresholds import Thresholds
from exporter.health import incidents as grouping
from exporter.health.spans import FindingSpan
from exporter.report.figures import Figures, figures_of
from exporter.report.inventory import Inventory, inventory_of
from exporter.report.period import SHORTEST, Period, Samples
from exporter.report.traffic import TrafficTime
from exporter.signals.causes import Slowdown
from exporter.signals.launches import LaunchChange
from exporter.storage.answer import Summary


class Reading(NamedTuple):
    """What a source gives."""

    summary: Summary
    spans: list[FindingSpan]  # with the gaps in the data
    slowdowns: Sequence[Slowdown] = ()
    launch_changes: Sequence[LaunchChange] = ()


@dataclass(frozen=True)
class Command:
    """It is stored in runs."""

    name: str  # of its run, or empty
    program: str
    arguments: list[str]
    exit_code: int
    ran: Period
    traffic: TrafficTime | None

    @property
    def line(self) -> str:
        return " ".join((self.program, *self.arguments))


@dataclass(frozen=True)
class Account:
    period: Period
    watched: Period  # without the gaps at its ends
    covered_seconds: float
    running: Inventory
    figures: Figures
    incidents: list[FindingSpan]  # each fault, start and gap
    stories: Sequence[grouping.Incident]  # those of one fault together, as on the page
    slowdowns: Sequence[Slowdown] = ()
    launch_changes: Sequence[LaunchChange] = ()
    command: Command | None = None
    busy_models: Sequence[str] = ()  # if there were several, whose percentiles `figures` pools


def account_of(
    reading: Reading, period: Period, objectives: Thresholds, seconds: float = 0.0
) -> Account:
    """Means are over `seconds` if that is given, and else over the time for which there is data."""
    summary, ours = reading.summary, {"", *(spell.deployment for spell in reading.summary.spells)}
    spans = [span for span in reading.spans if span.deployment in ours]
    gaps = [span for span in spans if span.kind == "gap"]
    covered = period.seconds - sum(gap.end - gap.start for gap in gaps if not gap.host)
    covered, span = seconds or max(covered, 0), watched(period, gaps)
    figures = figures_of(summary.totals, seconds or max(covered, 1), spans, objectives)
    running = inventory_of(summary.spells, summary.gpus, 2 * span.chart_step)
    if len({(spell.deployment, spell.model) for spell in summary.spells if spell.model}) > 1:
        figures = replace(figures, room=None)  # capacities of different models do not add up
    stories = grouping.group(spans)
    verdicts = reading.slowdowns, reading.launch_changes
    return Account(period, span, covered, running, figures, spans, stories, *verdicts)


def models_in(summary: Summary) -> list[str]:
    """Empty if there is only one."""
    names = sorted({spell.model for spell in summary.spells} - {""})
    return names if len(names) > 1 else []


def without_percentiles(account: Account) -> Account:
    """A percentile of several models is none's: it improves when the slowest model dies."""
    spreads = dict.fromkeys(account.figures.spreads)
    return replace(account, figures=replace(account.figures, spreads=spreads))


def watched(period: Period, gaps: list[FindingSpan]) -> Period:
    """The period without the gaps at its ends, so that a little data in a long one is found."""
    start, end = period.start, period.end
    for gap in (gap for gap in gaps if not gap.host):
        start = max(start, int(gap.end) - 2 * SHORTEST) if gap.start == period.start else start
        end = int(gap.start) + 1 if gap.end == period.end else end
    return Period(min(start, end - min(SHORTEST, period.seconds)), end)


class Found(NamedTuple):
    """A reading, with the lines of its charts."""

    reading: Reading
    lines: Mapping[str, Samples]  # by the names that the history gives them
    step: float


@dataclass(frozen=True)
class ReportData:
    account: Account
    lines: Mapping[str, Samples]
    step: float
    launches: Sequence[Account] = ()  # if there were several
    models: Mapping[str, "ReportData"] = field(default_factory=dict)  # likewise

    def with_models(self, models: Mapping[str, "ReportData"]) -> "ReportData":
        busy = [name for name, each in models.items() if any(each.account.figures.spreads.values())]
        account = replace(self.account, busy_models=busy if len(busy) > 1 else [])
        return replace(self, account=account, models=models)
