"""A span of time: how it is typed, and how its times are written."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, tzinfo
from itertools import pairwise
from math import ceil

from exporter.config.settings import parse_duration
from exporter.words import duration

CHART_POINTS = 360
SHORTEST = 60
DAY = 86400
LONGEST_DAYS = 400
EARLIEST = 946_684_800  # the year 2000
Samples = list[tuple[float, float]]  # times and values


@dataclass(frozen=True)
class Period:
    start: int
    end: int

    @property
    def seconds(self) -> int:
        return self.end - self.start

    @property
    def is_long(self) -> bool:
        return self.seconds > 2 * DAY

    @property
    def chart_step(self) -> int:
        return 5 * ceil(max(self.seconds, 1) / CHART_POINTS / 5)

    @property
    def fine_step(self) -> int:
        """To which incidents are timed."""
        return 15 if self.is_long else 5

    def previous(self) -> "Period":
        return Period(self.start - self.seconds, self.start)


def make_period(start: float, end: float) -> Period:
    if round(end) <= round(start):
        raise ValueError("the range must end after it begins, and not begin in the future")
    if end - start > LONGEST_DAYS * DAY or start < EARLIEST:
        raise ValueError(f"the range must be of at most {LONGEST_DAYS} days, and after 2000")
    return Period(round(start), round(end))


def parse_time(text: str, zone: tzinfo | None, now: float) -> float:
    """A time without a zone is in `zone`, or else in the local one."""
    text = text.strip()
    if ago := re.fullmatch(r"now(?:-(.+))?", text):
        return now - (parse_duration(ago[1]) if ago[1] else 0)
    if re.fullmatch(r"\d{9,10}(\.\d*)?", text):
        return float(text)
    try:
        moment = datetime.fromisoformat(text)
        return (moment if moment.tzinfo else moment.replace(tzinfo=zone)).timestamp()
    except (ValueError, OverflowError):
        forms = "2026-03-01T14:00, with or without a zone, now-2h, or Unix seconds"
        raise ValueError(f"{text!r} is not a time: write {forms}") from None


def local(at: float, zone: tzinfo | None) -> datetime:
    return datetime.fromtimestamp(at, zone) if zone else datetime.fromtimestamp(at).astimezone()


def stamp(at: float, zone: tzinfo | None) -> str:
    return f"{local(at, zone):%Y-%m-%d %H:%M:%S %Z}"


def lasted(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if 0 < minutes < 20 and rest else duration(seconds)


def runs(samples: Samples, longest_pause: float) -> Iterator[Samples]:
    run = samples[:1]
    for before, sample in pairwise(samples):
        if sample[0] - before[0] > longest_pause:
            yield run
            run = []
        run.append(sample)
    yield run
