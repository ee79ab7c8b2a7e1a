"""Chooses the rows that cover a range: each moment once, by the step that suits."""

from collections.abc import Collection, Iterator
from itertools import groupby

from exporter.storage.database import Database
from exporter.storage.retention import BLOCK, POLL, STEPS
from exporter.storage.sample import Sample

SampleRow = tuple[int, int, int, Sample]  # its step, its end, its subject's id and its sample
_BLOCK = 1000 * BLOCK


class Rows:
    def __init__(self, db: Database, subjects: Collection[int]) -> None:
        self._db, self._subjects, self._wholes = db, subjects, db.wholes()
        self._kept = {block for (block,) in db.sql.execute("SELECT block FROM kept")}

    def at_step(self, step: int, after: int, until: int) -> Iterator[SampleRow]:
        """For a chart. Old times have only longer steps, and the newest only shorter ones."""
        for finest, start, end in self._stretches(after, until):
            for each in reversed(STEPS[STEPS.index(finest) : STEPS.index(max(step, finest)) + 1]):
                length = 1000 * each or 1
                last = min(-(-end // length) * length, self._wholes[each][1])
                yield from self._read(each, start, last)
                start = max(start, last)

    def exactly(self, after: int, until: int) -> Iterator[SampleRow]:
        """For totals. Where only longer steps are left, the range's ends move to the nearest."""
        for finest, start, end in self._stretches(after, until):
            yield from self._pieces(STEPS[STEPS.index(finest) :], start, end)

    def _pieces(self, steps: list[int], start: int, end: int) -> Iterator[SampleRow]:
        *finer, step = steps
        length = 1000 * step or 1
        if not finer:
            yield from self._read(step, start + length // 2, end + length // 2)
            return
        first = -(-start // length) * length
        last = min(end // length * length, self._wholes[step][1])
        if first >= last:
            yield from self._pieces(finer, start, end)
            return
        yield from self._pieces(finer, start, first)
        yield from self._read(step, first, last)
        yield from self._pieces(finer, last, end)

    def _stretches(self, after: int, until: int) -> Iterator[tuple[int, int, int]]:
        """Parts of the range, each with the shortest step that it still has."""

        def finest(block: int) -> int:
            whole = (step for step in STEPS if self._wholes[step][0] <= block)
            return POLL if block in self._kept else next(whole)

        blocks = range(after // _BLOCK * _BLOCK, until, _BLOCK) if self._wholes else ()
        for step, run in groupby(blocks, finest):
            starts = list(run)
            yield step, max(starts[0], after), min(starts[-1] + _BLOCK, until)

    def _read(self, step: int, after: int, until: int) -> Iterator[SampleRow]:
        if until > after:
            for end, subject, sample in self._db.read(step, after, until, self._subjects):
                yield step, end, subject, sample
