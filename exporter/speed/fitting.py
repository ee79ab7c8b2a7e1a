"""Fits step times to the sums that have been learnt. docs/capacity.md gives the reasoning."""

from collections.abc import Collection, Iterator, Sequence
from math import sqrt
from statistics import fmean
from typing import NamedTuple

from exporter.signals.capacity import DecodeTime, PrefillTime
from exporter.speed.costs import FEW_POLLS, DecodeSums, PrefillSums

FEW_STEPS = 50  # steps in a row are alike, so this many count as one sample
# By how much a sample's time is off, and a time that has been seen often. The second pair is for
# times that had to be told apart from prefill's, by `timers.corrected`.
SCATTER, MIXED_SCATTER = (0.01, 0.01), (0.06, 0.02)
SHARES = (0.1, 0.3, 0.5, 0.75, 1.0)
# A dense model's steps start flat: less than this share of the largest is due to its batch.
FLAT = 0.25
# Steps that start steeper mostly bend down, as with a mixture of experts: how common each power is.
POWERS = {0.5: 1, 0.6: 4, 0.7: 4, 0.8: 1, 1.0: 1}
LEAST_MISFIT, MOST_EVIDENCE = 0.1, 10  # for each point, and in points
BEND = 0.175  # of the exponent, beyond the largest batch seen, however well the curve fits
OTHER_CONTEXT = 1.5  # contexts must differ this much to tell what share of a step is theirs


class _Point(NamedTuple):
    batch: float
    context: float
    seconds: float
    weight: float


class _Fit(NamedTuple):
    fixed: float
    each: float
    misfit: float
    doubt: float  # of `each`


def decode_time(bins: Collection[DecodeSums], mixed: bool = False) -> DecodeTime | None:
    if sum(sums.steps for sums in bins) < FEW_STEPS:
        return None
    largest = _largest(bins)
    scatter = MIXED_SCATTER if mixed else SCATTER
    points = [point for sums in bins for point in _points(sums, largest, *scatter)]
    context = sum(p.weight * p.context for p in points) / sum(p.weight for p in points)

    def sizes(share: float) -> list[float]:
        scales = (1 - share + share * p.context / context if p.context else 1 for p in points)
        return [p.batch * scale / largest for p, scale in zip(points, scales, strict=True)]

    contexts = [sums.contexts / sums.steps for sums in bins if sums.steps >= FEW_STEPS]
    told = contexts and max(contexts) > OTHER_CONTEXT * min(contexts)
    share = min(SHARES, key=lambda each: _fit(points, sizes(each), 1.0).misfit)
    power, (fixed, each, _, doubt) = _curve(points, sizes(share))
    return DecodeTime(
        fixed=fixed,
        each=each / largest**power,
        power=power,
        largest=largest,
        doubt=min(sqrt(BEND**2 + (2 * power * doubt / (fixed + each)) ** 2), 0.5),
        fastest=min(sums.seconds / sums.steps for sums in bins),
        context=context,
        context_share=share if told else 0.5,
        share_doubt=0.2 if told else 0.5,
    )


def _curve(points: Sequence[_Point], sizes: Sequence[float]) -> tuple[float, _Fit]:
    """With its power. That is the mean of all, weighed by how common each is and how it fits."""
    fits = {power: _fit(points, sizes, power) for power in POWERS}
    line, upper = fits[1.0], [n for n, size in enumerate(sizes) if size > 0.4] or [0]
    top = _fit([points[n] for n in upper], [sizes[n] for n in upper], 1.0)
    is_flat = line.each < FLAT * (line.fixed + line.each)
    is_straightest = line.misfit <= min(fit.misfit for fit in fits.values())
    if (is_flat or is_straightest) and top.each > max(line.each, top.doubt):
        return 1.0, top  # it bends up
    if is_flat:
        return 1.0, line
    # Student's likelihood: the better a curve fits, the smaller the scatter is taken to be.
    count = min(len(points) - 1, MOST_EVIDENCE)
    floor = LEAST_MISFIT * max(count, 1)
    weights = [POWERS[p] * (fit.misfit + floor) ** (-count / 2) for p, fit in fits.items()]
    power = fmean(fits, weights)
    return power, _fit(points, sizes, power)


def _spread(sums: DecodeSums) -> float:
    return sqrt(max(sums.squares / sums.steps - (sums.requests / sums.steps) ** 2, 0.0))


def _largest(bins: Collection[DecodeSums]) -> float:
    """The batch that was reached or passed for at least one sample."""
    steps = 0.0
    for sums in sorted(bins, key=lambda sums: sums.requests / sums.steps, reverse=True):
        if (steps := steps + sums.steps) >= FEW_STEPS:
            break
    return sums.requests / sums.steps + _spread(sums)


def _points(sums: DecodeSums, largest: float, jitter: float, rough: float) -> Iterator[_Point]:
    """They have the bin's mean, spread and slope. Large batches weigh more, as they say more of a
    full one."""
    batch, step, spread = sums.requests / sums.steps, sums.seconds / sums.steps, _spread(sums)
    apart = min(spread, batch - 1)
    offsets = (-apart, apart) if apart > 0.15 * batch else (0.0,)
    slope = (sums.products / sums.steps - batch * step) / spread**2 if any(offsets) else 0.0
    scatter = (rough**2 + jitter**2 * FEW_STEPS / sums.steps) * step**2
    weight = sqrt(batch / largest) / scatter / len(offsets)
    for off in offsets:
        yield _Point(batch + off, sums.contexts / sums.steps, step + slope * off, weight)


def _fit(points: Sequence[_Point], sizes: Sequence[float], power: float) -> _Fit:
    """Weighted least squares. A step neither shrinks with its size nor grows faster than it."""
    total = sum_x = sum_y = xx = xy = yy = 0.0
    for (_, _, y, weight), size in zip(points, sizes, strict=True):
        x = size**power
        total, sum_x, sum_y = total + weight, sum_x + weight * x, sum_y + weight * y
        xx, xy, yy = xx + weight * x * x, xy + weight * x * y, yy + weight * y * y
    x, y = sum_x / total, sum_y / total
    xx, xy, yy = xx - sum_x * x, xy - sum_x * y, yy - sum_y * y
    # Where all sizes are alike, half of the step is taken to be fixed.
    most = y / x
    hold = 1 / (most / 2) ** 2
    each = min(max((xy + hold * most / 2) / (xx + hold), 0.0), most)
    return _Fit(y - each * x, each, yy - 2 * each * xy + each**2 * xx, 1 / sqrt(xx + hold))


def prefill_time(sums: PrefillSums) -> PrefillTime | None:
    if sums.polls < FEW_POLLS:
        return None
    most, spread = sums.seconds / sums.tokens, sums.tt - sums.st**2 / sums.ss
    each, doubt = most, most
    if spread > 1e-6 * sums.tt:
        each = (sums.ty - sums.st * sums.sy / sums.ss) / spread
        scatter = max(sums.yy - sums.sy**2 / sums.ss - each**2 * spread, 0) / (sums.polls - 2)
        doubt = min(2 * sqrt(scatter / spread), most)
    each = most if doubt >= most / 2 else min(max(each, most / 100), most)
    fixed = (sums.seconds - each * sums.tokens) / sums.steps
    usual = sums.tokens / sums.steps
    return PrefillTime(fixed, each, usual, doubt, sqrt(max(spread, 0) / sums.polls) / usual)
