"""What a report needs, from an answer of the exporter's own history."""

from collections.abc import Sequence
from dataclasses import replace

from exporter.config.thresholds import Thresholds
from exporter.health.spans import FindingSpan
from exporter.report.account import Found, Reading, ReportData, account_of, models_in
from exporter.report.period import Period, Samples, runs
from exporter.signals.findings import About
from exporter.storage.answer import History
from exporter.words import plural

ONE_EPISODE = 60  # seconds; failures closer together than this are one fault


def lines_of(history: History) -> dict[str, Samples]:
    return {
        name: [
            (at, value)
            for at, value in zip(history.times, values, strict=True)
            if value is not None
        ]
        for name, values in history.series.items()
    }


def from_history(history: History) -> Found | None:
    if not history.summary or not history.summary.spells:
        return None
    lines = lines_of(history)
    failing = [(at, rate * history.step) for at, rate in lines.get("transfer_failures", [])]
    failures = failed_transfers(failing, history.step)
    workers = {(spell.host, spell.worker) for spell in history.summary.spells}
    # A fault of another model's worker is not this report's.
    spans = [
        span
        for span in history.spans
        if span.row.about is not About.WORKER or (span.host, span.subject) in workers
    ]
    spans = sorted([*spans, *failures], key=lambda span: span.start)
    reading = Reading(history.summary, spans, history.slowdowns, history.launches)
    return Found(reading, lines, history.step)


def report_of(histories: Sequence[History], objectives: Thresholds) -> ReportData | None:
    """The first is of the whole range. Then come one for each of its `models_in`, and one for
    each of its launches."""

    def data(history: History) -> ReportData | None:
        period, found = Period(round(history.start), round(history.end)), from_history(history)
        return found and ReportData(account_of(found.reading, period, objectives), *found[1:])

    whole, *parts = map(data, histories)
    if not (whole and histories[0].summary):
        return None
    names = models_in(histories[0].summary)
    models = {name: each for name, each in zip(names, parts, strict=False) if each}
    launches = [each.account for each in parts[len(names) :] if each]
    return replace(whole, launches=launches).with_models(models)


def failed_transfers(
    failures: Samples, step: float, place: tuple[str, str, str] = ("", "", "")
) -> list[FindingSpan]:
    """`failures` has the number that failed in the step up to each time."""
    deployment, host, worker = place
    spans = []
    for run in filter(None, runs([each for each in failures if each[1]], max(ONE_EPISODE, step))):
        count = plural(round(sum(n for _, n in run)), "failed request")
        times = run[0][0] - step, run[-1][0]
        spans.append(
            FindingSpan(*times, "transfer", host, worker, count, False, deployment, "transfer")
        )
    return spans
