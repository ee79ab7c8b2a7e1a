"""Follows the launches of each model and role, and compares each with the one before."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from math import inf

from exporter.health.peers import Judged
from exporter.model import Setup
from exporter.signals import launches
from exporter.signals.declare import Group, Points
from exporter.signals.launches import LaunchChange
from exporter.signals.settings import changed
from exporter.snapshot import Finding
from exporter.speed.profile import FEW_POLLS, Profile, StepSample, compare
from exporter.tracking.observation import Observation

COMPARED_FOR, TOLD_FOR, EVERY = 7 * 86400.0, 3600.0, 29.5  # seconds
MOST_LAUNCHES = 32  # beyond those that are running
MOST_NAMED = 4  # settings
NOTABLE = 0.02  # by which a ratio must move to be stored again


@dataclass
class LaunchRecord:
    """The workers of one model and role that have the same release and settings. It is stored."""

    kind: tuple[str, str, str]  # the deployment, the model and the role
    settings: dict[str, str]  # with the version
    began: float  # Unix time, as are the others
    seen_at: float
    profiles: dict[str, Profile] = field(default_factory=dict)  # by phase
    before: dict[str, Profile] = field(default_factory=dict)  # of the launch before
    changes: tuple[str, ...] = ()  # from that one's settings
    is_upgrade: bool = False
    told_at: float | None = None  # that it is clearly worse

    @property
    def has_served(self) -> bool:
        return any(profile.polls >= FEW_POLLS for profile in self.profiles.values())

    def compared(self) -> Iterator[LaunchChange]:
        for phase in sorted(self.profiles.keys() & self.before.keys()):
            old, new = self.before[phase], self.profiles[phase]
            if found := compare(old, new):
                what = "decoding a token" if old.speculates or new.speculates else ""
                since = "the upgrade" if self.is_upgrade else "the change of settings"
                change = LaunchChange.of((*self.kind, phase), *found, what)
                yield replace(change, since=since, settings=self.changes)


class Launches:
    def __init__(self, known: Iterable[LaunchRecord]) -> None:
        self.known = list(known)  # the one that began last is last
        self.changes: tuple[LaunchChange, ...] = ()  # the worst is first
        self.news: list[LaunchChange] = []  # those that the last poll has made or moved
        self._running: dict[str, tuple[Setup, LaunchRecord]] = {}  # by worker
        self._taken: dict[str, Mapping[str, StepSample]] = {}
        self._told: dict[tuple[str, ...], LaunchChange] = {}
        self._worse: list[Finding] = []
        self._compared_at = -inf

    def take(
        self,
        workers: Mapping[str, Judged],
        seen: Mapping[str, Observation],
        now: float,
        time: float,
    ) -> None:
        running, taken, self.news = {}, {}, []
        for key, each in seen.items():
            status = workers[key].status
            if not (each.identity and each.setup.settings and status.state.is_well):
                continue
            kind = status.deployment, *each.identity
            setup, launch = self._running.get(key, (None, None))
            if launch is None or setup is not each.setup or launch.kind != kind:
                settings = dict(each.setup.settings, version=each.setup.version or "")
                launch = self._launch(kind, settings, time)
                self._compared_at = -inf
            running[key], taken[key], launch.seen_at = (each.setup, launch), each.last_steps, time
            if self._taken.get(key, each.last_steps) is not each.last_steps:
                for phase, sample in each.last_steps.items():
                    launch.profiles.setdefault(phase, Profile()).add(sample)
        self._running, self._taken = running, taken
        if now - self._compared_at >= EVERY:
            self._compared_at = now
            self._compare(time)

    def _launch(
        self, kind: tuple[str, str, str], settings: dict[str, str], time: float
    ) -> LaunchRecord:
        own = [each for each in self.known if each.kind == kind]
        same = next((each for each in own if each.settings == settings), None)
        # Settings that come back after others have taken their place are a new launch.
        if same and (same is own[-1] or own[-1].began <= same.seen_at):
            return same
        launch = LaunchRecord(kind, settings, time, time)
        earlier = (each for each in reversed(own) if each is not same and each.has_served)
        if old := max(earlier, key=lambda each: each.seen_at, default=None):
            launch.before, launch.changes = old.profiles, _few(changed(old.settings, settings))
            launch.is_upgrade = old.settings["version"] != settings["version"]
        spare = [each for each in self.known if each.seen_at < time - TOLD_FOR][:-MOST_LAUNCHES]
        gone = {id(each) for each in (same, *spare)}
        self.known = [*(each for each in self.known if id(each) not in gone), launch]
        return launch

    def _compare(self, time: float) -> None:
        """Of each model and role, the newest launch that is running."""
        running = sorted((launch for _, launch in self._running.values()), key=lambda e: e.began)
        changes, self._worse = [], []
        for launch in {each.kind: each for each in running}.values():
            launch.before = launch.before if time - launch.began < COMPARED_FOR else {}
            changes += (own := list(launch.compared()))
            if worse := [each for each in own if each.is_clearly_worse]:
                launch.told_at = launch.told_at or time
            if launch.told_at and time - launch.told_at < TOLD_FOR and own:
                worst = max(worse or own, key=lambda each: each.ratio)
                said = f"{worst.sentence} {worst.what_changed}"
                self._worse.append(
                    Finding("slower_launch", launch.kind[0], "", launch.kind[1], said)
                )
        self.changes = tuple(sorted(changes, key=lambda each: -each.ratio))
        self.news = [each for each in changes if _has_moved(self._told.get(each.place), each)]
        self._told = {each.place: self._told.get(each.place, each) for each in changes}
        self._told |= {each.place: each for each in self.news}

    def findings(self) -> Iterator[tuple[Finding, float]]:
        return ((each, 0.0) for each in self._worse)

    def groups(self) -> Iterator[Group]:
        models: dict[tuple[str, str], Points] = {}
        for each in self.changes:
            points = models.setdefault((each.deployment, each.model), {})
            points[launches.RATIO, (each.role, each.phase)] = each.ratio
            for bound, value in (("lower", each.low), ("upper", each.high)):
                points[launches.RATIO_BOUND, (each.role, each.phase, bound)] = value
        for (deployment, model), points in models.items():
            yield Group((("deployment", deployment), ("model", model)), points)


def _few(changes: list[str]) -> tuple[str, ...]:
    rest = len(changes) - MOST_NAMED
    return (*changes[:MOST_NAMED], f"{rest} more") if rest > 1 else tuple(changes)


def _has_moved(old: LaunchChange | None, new: LaunchChange) -> bool:
    is_same = old and (old.verdict, old.settings) == (new.verdict, new.settings)
    return not (old and is_same and abs(old.ratio - new.ratio) < NOTABLE)
