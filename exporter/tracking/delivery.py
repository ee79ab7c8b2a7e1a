"""Whether what a worker's scheduler makes reaches its clients, and whether their calls reach it."""

from dataclasses import dataclass
from typing import NamedTuple

from exporter.counting.balance import CallCounts
from exporter.health.state import Blockage
from exporter.signals.outcomes import LossPlace

# One call can be a slow upload, or a client that has vanished without a word.
FEW_CALLS = 3
# A front end that says that it holds none has not been sent their bodies, or else they stick
# before it counts them. Only that can happen to so many.
MANY_CALLS = 16


class SchedulerView(NamedTuple):
    moved: bool
    most_held: float | None  # of the open calls, by a wide margin. None if that cannot be told
    step_tokens: float  # that a sequence can gain in one step
    detokenizer_stopped: bool
    none_on_the_way: bool  # by the front end's word


@dataclass
class Delivery:
    """Of one run of a worker, since the front end last got any output. It is stored."""

    dry_for: float = 0.0
    lost_for: float = 0.0
    unanswered: float = 0.0  # calls that have arrived, those that were given up included
    computed: bool = False  # the scheduler has made tokens that never came out
    calls: float = 0.0

    @property
    def blockage(self) -> Blockage | None:
        if not self.lost_for:
            return None
        place = LossPlace.DETOKENIZER if self.computed else LossPlace.FRONT_END
        return Blockage(place, self.dry_for, self.lost_for, self.calls)

    def after(self, now: CallCounts, scheduler: SchedulerView, seconds: float) -> "Delivery":
        if now("finished") or now("first_tokens") or now("later_tokens"):
            # A scheduler can run each sequence for a step more than it sends.
            spare = (1 + scheduler.step_tokens) * now("finished") + 2
            return Delivery(computed=now("decoded") - now("later_tokens") > spare + now("probes"))
        calls, answered = now.open or 0.0, max(now("answered") - now("aborted"), 0.0)
        computed = self.computed or scheduler.moved or scheduler.detokenizer_stopped
        if not calls:
            return self if self.lost_for and computed else Delivery()
        if answered and calls <= self.calls and not computed:  # it is busy turning calls down
            return Delivery(calls=calls)
        # Clients that hang up at once have not waited. One that times out comes again and again.
        hasty = max(now("aborted") - max(self.calls, 1.0), 0.0)
        unanswered = max(self.unanswered + now("arrived") - answered - hasty, 0.0)
        if scheduler.most_held is None:
            return Delivery(self.dry_for, self.lost_for, unanswered, computed, calls)
        least = MANY_CALLS if scheduler.none_on_the_way else FEW_CALLS
        is_lost = calls > scheduler.most_held and (computed or unanswered >= least)
        is_lost |= scheduler.detokenizer_stopped
        lost_for = self.lost_for + seconds if is_lost else max(self.lost_for - seconds, 0.0)
        return Delivery(self.dry_for + seconds, lost_for, unanswered, computed, calls)
