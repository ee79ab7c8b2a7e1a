"""Tells a planned restart from a crash. Times are Unix time."""

from collections.abc import Container, Sequence
from dataclasses import dataclass, field
from math import inf
from typing import NamedTuple

from exporter.health.spans import SLACK
from exporter.health.state import UNSEEN_PATIENCE
from exporter.model import Timing
from exporter.signals.states import State
from exporter.snapshot import Finding
from exporter.words import duration

POD_GRACE = 30.0  # seconds that Kubernetes gives a deleted pod to end, by default
LATELY = 60.0
SHOWN = 30.0  # a planned restart holds for at least this long, so that a scrape sees it
_AWAY = (State.DOWN, State.STARTING, State.HUNG, State.UNREADABLE)
Place = tuple[str, str, str]


class Maintenance(NamedTuple):
    """The time in which stops are planned. It is stored."""

    since: float
    until: float

    def covers(self, time: float) -> bool:
        return self.since <= time <= self.until


class Signature(NamedTuple):
    """Of a launch. What is not known is None."""

    recipe: int | None = None  # a checksum of its command line
    settings: str | None = None  # as it reports them

    def differs(self, other: "Signature") -> bool:
        pairs = zip(self, other, strict=True)
        return any(mine != theirs for mine, theirs in pairs if None not in (mine, theirs))


class Watched(NamedTuple):
    """A worker or a router at one poll."""

    key: str
    place: Place
    finding: str  # that holds while its restart is planned
    state: State
    busy: bool
    entrance: bool  # clients call it
    dependent: bool  # a router or a follower, which is stopped along with a worker
    restarts: int = 0
    launch: Signature = Signature()
    draining: bool = False
    in_pod: bool = False
    pid: int | None = None


@dataclass
class Stop:
    at: float
    launch: Signature  # of the process that ended
    restarts: int
    faulty: bool  # it had hung or stalled, the kernel had killed something, or it stayed away
    busy: bool
    due_from: float  # when the wait for its return began
    why: str = ""  # it is planned
    tries: int = 0  # launches in a row with the same command
    back_at: float | None = None
    shown: float = 0.0  # seconds for which it has been known to be planned
    pid: int | None = None


@dataclass
class Run:
    """What is remembered of a worker or a router. It is stored."""

    state: State
    restarts: int
    launch: Signature = field(default_factory=Signature)
    draining: bool = False
    busy: bool = False
    stop: Stop | None = None
    planned: int = 0  # of its restarts
    pid: int | None = None


class HostFacts(NamedTuple):
    window: Maintenance | None = None
    oom_killed: bool = False  # the kernel has just killed some process
    clean_exits: Container[int | None] = ()


class Plans(NamedTuple):
    findings: list[tuple[Finding, float]]  # each with the seconds for which it has held
    undecided: frozenset[Place]  # have stopped, and may yet turn out to be planned


