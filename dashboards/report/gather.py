"""Everything that a report says, as data. This is also its JSON form."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from dashboards import fleet
from dashboards.queries import Scope
from dashboards.report.figures import Figures, figures_of
from dashboards.report.growth import Growth
from dashboards.report.inventory import Inventory, inventory_of, read_cards, read_spells
from dashboards.report.measuring import Measuring
from dashboards.report.period import Period
from dashboards.report.prometheus import Prometheus, as_pattern
from dashboards.report.timeline import incidents, scraping, watched
from exporter.analysis import incidents as grouping
from exporter.analysis.spans import Span
from exporter.config.thresholds import Thresholds
from exporter.history.answer import Summary
from exporter.model import ReadError


class Reading(NamedTuple):
    """What a source gives."""

    summary: Summary
    spans: list[Span]  # with the gaps in the data


@dataclass(frozen=True)
class Account:
    period: Period
    watched: Period  # without the gaps at its ends
    covered_seconds: float
    running: Inventory
    figures: Figures
    incidents: list[Span]  # each spell of trouble, start and gap
    stories: Sequence[grouping.Incident] = ()  # those of one fault together, as on the page


def account_of(reading: Reading, period: Period, objectives: Thresholds) -> Account:
    summary, ours = reading.summary, {"", *(spell.deployment for spell in reading.summary.spells)}
    spans = [span for span in reading.spans if span.deployment in ours]
    gaps = [span for span in spans if span.kind == "gap"]
    covered = period.seconds - sum(gap.end - gap.start for gap in gaps if not gap.host)
    span = watched(period, gaps)
    figures = figures_of(summary.totals, max(covered, 1), spans, objectives)
    running = inventory_of(summary.spells, summary.gpus, 2 * span.chart_step)
    if len({(spell.deployment, spell.model) for spell in summary.spells if spell.model}) > 1:
        figures = replace(figures, room=None)  # capacities of different models do not add up
    return Account(period, span, covered, running, figures, spans, grouping.group(spans))


def scope_of(**names: str | None) -> Scope:
    return Scope("1m", {label: as_pattern(name) for label, name in names.items() if name})


async def read_prometheus(
    source: Prometheus, s: Scope, period: Period
) -> tuple[Reading, Growth] | None:
    """None if no worker was watched in the period."""
    scrape, gaps = await scraping(source, s, period)
    span = watched(period, gaps)
    for moment in (span.end, (span.start + span.end) // 2):
        for clash, _ in await source.rows(fleet.renamed_labels(), moment):
            cure = f"set honor_labels: true on the job {clash.get('job')}"
            raise ReadError(
                "clash", f"a target label has replaced our label {clash['label']}: {cure}"
            )
    spells = await read_spells(source, s, span) if scrape else []
    if not spells:
        return None
    growth = Growth(source, s, span, scrape)
    await growth.prepare()
    spells = [spell for spell in spells if not growth.is_double(spell.host, spell.worker)]
    totals, cards, spans = await asyncio.gather(
        Measuring(source, s, span, growth).totals(gaps, scrape),
        read_cards(source, s, span, spells),
        incidents(source, s, span, gaps),
    )
    spans = [each for each in spans if not growth.is_double(each.host, each.subject)]
    return Reading(Summary(totals, spells, cards), spans), growth
