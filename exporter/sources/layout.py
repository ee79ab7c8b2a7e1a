"""Where the wanted values stand on a metrics page.

From one poll to the next, a page usually has the same series in the same order. A `PageLayout`
checks that and reads the values without a step of Python for each line.
"""

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator
from math import inf, nan
from typing import NamedTuple

from exporter.model import Distribution, Page, Series

# No real figure is near this, and one such would swamp a total for good.
ABSURD = 1e19
# Where a line belongs in its histogram, unless it is a bucket, which goes by its bound.
SUM, COUNT = -1.0, -2.0


class PageLine(NamedTuple):
    start: bytes  # enough to tell it by; if it is wanted, all that comes before the value
    series: Series | None = None  # None if it is not wanted
    part: float | None = None  # of a histogram


class PageLayout:
    def __init__(self, lines: Iterable[PageLine], bucketed: Container[str]) -> None:
        self._starts: list[bytes] = []
        plain: dict[Series, int] = {}
        histograms: dict[Series, dict[float, int]] = defaultdict(dict)
        for number, (start, series, part) in enumerate(lines):
            self._starts.append(start)
            if series is None:
                continue
            if part is None:
                plain[series] = number
            else:
                histograms[series][part] = number
        self._length = sum(map(len, self._starts))
        self._plain, self._wanted = list(plain), list(plain.values())
        self._broken: Page = {}
        # A series, its bounds, and its place among the wanted values: its buckets and then its sum.
        self._histograms: list[tuple[Series, tuple[float, ...], int, int]] = []
        for series, parts in histograms.items():
            bounds = tuple(sorted(parts.keys() - {SUM, COUNT, inf}))
            order = (*bounds, inf if series.name in bucketed else COUNT, SUM)
            if parts.keys() >= set(order):
                first = len(self._wanted)
                self._wanted += map(parts.__getitem__, order)
                self._histograms.append((series, bounds, first, len(self._wanted) - 1))
            else:
                self._broken[series] = nan

    def fits(self, lines: list[bytes], length: int) -> list[bytes] | None:
        """What follows the start of each line, or None if any line starts otherwise. `length` is
        that of all the lines."""
        if len(lines) != len(self._starts):
            return None
        rests = self.rests(lines)
        return rests if length - sum(map(len, rests)) == self._length else None

    def rests(self, lines: list[bytes]) -> list[bytes]:
        return list(map(bytes.removeprefix, lines, self._starts))

    def read(self, rests: list[bytes]) -> Page:
        """A series without a believable value, and a histogram that lacks a part, are NaN."""
        try:
            values = tuple(map(float, self._texts(rests)))
        except ValueError:  # a time stamp may follow
            values = tuple(float(text.split()[0]) for text in self._texts(rests))
        sound = sum(map(abs, values)) < ABSURD
        plain = values if sound else (value if abs(value) < ABSURD else nan for value in values)
        page: Page = dict(zip(self._plain, plain, strict=False))
        for series, bounds, first, last in self._histograms:
            whole = sound or sum(map(abs, values[first : last + 1])) < ABSURD
            page[series] = Distribution(bounds, values[first:last], values[last]) if whole else nan
        return page | self._broken

    def _texts(self, rests: list[bytes]) -> Iterator[bytes]:
        return map(rests.__getitem__, self._wanted)
