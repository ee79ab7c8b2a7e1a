"""Follows one worker's calls from page to page: their fates, and whether anything comes out."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from exporter.counting.balance import SERVED, Balance, CallCounts, Fates
from exporter.signals.outcomes import Fate, Outcome
from exporter.tracking.delivery import Delivery, SchedulerView


class WorkerCalls(NamedTuple):
    """What one poll adds."""

    ended: Mapping[Fate, float] = Fates()
    open: float | None = None
    lingering: float = 0.0  # calls that are over, and that SGLang still has open
    sequences: float = 1.0  # of a call, lately
    delivered: bool = False  # some client has got tokens
    dry: bool = False  # calls wait, and nothing has come out
    unseen: float | None = None  # if it has died: the calls that it lately ended between two pages


@dataclass
class CallLog:
    """It is stored."""

    balance: Balance = field(default_factory=Balance)
    delivery: Delivery = field(default_factory=Delivery)


class CallTracker:
    def __init__(self) -> None:
        self.log = CallLog()
        self._new = WorkerCalls()

    def take(
        self, counts: CallCounts, scheduler: SchedulerView, seconds: float, warm_up: bool
    ) -> float:
        """Returns how many requests have failed. `warm_up`: the first call that this page ends is
        the server's own."""
        log, new = self.log, self._new
        fates = log.balance.add(counts) + {SERVED: -float(warm_up)}
        if scheduler.most_held is not None and log.balance.streams and counts("decoded"):
            scheduler = scheduler._replace(most_held=0.0)  # a stream gets each token at once
        log.delivery = log.delivery.after(counts, scheduler, seconds)
        delivered = bool(new.delivered or log.balance.past[-1].good or counts("later_tokens"))
        self._new = new._replace(ended=fates + new.ended, delivered=delivered)
        failed = sum(n for fate, n in fates.items() if fate.outcome is Outcome.FAILED)
        return max(failed, counts("broken"))

    def died(self) -> None:
        balance, self.log = self.log.balance, CallLog()
        if balance.past:
            ended = balance.cut() + self._new.ended
            self._new = self._new._replace(ended=ended, unseen=balance.ending)

    def hand_over(self) -> WorkerCalls:
        new, self._new = self._new, WorkerCalls()
        balance, dry = self.log.balance, self.log.delivery.dry_for > 0
        new = new._replace(open=balance.unsettled, lingering=balance.credited)
        return new._replace(sequences=balance.intake.each_call, dry=dry)
