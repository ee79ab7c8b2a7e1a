"""The SQLite file: its tables, and how a sample is written into a row.

Times are whole milliseconds. A row covers the `step` seconds up to and including its `end`.
A damaged row is skipped.
"""

import sqlite3
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from itertools import product
from pathlib import Path
from typing import TypeVar

import msgspec

from exporter.storage.retention import BLOCK, KEPT
from exporter.storage.sample import Counts, Sample, Subject

FORMAT = 2
NAME = "history.sqlite"
_FORMAT_1 = """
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
PRAGMA user_version = 1;
COMMIT;
"""
# Format 2 adds all that is not history, compressed, and puts a checksum before each new sample.
_STATE = "CREATE TABLE IF NOT EXISTS state (name TEXT PRIMARY KEY, data BLOB)"
_CHECKED = b"\xc1"  # no MessagePack begins with it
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
        """Without a path, it is kept in memory. An old file is upgraded by its first transaction,
        so it can be read on a full disk."""
        self.sql = _connect(path, 1)
        try:
            version = self.value("PRAGMA user_version")
            if not 0 <= version < 256:
                raise sqlite3.DatabaseError("its format is none that a release would have")
            if version > FORMAT:
                raise NewerFormat(
                    f"it has format {version}, and this release reads format {FORMAT}"
                )
            if not version:
                self.sql.executescript(_FORMAT_1)
            self._is_old = version < FORMAT
            self.sql.executescript("PRAGMA cache_size = -1024; PRAGMA journal_mode = TRUNCATE")
            rows = self.sql.execute("SELECT * FROM names")
            self.names = {int(number): str(name) for number, name in rows}
            rows = self.sql.execute("SELECT * FROM subjects")
            self.subjects = {Subject(*map(str, row[1:])): int(row[0]) for row in rows}
        except (sqlite3.Error, NewerFormat):
            self.sql.close()
            raise
        self._ids = {name: number for number, name in self.names.items()}

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """After a failure, open the file again: this object holds ids that were not stored."""
        with self.sql:
            self.sql.execute("BEGIN IMMEDIATE")
            if self._is_old:
                self.sql.execute(_STATE)
                self.sql.execute(f"PRAGMA user_version = {FORMAT}")
            yield
        self._is_old = False

    def state(self) -> dict[str, bytes]:
        return _state(self.sql)

    def put(self, state: Mapping[str, bytes | None]) -> None:
        """None deletes."""
        for name, data in state.items():
            if data is None:
                self.sql.execute("DELETE FROM state WHERE name = ?", (name,))
            else:
                row = name, zlib.compress(data, 1)
                self.sql.execute("INSERT OR REPLACE INTO state VALUES (?, ?)", row)

    def value(self, query: str, *arguments: object) -> int:
        return int((self.sql.execute(query, arguments).fetchone() or (0,))[0] or 0)

    def wholes(self) -> dict[int, tuple[int, int]]:
        """For each step, between which times it has all its rows."""
        rows = self.sql.execute("SELECT step, CAST(first AS INT), CAST(last AS INT) FROM steps")
        return {step: (first or 0, last or 0) for step, first, last in rows}

    def last_poll(self) -> int:
        """If the clock has gone back, there are rows with later times."""
        return self.value("SELECT CAST(end AS INT) FROM spells ORDER BY rowid DESC LIMIT 1")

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
            try:
                seconds, sums, late, levels, peaks, counts = _ROW.decode(_checked(data))
                numbers = named(sums), named(late), named(levels), named(peaks)
                sample = Sample(seconds, *numbers, named(counts))
            except (ValueError, TypeError, KeyError):
                continue
            if seconds > 0:
                yield end, subject, sample

    def _encode(self, sample: Sample) -> bytes:
        numbers = (sample.sums, sample.late, sample.levels, sample.peaks)
        # A whole number takes a third of the room of a float.
        packed = [{self._id(k): v if v % 1 else int(v) for k, v in n.items()} for n in numbers]
        counts = {self._id(name): counts for name, counts in sample.counts.items()}
        data = msgspec.msgpack.encode((sample.seconds, *packed, counts))
        return _CHECKED + zlib.crc32(data).to_bytes(4) + data

    def _id(self, name: str) -> int:
        if name not in self._ids:
            added = self.sql.execute("INSERT INTO names VALUES (NULL, ?)", (name,))
            self._ids[name] = added.lastrowid or 0
            self.names[self._ids[name]] = name
        return self._ids[name]


def _checked(data: bytes) -> bytes:
    if data[:1] != _CHECKED:
        return data
    if zlib.crc32(data[5:]).to_bytes(4) != data[1:5]:
        raise ValueError
    return data[5:]


def _connect(path: Path | None, patience: float, mode: str = "rwc") -> sqlite3.Connection:
    place = f"{path.absolute().as_uri()}?mode={mode}" if path else ":memory:"
    sql = sqlite3.connect(place, patience, check_same_thread=False, uri=True)
    sql.text_factory = lambda text: text.decode(errors="replace")
    return sql


def _state(sql: sqlite3.Connection) -> dict[str, bytes]:
    state = {}
    if sql.execute("SELECT 1 FROM sqlite_master WHERE name = 'state'").fetchall():
        for name, data in sql.execute("SELECT * FROM state"):
            with suppress(zlib.error, TypeError):
                state[str(name)] = zlib.decompress(data)
    return state


def state_in(folder: Path) -> dict[str, bytes]:
    """Of an exporter that may be running. It is empty if the file cannot be read."""
    with suppress(sqlite3.Error), closing(_connect(folder / NAME, 5, "rw")) as sql:
        return _state(sql)
    return {}


def _restore_steps(db: Database) -> None:
    if first := db.value("SELECT min(end) FROM samples"):
        for step, kept in KEPT.items():
            last = db.value("SELECT max(end) FROM samples WHERE step = ?", step)
            last = last or (first - 1) // (1000 * step or 1) * (1000 * step or 1)
            whole_from = int(max(last / 1000 - kept, 0) // BLOCK) * BLOCK * 1000
            db.sql.execute("INSERT OR IGNORE INTO steps VALUES (?, ?, ?)", (step, whole_from, last))


def salvage(damaged: Path, new: Path) -> None:
    """Reads each table from both ends, as far as its damage."""
    db = Database(new)
    with closing(db.sql), closing(_connect(damaged, 1)) as old, db.transaction():
        tables = db.sql.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
        for (table,), way in product(tables, ("ASC", "DESC")):
            names = [column[1] for column in db.sql.execute(f"PRAGMA table_info({table})")]
            keys = names[:3] if table == "samples" else ["rowid"]
            order = ", ".join(f"{key} {way}" for key in keys)
            columns = list(dict.fromkeys([*keys, *names]))
            listed, marks = ", ".join(columns), ", ".join("?" * len(columns))
            with suppress(sqlite3.DatabaseError):
                rows = old.execute(f"SELECT {listed} FROM {table} ORDER BY {order}")
                db.sql.executemany(
                    f"INSERT OR IGNORE INTO {table} ({listed}) VALUES ({marks})", rows
                )
        _restore_steps(db)
