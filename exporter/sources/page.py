"""Reads Prometheus text into a Page.

prometheus-client's parser is exact but slow, and pages repeat their series from poll to poll. So it
is asked only about series text not seen before, and only for the families that are wanted. While
a source's page keeps its `PageLayout`, only its values are read.
"""

import re
import time
from collections.abc import Hashable, Iterator
from functools import lru_cache
from math import inf

from prometheus_client.parser import text_string_to_metric_families

from exporter.model import Page, ReadError, Reason, Series
from exporter.signals.catalog import WantedFamilies
from exporter.sources.layout import ABSURD, COUNT, SUM, PageLayout, PageLine

MAX_LINES = 500_000
MAX_SERIES = 50_000
MAX_SERIES_TEXT = 4096
MAX_LABEL = 512
# A line takes about this much of the memo, so the limit is of two million different lines.
MEMO_LINE_BYTES = 160
MOST_MEMO_BYTES = 2_000_000 * MEMO_LINE_BYTES
# Lines and layouts that have not been needed for between one and two of these are forgotten.
MEMO_SECONDS = 60.0

_PARTS = {"_sum": SUM, "_count": COUNT, "_bucket": inf}
_LINE = re.compile(rb"([ \t]*([\w:]++))(?:[ \t]*(\{.*\}))?[ \t]*(\S)")
_BOUND = re.compile(rb'(?<=[{,])le="([^"]*)"')

_Meaning = tuple[Series, float | None]
_COMMENT, _JUNK = (
    PageLine(b"#"),
    PageLine(b"\n"),
)  # no line starts like junk, so it is looked at each time


class PageParser:
    def __init__(self, wanted: WantedFamilies, prefixes: tuple[str, ...] = ("",)) -> None:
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
        self._memo: dict[int, PageLine] = {}
        self._older: dict[int, PageLine] = {}
        self._layouts: dict[Hashable, PageLayout] = {}
        self._older_layouts: dict[Hashable, PageLayout] = {}
        self._memo_began = time.monotonic()

    def parse(self, body: bytes, source: Hashable = None) -> Page:
        """A series without a believable value, and a histogram that lacks a part, are NaN.

        `source` names whose page it is, which only saves time.
        """
        if body and not body.endswith(b"\n"):
            raise ReadError(Reason.MALFORMED, "/metrics is cut short, or is not a metrics page")
        if len(body) > MAX_LINES and body.count(b"\n") > MAX_LINES:
            raise ReadError(Reason.TOO_LARGE, f"/metrics has over {MAX_LINES:,} lines")
        is_full = len(self._memo) * MEMO_LINE_BYTES > MOST_MEMO_BYTES
        if is_full or time.monotonic() - self._memo_began > MEMO_SECONDS:
            self._older, self._memo, self._memo_began = self._memo, {}, time.monotonic()
            self._older_layouts, self._layouts = self._layouts, {}
        *lines, _ = body.split(b"\n")
        length = len(body) - len(lines)
        lines = lines if all(lines) else list(filter(None, lines))
        layout = self._layouts.pop(source, None) or self._older_layouts.pop(source, None)
        try:
            if layout is None or (rests := layout.fits(lines, length)) is None:
                layout = PageLayout(self._meanings(lines), self._bucketed)
                rests = layout.rests(lines)
            page, self._layouts[source] = layout.read(rests), layout
            return page
        except (ValueError, KeyError, IndexError):
            raise ReadError(Reason.MALFORMED, "/metrics has a broken line") from None

    def _meanings(self, lines: list[bytes]) -> Iterator[PageLine]:
        recall, room = self._memo.get, MAX_SERIES
        for text in lines:
            line = recall(hash(text.rpartition(b" ")[0])) or self._learn(text)
            if line.series is not None and (room := room - 1) < 0:
                raise ReadError(
                    Reason.TOO_LARGE, f"/metrics has over {MAX_SERIES:,} series to read"
                )
            yield line

    def _learn(self, text: bytes) -> PageLine:
        """The slow way, which also copes with time stamps and odd spacing."""
        if (match := _LINE.match(text)) is None:
            return _COMMENT if text.startswith(b"#") else _JUNK
        start, labels = text[: match.start(4)], match[3] or b""
        key = hash(start.removesuffix(b" ") if start.endswith(b" ") else start + b"\n")
        if (line := self._memo.get(key) or self._older.pop(key, None)) is None:
            family, suffix, keep = self._names.get(match[2], ("", "", None))
            if not family:
                line = PageLine(text[: match.end(1) + 1])
            elif keep is None or keep.search(labels):
                line = PageLine(start, *_identify(family, suffix, labels))
            else:
                line = PageLine(start)
        return self._memo.setdefault(key, line)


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
        return Series.of(family, labels), _PARTS.get(suffix)
    bound = _bound(labels.pop("le"))
    return Series.of(family, labels), bound
