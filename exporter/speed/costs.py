"""What a worker's steps and requests have cost under one set of launch settings, as fading sums."""

from dataclasses import dataclass, field
from math import exp, log2, sqrt
from typing import NamedTuple, TypeVar

from exporter.signals.capacity import Mix
from exporter.speed.admission import Reservations
from exporter.speed.timers import Timers

# A mean forgets over this many samples, but no faster than over MEMORY seconds.
REQUESTS, PREFILL_STEPS, DECODE_STEPS, MEMORY = 100, 500, 3000, 60.0
# While the kind of request stays the same, its means rest on up to this many times as many.
STEADY = 4
LONGEST_MEMORY = 86400.0  # seconds of work, for what has not been seen since
FEW_REQUESTS, FEW_POLLS = 20, 4
MOST_BINS = 48
OTHER_SPEED = 1.3


class Ended(NamedTuple):
    """Requests, and their tokens."""

    requests: float = 0.0
    prompt: float = 0.0
    cached: float = 0.0
    output: float = 0.0


class InPool(NamedTuple):
    polls: float = 0.0
    requests: float = 0.0
    tokens: float = 0.0


class Handoffs(NamedTuple):
    requests: float = 0.0
    inverse_waits: float = 0.0


class DecodeSums(NamedTuple):
    """As in `Timers`."""

    steps: float = 0.0
    requests: float = 0.0
    seconds: float = 0.0
    squares: float = 0.0
    products: float = 0.0
    tokens: float = 0.0
    contexts: float = 0.0  # steps x context

    @property
    def bin(self) -> int:
        """Batches within a factor of 1.4 and contexts within a factor of 2 share one."""
        batch, context = self.requests / self.steps, max(self.contexts / self.steps, 1)
        return 100 * round(log2(context)) + round(2 * log2(batch))


class PrefillSums(NamedTuple):
    """For a regression of each poll's seconds (y) on its steps (s) and its tokens (t)."""

    polls: float = 0.0
    steps: float = 0.0
    tokens: float = 0.0
    seconds: float = 0.0
    ss: float = 0.0
    st: float = 0.0
    tt: float = 0.0
    sy: float = 0.0
    ty: float = 0.0
    yy: float = 0.0

    @classmethod
    def of(cls, grown: Timers) -> "PrefillSums | None":
        """Of one poll. One of many steps scatters more, so it weighs less."""
        s, t, y = grown.prefill_steps, grown.prefill_tokens, grown.prefill_seconds
        if not (s > 0 and t > 0 and y > 0):
            return None
        return cls(1, s, t, y, *(p / s for p in (s * s, s * t, t * t, s * y, t * y, y * y)))


class Spent(NamedTuple):
    seconds: float = 0.0
    running: float = 0.0  # requests x seconds


Sums = TypeVar("Sums", Ended, InPool, Handoffs, DecodeSums, PrefillSums, Spent)


def _blend(old: Sums, new: Sums, age: float) -> Sums:
    fade = exp(-age)
    return type(old)(*[fade * a + b for a, b in zip(old, new, strict=True)])


def _mix(ended: Ended, held: InPool) -> Mix | None:
    if ended.requests < FEW_REQUESTS or ended.prompt <= 0:
        return None
    prompt, output = ended.prompt / ended.requests, ended.output / ended.requests
    each = held.tokens / held.requests if held.polls >= FEW_POLLS else prompt + output / 2
    return Mix(ended.requests, prompt, min(ended.cached / ended.prompt, 1.0), output, each)


def _alike(one: Mix | None, other: Mix | None) -> bool:
    """Within what chance gives, if lengths vary by as much as their mean."""
    if not (one and other):
        return False
    chance = 2.5 / sqrt(2 * min(one.requests, other.requests))
    pairs = ((m.prompt, m.output, m.prompt * (1 - m.cached_share)) for m in (one, other))
    return all(abs(a - b) <= chance * max(a, b) for a, b in zip(*pairs, strict=True))


@dataclass(frozen=True)
class WhileFull:
    """What a worker served while requests were waiting for it."""

    ended: Ended = field(default_factory=Ended)
    held: InPool = field(default_factory=InPool)
    spent: Spent = field(default_factory=Spent)

    def plus(self, other: "WhileFull", age: float) -> "WhileFull":
        return WhileFull(
            _blend(self.ended, other.ended, age),
            _blend(self.held, other.held, age),
            _blend(self.spent, other.spent, age),
        )

    @property
    def mix(self) -> Mix | None:
        """None until the batch has turned over twice: the first requests to end are short ones."""
        spent = self.spent
        turned = self.ended.requests * spent.seconds >= 2 * spent.running
        enough = turned and self.ended.requests >= 2 * FEW_REQUESTS
        return _mix(self.ended, self.held) if enough else None


