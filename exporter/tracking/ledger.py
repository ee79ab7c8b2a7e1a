"""Counts each request of one deployment once, from what its workers and its routers tell.

A worker alone knows how a stream has ended. A router alone knows whether an error has reached the
client or was retried. So where all of a router's workers are watched here, the router speaks for
what ended before a 200. Otherwise each worker speaks for itself, and the router only for its own
errors, so that the counts of several exporters add up.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from math import inf
from typing import NamedTuple

from exporter.counting.balance import INVALID, LEFT, LEFT_EARLY, SERVED, UNKNOWN, Fates
from exporter.counting.routed import IN_FLIGHT_STANDS, SKEW, Remainder
from exporter.health.losses import LossCause, Subject
from exporter.model import Role
from exporter.signals.outcomes import Fate, LossPlace, Outcome, RouterCalls
from exporter.signals.states import State
from exporter.snapshot import WorkerStatus
from exporter.tracking.books import Suspense
from exporter.tracking.bypass import Bypass
from exporter.tracking.calls import WorkerCalls

# A router's breaker stays open for a minute after the errors that opened it.
ERRORS_STAND = 90.0
ROUTERS = ""  # the entrance of those who call a router
_OUT = (State.HUNG, State.STALLED, State.DOWN)
_LIMITED = Fate(Outcome.REFUSED, LossPlace.ROUTER)
_SWALLOWED = Fate(Outcome.FAILED, LossPlace.ROUTER)
_WITH_WORKER = Fate(Outcome.FAILED, LossPlace.WORKER)


class Caller(NamedTuple):
    """A worker at one poll."""

    key: str
    status: WorkerStatus
    calls: WorkerCalls
    model: str | None  # under which its traffic is counted

    @property
    def answers_clients(self) -> bool:
        return self.status.role is not Role.PREFILL


class Gateway(NamedTuple):
    """The routers of a deployment at one poll, as one."""

    subject: Subject
    calls: RouterCalls
    members: frozenset[str]
    models: frozenset[str]  # by its own list
    whole: bool  # all of them are watched here
    dead: bool
    impaired: bool  # by the states of its workers, or by what it thinks of them
    closed: bool


class Entry(NamedTuple):
    model: str
    fate: Fate
    requests: float
    cause: LossCause | None  # of a loss that no state explains
    entrance: str  # the key of the worker that its client called, or ROUTERS


class Ledger:
    def __init__(self, suspense: Suspense, patience: float) -> None:
        """A verdict on a worker comes within `patience` seconds, or not at all."""
        self._suspense, self._patience = suspense, patience
        self._now, self._seconds = -inf, 0.0  # of this poll
        self._errors: dict[Outcome, tuple[float, LossCause]] = {}  # the workers' last early ones
        self._sender: tuple[float, Subject] | None = None  # the last prefill worker that failed
        self._faults: dict[str, tuple[LossPlace | None, ...]] = {}  # at the last polls
        self._sender_out_at = self._impaired_at = -inf
        self._routed_at = self._answered_at = -inf  # when a router last had a call, and ended one
        self._unheard: dict[str, tuple[float, Fates]] = {}  # early ends that no router speaks for
        self._bypass = Bypass()

    def take(
        self, workers: Sequence[Caller], gateway: Gateway | None, now: float
    ) -> tuple[list[Entry], dict[str, float]]:
        """Also gives the open requests of each model whose releases count them."""
        self._now, self._seconds = now, min(now - self._now, self._patience)
        suspense = self._suspense
        members = [each for each in workers if gateway and each.key in gateway.members]
        models = {each.model for each in members if each.model}
        models = models or set(gateway.models if gateway else ())
        model = models.pop() if len(models) == 1 else ""
        self._note(members or workers, gateway)
        if gateway:
            # A router holds decode's answer back until prefill has answered too.
            senders = [each for each in members if not each.answers_clients]
            stuck = any(each.calls.dry or each.status.state in _OUT for each in senders)
            suspense.remainder.begin(gateway.calls, stuck, any(w.calls.open for w in senders))
        entries: list[Entry] = []
        still_open = defaultdict[str, float](float)
        for worker in (each for each in workers if each.model and each.answers_clients):
            behind = gateway if gateway and worker.key in gateway.members else None
            entries += self._of_worker(worker, behind)
            if worker.calls.open is not None or worker.status.state is State.DOWN:
                still_open[worker.model or ""] += self._open_at(worker)
        if gateway:
            entries += self._of_routers(gateway, model)
        if gateway and gateway.whole:
            entries += self._of_neither(gateway, members, entries, model)
            if waiting := max(suspense.remainder.count, 0.0) + self._gave_up(ROUTERS):
                still_open[model] += waiting
        else:
            suspense.remainder, self._bypass = Remainder(), Bypass()
        watched = {ROUTERS, *(worker.key for worker in workers)}
        suspense.gave_up = {k: v for k, v in suspense.gave_up.items() if k in watched}
        self._faults = {k: v for k, v in self._faults.items() if k in watched}
        self._unheard = {k: v for k, v in self._unheard.items() if k in watched}
        return [entry for entry in entries if entry.requests > 0], still_open

    def _gave_up(self, key: str) -> float:
        return self._suspense.gave_up.get(key, (0.0, 0.0))[0]

    def _open_at(self, worker: Caller) -> float:
        return (worker.calls.open or 0.0) + self._gave_up(worker.key)

    def _is_recent(self, at: float) -> bool:
        return self._now - at < ERRORS_STAND

    def _note(self, workers: Iterable[Caller], gateway: Gateway | None) -> None:
        """Of what may explain the losses of this poll and of the next ones."""
        now = self._now
        if gateway and gateway.impaired:
            self._impaired_at = now
        if gateway and gateway.calls("answered"):
            self._routed_at = self._answered_at = now
        if gateway and (gateway.calls("arrived") or self._suspense.remainder.unanswered):
            self._routed_at = now
        for worker in workers:
            if not worker.answers_clients and worker.status.state in (*_OUT, State.STARTING):
                self._sender_out_at = now
            for fate in worker.calls.ended:
                if fate.place is LossPlace.KV_TRANSFER and not worker.answers_clients:
                    self._sender = now, worker.status.key
                if fate.early and (cause := self._cause(fate, worker.status.key)):
                    self._errors[fate.outcome] = now, cause

    def _cause(self, fate: Fate, subject: Subject) -> LossCause | None:
        """None for what is no loss, and where a worker's state says more."""
        if fate.place is None or fate.place is LossPlace.WORKER:
            return None
        if fate.place is LossPlace.KV_TRANSFER and self._sender_out_at == self._now:
            return None
        if fate.place is LossPlace.KV_TRANSFER and self._sender:
            subject = self._sender[1] if self._is_recent(self._sender[0]) else subject
        return LossCause(fate.outcome, fate.place, subject)

    def _of_worker(self, worker: Caller, behind: Gateway | None) -> Iterator[Entry]:
        model, entrance = worker.model or "", ROUTERS if behind else worker.key
        fates = self._spoken_for(worker, behind)
        left = fates.pop(LEFT, 0.0) + fates.pop(LEFT_EARLY, 0.0)
        for fate, count in fates.items():
            cause = self._cause(fate, worker.status.key)
            fate = _WITH_WORKER if fate.place and not cause else fate
            yield Entry(model, fate, count, cause, entrance)
        for fate, count in self._of_hang_ups(worker.key, left, [worker], behind).items():
            yield Entry(model, fate, count, None, entrance)

    def _spoken_for(self, worker: Caller, behind: Gateway | None) -> Fates:
        """A worker's early ends are its own to tell if the router has had no call at the time, or
        can no longer be read."""
        fates, now = Fates(worker.calls.ended), self._now
        since, held = self._unheard.pop(worker.key, (now, Fates()))
        if not (behind and behind.whole):
            return fates + held
        passed, is_read = self._suspense.remainder.passed_on(fates), bool(behind.calls.counts)
        if behind.dead or (is_read and now - self._routed_at <= SKEW):
            if "met" in behind.calls.counts and worker.status.role is Role.UNIFIED:
                self._bypass.add(worker.key, held + fates, now)
            return passed
        if is_read and now - since >= SKEW:
            since, passed, held = now, passed + held, Fates()
        if held := held + {fate: count for fate, count in fates.items() if fate.early}:
            self._unheard[worker.key] = since, held
        return passed

    def _of_hang_ups(
        self, key: str, left: float, workers: Sequence[Caller], behind: Gateway | None
    ) -> Fates:
        """A client that gives up on a worker which is stuck has been failed. So while nothing
        comes out, its fate waits for the verdict."""
        held, since = self._suspense.gave_up.pop(key, (0.0, 0.0))
        # A hang-up shows a poll or two late, when the fault may be over.
        *earlier, place = self._faults[key] = (
            *self._faults.get(key, ())[-2:],
            _fault(workers, behind),
        )
        if not (count := held + left):
            return Fates()
        if place := place or next(filter(None, earlier), None):
            return Fates({Fate(Outcome.FAILED, place): count})
        if any(worker.calls.dry for worker in workers) and since < self._patience:
            self._suspense.gave_up[key] = count, since + self._seconds
            return Fates()
        return Fates({LEFT: count})

    def _of_routers(self, gateway: Gateway, model: str) -> Iterator[Entry]:
        calls, subject = gateway.calls, gateway.subject
        bad, busy, error = calls("bad"), calls("busy"), calls("error")
        if not gateway.whole:
            relayed = min(calls("relayed_loss"), busy + error)
            bad = max(bad - calls("relayed_bad"), 0.0)
            busy, error = max(busy - max(relayed - error, 0.0), 0.0), max(error - relayed, 0.0)
        yield Entry(model, INVALID, bad, None, ROUTERS)
        yield Entry(model, _LIMITED, calls("limited"), self._cause(_LIMITED, subject), ROUTERS)
        recent = {outcome: c for outcome, (at, c) in self._errors.items() if self._is_recent(at)}
        own = LossCause(Outcome.FAILED, LossPlace.ROUTER, subject)
        failure = recent.get(Outcome.FAILED, None if self._is_recent(self._impaired_at) else own)
        for count, cause in ((error, failure), (busy, recent.get(Outcome.REFUSED, failure))):
            yield Entry(model, Fate(*cause[:2]) if cause else _WITH_WORKER, count, cause, ROUTERS)

    def _of_neither(
        self, gateway: Gateway, members: Sequence[Caller], entries: Iterable[Entry], model: str
    ) -> list[Entry]:
        suspense, calls, rest = self._suspense, gateway.calls, self._suspense.remainder
        ends = [each for each in members if each.answers_clients]
        ended = sum(entry.requests for entry in entries if entry.entrance == ROUTERS)
        left = (sum(w.calls.ended.get(LEFT_EARLY, 0.0) for w in some) for some in (ends, members))
        attempts, with_prefills = left
        attempts += rest.abandoned(with_prefills - attempts)
        # A worker logs a 400 for an unstreamed call that was given up, and no router relays that.
        invalid = sum(worker.calls.ended.get(INVALID, 0.0) for worker in ends)
        attempts += max(invalid - (calls("relayed_bad") or calls("bad")), 0.0)
        served = rest.add(calls, ended, sum(map(self._open_at, ends)))
        # A worker that has died went on serving after its last page, at its own pace or its peers'.
        pace = max((each.calls.ended.get(SERVED, 0.0) for each in ends), default=0.0)
        suspense.unseen += sum(
            max(w.calls.unseen, pace) for w in ends if w.calls.unseen is not None
        )
        cancelled = rest.cancelled(attempts)
        fates = self._of_hang_ups(ROUTERS, cancelled, members, gateway) + {SERVED: served}
        swallowed = 0.0
        if not any(each.model and _may_tell_later(each) for each in ends):
            waits = calls.holds_back or gateway.impaired or any(w.calls.dry for w in members)
            gone = rest.settle(0.0 if gateway.dead else calls.in_flight, not waits, self._now)
            impaired = self._is_recent(self._impaired_at)
            blind = any(each.model is None and each.status.state not in _OUT for each in ends)
            if not (impaired or blind) and self._now - self._answered_at > IN_FLIGHT_STANDS:
                swallowed, gone = gone, 0.0  # it takes calls, and neither answers nor forwards any
            unseen = min(gone, suspense.unseen)
            suspense.unseen = suspense.unseen - unseen if impaired else 0.0
            failed = Fate(Outcome.FAILED, _fault(members, gateway) or LossPlace.WORKER)
            is_told = impaired and not blind
            fates += {SERVED: unseen, failed: gone - unseen} if is_told else {UNKNOWN: gone}
        own = Entry(model, _SWALLOWED, swallowed, self._cause(_SWALLOWED, gateway.subject), ROUTERS)
        rests = (Entry(model, fate, count, None, ROUTERS) for fate, count in fates.items())
        return [own, *rests, *self._of_bypass(gateway, ends, cancelled)]

    def _of_bypass(self, gateway: Gateway, ends: Sequence[Caller], left: float) -> Iterator[Entry]:
        if gateway.dead or gateway.calls.restarted:  # what it met last has gone with it
            self._bypass = Bypass()
        if not gateway.calls.counts:
            return
        workers = {each.key: each for each in ends}
        for (key, fate), count in self._bypass.settle(gateway.calls, left, self._now):
            if worker := workers.get(key):
                cause = self._cause(fate, worker.status.key)
                yield Entry(worker.model or "", fate, count, cause, key)


def _fault(workers: Sequence[Caller], behind: Gateway | None) -> LossPlace | None:
    if behind and behind.dead:
        return LossPlace.ROUTER
    out = [each for each in workers if each.status.state in _OUT]
    if out and (len(out) == len(workers) or (behind and behind.closed) or out[0].calls.dry):
        return out[0].status.stuck_in or LossPlace.WORKER
    return LossPlace.WORKER if behind and behind.closed else None


def _may_tell_later(worker: Caller) -> bool:
    """Its page is late, or it does not count its open calls."""
    status = worker.status
    if status.state in (State.DOWN, State.STARTING):
        return False
    return bool(status.problem) or (worker.calls.open is None and status.state is not State.IDLE)
