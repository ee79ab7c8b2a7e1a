"""Reads from Prometheus all that an account of a period needs."""

import asyncio

from dashboards import fleet
from dashboards.queries import Scope
from dashboards.report.coverage import scraping
from dashboards.report.growth import Growth
from dashboards.report.inventory import read_cards, read_spells
from dashboards.report.measuring import Measuring
from dashboards.report.prometheus import Prometheus, as_pattern
from dashboards.report.slowdowns import read_slowdowns
from dashboards.report.timeline import Timeline
from exporter.model import ReadError
from exporter.report.account import Reading, watched
from exporter.report.period import Period
from exporter.storage.answer import Summary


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
    totals, cards, spans, slowdowns = await asyncio.gather(
        Measuring(source, s, span, growth).totals(gaps, scrape),
        read_cards(source, s, span, spells),
        Timeline(source, s, span, gaps).spans(),
        read_slowdowns(source, s, span),
    )
    spans = [each for each in spans if not growth.is_double(each.host, each.subject)]
    return Reading(Summary(totals, spells, cards), spans, slowdowns), growth
