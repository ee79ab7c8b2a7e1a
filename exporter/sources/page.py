"""Reads Prometheus text into a Page.

prometheus-client's parser is exact but slow, and pages repeat their series from poll to poll. So it
is asked only about series text not seen before, and only for the families that are wanted.
"""

import re
import time
from collections import defaultdict
from functools import lru_cache
from math import inf, nan
from weakref import WeakValueDictionary

from prometheus_client.parser import text_string_to_metric_families

from exporter.model import Distribution, Page, ReadError, Reason, Series
from exporter.signals.catalog import Wanted

MAX_LINES = 500_000
MAX_SERIES = 50_000
MAX_SERIES_TEXT = 4096
MAX_LABEL = 512
# No real figure is near this, and one such would swamp a total for good.
ABSURD = 1e19
# A line takes about this much of the memo, so the limit is of two million different lines.
MEMO_LINE_BYTES = 80
MOST_MEMO_BYTES = 2_000_000 * MEMO_LINE_BYTES
# Series text that no page has held for between one and two of these is forgotten.
MEMO_SECONDS = 60.0

# Where a line belongs in its histogram, unless it is a bucket, which goes by its bound.
_SUM, _COUNT = -1.0, -2.0
_PARTS = {"_sum": _SUM, "_count": _COUNT, "_bucket": inf}
_LINE = re.compile(rb"[ \t]*([\w:]++)(?:[ \t]*(\{.*\}))?[ \t]*(\S+)")

_BOUND = re.compile(rb'(?<=[{,])le="([^"]*)"')

_Meaning = tuple[Series | None, float | None]
_SKIP: _Meaning = (None, None)
_SERIES = WeakValueDictionary[str, Series]()


class PageParser:
    def __init__(self, wanted: Wanted, prefixes: tuple[str, ...] = ("",)) -> None:
        suffixes = dict.fromkeys(wanted.plain, ("",))
        parts = dict.fromkeys(wanted.summed, ("_sum", "_count"))
        buckets = {family: tuple(_PARTS) for family in wanted.bucketed}
        filters = {
            family: re.compile(rf'[{{,]\s*{label}="(?:{values})"|^(?!.*{label}=)'.encode())
            for family, (label, values) in wanted.filters.items()
        }
        self._names = {
            f"{prefix}{family}{suffix}".encode(): (family, suffix, filters.get(family))
            for family, some in (suffixes | parts | buckets).items()
            for suffix in some
            for prefix in prefixes
        }
        self._bucketed = wanted.bucketed
        # What the text before a line's last space means, by its hash. Shared by all workers.
        self._memo: dict[int, _Meaning] = {}
        self._older: dict[int, _Meaning] = {}
        self._memo_began = time.monotonic()

    def parse(self, body: bytes) -> Page:
        """A series without a believable value, and a histogram that lacks a part, are NaN."""
        if body and not body.endswith(b"\n"):
            raise ReadError(Reason.MALFORMED, "/metrics is cut short, or is not a metrics page")
        if len(body) > MAX_LINES and body.count(b"\n") > MAX_LINES:
            raise ReadError(Reason.TOO_LARGE, f"/metrics has over {MAX_LINES:,} lines")
        is_full = len(self._memo) * MEMO_LINE_BYTES > MOST_MEMO_BYTES
        if is_full or time.monotonic() - self._memo_began > MEMO_SECONDS:
            self._older, self._memo, self._memo_began = self._memo, {}, time.monotonic()
        try:
            page, histograms = self._read(body.split(b"\n"))
        except (ValueError, KeyError, IndexError):
            raise ReadError(Reason.MALFORMED, "/metrics has a broken line") from None
        for series, parts in histograms.items():
            page[series] = _distribution(parts, series.name in self._bucketed) or nan
        return page

    def _read(self, lines: list[bytes]) -> tuple[Page, dict[Series, dict[float, float]]]:
        page: Page = {}
        histograms: dict[Series, dict[float, float]] = defaultdict(dict)
        recall, room = self._memo.get, MAX_SERIES
        for line in lines:
            head, _, text = line.rpartition(b" ")
            meaning = recall(hash(head))
            if meaning is None or not text:
                meaning, text = self._learn(line, head)
            series, part = meaning
            if series is None:
                continue
            if (room := room - 1) < 0:
                raise ReadError(
                    Reason.TOO_LARGE, f"/metrics has over {MAX_SERIES:,} series to read"
                )
            value = float(text)
            if part is None:
                page[series] = value if abs(value) < ABSURD else nan
            else:
                histograms[series][part] = value
        return page, histograms

    def _learn(self, line: bytes, head: bytes) -> tuple[_Meaning, bytes]:
        """The slow way, which also copes with time stamps and odd spacing."""
        if line[len(head) + 1 :] and (meaning := self._older.pop(hash(head), None)):
            return self._memo.setdefault(hash(head), meaning), line[len(head) + 1 :]
        match = _LINE.match(line)
        if match is None:
            self._memo |= {hash(head): _SKIP} if head.startswith(b"#") else {}
            return _SKIP, b""
        name, labels, text = match[1], match[2] or b"", match[3]
        key = hash(name + labels)
        if (meaning := self._memo.get(key) or self._older.pop(key, None)) is None:
            family, suffix, keep = self._names.get(name, ("", "", None))
            wanted = family and (keep is None or keep.search(labels))
            meaning = _identify(family, suffix, labels) if wanted else _SKIP
        return self._memo.setdefault(key, meaning), text


def _identify(family: str, suffix: str, text: bytes) -> _Meaning:
    if len(text) > MAX_SERIES_TEXT:
        raise ReadError(Reason.TOO_LARGE, f"a series has over {MAX_SERIES_TEXT} bytes of labels")
    # The buckets of a histogram differ only in their bound, so the rest is parsed once.
    plain = _BOUND.search(text) if suffix == "_bucket" and b"\\" not in text else None
    if plain:
        return _parsed(family, "_bucket", _BOUND.sub(b'le="0"', text))[0], _bound(plain[1])
    return _parsed(family, suffix, text)


def _bound(text: str | bytes) -> float:
    if not (0 <= (bound := float(text)) < ABSURD or bound == inf):
        raise ValueError
    return bound


@lru_cache(maxsize=256)
def _parsed(family: str, suffix: str, text: bytes) -> _Meaning:
    (parsed,) = text_string_to_metric_families(f"series{text.decode()} 0\n")
    labels = parsed.samples[0].labels
    if any(len(value) > MAX_LABEL for value in labels.values()):
        raise ReadError(Reason.TOO_LARGE, f"a label is longer than {MAX_LABEL} characters")
    if suffix != "_bucket":
        return _shared(Series.of(family, labels)), _PARTS.get(suffix)
    bound = _bound(labels.pop("le"))
    return _shared(Series.of(family, labels)), bound


def _shared(series: Series) -> Series:
    """One object for all the lines of a histogram."""
    return _SERIES.setdefault(str(series), series)


def _distribution(parts: dict[float, float], bucketed: bool) -> Distribution | None:
    total, count = parts.pop(_SUM, None), parts.pop(_COUNT, None)
    if bucketed:
        count = parts.pop(inf, None)
    if (
        total is None
        or count is None
        or not sum(map(abs, (total, count, *parts.values()))) < ABSURD
    ):
        return None
    bounds = tuple(sorted(parts))
    return Distribution(bounds, (*map(parts.__getitem__, bounds), count), total)
