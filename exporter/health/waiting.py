"""When `wait` is over, and with which exit code."""

from enum import IntEnum

from exporter.model import Reason
from exporter.signals.availability import Level
from exporter.signals.states import State
from exporter.snapshot import Status, WorkerStatus

# A server started together with us needs a moment to become a process that we recognise.
APPEARS_WITHIN = 30.0
# Answers that waiting will not change.
_FINAL = {
    *(Reason.NOT_FOUND, Reason.UNAUTHORIZED, Reason.REDIRECT, Reason.TLS, Reason.MALFORMED),
    *(Reason.GRPC, Reason.OTHER_NETWORK, Reason.TOO_LARGE, Reason.ENCODER, Reason.NO_PORT),
}
# A page is empty only until the first request, or the first 30 s of idleness.
EMPTY_FOR = 300.0


class WaitResult(IntEnum):
    SERVING = 0
    TIMED_OUT = 1
    HUNG = 3
    DOWN = 4
    UNREADABLE = 5


class Waiting:
    def __init__(self, expected: int, expects_router: bool) -> None:
        self._expected, self._expects_router = expected, expects_router
        self._empty_since: dict[tuple[str, str], float] = {}
        self._lived: set[tuple[str, str]] = set()

    def outcome(self, status: Status, elapsed: float, maybe_hidden: bool) -> WaitResult | None:
        """`maybe_hidden`: this host may run a server whose process cannot be tied to its port."""
        overdue = elapsed >= APPEARS_WITHIN and not maybe_hidden
        outcomes = {
            self._of(worker, overdue and worker.host == status.host, elapsed)
            for worker in status.workers
        }
        if any(router.problem in _FINAL for router in status.routers) and self._expects_router:
            return WaitResult.UNREADABLE
        for bad in (WaitResult.HUNG, WaitResult.DOWN, WaitResult.UNREADABLE):
            if bad in outcomes:
                return bad
        if not status.workers and not status.routers and not self._expected and overdue:
            return WaitResult.DOWN
        for router in status.routers:
            name = (router.host, router.router)
            if router.state is State.HUNG:
                return WaitResult.HUNG
            if router.state is not State.DOWN:
                self._lived.add(name)
            elif name in self._lived or not self._expects_router:
                return WaitResult.DOWN
        # A router that was found, and cannot be read, is not ours to wait for.
        levels = {router.availability for router in status.routers}
        levels -= set() if self._expects_router else {Level.UNKNOWN}
        routed = bool(levels) and levels <= {Level.AVAILABLE, Level.DEGRADED}
        routed = routed if levels or self._expects_router else bool(outcomes)
        complete = len(status.workers) >= self._expected and routed
        return WaitResult.SERVING if complete and outcomes <= {WaitResult.SERVING} else None

    def _of(self, worker: WorkerStatus, overdue: bool, elapsed: float) -> WaitResult | None:
        name = (worker.host, worker.worker)
        if worker.pid or not worker.problem:
            self._lived.add(name)
        if worker.state.is_well:
            return WaitResult.SERVING if worker.responsive else None
        if worker.state.row.fails_alive:
            return WaitResult.HUNG
        # From afar, a closed port is also what a start looks like.
        if worker.state is State.DOWN and (name in self._lived or overdue):
            return WaitResult.DOWN
        if worker.state is State.UNREADABLE and worker.problem == Reason.NO_METRICS:
            empty_for = elapsed - self._empty_since.setdefault(name, elapsed)
            return WaitResult.UNREADABLE if empty_for >= EMPTY_FOR else None
        return WaitResult.UNREADABLE if worker.problem in _FINAL else None
