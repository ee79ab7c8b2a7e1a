"""Reads Prometheus text into a Page.

prometheus-client's parser is exact but slow, and pages repeat their series from poll to poll. So it
is asked only about series text not seen before, and only for the families that are wanted.
"""

import re
from functools import lru_cache
from math import inf, isfinite

from prometheus_client.parser import text_string_to_metric_families

from exporter.model import Distribution, Page, ReadError, Reason, Series
from exporter.signals.catalog import Wanted

MAX_SERIES = 50_000
MAX_SERIES_TEXT = 4096
MAX_LABEL = 512

# Where a line belongs in its histogram, unless it is a bucket, which goes by its bound.
_SUM, _COUNT = -1.0, -2.0
_PARTS = {"_sum": _SUM, "_count": _COUNT, "_bucket": inf}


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

    def parse(self, body: bytes) -> Page:
        """Series whose value is NaN, and histograms that lack a part, are left out."""
        if body and not body.endswith(b"\n"):
            raise ReadError(Reason.MALFORMED, "/metrics is cut short, or is not a metrics page")
        page: Page = {}
        histograms: dict[Series, dict[float, float]] = {}
        names, room = self._names, MAX_SERIES
        for match in _LINE.finditer(b"\n" + body):
            if (entry := names.get(match[1])) is None:
                continue
            family, suffix, keep = entry
            labels = match[2] or b""
            if keep and not keep.search(labels):
                continue
            if (room := room - 1) < 0:
                raise ReadError(Reason.TOO_LARGE, f"/metrics has over {MAX_SERIES} series to read")
            try:
                series, part = _identify(family, suffix, labels)
                value = float(match[3])
            except (ValueError, KeyError, IndexError):
                raise ReadError(Reason.MALFORMED, f"/metrics has a broken {family} line") from None
            if not isfinite(value):
                continue
            if part is None:
                page[series] = value
            elif series in histograms:
                histograms[series][part] = value
            else:
                histograms[series] = {part: value}
        for series, parts in histograms.items():
            if whole := _distribution(parts, series.name in self._bucketed):
                page[series] = whole
        return page


_LINE = re.compile(rb"\n[ \t]*([\w:]++)(?:[ \t]*(\{.*\}))?[ \t]*([^\s]+)")


@lru_cache(maxsize=2 * MAX_SERIES)
def _identify(family: str, suffix: str, text: bytes) -> tuple[Series, float | None]:
    if len(text) > MAX_SERIES_TEXT:
        raise ReadError(Reason.TOO_LARGE, f"a series has over {MAX_SERIES_TEXT} bytes of labels")
    (parsed,) = text_string_to_metric_families(f"series{text.decode()} 0\n")
    labels = parsed.samples[0].labels
    if any(len(value) > MAX_LABEL for value in labels.values()):
        raise ReadError(Reason.TOO_LARGE, f"a label is longer than {MAX_LABEL} characters")
    part = float(labels.pop("le")) if suffix == "_bucket" else _PARTS.get(suffix)
    if suffix == "_bucket" and not (part is not None and part >= 0):
        raise ValueError
    return _shared(Series.of(family, labels)), part


@lru_cache(maxsize=MAX_SERIES)
def _shared(series: Series) -> Series:
    """One object for all the lines of a histogram."""
    return series


def _distribution(parts: dict[float, float], bucketed: bool) -> Distribution | None:
    total, count = parts.pop(_SUM, None), parts.pop(_COUNT, None)
    if bucketed:
        count = parts.pop(inf, None)
    if total is None or count is None:
        return None
    bounds = tuple(sorted(parts))
    return Distribution(bounds, (*map(parts.__getitem__, bounds), count), total)
