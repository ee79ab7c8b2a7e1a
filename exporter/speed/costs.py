"""Learns what a worker's steps and requests cost, from the traffic that it serves anyway."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from math import exp, log2, sqrt
from operator import add

from exporter.signals.capacity import Mix, StepTime

# A mean forgets over this many samples, but no faster than over MEMORY seconds.
REQUESTS, PREFILL_STEPS, DECODE_STEPS, MEMORY = 100, 500, 3000, 60.0
LONGEST_MEMORY = 86400.0  # seconds of work, for the batch sizes that have not been seen since
FEW_REQUESTS, FEW_STEPS, FEW_POLLS = 20, 50, 4
OTHER_CONTEXT = 1.3  # steps with this much more or less context for each request are not used
JITTER = 0.1  # of a step's time, from other causes than its size
Sums = list[float]


def _blend(old: Sums, new: Sequence[float], age: float) -> Sums:
    fade = exp(-age)
    return [fade * a + b for a, b in zip(old, new, strict=True)] if old else list(new)


@dataclass
class LearnedCosts:
    """It is stored. Every list holds sums that fade."""

    launch: str = ""  # the settings that it holds for
    ended: Sums = field(
        default_factory=list
    )  # requests, and their prompt, cached and output tokens
    held: Sums = field(default_factory=list)  # polls, requests in the KV pool, and their tokens
    handoff: Sums = field(default_factory=list)  # requests, and the inverse of their wait
    # By batch size: the six MOMENTS in seconds, and then steps x context
    decode: dict[int, Sums] = field(default_factory=dict)
    # Polls, then their steps s, tokens t and seconds y, as s, t, y, ss, st, tt, sy, ty and yy
    prefill: Sums = field(default_factory=list)

    def add_requests(
        self, ended: Sequence[float], holding: float, tokens: float, seconds: float
    ) -> None:
        age = min(ended[0] / REQUESTS, seconds / MEMORY)
        self.ended = _blend(self.ended, ended, age)
        self.held = _blend(
            self.held, (1, holding, tokens) if holding and tokens else (0, 0, 0), age
        )

    def add_handoff(self, requests: float, waited: float, seconds: float) -> None:
        """The mean is harmonic, so that a jam at prefill hardly counts against decode."""
        if requests > 0 and waited > 0:
            age = min(requests / REQUESTS, seconds / MEMORY)
            self.handoff = _blend(self.handoff, (requests, requests**2 / waited), age)

    def add_decode(self, moments: Sequence[float], seconds: float) -> None:
        steps, requests, took = moments[:3]
        if not (steps > 0 and requests >= steps and took > 0 and moments[5] >= requests / 2):
            return
        context, fade = self.context, exp(-seconds / LONGEST_MEMORY)
        self.decode = {
            size: [fade * value for value in sums]
            for size, sums in self.decode.items()
            if not (context and sums[6])
            or 1 / OTHER_CONTEXT < sums[6] / sums[0] / context < OTHER_CONTEXT
        }
        for sums in self.decode.values():
            sums[6] = sums[6] or sums[0] * context
        size, age = round(2 * log2(requests / steps)), min(steps / DECODE_STEPS, seconds / MEMORY)
        self.decode[size] = _blend(self.decode.get(size, []), (*moments, steps * context), age)

    def add_prefill(self, s: float, t: float, y: float, seconds: float) -> None:
        if s > 0 and t > 0 and y > 0:
            # A poll of many steps scatters more, so it weighs less.
            products = (p / s for p in (s * s, s * t, t * t, s * y, t * y, y * y))
            age = min(s / PREFILL_STEPS, seconds / MEMORY)
            self.prefill = _blend(self.prefill, (1, s, t, y, *products), age)

    @property
    def context(self) -> float:
        """Of a running request, in tokens. It is 0 until that is known."""
        requests, prompt, _, output = self.ended or (0, 0, 0, 0)
        return (prompt + output / 2) / requests if requests >= FEW_REQUESTS else 0.0

    def mix(self) -> Mix | None:
        if not self.context:
            return None
        (requests, prompt, cached, output), (polls, holding, tokens) = self.ended, self.held
        held = tokens / holding if polls >= FEW_POLLS else self.context
        share = min(cached / prompt, 1.0) if prompt else 0.0
        return Mix(requests, prompt / requests, share, output / requests, held)

    def handoff_seconds(self) -> float:
        return self.handoff[0] / self.handoff[1] if self.handoff else 0.0

    def decode_line(self) -> tuple[StepTime, float] | None:
        """Also gives the tokens for each request in a step.

        A full batch is beyond those seen, and the line may bend. So it is drawn through only as
        many of the largest batches as give its slope to within half.
        """
        bins = [sums for _, sums in sorted(self.decode.items())]
        if sum(sums[0] for sums in bins) < FEW_STEPS:
            return None
        top = _total(bins[-1:])
        for count in range(2, len(bins) + 1):
            top = top if top[0] >= FEW_STEPS else _total(bins[-count:])
        mean = top[1] / top[0]
        largest = mean + sqrt(max(top[3] / top[0] - mean**2, 0))
        lines = [_line(_total(bins[first:]), largest) for first in range(len(bins))]
        sure = [line for line in lines if line.doubt <= line.each / 2]
        every = _total(bins)
        return (sure or lines[:1])[-1], every[5] / every[1]

    def prefill_line(self) -> StepTime | None:
        if not self.prefill or self.prefill[0] < FEW_POLLS:
            return None
        polls, s, t, y, ss, st, tt, sy, ty, yy = self.prefill
        most, spread = y / t, tt - st**2 / ss
        each, doubt = most, most
        if spread > 1e-6 * tt:
            each = (ty - st * sy / ss) / spread
            scatter = max(yy - sy**2 / ss - each**2 * spread, 0) / (polls - 2)
            doubt = min(2 * sqrt(scatter / spread), most)
        each = most if doubt >= most / 2 else min(max(each, most / 100), most)
        return StepTime((y - each * t) / s, each, t / s, doubt)


def _total(bins: Sequence[Sums]) -> Sums:
    total = bins[0]
    for sums in bins[1:]:
        total = list(map(add, total, sums))
    return total


def _line(sums: Sums, largest: float) -> StepTime:
    steps, requests, took, squares, products = sums[:5]
    usual, step = requests / steps, took / steps
    spread, most = max(squares / steps - usual**2, 0.0), step / usual
    if spread < 1e-6:
        return StepTime(step / 2, most / 2, usual, most / 2, largest)
    each = min(max((products / steps - usual * step) / spread, 0.0), most)
    # Steps in a row are alike, so they count as few independent samples.
    doubt = 2 * JITTER * step / sqrt(spread * max(steps / FEW_STEPS, 1))
    if doubt >= most / 2:
        each, doubt = most / 2, most / 2
    return StepTime(step - each * usual, each, usual, doubt, largest)
