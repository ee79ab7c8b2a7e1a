"""What a report needs, from an answer of the exporter's own history."""

from exporter.config.thresholds import Thresholds
from exporter.health.spans import FindingSpan
from exporter.report.account import Reading, ReportData, account_of
from exporter.report.period import Period, Samples, runs
from exporter.storage.answer import History
from exporter.words import plural

ONE_EPISODE = 60
OF_WORKERS = ("outage", "hang", "stall", "unreadable", "pause", "start")


def from_history(history: History, objectives: Thresholds) -> ReportData | None:
    if not history.summary or not history.summary.spells:
        return None
    period = Period(round(history.start), round(history.end))
    lines = {
        name: [
            (at, value)
            for at, value in zip(history.times, values, strict=True)
            if value is not None
        ]
        for name, values in history.series.items()
    }
    failures = failed_transfers(lines.get("transfer_failures", []), history.step)
    workers = {(spell.host, spell.worker) for spell in history.summary.spells}
    # A fault of another model's worker is not this report's.
    spans = [
        span
        for span in history.spans
        if span.kind not in OF_WORKERS or (span.host, span.subject) in workers
    ]
    reading = Reading(history.summary, sorted([*spans, *failures], key=lambda span: span.start))
    return ReportData(account_of(reading, period, objectives), lines, history.step)


def failed_transfers(rates: Samples, step: float) -> list[FindingSpan]:
    """From the history's line of them."""
    failing = [(at, rate * step) for at, rate in rates if rate]
    return [
        FindingSpan(
            run[0][0] - step,
            run[-1][0],
            "transfer",
            "",
            "",
            plural(sum(n for _, n in run), "failed request"),
        )
        for run in runs(failing, max(ONE_EPISODE, step))
        if run
    ]
