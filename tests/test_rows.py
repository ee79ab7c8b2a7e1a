"""Every row of the tables of states, findings and figures, through every reader."""

import json
import re
from dataclasses import replace
from html import escape
from pathlib import Path

import pytest
from rich.console import Console

from dashboards import alerts, build, figures
from dashboards.queries import Scope, check
from dashboards.report.timeline import finding_of
from exporter.cli.terminal import draw
from exporter.config import thresholds
from exporter.health.events import Changes, Condition
from exporter.health.incidents import group
from exporter.health.spans import FindingSpan, from_events
from exporter.health.tidying import tidy
from exporter.incidents import messages
from exporter.incidents.record import IncidentRecord, summary
from exporter.model import Distribution
from exporter.monitor.publish import series_of_findings
from exporter.report.account import Reading, ReportData, account_of
from exporter.report.document import written
from exporter.report.history import report_of
from exporter.report.period import Period
from exporter.report.units import STYLES
from exporter.signals.charts import CHARTS, Unit
from exporter.signals.declare import Group, Kind
from exporter.signals.figures import FIGURES, Shape, lines_of
from exporter.signals.findings import FINDINGS, About, Origin
from exporter.signals.states import STATES, State
from exporter.snapshot import Finding, Snapshot, Status, WorkerStatus
from exporter.storage.answer import Question, RangeTotals, Summary, WorkerPeriod
from exporter.storage.store import Store
from exporter.web.exposition import render as exposition
from exporter.web.page import render
from tests.support.output import Output
from tests.support.rig import configure

ROOT = Path(__file__).parent.parent
LIMITS, BEGAN = thresholds.load(), 1_798_221_600
WORKER = WorkerStatus("d", "a", "w", State.IDLE, "", "unified", "m", gpus=(0,))
STATUS = Status("", "a", BEGAN + 600, 60, (WORKER,), (), (), (), ())
PLACES = {
    About.WORKER: ("d", "a", "w"),
    About.ROUTER: ("d", "a", "r"),
    About.GPU: ("", "a", "GPU 0"),
    About.HOST: ("", "a", ""),
    About.MODEL: ("d", "", "m"),
    About.DEPLOYMENT: ("d", "", ""),
}


@pytest.fixture(scope="module")
def boards():
    return {name: text for name, text in build.render(LIMITS).items() if name.endswith("json")}


def terminal(status):
    console = Console(record=True, width=200)
    console.print(draw(status))
    return console.export_text()


@pytest.mark.parametrize("state", State)
def test_a_state(state, boards):
    row, status = STATES[state], replace(STATUS, workers=(replace(WORKER, state=state),))
    assert f'style="background: {row.colour}">{state}<' in render(status, {}, ())
    assert re.search(rf"{state} +w ", terminal(status))
    wall = json.loads(boards["grafana/dashboards/wall.json"])
    (tile,) = (panel for panel in wall["panels"] if panel["title"] == "Workers")
    words = tile["fieldConfig"]["defaults"]["mappings"][0]["options"]
    assert words[str(state.code)] == {"text": state.capitalize(), "color": row.colour}
    assert f"| `{state}` |" in (ROOT / "docs/states.md").read_text()
    for name, about in ((row.finding, About.WORKER), (row.router_finding, About.ROUTER)):
        assert not name or (FINDINGS[name].about, FINDINGS[name].origin) == (about, Origin.STATE)


def test_the_codes_of_released_states_never_change():
    released = "starting serving idle stalled hung down unreadable paused silent"
    assert [State(name).code for name in released.split()] == list(range(1, 10))


@pytest.mark.parametrize("name", FINDINGS)
def test_a_finding(name):
    row = FINDINGS[name]
    deployment, host, subject = PLACES[row.about]
    labels = {"gpu": "0", "uuid": "u"} if row.about is About.GPU else {}
    finding = Finding(name, deployment, host, row.subject or subject, "the evidence", "7", labels)
    changes = Changes()
    (event,) = changes.of([Condition.of(finding, lasted=40)], lambda *_: False, BEGAN + 40)
    status = replace(STATUS, findings=changes.findings)
    (over,) = changes.of([], lambda *_: False, BEGAN + 600)
    assert (event.severity, over.after) == (row.severity, "over")

    (span,) = from_events([event, over], (), BEGAN + 900)
    assert (span.kind, span.start, span.end) == (row.kind, BEGAN, BEGAN + 600 * (not row.instant))
    spans = tidy([span], BEGAN, BEGAN + 900)
    assert spans == ([] if row.unlisted else [span])

    exported = Output(exposition(series_of_findings(status.findings)).decode())
    if row.origin is not Origin.TOTALS:
        (sample,) = exported.samples(finding=name)
        assert FindingSpan.of(finding_of(name, sample.labels), sample.value, span.end) == replace(
            span, detail=replace(finding, evidence="").detail
        )
    if row.origin is Origin.OWN:
        has_card = name in ("slowdown", "slower_launch")  # which says more
        assert has_card or "the evidence" in render(status, {}, ())
        assert "the evidence" in terminal(status)

    incidents = group(spans)
    assert len(incidents) == (row.incident_after is not None)
    for incident in incidents:
        record = IncidentRecord("1", incident, advice=messages.advice_for(spans, status))
        told = messages.opened(record, spans, status, "http://a")
        page = render(status, {"incident": "1"}, [record]).replace("<code>", "`")
        assert incident.title in told.title
        assert row.advice
        assert row.advice in told.body
        assert row.advice in summary(record)
        assert escape(row.advice, False).replace("'", "&#39;") in page.replace("</code>", "`")
        assert incident.title in messages.ended(record, status, "http://a").title

    if row.alert:
        rules = {r["alert"]: r for each in alerts.rules(LIMITS)["groups"] for r in each["rules"]}
        assert rules[f"SGLang{row.alert.name}"]["labels"]["severity"] == event.severity

    running = Summary(RangeTotals(), [WorkerPeriod("d", "a", "w", end=BEGAN + 900)], {})
    account = account_of(Reading(running, spans), Period(BEGAN, BEGAN + 900), LIMITS)
    data = ReportData(account, {"generated": [(BEGAN, 1.0), (BEGAN + 5, 2.0)]}, 5)
    text, charts = written(data, None, LIMITS, None, "md", "charts")
    assert (f"| {row.noun}" in text, row.noun in charts["decode.svg"]) == (not row.unlisted,) * 2


