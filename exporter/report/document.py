"""A whole report in one format."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import tzinfo
from typing import Any

import msgspec

from exporter.config.thresholds import Thresholds
from exporter.report import formats
from exporter.report.account import Account, ReportData, without_percentiles
from exporter.report.charts import drawn
from exporter.report.comparing import compared, unlike
from exporter.report.formats import ReportText
from exporter.report.period import stamp
from exporter.report.sections import sections
from exporter.report.settings import changes
from exporter.report.story import story_of

Written = tuple[str, dict[str, str]]  # its text, and the files that belong in a folder beside it


def written(
    found: ReportData,
    before: Account | None,
    objectives: Thresholds,
    zone: tzinfo | None,
    form: str,
    folder: str,
    most: int | None = None,
) -> Written:
    """`most` limits each list in the JSON."""
    shown, earlier = _unpooled(found, before)
    account, comparison = found.account, compared(earlier, shown.account) if earlier else None
    story = story_of(shown, objectives.objective_ratio, comparison[0] if comparison else "")
    if form == "json":
        return as_json(
            {
                "headlines": story.headlines,
                "summary": story.whole,
                **_fields(account, most),
                "launches": _launches(found.launches),
                "models": {n: each.account.figures.as_json() for n, each in found.models.items()},
                "before": before and _fields(before, most),
                "warning": before and unlike(before, account),
                "comparison": comparison,
            }
        )
    span = f"{stamp(account.period.start, zone)} to {stamp(account.period.end, zone)}"
    name = f"Run {account.command.name}, " if account.command and account.command.name else ""
    body = sections(shown, earlier, drawn(shown, zone, narrow_too=form == "html"), zone)
    return rendered(ReportText(name + span, story.headlines, story.rest, body), form, folder)


def _unpooled(found: ReportData, before: Account | None) -> tuple[ReportData, Account | None]:
    """If several models have percentiles, only each model's own are shown."""
    busy = found.account.busy_models
    if before and (busy or before.busy_models):
        before = without_percentiles(before)
    if not busy:
        return replace(found, models={}), before
    models = {name: each for name, each in found.models.items() if name in busy}
    account, *launches = map(without_percentiles, (found.account, *found.launches))
    return replace(found, account=account, launches=launches, models=models), before


def as_json(data: object) -> Written:
    return msgspec.json.format(msgspec.json.encode(data)).decode() + "\n", {}


def rendered(document: ReportText, form: str, folder: str) -> Written:
    if form == "html":
        return formats.html(document), {}
    charts = (chart for section in document.sections for chart in section.charts)
    return formats.markdown(document, folder), {f"{each.name}.svg": each.svg for each in charts}


def _fields(account: Account, most: int | None) -> dict[str, Any]:
    fields: dict[str, Any] = {**msgspec.to_builtins(account), "figures": account.figures.as_json()}
    if most is not None:
        gravest = sorted(account.incidents, key=lambda e: (-e.row.severity.rank, e.start - e.end))
        stories = sorted(account.stories, key=lambda each: -each.unavailable_seconds)
        slowdowns = sorted(account.slowdowns, key=lambda each: each.start - each.end)
        lists: dict[str, Sequence[object]] = {
            "incidents": gravest,
            "stories": stories,
            "slowdowns": slowdowns,
        }
        fields |= {name: some[:most] for name, some in lists.items()}
        for name in ("workers", "changes"):
            fields["running"][name] = fields["running"][name][:most]
    return fields


def _launches(launches: Sequence[Account]) -> list[dict[str, object]]:
    return [
        {
            "period": each.period,
            "changes": changes(before, each) if before else [],
            "launch_changes": each.launch_changes,
            "figures": each.figures.as_json(),
        }
        for before, each in zip((None, *launches), launches, strict=False)
    ]
