"""Adds polls to the history, and merges them into longer steps."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise

import msgspec
from msgspec.structs import replace

from exporter.health.events import CLOCK
from exporter.signals.figures import FLOWS
from exporter.signals.findings import Severity
from exporter.snapshot import Event
from exporter.storage.database import Database
from exporter.storage.retention import AROUND_A_FAULT, BLOCK, POLL, STEPS
from exporter.storage.sample import Sample
from exporter.storage.sampler import INSTANT, SampledPoll

_BLOCK = 1000 * BLOCK


def add(db: Database, polls: Sequence[SampledPoll], events: Iterable[Event]) -> None:
    """The polls are in the order in which they were made, whatever the clock then said."""
    for event in events:
        topic = json.dumps([event.kind, event.deployment, event.host, event.subject])
        time = min(event.time, event.began) if event.kind == CLOCK else event.time
        row = (round(1000 * time), topic, event.after, msgspec.json.encode(event))
        db.sql.execute("INSERT INTO events VALUES (?, ?, ?, ?)", row)
        if event.severity is Severity.CRITICAL or any(
            finding.row.evidence for finding in event.findings or ()
        ):
            times = (event.began - AROUND_A_FAULT, event.began, event.time + AROUND_A_FAULT)
            blocks = [(int(time // BLOCK) * _BLOCK,) for time in times]
            db.sql.executemany("INSERT OR IGNORE INTO kept VALUES (?)", blocks)
    if not polls:
        return
    ends = [round(1000 * poll.time) for poll in polls]
    for step in STEPS:
        last = (ends[0] - 1) // (1000 * step or 1) * (1000 * step or 1)
        db.sql.execute("INSERT OR IGNORE INTO steps VALUES (?, 0, ?)", (step, last))
    wholes = db.wholes()
    newest = wholes[POLL][1]
    for end, poll in zip(ends, polls, strict=True):
        rows = [(end, db.subject_id(subject), each) for subject, each in poll.samples.items()]
        if end > newest:
            db.write(POLL, rows)
            newest, rows = end, []
        rows += [(round(1000 * t), db.subject_id(s), each) for (t, s), each in poll.earlier.items()]
        for at, subject, sample in rows:
            _amend(db, wholes, at, subject, sample)
    _extend_spells(db, polls)
    db.sql.execute("UPDATE steps SET last = ? WHERE step = ?", (newest, POLL))
    _merge(db, newest)


def _amend(
    db: Database, wholes: Mapping[int, tuple[int, int]], end: int, subject: int, more: Sample
) -> None:
    """Adds to a time that has been written: after a late answer, or if the clock has gone back."""
    if end <= wholes[POLL][0]:
        db.sql.execute("INSERT OR IGNORE INTO kept VALUES (?)", ((end - 1) // _BLOCK * _BLOCK,))
    for step in STEPS:
        at = -(-end // (1000 * step or 1)) * (1000 * step or 1)
        if step != POLL and at > wholes[step][1]:
            return
        row = next((sample for *_, sample in db.read(step, at - 1, at, [subject])), Sample())
        row.add(more)
        if not row.seconds:  # its poll was never stored
            more = row = Sample(INSTANT, late=more.sums)
        if step == STEPS[1] and row.seconds >= 0.9 * step:
            more = replace(more, peaks=_rates(row))
            row.peaks |= more.peaks
        db.write(step, [(at, subject, row)])


def _rates(minute: Sample) -> dict[str, float]:
    return {name: minute.sums[name] / minute.seconds for name in FLOWS if name in minute.sums}


def _extend_spells(db: Database, polls: Sequence[SampledPoll]) -> None:
    last = db.last_poll()
    rows = db.sql.execute("DELETE FROM spells WHERE end = ? RETURNING facts, start", (last,))
    begun, ended = dict(rows.fetchall()), []
    for poll in polls:
        end, start = round(1000 * poll.time), round(1000 * (poll.time - poll.seconds))
        going_on = set(poll.facts) if abs(start - last) < 1000 * poll.seconds else set()
        ended += [(last, since, facts) for facts, since in begun.items() if facts not in going_on]
        begun = {facts: begun.get(facts, start) if going_on else start for facts in poll.facts}
        last = end
    ended += [(last, since, facts) for facts, since in begun.items()]
    db.sql.executemany("INSERT INTO spells VALUES (?, ?, ?)", ended)


def _merge(db: Database, now: int) -> None:
    wholes = db.wholes()
    for finer, step in pairwise(STEPS):
        length = 1000 * step
        if (until := now // length * length) <= wholes[step][1]:
            return
        merged: dict[tuple[int, int], Sample] = defaultdict(Sample)
        for end, subject, sample in db.read(finer, wholes[step][1], until):
            merged[-(-end // length) * length, subject].add(sample)
        for sample in merged.values() if finer == POLL else ():
            if sample.seconds >= step / 2:
                sample.peaks |= _rates(sample)
        db.write(step, ((end, subject, sample) for (end, subject), sample in merged.items()))
        db.sql.execute("UPDATE steps SET last = ? WHERE step = ?", (until, step))
