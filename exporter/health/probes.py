"""The answers to a supervisor's probes. A failing `alive` gets a worker killed, so doubt passes."""

from collections.abc import Callable
from typing import NamedTuple

from exporter.model import Reason
from exporter.signals.states import State
from exporter.snapshot import LastSeen, RouterStatus, Snapshot, Status, WorkerStatus

# From afar, a dead worker and its next start are both a closed port. A death counts for this many
# seconds.
DEATH_STANDS = 60.0


class Probe(NamedTuple):
    passes: bool
    reasons: list[str]


def alive(
    snapshot: Snapshot, chosen: Callable[[WorkerStatus], bool], held: Callable[[WorkerStatus], bool]
) -> Probe:
    """`held` says that a worker's evidence is still being saved."""
    workers = list(filter(chosen, snapshot.status.workers))
    lost = [w for w in workers if _is_lost(w, snapshot.traces.get(w.key, LastSeen()))]
    if failing := [worker for worker in lost if not held(worker)]:
        return Probe(False, _reasons(failing))
    if lost:
        return Probe(True, ["evidence is being saved, and then this fails", *_reasons(lost)])
    return Probe(True, _reasons(workers) or [_nobody(snapshot)])


def ready(snapshot: Snapshot, chosen: Callable[[WorkerStatus], bool]) -> Probe:
    workers = list(filter(chosen, snapshot.status.workers))
    unready = [w for w in workers if not w.state.is_well]
    return Probe(bool(workers and not unready), _reasons(unready or workers) or [_nobody(snapshot)])


def of_router(status: Status, router: RouterStatus, wants_ready: bool) -> Probe:
    place = router.deployment, router.host, router.router
    faults = (each for each in status.findings if (each.name, each.place) == ("router", place))
    just_died = any(status.time - each.began <= DEATH_STANDS for each in faults)
    is_lost = router.state is State.HUNG or (router.state is State.DOWN and just_died)
    passes = bool(router.availability.row.serves) if wants_ready else not is_lost
    return Probe(passes, [f"router {router.router} is {router.state}: {router.reason}"])


def _is_lost(worker: WorkerStatus, traces: LastSeen) -> bool:
    just_died = worker.problem == Reason.REFUSED and traces.unseen_for <= DEATH_STANDS
    return worker.state.row.fails_alive or (
        worker.state is State.DOWN and (traces.server is not None or just_died)
    )


def _reasons(workers: list[WorkerStatus]) -> list[str]:
    return [f"{worker.worker} is {worker.state}: {worker.reason}" for worker in workers]


def _nobody(snapshot: Snapshot) -> str:
    return "not known: " + (
        "no such worker is watched" if snapshot.live else "the polls have stopped"
    )
