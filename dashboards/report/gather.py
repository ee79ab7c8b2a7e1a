"""Reads from Prometheus all that an account of a period needs."""

import asyncio
from math import ceil
from operator import itemgetter

from dashboards import fleet
from dashboards.queries import MODEL, Scope, highest, matching, total
from dashboards.report.coverage import scraping
from dashboards.report.edges import POLL_LAG
from dashboards.report.growth import Growth
from dashboards.report.inventory import read_cards, read_spells
from dashboards.report.measuring import Measuring
from dashboards.report.prometheus import MOST_POINTS, Prometheus, as_pattern
from dashboards.report.slowdowns import read_slowdowns
from dashboards.report.timeline import Timeline
from exporter.model import ReadError
from exporter.report import traffic
from exporter.report.account import Reading, watched
from exporter.report.period import Period, Samples
from exporter.signals import health, launches
from exporter.signals.figures import FIGURES
from exporter.signals.launches import LaunchChange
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
    totals, cards, spans, slowdowns, changes = await asyncio.gather(
        Measuring(source, s, span, growth).totals(gaps, scrape),
        read_cards(source, s, span, spells),
        Timeline(source, s, span, gaps).spans(),
        read_slowdowns(source, s, span),
        _launch_changes(source, s, span),
    )
    spans = [each for each in spans if not growth.is_double(each.host, each.subject)]
    return Reading(Summary(totals, spells, cards), spans, slowdowns, changes), growth


async def _launch_changes(source: Prometheus, s: Scope, period: Period) -> list[LaunchChange]:
    """The last verdicts. Of several exporters' verdicts on one model, the worst stands."""
    whole, by = s.only("deployment", "model").over(f"{period.seconds}s"), f"{MODEL}, role, phase"
    ratios, bounds = await asyncio.gather(
        source.rows(highest(whole.during("last_over_time", launches.RATIO), by), period.end),
        source.rows(
            highest(whole.during("last_over_time", launches.RATIO_BOUND), f"{by}, bound"),
            period.end,
        ),
    )
    place = itemgetter("deployment", "model", "role", "phase")
    ends = {(place(labels), labels["bound"]): value for labels, value in bounds}
    return [
        LaunchChange.of(key, ratio, ends[key, "lower"], ends[key, "upper"])
        for labels, ratio in ratios
        if ((key := place(labels)), "lower") in ends and (key, "upper") in ends
    ]


async def read_activity(
    source: Prometheus, s: Scope, period: Period
) -> tuple[dict[str, Samples], float]:
    """What each scrape has added, as rates."""
    scrape, _ = await scraping(source, s, period)
    step = max(round(scrape), 1, period.seconds // MOST_POINTS)
    growth, lines = Growth(source, s, period, scrape or step), {}
    await growth.prepare()
    # The points fall just after the scrapes, so that each step is dated by its own scrape.
    end = period.end + step + POLL_LAG
    scraped = await source.value(f"max(timestamp({s.only().now(health.BUILD)}))", end)
    shown = Period(period.start + ceil(POLL_LAG), ceil(scraped or end))
    for name in traffic.LINES:
        series = FIGURES[name].series
        assert series
        counter = s.now(series.metric, **matching(series))
        grown = f"clamp_min({counter} - {counter} offset {step}s, 0)"
        if "model" not in series.metric.scope:
            grown = fleet.of_model(s, grown)
        found = await source.lines(
            f"{total(growth.once(grown, series.metric))} / {step}", shown, step
        )
        lines[name] = found[0].samples if found else []
    return lines, step
