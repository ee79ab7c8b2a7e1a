"""When `wait` is over, and with which exit code."""

from enum import IntEnum

from exporter.model import Reason, State
from exporter.snapshot import Status, WorkerStatus

# A server started together with us needs a moment to become a process that we recognise.
APPEARS_WITHIN = 30.0
# Answers that waiting will not change.
_FINAL = {Reason.NOT_FOUND, Reason.UNAUTHORIZED, Reason.GRPC, Reason.OTHER_NETWORK, Reason.REDIRECT}


class Outcome(IntEnum):
    SERVING = 0
    TIMED_OUT = 1
    HUNG = 3
    DOWN = 4
    UNREADABLE = 5


class Waiting:
    def __init__(self, expected: int, expects_router: bool) -> None:
        self._expected, self._expects_router = expected, expects_router
        self._lived: set[tuple[str, str]] = set()

    def outcome(self, status: Status, elapsed: float, maybe_hidden: bool) -> Outcome | None:
        """`maybe_hidden`: this host may run a server whose process cannot be tied to its port."""
        overdue = elapsed >= APPEARS_WITHIN and not maybe_hidden
        outcomes = {
            self._of(worker, overdue and worker.host == status.host) for worker in status.workers
        }
        for bad in (Outcome.HUNG, Outcome.DOWN, Outcome.UNREADABLE):
            if bad in outcomes:
                return bad
        if not status.workers and not status.routers and not self._expected and overdue:
            return Outcome.DOWN
        routed = not self._expects_router or all(router.up for router in status.routers)
        complete = len(status.workers) >= self._expected and routed
        return Outcome.SERVING if complete and outcomes == {Outcome.SERVING} else None

    def _of(self, worker: WorkerStatus, overdue: bool) -> Outcome | None:
        name = (worker.host, worker.worker)
        if worker.pid or not worker.problem:
            self._lived.add(name)
        if worker.state in (State.SERVING, State.IDLE):
            return Outcome.SERVING
        if worker.state is State.HUNG:
            return Outcome.HUNG
        # From afar, a closed port is also what a start looks like.
        if worker.state is State.DOWN and (name in self._lived or overdue):
            return Outcome.DOWN
        return Outcome.UNREADABLE if worker.problem in _FINAL else None
