"""What /api/history is asked, and what it answers."""

from msgspec import Struct

from exporter.health.spans import FindingSpan
from exporter.signals.causes import Slowdown
from exporter.signals.launches import LaunchChange
from exporter.snapshot import Event

Series = dict[str, list[float | None]]


class Question(Struct, frozen=True):
    start: float
    end: float
    deployment: str = ""
    model: str = ""
    worker: str = ""
    host: str = ""
    gpu: str = ""
    summary: bool = False

    def is_about(self, deployment: str, model: str) -> bool:
        return self.deployment in ("", deployment) and self.model in ("", model)

    def covers(self, slowdown: Slowdown) -> bool:
        overlaps = slowdown.start < self.end and self.start < slowdown.end
        return overlaps and self.is_about(slowdown.deployment, slowdown.model)


class RangeTotals(Struct):
    """Of a whole range, by the names in `exporter.signals.figures`."""

    sums: dict[str, float] = {}
    late: dict[str, float] = {}  # the part of each sum that was served during gaps in the data
    peaks: dict[str, float] = {}  # rates in the busiest minute
    counts: dict[str, list[float]] = {}  # cumulative, at the bounds of each histogram
    seconds: float | None = None  # in which rates were measured, if the source can tell


class WorkerPeriod(Struct):
    """A time for which what we knew of a worker stayed the same. What is not known is empty."""

    deployment: str
    host: str
    worker: str
    role: str = ""
    model: str = ""
    version: str = ""
    parallelism: str = ""
    settings: dict[str, str] = {}
    start: float = 0.0
    end: float = 0.0


class Summary(Struct):
    totals: RangeTotals
    spells: list[WorkerPeriod]
    gpus: dict[str, int]  # how many of each name


class ModelLatencies(Struct):
    series: Series  # at the times of the history
    latest: dict[str, float]


class History(Struct):
    start: float
    end: float
    step: float
    times: list[float]  # the end of each step. A gap has a time at which every series is null
    series: Series
    latest: dict[str, float]  # over the range's last minute
    spans: list[FindingSpan]
    events: list[Event]
    newest: float  # the time of the last poll
    summary: Summary | None = None
    slowdowns: list[Slowdown] = []  # that reach into the range
    launches: list[LaunchChange] = []  # the last verdicts that were made in it
    # If the range has several models. The latencies in `series` then pool them, and mean little.
    models: dict[str, ModelLatencies] = {}
