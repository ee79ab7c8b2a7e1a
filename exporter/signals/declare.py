"""The vocabulary in which metrics are declared."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, IntEnum, StrEnum, auto
from functools import lru_cache
from statistics import fmean

from exporter.model import Labels, Role, Value

WORKER = ("deployment", "host", "worker")
TRAFFIC = (*WORKER, "model", "role")
ROUTER = ("deployment", "host", "router")
MODEL = ("deployment", "model")
GPU = ("host", "gpu", "uuid")
HOST = ("host",)

PREFILL = frozenset({Role.PREFILL, Role.UNIFIED})
DECODE = frozenset({Role.DECODE, Role.UNIFIED})
ONLY_PREFILL = frozenset({Role.PREFILL})
ONLY_DECODE = frozenset({Role.DECODE})
SPLIT = ONLY_PREFILL | ONLY_DECODE
EVERY_ROLE = frozenset(Role)


class Kind(StrEnum):
    COUNTER = "counter"
    GAUGE = "gauge"
    HISTOGRAM = "histogram"
    SUMMARY = "summary"  # a sum and a count


class Release(IntEnum):
    """The SGLang releases that were the first to have something that we read."""

    V0_4_10 = auto()
    V0_5_2 = auto()
    V0_5_3 = auto()
    V0_5_5 = auto()
    V0_5_6 = auto()
    V0_5_7 = auto()
    V0_5_8 = auto()
    V0_5_9 = auto()
    V0_5_10 = auto()
    V0_5_11 = auto()
    V0_5_12 = auto()
    V0_5_13 = auto()
    V0_5_16 = auto()
    V0_5_17 = auto()
    V0_5_18 = auto()
    V0_5_20 = auto()
    V0_5_22 = auto()
    V0_5_23 = auto()
    V1_0_1 = auto()

    @property
    def version(self) -> str:
        return self.name[1:].replace("_", ".")


@lru_cache(maxsize=64)
def stated_release(version: str | None) -> Release | None:
    """None where the version says nothing, as for a build from source that is called 0.0.0."""
    return max((r for r in Release if _numbers(r.version) <= _numbers(version)), default=None)


def _numbers(version: str | None) -> tuple[int, ...]:
    match = re.match(r"v?(\d{1,4})\.(\d{1,4})\.(\d{1,4})", version or "")
    return tuple(map(int, match.groups())) if match else ()


class Ranks(Enum):
    """Who writes a family, which decides how it is counted once."""

    FRONT = auto()  # the HTTP front end: once per server
    LEADERS = auto()  # schedulers, repeating each other within a DP group
    ALL = auto()  # schedulers, each with its own share
    EVERY_GROUP = auto()  # as LEADERS, but used only on a node that leads all of the DP groups


class Take(Enum):
    """What is wanted of an upstream family."""

    VALUE = auto()
    SAMPLES = auto()  # a plain counter, as the count of our summary
    SUM = auto()  # of a histogram
    COUNT = auto()
    WHOLE = auto()


@dataclass(frozen=True)
class Read:
    """One way to get a signal from upstream."""

    family: str
    ranks: Ranks = Ranks.LEADERS
    # Patterns that labels must match. A label that is missing, as in older releases, is empty.
    where: Mapping[str, str] = field(default_factory=dict)
    scale: float = 1.0
    since: Release = Release.V0_4_10
    # A feature that must be on, so that a missing series does not mean "nothing happened yet".
    optional: bool = False
    plus: "Read | None" = None
    take: Take = Take.VALUE
    positive: bool = False  # SGLang writes 0 for "no reading"
    # An upstream label that becomes ours. Its pattern in `where` must bound its values.
    by: str | None = None
    usual: tuple[str, ...] = ()  # values of `by` to start at 0, so that the first one is seen
    beside: str = ""  # on a page that lacks this family, it is not to be expected

    @property
    def terms(self) -> tuple["Read", ...]:
        return (self, *self.plus.terms) if self.plus else (self,)

    def matches(self, labels: Mapping[str, str]) -> bool:
        return all(re.fullmatch(want, labels.get(name, "")) for name, want in self.where.items())


@dataclass(frozen=True, eq=False)
class Metric:
    name: str
    kind: Kind
    help: str
    scope: tuple[str, ...]
    labels: tuple[str, ...] = ()  # beyond those of the scope
    bounds: tuple[float, ...] = ()
    note: str = ""  # for the reference page: how far off it can be, and why


class Merge(Enum):
    """How several values, such as those of a worker's DP groups, become one figure."""

    SUM = auto()
    MAX = auto()
    MEAN = auto()

    def of(self, values: list[float]) -> float:
        if self is Merge.MAX:
            return max(values)
        return sum(values) if self is Merge.SUM else fmean(values)


@dataclass(frozen=True, eq=False)
class Signal:
    """One series of a metric. The first of `reads` that the page offers is used."""

    metric: Metric
    values: tuple[str, ...]
    reads: tuple[Read, ...]
    owners: frozenset[Role] = EVERY_ROLE
    merge: Merge = Merge.SUM
    # SGLang writes 0 for what does not exist: the gauge counts only while this is above 0.
    only_if: Read | None = None


Key = tuple[Metric, tuple[str, ...]]
Points = dict[Key, Value]


@dataclass(frozen=True)
class Group:
    """Series that share the labels of a scope."""

    labels: Labels
    points: Points

    @property
    def scope(self) -> tuple[str, ...]:
        return tuple(name for name, _ in self.labels)


def number(points: Points, metric: Metric, *labels: str) -> float | None:
    value = points.get((metric, labels))
    return value if isinstance(value, float) else None
