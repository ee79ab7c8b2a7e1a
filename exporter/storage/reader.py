"""Answers a question from the history."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import accumulate
from math import inf
from typing import Any, TypeVar

import msgspec

from exporter.health.events import AFRESH, CLOCK, RENAMED, STEPPED
from exporter.health.spans import SERVING, FindingSpan, from_events
from exporter.health.tidying import tidy
from exporter.signals.figures import FIGURES, FLOWS, Shape, shaped
from exporter.signals.findings import FINDINGS, Severity, gpu_name
from exporter.snapshot import Event
from exporter.storage.answer import (
    History,
    ModelLatencies,
    Question,
    RangeTotals,
    Summary,
    WorkerPeriod,
)
from exporter.storage.database import Database
from exporter.storage.retention import POLL, STEPS
from exporter.storage.rows import Rows, SampleRow
from exporter.storage.sample import Sample, Subject, cumulative
from exporter.storage.sampler import POLLING
from exporter.storage.series import LATENCIES, lasting, values_of

MOST_POINTS = 750
MOST_EVENTS = 200
MOST_POLL_ROWS = 80_000  # two days of one model
# What came just before a range explains it: an outage goes on through its restart.
LOOK_BACK = 3600.0
T = TypeVar("T")


def answer(db: Database, question: Question, interval: float, whole_until: float = inf) -> History:
    """Rates after `whole_until` are left out, because they still lack a late answer."""
    start, end = round(1000 * question.start), round(1000 * min(question.end, whole_until))
    subjects = _subjects(db, question)
    rows, seconds = Rows(db, subjects), question.end - question.start
    gaps = _gaps(db, question, 3 * interval + 1)
    if question.summary:  # a report's charts show only the time that has data
        ends = (gap for gap in gaps if gap.start == question.start or gap.end == question.end)
        seconds -= sum(gap.end - gap.start for gap in ends)
    step = next((s for s in STEPS if seconds <= MOST_POINTS * (s or max(interval, 2))), STEPS[-1])
    drawn, last = (
        list(rows.at_step(step, start, end)),
        list(rows.exactly(max(start, end - 60_000), end)),
    )
    # The last two polls, because a worker that is well can miss one.
    ending = max((row[1] for row in last), default=0) - 1500 * interval
    times, points = _points(drawn, step, interval)
    names = sorted({name for point in points for name in point})
    newest = db.last_poll() / 1000
    events = [event for event in _events(db, question) if _concerns(event, question)]
    served = _served(db, question.start - LOOK_BACK)
    spans = tidy(from_events(events, served, newest), question.start, question.end)
    within = [e for e in events if question.start < e.time <= question.end]
    launches = {e.launch.place: e.launch for e in within if e.launch}.values()
    return History(
        start=question.start,
        end=question.end,
        step=step or interval,
        times=times,
        series={name: [_short(point.get(name)) for point in points] for name in names},
        latest=_latest(last, ending),
        models=_latencies(subjects, drawn, last, ending, times, step, interval),
        spans=sorted([*spans, *gaps], key=lambda span: span.start),
        events=[e for e in within if e.severity is not Severity.ROUTINE][-MOST_EVENTS:],
        newest=newest,
        summary=_summary(db, question, subjects, interval) if question.summary else None,
        slowdowns=[e.slowdown for e in events if e.slowdown and question.covers(e.slowdown)],
        launches=[each for each in launches if question.is_about(each.deployment, each.model)],
    )


def _latest(minute: list[SampleRow], ending: float) -> dict[str, float]:
    end = (row for row in minute if row[1] > ending)
    return lasting(values_of(_by_subject(minute).values()), _by_subject(end).values())


def _latencies(
    subjects: dict[int, Subject],
    drawn: list[SampleRow],
    last: list[SampleRow],
    ending: float,
    times: list[float],
    step: int,
    interval: float,
) -> dict[str, ModelLatencies]:
    models, found = {subjects[row[2]].model for row in drawn} - {""}, {}
    for model in sorted(models) if len(models) > 1 else ():
        own, recent = ([r for r in some if subjects[r[2]].model == model] for some in (drawn, last))
        points = dict(zip(*_points(own, step, interval), strict=True))
        names = LATENCIES & {name for point in points.values() for name in point}
        series = {name: [_short(points.get(at, {}).get(name)) for at in times] for name in names}
        latest = _latest(recent, ending)
        found[model] = ModelLatencies(series, {n: latest[n] for n in LATENCIES if n in latest})
    return found


def _short(value: float | None) -> float | None:
    return value and float(f"{value:.5g}")


def _subjects(db: Database, asked: Question) -> dict[int, Subject]:
    models = {s.deployment for s in db.subjects if s.kind == "model" and s.model == asked.model}

    def is_wanted(subject: Subject) -> bool:
        if asked.gpu or asked.worker:
            kind, name = ("gpu", asked.gpu) if asked.gpu else ("worker", asked.worker)
            return (subject.kind, subject.name) == (kind, name) and asked.host in ("", subject.host)
        if subject.kind in ("gpu", "host", "worker"):
            return subject.kind != "worker" and not (asked.deployment or asked.model)
        if subject.kind == "deployment":
            of_model = not asked.model or subject.deployment in models
        else:
            of_model = asked.model in ("", subject.model)
        return of_model and asked.deployment in ("", subject.deployment)

    return {number: subject for subject, number in db.subjects.items() if is_wanted(subject)}


def _by_subject(rows: Iterable[SampleRow]) -> dict[int, Sample]:
    merged: dict[int, Sample] = defaultdict(Sample)
    for *_, subject, sample in rows:
        merged[subject].add(sample)
    return merged


def _points(
    rows: Iterable[SampleRow], wanted: int, interval: float
) -> tuple[list[float], list[dict[str, float]]]:
    steps: dict[tuple[int, float], list[SampleRow]] = defaultdict(list)
    unfinished: list[SampleRow] = []
    for row in rows:
        step, end, *_ = row
        (unfinished if step < wanted else steps[end, step or interval]).append(row)
    samples = {key: [row[3] for row in some] for key, some in steps.items()}
    if unfinished:
        samples[max(row[1] for row in unfinished), wanted] = [*_by_subject(unfinished).values()]
    times: list[float] = []
    points: list[dict[str, float]] = []
    for (end, length), some in sorted(samples.items(), key=lambda item: item[0]):
        reach = max(1.5 * length, *(1.5 * sample.seconds for sample in some))
        if times and end / 1000 - times[-1] > reach:
            times.append(end / 1000 - length)
            points.append({})
        times.append(end / 1000)
        points.append(values_of(some))
    return times, points


def _events(db: Database, asked: Question) -> list[Event]:
    """Those of the range, after the last earlier one on each subject. They are chosen by their
    order, because a wrong clock may have dated some of them."""
    start, end = round(1000 * (asked.start - LOOK_BACK)), round(1000 * (asked.end + LOOK_BACK))
    inside = "SELECT min(rowid), max(rowid) FROM events WHERE time > ? AND time <= ?"
    first, last = db.sql.execute(inside, (start, end)).fetchone()
    if first is None:
        last = db.value("SELECT max(rowid) FROM events WHERE time <= ?", start)
        first = last + 1
    rows = db.sql.execute(
        """SELECT rowid, data FROM events WHERE rowid <= ?2 AND (rowid >= ?1 OR after = ?3
        OR rowid IN (SELECT max(rowid) FROM events WHERE rowid < ?1 GROUP BY topic))
        ORDER BY rowid""",
        (first, last, STEPPED),
    )
    return [event for _, data in rows if (event := _decoded(data, Event)) and _is_known(event)]


def _decoded(data: bytes | str, shape: type[T]) -> T | None:
    with suppress(ValueError, TypeError):
        return msgspec.json.decode(data, type=shape)
    return None


def _is_known(event: Event) -> bool:
    return all(finding.name in FINDINGS for finding in event.findings or ())


def _served(db: Database, before: float) -> set[str]:
    levels = ", ".join("?" * len(SERVING))
    query = f"SELECT DISTINCT topic FROM events WHERE after IN ({levels}) AND time < ?"
    rows = db.sql.execute(query, (*SERVING, 1000 * before))
    return {name for (topic,) in rows for name in (_decoded(topic, list[str]) or ())[1:2]}


def _concerns(event: Event, asked: Question) -> bool:
    if event.kind in (AFRESH, CLOCK, RENAMED):
        return True
    if asked.gpu or asked.worker:
        return event.subject == (asked.worker or gpu_name(asked.gpu)) and asked.host in (
            "",
            event.host,
        )
    return not event.deployment or asked.deployment in ("", event.deployment)


def _spells(db: Database, asked: Question) -> list[tuple[float, float, str]]:
    query = "SELECT start / 1000.0, end / 1000.0, facts FROM spells WHERE end > ? AND start < ?"
    rows = db.sql.execute(query, (1000 * asked.start, 1000 * asked.end))
    return sorted((start, end, str(facts)) for start, end, facts in rows)


def _gaps(db: Database, asked: Question, least: float) -> list[FindingSpan]:
    runs = [(start, end) for start, end, facts in _spells(db, asked) if facts == POLLING]
    reached = accumulate([asked.start, *(end for _, end in runs)], max)
    begins = [*(start for start, _ in runs), asked.end]
    holes = (hole for hole in zip(reached, begins, strict=True) if hole[1] - hole[0] > least)
    return [FindingSpan(*hole, "gap", "", "", "the exporter has no data") for hole in holes]


def _summary(
    db: Database, asked: Question, subjects: dict[int, Subject], interval: float
) -> Summary:
    kinds = {number: s.kind for number, s in subjects.items() if s.kind != "gpu"}
    rows, start, end = Rows(db, kinds), round(1000 * asked.start), round(1000 * asked.end)
    whole, limits_from = Sample(), "model" if asked.model else "deployment"
    for subject, sample in _by_subject(rows.exactly(start, _settled(rows, end, interval))).items():
        if kinds[subject] != limits_from:
            sample.sums = {k: v for k, v in sample.sums.items() if not k.startswith("limit.")}
        whole.add(sample)
    totals = RangeTotals(
        sums={n: whole.sums.get(n, 0) + whole.late.get(n, 0) for n in whole.sums | whole.late},
        late=whole.late,
        seconds=sum(
            min(until, asked.end) - max(since, asked.start)
            for since, until, facts in _spells(db, asked)
            if facts == POLLING
        ),
        peaks=_peaks(rows, whole, start, end, len(kinds) * (end - start) / 1000 / interval),
        counts={
            name: cumulative(counts, len(FIGURES[name].bounds) + 1)
            for name, counts in whole.counts.items()
            if name in shaped(Shape.SPREAD)
        },
    )
    spells, cards = [], {}
    for since, until, text in _spells(db, asked):
        facts = _decoded(text, dict[str, Any]) or {}
        if "gpu" in facts:
            cards[str(facts["gpu"])] = str(facts.get("name"))
        elif (spell := _decoded(text, WorkerPeriod)) and asked.deployment in ("", spell.deployment):
            spell.start, spell.end = max(since, asked.start), min(until, asked.end)
            spells.append(spell)
    spells = [spell for spell in spells if asked.model in ("", spell.model)]
    return Summary(totals, spells, dict(Counter(cards.values())))


def _settled(rows: Rows, end: int, interval: float) -> int:
    """The last requests of a burst show in the poll after its end. That poll counts if it is quiet
    afterwards."""
    busy: dict[int, bool] = defaultdict(bool)
    for step, at, _, sample in rows.at_step(POLL, end, end + round(2500 * interval)):
        busy[at] |= step != POLL or any(sample.sums.get(name) for name in FLOWS)
    polls = sorted(busy)
    return polls[0] if polls and not any(busy[at] for at in polls[1:2]) and busy[polls[0]] else end


def _peaks(rows: Rows, whole: Sample, start: int, end: int, polled: float) -> dict[str, float]:
    """Each model's busiest clock minute is stored. That of several is found from their steps.

    A burst can lie across two clock minutes, so the polls are read too, unless they are very many.
    """
    peaks = {name: whole.peaks[name] for name in FLOWS if name in whole.peaks}
    step = next((s for s in STEPS[1:] if end - start <= 2000_000 * s), STEPS[-1])
    inside = (
        row
        for row in rows.at_step(step, start, end)
        if row[0] and start <= row[1] - 1000 * row[0] and row[1] <= end
    )
    sliding = _minutes(rows.at_step(POLL, start, end)) if polled <= MOST_POLL_ROWS else ()
    for point in (*_points(inside, 0, step)[1], *sliding):
        peaks |= {name: max(peaks.get(name, 0), point[name]) for name in FLOWS if name in point}
    return peaks


def _minutes(rows: Iterable[SampleRow]) -> Iterator[dict[str, float]]:
    """The rates of the minute that ends at each poll."""
    polls: dict[int, Sample] = {}
    for step, end, _, sample in rows:
        if step == POLL:
            sums = polls.setdefault(end, Sample(sample.seconds)).sums
            sums |= {n: sums.get(n, 0) + sample.sums[n] for n in FLOWS if n in sample.sums}
    minute: deque[tuple[int, Sample]] = deque()
    for end in sorted(polls):
        minute.append((end, polls[end]))
        while minute[0][0] <= end - 60_000:
            minute.popleft()
        seconds = max(sum(poll.seconds for _, poll in minute), 60)
        yield {n: sum(poll.sums.get(n, 0) for _, poll in minute) / seconds for n in polls[end].sums}
