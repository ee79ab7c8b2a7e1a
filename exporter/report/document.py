"""A whole report in one format."""

from datetime import tzinfo

import msgspec

from exporter.config.thresholds import Thresholds
from exporter.report import formats, story
from exporter.report.account import Account, ReportData
from exporter.report.charts import drawn
from exporter.report.comparing import compared, unlike
from exporter.report.period import stamp
from exporter.report.sections import sections


def written(
    found: ReportData,
    before: Account | None,
    objectives: Thresholds,
    zone: tzinfo | None,
    form: str,
    folder: str,
) -> tuple[str, dict[str, str]]:
    """Its text, and the files that belong in `folder` beside it."""
    account = found.account
    summary = story.summary(account, objectives.objective_ratio)
    if form == "json":
        data = {
            "summary": summary,
            **_as_json(account),
            "before": before and _as_json(before),
            "warning": before and unlike(before.figures, account.figures),
            "comparison": before and compared(before, account),
        }
        return msgspec.json.format(msgspec.json.encode(data)).decode() + "\n", {}
    span = f"{stamp(account.period.start, zone)} to {stamp(account.period.end, zone)}"
    charts = drawn(found.lines, found.step, account, zone, narrow_too=form == "html")
    body = sections(account, before, charts, zone)
    if form == "html":
        return formats.html(span, summary, body), {}
    files = {f"{chart.name}.svg": chart.svg for chart in charts}
    return formats.markdown(span, summary, body, folder), files


def _as_json(account: Account) -> dict[str, object]:
    return {**msgspec.to_builtins(account), "figures": account.figures.as_json()}
