"""Gives each call to one worker its fate, from the differences between SGLang's counts.

A status other than 200 speaks for itself. A 200 is served only if a sequence has finished well for
it. Otherwise an abort or a failed transfer explains it, or the scheduler has turned it away.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from math import ceil, copysign, floor
from typing import NamedTuple

from exporter.counting.flight import Held
from exporter.counting.sequences import Intake
from exporter.signals.outcomes import Fate, LossPlace, Outcome

# SGLang keeps a call open for two seconds after its stream has ended, and longer when it is busy.
LINGERS = 10.0
RENDERING = 0.25  # seconds. Calls come and go while a page is written, so its counts do not agree
SERVED, UNKNOWN = Fate(Outcome.SERVED), Fate(Outcome.UNKNOWN)
LEFT, LEFT_EARLY = Fate(Outcome.CANCELLED), Fate(Outcome.CANCELLED, early=True)
INVALID = Fate(Outcome.INVALID, early=True)
_BROKEN = Fate(Outcome.FAILED, LossPlace.KV_TRANSFER)
_REFUSED = Fate(Outcome.REFUSED, LossPlace.QUEUE)
_ERROR = Fate(Outcome.FAILED, LossPlace.FRONT_END, early=True)
_CUT = Fate(Outcome.FAILED, LossPlace.WORKER)
# The counts of a Balance that explain a 200, the surest first
_KNOWN = {
    "left": LEFT,
    "broken": _BROKEN,
    "invalid": Fate(Outcome.INVALID),
    "untold": UNKNOWN,
    "good": SERVED,
}


class Fates(dict[Fate, float]):
    """How many requests have had each."""

    def __missing__(self, fate: Fate) -> float:
        return 0.0

    def __add__(self, other: Mapping[Fate, float]) -> "Fates":
        sums = ((fate, self[fate] + other.get(fate, 0.0)) for fate in {**self, **other})
        return Fates(pair for pair in sums if pair[1] > 0)


class CallCounts(NamedTuple):
    """One page."""

    at: float
    grown: Mapping[str, float]  # of CALLS and COUNTS, those that the page has
    open: float | None  # None if this release does not count its calls
    streams: float  # that have begun and not ended, by the counts since the worker started
    held: Held  # by the scheduler
    waiting: float  # in its waiting queue
    queue_limit: int | None  # 0 if it has none, and None if that is not known
    received: float | None  # sequences that have reached the scheduler, since the worker started

    def __call__(self, name: str) -> float:
        return self.grown.get(name, 0.0)


class _Past(NamedTuple):
    at: float
    finished: float
    good: float  # sequences that ended well
    ok: float
    native: float
    unfinished: float  # that were aborted or broken, and are yet to be counted as finished
    cut_streams: float
    busy: float
    waiting: float
    turned_away: float = 0.0  # sequences
    refused_batches: bool = False


@dataclass
class Balance:
    """Of one run of a worker. It is stored."""

    open: float | None = None
    answered: float = 0.0  # 200s that have no fate yet
    # What is known to have happened to calls whose 200 is yet to be counted
    good: float = 0.0
    left: float = 0.0
    broken: float = 0.0
    invalid: float = 0.0
    untold: float = 0.0  # aborts that may have been SGLang's own
    doubted: float = 0.0  # pairs of an abort and a 400, which may be of one call or of two
    dropped: float = 0.0  # calls that have closed without a status
    streams: float = 0.0  # open ones that have had their first token
    lingering: float = 0.0  # open ones that have had their last
    credited: float = 0.0  # those of them that have been counted as served
    # The pages are not read at one instant, so a difference counts only if the last had it too.
    unexplained: float = 0.0
    excess: float = 0.0
    was_dropped: float = 0.0
    past: list[_Past] = field(default_factory=list)
    intake: Intake = field(default_factory=Intake)

    @property
    def unsettled(self) -> float | None:
        if self.open is None:
            return None
        calls = self.open + self.answered + self.doubted + max(self.dropped, 0.0)
        return max(calls - self.credited, 0.0)

    @property
    def ending(self) -> float:
        """The most calls that have lately ended between two pages."""
        return max((max(each.ok, each.good) for each in self.past), default=0.0)

    def add(self, now: CallCounts) -> Fates:
        fates, doubted = Fates(), self.doubted
        aborted, good = self._of_calls(now, *self._sequences(now))
        self._statuses(now, aborted, fates)
        self.answered += now("finished") if now.open is None else now("ok")
        self.good += good
        self._explain(now, fates)
        self._resolve(now, doubted, fates)
        self._follow_open(now, fates)
        self._credit(fates)
        return fates + {}

    def cut(self) -> Fates:
        """The worker has died."""
        ended = self.lingering + self.left + self.broken
        running = max((self.open or 0.0) - ended, 0.0)
        streams = min(self.streams, running)
        return Fates() + Fates(
            {
                SERVED: self.lingering - self.credited,
                LEFT: self.left + self.doubted,
                _BROKEN: self.broken,
                UNKNOWN: self.answered,
                _CUT: streams,
                _CUT._replace(early=True): running - streams,
            }
        )

    def _sequences(self, now: CallCounts) -> tuple[float, float]:
        """The calls that were aborted, and the sequences that have ended well."""
        finished, aborted, broken = now("finished"), now("aborted"), now("broken")
        before = [each for each in self.past[:-2] if 0 <= now.at - each.at < LINGERS]
        before += self.past[-2:]
        if "complete" in now.grown:
            # An answer of one token is not among the complete ones either.
            short = max(finished - now("complete"), 0.0)
            aborted = max(aborted, short) if now("told_to_abort") else aborted
            short = min(short, aborted + broken + (before[-1].unfinished if before else 0.0))
        else:
            short = min(finished, max(broken - aborted, 0.0))
        ok, native, late = now("ok"), now("ok_native"), max(aborted + broken - short, 0.0)
        cut = min(short, max(now("streams_ended") - now("streams_complete"), 0.0))
        cut = cut if "complete" in now.grown else short
        latest = _Past(
            now.at, finished, finished - short, ok, native, late, cut, now("busy"), now.waiting
        )
        self.past = [*before, latest]
        # Each sequence of a batch is aborted by itself.
        calls = sum(each.ok for each in self.past) + (now.open or 0.0) + now("bad")
        each_call = sum(each.finished for each in self.past) // calls if calls else 1
        # Early releases also abort what is left of a call with n above 1, after it was served.
        rounded = ceil if "complete" in now.grown else floor
        return rounded(aborted / max(each_call, 1)), latest.good

    def _of_calls(self, now: CallCounts, aborted: float, good: float) -> tuple[float, float]:
        """Takes out the aborts that were SGLang's own, and the sequences that hide a refusal."""
        if "admitted" not in now.grown:
            return aborted, good
        intake, bad, probes = self.intake, now("bad"), now("probes")
        errors = bad + now("busy") + now("error")
        more = intake.add(now("arrived") + probes, errors, now("admitted"), now.received) - probes
        unsent, several = intake.claim(max(aborted - bad, 0.0), now("ok_native"), now.open or 0.0)
        is_full = bool(now.queue_limit) and self._was_full(now)
        # When one sequence of a call is refused, the others are aborted.
        refuses = more + sum(each.turned_away for each in self.past) > 0 and intake.each_call > 1
        refuses &= is_full or bool(now.queue_limit and aborted)
        self.past[-1] = self.past[-1]._replace(turned_away=more, refused_batches=refuses)
        if refuses:
            # With n above 1, a call's first sequence is only its prompt, and ends even if refused.
            each = intake.each_call
            return min(aborted, bad), min(now("finished") / each, now("complete") / (each - 1))
        # Early releases also abort a stream that they could not accept, and one with n above 1.
        is_early = "complete" not in now.grown
        is_blind = is_early or (is_full and now.received is None)
        unsent, several = unsent * is_early, several * is_blind
        self.invalid += 0.0 if is_full else unsent
        self.untold += several
        return aborted - unsent - several, good

    def _statuses(self, now: CallCounts, aborted: float, fates: Fates) -> None:
        bad, error, broken = now("bad"), now("error"), now("broken")
        # A client that leaves during the handshake can count as a failed transfer too.
        in_transfer = min(error, broken)
        self.broken += max(broken - in_transfer - aborted, 0.0)
        aborted = max(aborted - now("gone"), 0.0)
        self.doubted, self.left = min(aborted, bad), self.left + max(aborted - bad, 0.0)
        fates[LEFT_EARLY], fates[INVALID] = now("gone"), bad - self.doubted
        fates[_REFUSED._replace(early=True)] = now("busy")
        fates[_BROKEN._replace(early=True)], fates[_ERROR] = in_transfer, error - in_transfer

    def _explain(self, now: CallCounts, fates: Fates) -> None:
        for name, fate in _KNOWN.items():
            taken = min(max(round(getattr(self, name)), 0), self.answered)
            setattr(self, name, getattr(self, name) - taken)
            self.answered -= taken
            fates[fate] += taken

    def _resolve(self, now: CallCounts, doubted: float, fates: Fates) -> None:
        """Settles the 200s and the doubts that the last page has left."""
        is_open, held = now.open or 0.0, now.held.requests
        outside = 0.0 if held is None else is_open - held - self.left - self.broken
        self.lingering = min(max(outside, 0.0), max(round(self.good), 0))
        # Early releases count a stream's 200 at its first byte, while the scheduler still has it.
        running = 0.0 if held is None else max(held - is_open, 0.0)
        unexplained = max(self.answered - running, 0.0)
        cut_short = sum(each.cut_streams for each in self.past[-2:])
        excess = unexplained - self.good + min(max(outside, 0.0), self.good + cut_short)
        # Unless the queue turns calls away, 200s without a finished sequence are what was aborted.
        lasting = min(excess, self.excess)
        in_streams = max(lasting, 0.0) if lasting <= doubted else 0.0
        fates[LEFT_EARLY] += doubted - in_streams
        fates[INVALID] += in_streams
        self.left += in_streams
        self._explain(now, fates)
        is_over = now.open == 0 and any(each.refused_batches for each in self.past)
        lasted = unexplained if is_over else min(unexplained, self.unexplained)
        lasted -= 0.0 if self._was_full(now) else self._blur(now)
        rejected = min(max(lasted - in_streams, 0.0), self.answered)
        fates[self._rejection(now, rejected)] += rejected
        self.answered -= rejected
        self.unexplained = max(self.answered - running, 0.0)
        self.excess = excess - in_streams - rejected

    def _blur(self, now: CallCounts) -> float:
        """The most calls by which the counts of this page can be apart."""
        seconds = max(now.at - self.past[-2:][0].at, RENDERING)
        return ceil((now("arrived") + now("answered")) * RENDERING / seconds) * bool(now("ok"))

    def _was_full(self, now: CallCounts) -> bool:
        waiting, half = max(each.waiting for each in self.past), (now.queue_limit or 0) / 2
        return any(p.busy or p.refused_batches for p in self.past) or waiting >= max(half, 1)

    def _rejection(self, now: CallCounts, count: float) -> Fate:
        """Of calls that got a 200, and were neither finished nor aborted."""
        if self._was_full(now) and now.queue_limit != 0:
            return _REFUSED
        if count <= sum(each.native for each in self.past):
            return Fate(Outcome.INVALID)
        return _REFUSED if now.queue_limit else UNKNOWN

    def _credit(self, fates: Fates) -> None:
        """A stream is served at its last token. Among batches, a sequence need not be a call's."""
        is_plain = self.intake.each_call == 1 and self.intake.spare < 2
        ended = min(self.lingering, max(round(self.good), 0)) * is_plain
        served = fates[SERVED] + ended - self.credited
        fates[SERVED], self.credited = max(served, 0.0), ended - min(served, 0.0)

    def _follow_open(self, now: CallCounts, fates: Fates) -> None:
        """An exception in the front end closes a call without counting its status."""
        if now.open is not None and self.open is not None and "open" in now.grown:
            self.dropped += now("arrived") - now("answered") - (now.open - self.open)
        sure = max(min(abs(self.dropped), abs(self.was_dropped)) - self._blur(now), 0.0)
        sure = copysign(sure, self.dropped) if self.dropped * self.was_dropped > 0 else 0.0
        left = min(max(sure, 0.0), self.left)
        fates[LEFT_EARLY] += left
        fates[_ERROR] += max(sure, 0.0) - left
        self.dropped = self.was_dropped = self.dropped - sure
        begun = now("streams_begun") - now("streams_ended")
        streams = now.streams if self.open is None else self.streams + begun
        self.open = now.open
        is_open = now.open or 0.0
        self.streams = min(max(streams, 0.0), is_open)
        # A batch finishes more sequences than it has calls, and the rest must not explain others.
        lately, finished = (
            sum(getattr(p, name) for p in self.past) for name in ("good", "finished")
        )
        self.good = min(self.good, is_open, lately if lately == finished else is_open)
        self.left = min(self.left - left, is_open + max(self.dropped, 0.0))
        for name in ("broken", "invalid", "untold"):
            setattr(self, name, min(getattr(self, name), is_open))
