"""A whole report in one format."""

from datetime import tzinfo

import msgspec

from dashboards.report import formats, story
from dashboards.report.charts import drawn
from dashboards.report.comparing import compared, unlike
from dashboards.report.gather import Account
from dashboards.report.period import stamp
from dashboards.report.sections import sections
from dashboards.report.sources import Found
from exporter.config.thresholds import Thresholds


def written(
    found: Found,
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
            **msgspec.to_builtins(account),
            "before": before,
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