class Planner:
    def __init__(self, timing: Timing, runs: dict[str, Run]) -> None:
        self.runs, self._timing = runs, timing
        self._called_at: dict[str, float] = {}

    def shift(self, seconds: float) -> None:
        """The clock has been stepped."""
        self._called_at = {name: at + seconds for name, at in self._called_at.items()}
        for stop in (run.stop for run in self.runs.values() if run.stop):
            stop.at, stop.due_from = stop.at + seconds, stop.due_from + seconds
            stop.back_at = stop.back_at and stop.back_at + seconds

    def judge(
        self, watched: Sequence[Watched], closed: Container[str], host: HostFacts, time: float
    ) -> Plans:
        """`closed` has the deployments that cannot serve."""
        self._called_at |= {each.place[0]: time for each in watched if each.busy}
        heard = {each.place[0] for each in watched if each.entrance and each.state not in _AWAY}
        stops = []
        for each in watched:
            run = self.runs.setdefault(each.key, Run(each.state, each.restarts))
            self._note_stop(each, run, host.oom_killed, time)
            if stop := run.stop:
                called = time - self._called_at.get(each.place[0], -inf) <= LATELY
                # Nobody counts the calls to a closed port, so those that it last had stand.
                called |= stop.busy and each.place[0] not in heard
                excused = host.window is not None and host.window.covers(time)
                self._follow(each, run, stop, each.place[0] in closed, called and not excused, time)
            if stop := run.stop:
                stop.why = stop.why or _why(each, stop, host, time)
                stops.append((each, stop))
            _remember(each, run)
        workers = [(each, stop) for each, stop in stops if not each.dependent]
        planned = {each.place[0]: stop.at for each, stop in workers if stop.why}
        planned = {each.place[0]: time for each in watched if each.draining} | planned
        for each, stop in stops:
            if each.dependent and stop.at >= planned.get(each.place[0], inf) - SLACK:
                stop.why = stop.why or "it stopped along with a worker whose restart is planned"
            if stop.why:
                self.runs[each.key].planned += each.restarts - stop.restarts
                stop.restarts, stop.shown = each.restarts, stop.shown + self._timing.interval
        return Plans(
            [(Finding(e.finding, *e.place, s.why), time - s.at) for e, s in stops if s.why],
            frozenset(each.place for each, stop in stops if self._in_doubt(each, stop, time)),
        )

    def keep_only(self, keys: Container[str]) -> None:
        self.runs = {key: run for key, run in self.runs.items() if key in keys}

    def _note_stop(self, seen: Watched, run: Run, oom_killed: bool, time: float) -> None:
        was_down, stop = run.state is State.DOWN, run.stop
        died = seen.state is State.DOWN and not was_down
        was_running = stop is None or stop.back_at is not None
        replaced = seen.restarts > run.restarts and not was_down and was_running
        if replaced or (died and (was_running or not (stop and stop.why))):
            faulty = oom_killed or run.state in (State.HUNG, State.STALLED)
            why = "it drained before it ended" if run.draining and not faulty else ""
            run.stop = Stop(
                time, run.launch, run.restarts, faulty, run.busy, time, why, pid=run.pid
            )

    def _follow(
        self, seen: Watched, run: Run, stop: Stop, closed: bool, called: bool, time: float
    ) -> None:
        """Ends a stop once it is over, or is no longer what was planned."""
        if seen.restarts > run.restarts:
            other = seen.launch.differs(run.launch)
            stop.tries = 1 if other else stop.tries + 1
            stop.due_from = time if other and stop.why else stop.due_from
            stop.faulty |= time - stop.at > self._patience(stop) + self._timing.interval / 2
        failing = seen.state is State.DOWN or stop.tries > 2
        overdue = failing and called and time - stop.due_from > self._patience(stop)
        if seen.state is State.HUNG or (stop.why and overdue):
            run.stop = None
        elif stop.back_at is None:
            stop.back_at = None if seen.state in _AWAY else time
        elif stop.why:  # a router takes a while to trust it again
            untrusted = closed and time - stop.back_at < self._patience(stop)
            run.stop = stop if untrusted or stop.shown < SHOWN else None
        elif time - stop.back_at > LATELY:  # by now its settings are known
            run.stop = None

    def _patience(self, stop: Stop) -> float:
        """From afar, a start looks like a closed port."""
        unseen = stop.launch.recipe is None and stop.launch.settings is not None
        return self._timing.limits.startup_hung_after * (UNSEEN_PATIENCE if unseen else 1)

    def _grace(self, seen: Watched, stop: Stop) -> float:
        """A relaunch by hand takes some seconds. Without clients, nobody is hurt by waiting."""
        polls, most = (2, 10.0) if stop.busy else (12, 60.0)
        return max(min(polls * self._timing.interval, most), POD_GRACE if seen.in_pod else 6.0)

    def _in_doubt(self, seen: Watched, stop: Stop, time: float) -> bool:
        is_back = seen.restarts > stop.restarts and seen.launch != Signature()
        return not (stop.why or stop.faulty or is_back) and time - stop.at < self._grace(seen, stop)


def _why(seen: Watched, stop: Stop, host: HostFacts, time: float) -> str:
    if host.window and host.window.covers(stop.at):
        return "it stopped during maintenance"
    if stop.faulty:
        return ""
    if seen.restarts > stop.restarts and seen.launch.differs(stop.launch):
        return "it came back with other launch settings"
    # Later than that, somebody has stopped what a fault had left running.
    ended_well = stop.pid in host.clean_exits and time - stop.at <= POD_GRACE
    return "it was told to stop, and ended in good order" if ended_well else ""


def _remember(seen: Watched, run: Run) -> None:
    if seen.state is not State.DOWN:
        if seen.restarts > run.restarts:
            run.launch = Signature()
        recipe, settings = seen.launch
        run.launch = Signature(recipe or run.launch.recipe, settings or run.launch.settings)
        run.pid = seen.pid or run.pid
        run.busy = seen.busy or (run.busy and seen.draining)
    run.state, run.restarts, run.draining = seen.state, seen.restarts, seen.draining


def maintenance(window: Maintenance | None, host: str, time: float) -> list[tuple[Finding, float]]:
    if window is None or not window.covers(time):
        return []
    left = f"stops are planned for another {duration(window.until - time)}"
    return [(Finding("maintenance", "", host, "", left), 0.0)]
