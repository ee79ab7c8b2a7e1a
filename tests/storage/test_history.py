"""The history keeps exact totals and peaks at every age."""

import shutil
from pathlib import Path
from random import Random

import pytest

from exporter.signals.findings import Severity
from exporter.snapshot import Event
from exporter.storage import ageing, reader, writer
from exporter.storage.answer import Question
from exporter.storage.database import NAME, Database
from exporter.storage.retention import DAY
from exporter.storage.sample import PARTS, Sample, Subject
from exporter.storage.sampler import POLLING, SampledPoll

SAMPLE = Path(__file__).with_name("history-format-1.sqlite")
START, EVERY = 1_800_000_000 - 1_800_000_000 % 10800, 30
MODEL = Subject("model", "d", "m")
FAULT_AT, JAM_AT = START + DAY + 4000, START + DAY + 60_000


def polls(first, last):
    """Each has 3 requests, whose first tokens fall in one of two buckets."""
    for at in range(first + EVERY, last + 1, EVERY):
        sums = {"requests": 90 if at == JAM_AT else 3}
        levels = {"waiting_prefill": 500 if at == JAM_AT else 1}
        sample = Sample(EVERY, sums, {}, levels, {}, {"ttft": (20, [2 * PARTS, 0, PARTS])})
        yield SampledPoll(at, EVERY, {MODEL: sample}, [POLLING])


def fill(db, days, retention=90 * DAY, size=2**30):
    hang = Event(
        1, FAULT_AT, FAULT_AT - 60, "worker", "d", "a", "w", "idle", "hung", "", Severity.CRITICAL
    )
    for first in range(START, START + days * DAY, DAY // 4):
        last = first + DAY // 4
        with db.sql:
            writer.add(db, list(polls(first, last)), [hang] * (first < FAULT_AT <= last))
            ageing.expire(db, last, retention)
            ageing.shrink(db, size)
    return db


@pytest.fixture(scope="module")
def old():
    return fill(Database(None), 10)


def ask(db, start, end):
    return reader.answer(db, Question(start, end, summary=True), EVERY)


def test_totals_are_exact_to_a_poll_while_polls_are_kept(old):
    rng = Random(0)
    for _ in range(25):
        start = START + 8 * DAY + EVERY * rng.randrange(2000)
        count = rng.randrange(1, 3000)
        totals = ask(old, start, start + EVERY * count).summary.totals
        assert totals.sums["requests"] == totals.counts["ttft"][-1] == 3 * count
        assert totals.counts["ttft"][20] == 2 * count


def test_long_steps_keep_totals_and_peaks(old):
    whole = ask(old, START, START + 10 * DAY)
    assert whole.step == 1800
    assert whole.summary.totals.sums["requests"] == 3 * 10 * DAY / EVERY + 87
    assert whole.summary.totals.peaks["requests"] == (90 + 3) / 60
    assert max(whole.series["waiting_prefill"]) == 500
    assert None not in whole.series["requests"]


@pytest.mark.parametrize("offset", [0, 15, 30, 55])
def test_the_busiest_minute_is_found_wherever_it_lies_on_the_clock(offset):
    db, burst = Database(None), range(START + 120 + offset + 5, START + 180 + offset + 1)
    models = (MODEL, MODEL._replace(model="other"))
    some = [
        SampledPoll(
            at, 5, {m: Sample(5, {"requests": 25 * (at in burst)}) for m in models}, [POLLING]
        )
        for at in range(START + 5, burst.stop + 10, 5)
    ]
    writer.add(db, some, [])
    seen = reader.answer(db, Question(START, START + 600, summary=True), 5)
    assert seen.summary.totals.peaks["requests"] == 10


def test_only_the_minutes_around_a_fault_keep_every_poll(old):
    assert len(ask(old, FAULT_AT - 300, FAULT_AT + 300).times) == 600 / EVERY
    assert len(ask(old, JAM_AT - 300, JAM_AT + 300).times) <= 3
    (hang,) = ask(old, START + 9 * DAY, START + 10 * DAY).spans
    assert (hang.kind, hang.ongoing) == ("hang", True)


def test_a_gap_stays_a_gap_in_every_step():
    db = Database(None)
    writer.add(db, [*polls(START, START + DAY), *polls(START + 2 * DAY, START + 3 * DAY)], [])
    for margin in (600, 3 * 3600, DAY):
        seen = ask(db, START + DAY - margin, START + 2 * DAY + margin)
        assert [(s.kind, s.start, s.end) for s in seen.spans] == [
            ("gap", START + DAY, START + 2 * DAY)
        ]
        assert {rate for rate in seen.series["requests"] if rate != 0.1} - {None} <= {0.39}
        assert None in seen.series["requests"]


def test_retention_ends_everything():
    seen = ask(fill(Database(None), 4, retention=DAY), START, START + 4 * DAY)
    assert seen.summary.totals.sums["requests"] == 3 * DAY / EVERY
    assert (seen.spans[0].kind, seen.spans[0].end) == ("gap", START + 3 * DAY)


def test_a_workers_name_is_kept_for_as_long_as_its_rows(tmp_path):
    db, hours = Database(tmp_path / NAME), 3 * 24 + 1
    for hour in range(hours):
        worker, first = Subject("worker", "d", "", "h", f"pod-{hour}"), START + 3600 * hour
        with db.sql:
            some = [
                p._replace(samples={worker: p.samples[MODEL]}) for p in polls(first, first + 3600)
            ]
            writer.add(db, some, [])
            ageing.expire(db, first + 3600, DAY + 3600)
        with_rows = {number for (number,) in db.sql.execute("SELECT subject FROM samples")}
        assert set(db.subjects.values()) == with_rows
    assert [s.name for s in Database(tmp_path / NAME).subjects] == [
        f"pod-{n}" for n in range(48, hours)
    ]


def test_a_fault_that_outlasts_the_retention_still_shows():
    db = fill(Database(None), 4, retention=DAY)
    (hang,) = ask(db, START + 3 * DAY + 600, START + 4 * DAY).spans
    assert (hang.kind, hang.ongoing) == ("hang", True)


def test_the_size_limit_takes_short_steps_first(tmp_path):
    db = fill(Database(tmp_path / NAME), 6, size=200_000)
    db.sql.executescript("PRAGMA incremental_vacuum")
    assert (tmp_path / NAME).stat().st_size <= 200_000
    totals = ask(db, START, START + 6 * DAY).summary.totals
    assert totals.sums["requests"] == 3 * 6 * DAY / EVERY + 87


def test_a_file_of_format_1_opens_whole(tmp_path):
    """It holds the capture 1.0.1-pd-router-killed, from its first load on."""
    db = Database(shutil.copy(SAMPLE, tmp_path / NAME))
    seen = reader.answer(db, Question(START, START + 3600, summary=True), 5)
    totals = seen.summary.totals
    early = reader.answer(db, Question(START, START + 85, summary=True), 5).summary.totals.sums
    assert (early["requests"], early["generated"], early["cached"]) == (40, 2242, 5600)
    assert totals.counts["tpot"][-1] > 200
    assert {spell.role for spell in seen.summary.spells} == {"prefill", "decode"}
    (closed,) = (span for span in seen.spans if span.kind == "unavailable")
    assert closed.end - closed.start == pytest.approx(52, abs=5)
    assert 0.1 < max(filter(None, seen.series["ttft_p50"])) < 2