def reading(series, poll):
    """A counter grows by 10 a poll, and a histogram by 10 samples in its second bucket."""
    metric = series.metric
    known = {"deployment": "d", "host": "a", "worker": "w", "model": "m", "gpu": "0", "code": "500"}
    known |= {name: want.split("|")[0] for name, want in series.where.items() if name != "code"}
    count = 10.0 * poll
    value = 3.0 if metric.kind is Kind.GAUGE else count
    if metric.kind in (Kind.HISTOGRAM, Kind.SUMMARY):
        buckets = (0.0, *[count] * len(metric.bounds)) if metric.bounds else (count,)
        value = Distribution(metric.bounds, buckets, 2 * count)
    labels = tuple((name, known.get(name, "x")) for name in metric.scope)
    return labels, {(metric, tuple(known.get(name, "x") for name in metric.labels)): value}


@pytest.mark.parametrize("name", FIGURES)
async def test_a_figure(name, boards):
    figure, now = FIGURES[name], 0.0
    source = FIGURES[figure.larger_of[0]] if figure.larger_of else figure
    history = Store(None, configure(), lambda: now)
    for poll in range(13):
        now, (labels, points) = 1 + 5.0 * poll, reading(source.series, poll)
        points |= {(figure.per, ()): 6.0} if figure.per else {}
        history.take(Snapshot((Group(labels, points),), replace(STATUS, time=BEGAN + 5 * poll)))
    answer = await history.ask(Question(BEGAN, BEGAN + 60, summary=True))

    low, high = (*figure.bounds, 0, 0)[:2]
    gauge = 0.5 if figure.per else 3
    drawn = {Shape.SPREAD: (low + high) / 2, Shape.LEVEL: gauge, Shape.PEAK: gauge}
    if lines := lines_of(figure):
        assert answer.series[lines[0].series][-1] == pytest.approx(drawn.get(figure.shape, 2), 1e-4)
        chart = CHARTS[figure.drawn.chart]
        view = {} if chart.on_wall else {"gpu": "0"} if chart.of_gpu else {"worker": "w"}
        shown = replace(STATUS, workers=()) if chart.on_wall else STATUS  # of whatever roles
        assert f'["{lines[0].series}", ' in render(shown, view, ())

    found = report_of([answer], LIMITS)
    text, charts = written(found, None, LIMITS, None, "md", "charts")
    if lines and CHARTS[figure.drawn.chart].in_report:
        assert lines[0].label in charts[f"{figure.drawn.chart}.svg"]
    if figure.title and not figure.is_gauge:
        assert f"| {figure.title} |" in text
        told = json.loads(written(found, None, LIMITS, None, "json", "")[0])["figures"]
        value = (told["stages"] if figure.shape is Shape.STAGE else told)[figure.key or name]
        value = value.get("total") or value["samples"] if isinstance(value, dict) else value
        assert value == (2 if figure.shape in (Shape.MEAN, Shape.STAGE) else 120)

    check(figures.line(Scope("1m"), figure))
    assert figures.panel(Scope("1m"), figure).json["targets"]
    assert source.series.metric.name in "".join(boards.values())


@pytest.mark.parametrize("unit", Unit)
def test_a_unit(unit):
    assert STYLES[unit](1234.5)
    assert unit in figures.GRAFANA_UNITS
    assert re.search(f'\n  "?{unit}"?[:,]', (ROOT / "exporter/web/static/units.js").read_text())


def test_a_finding_without_a_row_is_refused():
    with pytest.raises(ValueError, match="no finding called"):
        FindingSpan(0, 1, "unheard of", "a", "w")
