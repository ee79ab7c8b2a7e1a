"""How many requests SGLang admits at once, and how the room that it reserves for them is learnt.

A unified worker wants room for all of a new request's `max_tokens`, and for a share of every
running request's. It does not say what clients ask for, so that is read from where admission stops.
"""

from math import exp
from typing import NamedTuple

# SGLang's own constants. It reserves for no more tokens than these, and under a steady load the
# share falls to this.
MOST_RESERVED, SETTLED_SHARE = 4096.0, 0.098
FEW_STOPS = 1.5
SHORT_WAIT = 0.05  # seconds; every request waits a little
SOON, LATE = 200, 5000  # what is known fades over so many requests


class Occupancy(NamedTuple):
    """Of one DP group, at one poll."""

    running: float
    free: float  # tokens
    share: float  # of their remaining `max_tokens`, for which the running requests have room

    def allows(self) -> float:
        """The most that can have been reserved for a request, since the last one got in."""
        return (
            self.free / (1 + (self.running - 1) * self.share) if self.running > 1 else MOST_RESERVED
        )

    def wants(self, reserved: float) -> float:
        """The free tokens without which the batch does not grow. See `room`."""
        return reserved * (self.running * self.share + 2)


class Reservations(NamedTuple):
    """In tokens for each request. It is stored."""

    most: float = MOST_RESERVED  # that recent batches allow
    at_stops: float = MOST_RESERVED  # the same, when admission last stopped
    stops: float = 0.0

    @property
    def seen(self) -> float | None:
        return self.at_stops if self.stops >= FEW_STOPS else None

    def after(self, now: Occupancy, ended: float, stopped: bool) -> "Reservations":
        most = min(self.most * exp(min(ended / SOON, 1)), now.allows(), MOST_RESERVED)
        at_stops = most if stopped else min(self.at_stops, most)
        return Reservations(max(most, 1.0), at_stops, self.stops * exp(-ended / LATE) + stopped)


def waited_for_room(admitted: float, waited: float, prefilling: float, seconds: float) -> bool:
    """Whether a poll's requests waited longer than all of its prefill time could have made them."""
    behind = 1 + admitted * prefilling / seconds / 2
    return waited > prefilling * behind + admitted * SHORT_WAIT


def room(pool: float, prompt: float, held: float, reserved: float) -> float:
    """The requests that run on a full unified worker.

    Once it has refused one, it tries again only when another ends. So the batch grows only while
    there is room for two new requests. On average half a request's room stays unused.
    """
    each = held + SETTLED_SHARE * reserved
    return max(min((pool - 2 * (prompt + reserved)) / each + 2, pool / each) - 0.5, 1.0)
