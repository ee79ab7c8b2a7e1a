"""What a restart of the exporter needs. These records are stored, so they are a format.

A new field needs a default. Any other change needs a new format and a migration. That also holds
for the records that these contain.
"""

from dataclasses import dataclass, field, replace

from exporter.counting.saved import SavedCounts
from exporter.health.clocks import RunClocks
from exporter.health.planned import Run
from exporter.health.startup import Activity, Mark
from exporter.model import Role, Server, Setup
from exporter.snapshot import Finding
from exporter.speed.costs import LearnedCosts
from exporter.tracking.books import Books
from exporter.tracking.calls import CallLog
from exporter.tracking.launches import LaunchRecord
from exporter.tracking.pace import Habits

Place = tuple[str, int, str, str]  # an address without its login: host, port, scheme and prefix


@dataclass(frozen=True)
class Processes:
    server: Server
    seen_at: float
    progress_at: float
    activity: str  # in words
    mark: Mark | None
    peak: float
    most: dict[str, int]
    lost_at: float | None = None
    doing: Activity = Activity.NONE


@dataclass(frozen=True)
class Clocks:
    """On the monotonic clock, so they hold only until the host reboots."""

    life: RunClocks
    unanswered_since: tuple[float | None, float | None]  # of /v1/loads and /server_info
    processes: Processes | None
    startup_took: float | None


@dataclass(frozen=True)
class WorkerMemory:
    deployment: str
    key: str
    counts: SavedCounts
    setup: Setup
    restarts: int
    clocks: Clocks | None
    found_at: Place | None = None  # if it was discovered
    costs: LearnedCosts | None = None
    name: str = ""
    earlier_costs: tuple[LearnedCosts, ...] = ()  # under other launch settings
    # As its page and its processes showed them. During a start, the page has yet to show one.
    restarts_seen: tuple[int, int] | None = None
    calls: CallLog | None = None
    steps: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class RouterMemory:
    deployment: str
    key: str
    counts: SavedCounts
    listed: list[tuple[Place, Role | None, bool]]  # the last says that it speaks gRPC
    api: Place
    metrics: Place | None = None  # if it was discovered
    seen_at: float | None = None  # its process. This and the next are on the monotonic clock
    mute_since: float | None = None


@dataclass(frozen=True)
class Memory:
    workers: list[WorkerMemory] = field(default_factory=list)
    routers: list[RouterMemory] = field(default_factory=list)
    unavailable: dict[str, float] = field(default_factory=dict)  # seconds, by address
    unavailable_at: dict[str, float] = field(default_factory=dict)  # while it lasts
    told: dict[str, str] = field(default_factory=dict)  # what the last event said of each subject
    told_at: float = 0.0
    holding: dict[str, tuple[Finding, ...]] = field(default_factory=dict)
    told_clock: float | None = None  # `told_at` on the monotonic clock
    last_event: int = 0
    runs: dict[str, Run] = field(default_factory=dict)  # by each worker's key
    books: dict[str, Books] = field(default_factory=dict)  # by deployment
    habits: list[tuple[tuple[str, str], Habits]] = field(default_factory=list)  # of each model
    launches: list[LaunchRecord] = field(default_factory=list)

    def without_counts(self) -> "Memory":
        """For when later values may have been scraped. Prometheus would take a lower one for a
        reset, and count all of it again."""
        return replace(
            self,
            workers=[
                replace(each, counts=SavedCounts([], [], []), calls=None, steps={})
                for each in self.workers
            ],
            routers=[replace(each, counts=SavedCounts([], [], [])) for each in self.routers],
            unavailable={},
            unavailable_at={},
            books={},
        )

    def only_costs(self) -> "Memory":
        """What is still worth having after a long stop."""
        nothing = SavedCounts([], [], [])
        return Memory(
            [
                replace(
                    w,
                    counts=nothing,
                    setup=Setup(),
                    restarts=0,
                    restarts_seen=None,
                    clocks=None,
                    calls=None,
                    steps={},
                    found_at=None,
                    name="",
                )
                for w in self.workers
            ],
            habits=self.habits,
            launches=self.launches,
        )

    def after_reboot(self) -> "Memory":
        workers = [replace(each, clocks=None) for each in self.workers]
        routers = [replace(each, seen_at=None, mute_since=None) for each in self.routers]
        return replace(self, workers=workers, routers=routers, unavailable_at={}, told_clock=None)
