"""The SQLite file: its tables, and how a sample is written into a row.

Times are whole milliseconds. A row covers the `step` seconds up to and including its `end`.
"""

import sqlite3
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TypeVar

import msgspec

from exporter.storage.sample import Counts, Sample, Subject

FORMAT = 1
NAME = "history.sqlite"
_SCHEMA = f"""
PRAGMA auto_vacuum = INCREMENTAL;
BEGIN;
CREATE TABLE samples (step INT, end INT, subject INT, data BLOB,
    PRIMARY KEY (step, end, subject)) WITHOUT ROWID;
CREATE TABLE subjects (id INTEGER PRIMARY KEY, kind, deployment, model, host, name);
CREATE TABLE names (id INTEGER PRIMARY KEY, name);  -- of the figures in a row's data
CREATE TABLE steps (step INTEGER PRIMARY KEY, first INT, last INT);  -- it is whole between these
CREATE TABLE kept (block INTEGER PRIMARY KEY);  -- the starts of blocks that keep every step
CREATE TABLE spells (end INT, start INT, facts TEXT);  -- what was running, as JSON
CREATE INDEX spells_by_end ON spells (end);
CREATE TABLE events (time INT, topic TEXT, after TEXT, data BLOB);  -- JSON, as in /api/events
CREATE INDEX events_by_topic ON events (topic, time);
CREATE INDEX events_by_time ON events (time);
PRAGMA user_version = {FORMAT};
COMMIT;
"""
T = TypeVar("T")
_Numbers = dict[int, float]
# MessagePack: the fields of a Sample in order, with each name replaced by its id.
_ROW = msgspec.msgpack.Decoder(
    tuple[float, _Numbers, _Numbers, _Numbers, _Numbers, dict[int, Counts]]
)


class NewerFormat(Exception):
    pass


class Database:
    """One thread at a time may use it."""

    def __init__(self, path: Path | None) -> None:
        """Without a path, it is kept in memory."""
        self.sql = sqlite3.connect(path or ":memory:", timeout=1, check_same_thread=False)
        try:
            version = self.value("PRAGMA user_version")
            if version > FORMAT:
                raise NewerFormat(
                    f"it has format {version}, and this release reads format {FORMAT}"
                )
            if not version:
                self.sql.executescript(_SCHEMA)
            self.sql.execute("PRAGMA cache_size = -1024")
            self.names: dict[int, str] = dict(self.sql.execute("SELECT id, name FROM names"))
            rows = self.sql.execute("SELECT * FROM subjects")
            self.subjects = {Subject(*row[1:]): int(row[0]) for row in rows}
        except (sqlite3.Error, NewerFormat):
            self.sql.close()
            raise
        self._ids = {name: number for number, name in self.names.items()}

    def value(self, query: str, *arguments: object) -> int:
        return int((self.sql.execute(query, arguments).fetchone() or (0,))[0] or 0)

    def wholes(self) -> dict[int, tuple[int, int]]:
        """For each step, between which times it has all its rows."""
        return {
            step: (first, last) for step, first, last in self.sql.execute("SELECT * FROM steps")
        }

    def subject_id(self, subject: Subject) -> int:
        if subject not in self.subjects:
            added = self.sql.execute("INSERT INTO subjects VALUES (NULL, ?, ?, ?, ?, ?)", subject)
            self.subjects[subject] = added.lastrowid or 0
        return self.subjects[subject]

    def keep_subjects(self, *steps: tuple[int, int]) -> None:
        """Forgets those that have no row in any of these steps, after the time given with it."""
        query = "SELECT DISTINCT subject FROM samples WHERE step = ? AND end > ?"
        used = {number for pair in steps for (number,) in self.sql.execute(query, pair)}
        for subject in [each for each, number in self.subjects.items() if number not in used]:
            self.sql.execute("DELETE FROM subjects WHERE id = ?", (self.subjects.pop(subject),))

    def write(self, step: int, rows: Iterable[tuple[int, int, Sample]]) -> None:
        """Each row is an end, a subject's id and a sample."""
        encoded = [(step, end, subject, self._encode(sample)) for end, subject, sample in rows]
        self.sql.executemany("INSERT OR REPLACE INTO samples VALUES (?, ?, ?, ?)", encoded)

    def read(
        self, step: int, after: int, until: int, subjects: Iterable[int] | None = None
    ) -> Iterator[tuple[int, int, Sample]]:
        only = "" if subjects is None else f"AND +subject IN ({','.join(map(str, subjects))})"
        query = (
            f"SELECT end, subject, data FROM samples WHERE step = ? AND end > ? AND end <= ? {only}"
        )

        def named(values: dict[int, T]) -> dict[str, T]:
            return (
                dict(zip(map(self.names.__getitem__, values), values.values(), strict=True))
                if values
                else {}
            )

        for end, subject, data in self.sql.execute(query, (step, after, until)).fetchall():
            seconds, sums, late, levels, peaks, counts = _ROW.decode(data)
            yield (
                end,
                subject,
                Sample(
                    seconds, named(sums), named(late), named(levels), named(peaks), named(counts)
                ),
            )

    def _encode(self, sample: Sample) -> bytes:
        numbers = (sample.sums, sample.late, sample.levels, sample.peaks)
        # A whole number takes a third of the room of a float.
        packed = [{self._id(k): v if v % 1 else int(v) for k, v in n.items()} for n in numbers]
        counts = {self._id(name): counts for name, counts in sample.counts.items()}
        return msgspec.msgpack.encode((sample.seconds, *packed, counts))

    def _id(self, name: str) -> int:
        if name not in self._ids:
            added = self.sql.execute("INSERT INTO names VALUES (NULL, ?)", (name,))
            self._ids[name] = added.lastrowid or 0
            self.names[self._ids[name]] = name
        return self._ids[name]
