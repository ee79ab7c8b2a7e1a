"""Adds polls to the history, merges them into longer steps, and keeps within its limits."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import pairwise

import msgspec

from exporter.signals.figures import FLOWS
from exporter.signals.findings import Severity
from exporter.snapshot import Event
from exporter.storage.database import Database
from exporter.storage.retention import AROUND_A_FAULT, BLOCK, KEPT, POLL, STEPS
from exporter.storage.sample import Sample
from exporter.storage.sampler import SampledPoll

_BLOCK = 1000 * BLOCK


def add(db: Database, polls: Sequence[SampledPoll], events: Iterable[Event]) -> None:
    """The polls are in order, and later than all that is stored."""
    for event in events:
        topic = json.dumps([event.kind, event.deployment, event.host, event.subject])
        row = (round(1000 * event.time), topic, event.after, msgspec.json.encode(event))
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
    for end, poll in zip(ends, polls, strict=True):
        db.write(POLL, [(end, db.subject_id(s), sample) for s, sample in poll.samples.items()])
    _extend_spells(db, polls)
    db.sql.execute("UPDATE steps SET last = ? WHERE step = ?", (ends[-1], POLL))
    _merge(db, ends[-1])


def _extend_spells(db: Database, polls: Sequence[SampledPoll]) -> None:
    last = db.wholes()[POLL][1]
    rows = db.sql.execute("DELETE FROM spells WHERE end = ? RETURNING facts, start", (last,))
    begun, ended = dict(rows.fetchall()), []
    for poll in polls:
        end, start = round(1000 * poll.time), round(1000 * (poll.time - poll.seconds))
        going_on = set(poll.facts) if start - last < 1000 * poll.seconds else set()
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
                sample.peaks |= {
                    n: sample.sums[n] / sample.seconds for n in FLOWS if n in sample.sums
                }
        db.write(step, ((end, subject, sample) for (end, subject), sample in merged.items()))
        db.sql.execute("UPDATE steps SET last = ? WHERE step = ?", (until, step))


def expire(db: Database, now: float, retention: float) -> None:
    for step, kept in KEPT.items():
        if kept < retention:
            _drop(db, step, int((now - kept) // BLOCK) * _BLOCK)
    _drop_everything(db, round(1000 * (now - retention)))


def shrink(db: Database, size: int) -> None:
    while _used(db) > size and _make_room(db):
        pass


def _used(db: Database) -> int:
    pages = db.value("PRAGMA page_count") - db.value("PRAGMA freelist_count")
    return pages * db.value("PRAGMA page_size")


def _drop(db: Database, step: int, until: int) -> None:
    """Rows go only once a longer step has them."""
    wholes = db.wholes()
    if step == STEPS[-1] or not wholes:
        return
    until = min(until, wholes[STEPS[STEPS.index(step) + 1]][1] // _BLOCK * _BLOCK)
    if until > wholes[step][0]:
        spared = f"(end - 1) / {_BLOCK} * {_BLOCK} NOT IN (SELECT block FROM kept)"
        query = f"DELETE FROM samples WHERE step = ? AND end > ? AND end <= ? AND {spared}"
        db.sql.execute(query, (step, wholes[step][0], until))
        db.sql.execute("UPDATE steps SET first = ? WHERE step = ?", (until, step))


def _drop_everything(db: Database, until: int) -> None:
    query = "DELETE FROM samples WHERE step = ? AND end <= ?"
    dropped = {step: db.sql.execute(query, (step, until)).rowcount for step in STEPS}
    if dropped[STEPS[-1]]:
        # Whatever has rows has one of the longest step, or has only rows that are newer than those.
        merged_until = db.wholes()[STEPS[-1]][1]
        db.keep_subjects((STEPS[-1], 0), *((step, merged_until) for step in STEPS[:-1]))
    db.sql.execute("DELETE FROM kept WHERE block <= ?", (until - _BLOCK,))
    db.sql.execute("DELETE FROM spells WHERE end <= ?", (until,))
    db.sql.execute("UPDATE spells SET start = ?1 WHERE start < ?1", (until,))
    # A fault that is still going on must keep its event.
    later = "SELECT 1 FROM events e WHERE e.topic = events.topic AND e.time > events.time"
    db.sql.execute(
        f"DELETE FROM events WHERE time <= ? AND (after = 'gone' OR EXISTS ({later}))", (until,)
    )


def _make_room(db: Database) -> bool:
    """Takes the oldest tenth from the step that has the most rows. False if nothing can go."""
    counted = "SELECT count(*) FROM samples WHERE step = ?"
    rows = {step: db.value(counted, step) for step in STEPS}
    short = (step for step in STEPS if step < BLOCK and rows[step] > rows[BLOCK])
    for step in sorted(short, key=rows.__getitem__, reverse=True):
        nth = "SELECT end FROM samples WHERE step = ? ORDER BY end LIMIT 1 OFFSET ?"
        until = -(-db.value(nth, step, rows[step] // 10) // _BLOCK) * _BLOCK
        # A block must have every step from its shortest up, so shorter steps go with it.
        for each in STEPS[: STEPS.index(step) + 1]:
            _drop(db, each, until)
        if db.value(counted, step) < rows[step] or _release_a_block(db, until):
            return True
    oldest, newest = db.value("SELECT min(start) FROM spells"), db.wholes()[POLL][1]
    _drop_everything(db, oldest + (newest - oldest) // 10 + 1)
    return 0 < oldest < newest


def _release_a_block(db: Database, before: int) -> bool:
    """The oldest one that was kept for a fault loses its short steps."""
    block = db.value("SELECT min(block) FROM kept WHERE block < ?", before)
    db.sql.execute("DELETE FROM kept WHERE block = ?", (block,))
    for step, (first, _) in db.wholes().items():
        span = (step, block, min(block + _BLOCK, first))
        db.sql.execute("DELETE FROM samples WHERE step = ? AND end > ? AND end <= ?", span)
    return block > 0


def forget_after(db: Database, time: float) -> None:
    """Removes what was written while the clock was wrong, and opens the steps again from there."""
    until = round(1000 * time)
    db.sql.execute("DELETE FROM samples WHERE end > ?", (until,))
    db.sql.execute("DELETE FROM events WHERE time > ?", (until,))
    db.sql.execute("DELETE FROM spells WHERE end > ?", (until,))
    floor = "?1 / max(1000 * step, 1) * max(1000 * step, 1)"
    db.sql.execute(f"UPDATE steps SET last = min(last, {floor})", (until,))
