"""Keeps the history within its age and its size.

Data ages only while the exporter polls, so a wrong clock deletes nothing.
"""

from math import inf

from exporter.storage.database import Database
from exporter.storage.retention import BLOCK, KEPT, STEPS
from exporter.storage.sampler import POLLING

_BLOCK = 1000 * BLOCK


def expire(db: Database, now: float, retention: float) -> float:
    """Returns the time up to which nothing is kept."""
    for step, kept in KEPT.items():
        if kept < retention:
            _drop(db, step, _polled_since(db, 1000 * kept, 1000 * now) // _BLOCK * _BLOCK)
    oldest = _polled_since(db, 1000 * retention, 1000 * now)
    _drop_everything(db, oldest)
    return oldest / 1000


def _runs(db: Database) -> list[tuple[int, int]]:
    """The newest first."""
    query = """SELECT start, end FROM spells WHERE facts = ? AND end >= start
        AND typeof(start) = 'integer' AND typeof(end) = 'integer' ORDER BY end DESC"""
    return db.sql.execute(query, (POLLING,)).fetchall()


def _polled_since(db: Database, length: float, now: float) -> int:
    """The time after which the exporter has polled for this long, or 0."""
    for start, end in _runs(db):
        if (length := length - max(min(end, now) - start, 0)) <= 0:
            return round(start - length)
    return 0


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
    later = "SELECT 1 FROM events e WHERE e.topic = events.topic AND e.rowid > events.rowid"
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
    polled = sum(end - start for start, end in _runs(db))
    _drop_everything(db, _polled_since(db, 0.9 * polled, inf) + 1)
    return sum(end - start for start, end in _runs(db)) < polled


def _release_a_block(db: Database, before: int) -> bool:
    """The oldest one that was kept for a fault loses its short steps."""
    block = db.value("SELECT min(block) FROM kept WHERE block < ?", before)
    db.sql.execute("DELETE FROM kept WHERE block = ?", (block,))
    for step, (first, _) in db.wholes().items():
        span = (step, block, min(block + _BLOCK, first))
        db.sql.execute("DELETE FROM samples WHERE step = ? AND end > ? AND end <= ?", span)
    return block > 0
