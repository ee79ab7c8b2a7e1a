"""Turns SGLang's step timers into the time that the steps really took.

With overlap scheduling, launches run one step ahead of the GPU. A run of prefill steps is then
timed together with the decode step before it, and a decode step after it is timed as long as the
run's last step. So the two timers can add up to more than the time that passed.
"""

from typing import NamedTuple

SELDOM_IDLE = 4  # a mean batch


class Timers(NamedTuple):
    """What /v1/loads adds up, over all DP groups, in seconds."""

    steps: float  # of decode, as are the next five
    requests: float
    seconds: float
    squares: float  # batch x batch
    products: float  # batch x seconds
    tokens: float
    prefill_steps: float
    prefill_tokens: float
    prefill_seconds: float


def corrected(grown: Timers, wall: float, overlap: bool | None, chunk: float) -> Timers:
    """`wall` is the time that passed, for all groups. `chunk` is the most tokens in a step.
    `overlap` is None if the launch settings are not known."""
    steps, decoding, prefilling = grown.steps, grown.seconds, grown.prefill_seconds
    too_much = min(decoding + prefilling - wall, prefilling)
    if overlap is None:
        overlap = too_much > prefilling / 4
    if not (overlap and steps and grown.prefill_steps and prefilling):
        return grown
    # A prefill step goes on with a run if it follows a full chunk, or if it arrived during one.
    runs = max(grown.prefill_steps - grown.prefill_tokens // chunk, 1)
    runs = min(runs * max(1 - prefilling / wall, 0.5), steps / 4)
    twice = prefilling * runs / grown.prefill_steps
    by_counts = (decoding - twice) / (steps - 2 * runs)
    # The wall time is exact, but only if the scheduler was never idle.
    batch = grown.requests / steps
    expected = 0.0 if batch >= SELDOM_IDLE else decoding - steps * by_counts
    if too_much > max(expected / 2, 0.0):
        step = (decoding - too_much) / steps
    else:
        step = min(by_counts, decoding / steps)
    step = max(step, 0.0)
    return grown._replace(
        seconds=steps * step,
        # Which of the poll's batches were the slow ones can no longer be told.
        squares=grown.requests * batch,
        products=grown.requests * step,
        prefill_seconds=max(prefilling - runs * step, prefilling / 2),
    )