@dataclass
class LearnedCosts:
    """It is stored."""

    launch: str = ""  # the settings that it holds for
    ended: Ended = field(default_factory=Ended)
    held: InPool = field(default_factory=InPool)
    handoff: Handoffs = field(default_factory=Handoffs)
    decode: dict[int, DecodeSums] = field(default_factory=dict)  # by bin; the latest is last
    prefill: PrefillSums = field(default_factory=PrefillSums)
    reservations: Reservations = field(default_factory=Reservations)
    full: WhileFull = field(default_factory=WhileFull)
    steady_ended: Ended = field(default_factory=Ended)
    steady_held: InPool = field(default_factory=InPool)
    odd_polls: int = 0  # in a row, whose decode steps were slower (above 0) or faster than usual

    def add_requests(self, poll: WhileFull, is_full: bool) -> None:
        seconds, running = poll.spent.seconds, poll.spent.running / poll.spent.seconds
        age = min(poll.ended.requests / REQUESTS, seconds / MEMORY)
        self.ended = _blend(self.ended, poll.ended, age)
        self.held = _blend(self.held, poll.held, age)
        self.steady_ended = _blend(self.steady_ended, poll.ended, age / STEADY)
        self.steady_held = _blend(self.steady_held, poll.held, age / STEADY)
        is_new = self.steady_ended.requests < self.ended.requests
        if is_new or not _alike(_mix(self.ended, self.held), self.mix):
            self.steady_ended, self.steady_held = self.ended, self.held
        if is_full:
            self.full = self.full.plus(poll, min(age, poll.ended.requests / (2 * running + 1)) / 2)
        elif self.full.spent.seconds and poll.ended.requests:
            self.full = self.full.plus(WhileFull(), seconds / LONGEST_MEMORY)

    def served_without_waiting(self, requests: float, seconds: float) -> None:
        """If that is clearly more than it served when it was full, something held it back then."""
        then = self.full.mix
        if then and _alike(then, self.mix) and requests >= FEW_REQUESTS:
            expected = then.requests * seconds / self.full.spent.seconds
            if requests > expected + 3 * sqrt(expected):
                self.full = WhileFull()

    def add_handoff(self, requests: float, waited: float, seconds: float) -> None:
        """The mean is harmonic, so that a jam at prefill hardly counts against decode."""
        if requests > 0 and waited > 0:
            age = min(requests / REQUESTS, seconds / MEMORY)
            self.handoff = _blend(self.handoff, Handoffs(requests, requests**2 / waited), age)

    def add_decode(self, grown: Timers, held: float | None, seconds: float) -> None:
        """`held` are the tokens that each running request had in the KV pool meanwhile."""
        steps = grown.steps
        if not (0 < steps <= grown.requests <= 2 * grown.tokens and grown.seconds > 0):
            return
        context = mix.context if (mix := self.mix) else 0.0
        age, nothing = seconds / LONGEST_MEMORY, DecodeSums()
        faded = (_blend(sums, nothing, age) for sums in list(self.decode.values())[-MOST_BINS:])
        # The first steps come before any request has ended.
        dated = (s if s.contexts else s._replace(contexts=s.steps * context) for s in faded)
        self.decode = {sums.bin: sums for sums in dated if sums.steps > 0.01}
        if mix and held:  # a shared prefix is held once, so that says less where many are cached
            context *= (held / mix.held) ** (1 - mix.cached_share)
        new = DecodeSums._make((*grown[:6], steps * context))
        if old := self.decode.get(new.bin):
            self._compare(new.seconds / new.steps / (old.seconds / old.steps))
        age = min(steps / DECODE_STEPS, seconds / MEMORY)
        self.decode[new.bin] = _blend(self.decode.pop(new.bin, nothing), new, age)

    def _compare(self, ratio: float) -> None:
        """If steps have become another speed, what was learnt at other batches no longer holds."""
        way = (ratio > OTHER_SPEED) - (ratio < 1 / OTHER_SPEED)
        self.odd_polls = self.odd_polls + way if way * self.odd_polls > 0 else way
        if abs(self.odd_polls) >= FEW_POLLS:
            self.decode, self.full, self.odd_polls = {}, WhileFull(), 0

    def add_prefill(self, grown: Timers, seconds: float) -> None:
        if sums := PrefillSums.of(grown):
            age = min(sums.steps / PREFILL_STEPS, seconds / MEMORY)
            self.prefill = _blend(self.prefill, sums, age)

    @property
    def mix(self) -> Mix | None:
        return _mix(self.steady_ended, self.steady_held) or _mix(self.ended, self.held)

    @property
    def handoff_seconds(self) -> float:
        return self.handoff.requests / self.handoff.inverse_waits if self.handoff.requests else 0.0
