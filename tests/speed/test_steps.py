"""Step times: how they are read from SGLang's timers, and how they are extended."""

from itertools import accumulate
from random import Random
from statistics import median

import pytest

from benchmarks.curves import extended
from exporter.model import Role
from exporter.signals.capacity import Mix, SpeedModel
from exporter.speed.costs import DecodeSums
from exporter.speed.fitting import decode_time
from exporter.speed.model import step_seconds
from exporter.speed.timers import Timers, corrected

# Milliseconds by batch. The first three are InferenceX's measurements on GPUs.
CURVES = {
    "DeepSeek-R1": {4: 8.8, 8: 10.8, 16: 13.2, 32: 16.9, 64: 22.5},
    "Llama 70B": {4: 10.6, 8: 10.7, 16: 11.4, 32: 13.0, 64: 15.9},
    "Llama 70B, long prompts": {4: 13.3, 8: 15.8, 16: 21.1, 32: 32.8, 64: 53.5},
    "a knee": {batch: 20 + max(batch - 8, 0) for batch in (1, 2, 4, 8, 12, 16, 64)},
}


def test_a_quarter_of_a_curve_gives_its_end():
    results = [extended(curve, 1 / 4) for curve in CURVES.values()]
    assert median(abs(said.estimate.rate / truth - 1) for said, truth in results) <= 0.1
    for said, truth in results:
        assert said.estimate.low < truth < said.estimate.high < 1.8 * said.estimate.low


def test_one_batch_size_gives_only_a_floor():
    said, truth = extended({8: 20, 32: 80}, 1 / 4)
    assert said.estimate is None
    assert said.at_least < 1.1 * truth


@pytest.mark.parametrize("share", [0.1, 1.0])
def test_the_cost_of_context_is_learnt_where_contexts_differ(share):
    def true_step(batch, context):
        return 0.01 + 0.001 * batch * (1 - share + share * context / 2000)

    def sums(batch, context, steps=500):
        requests, took = steps * batch, steps * true_step(batch, context)
        return DecodeSums(
            steps, requests, took, requests * batch, took * batch, requests, steps * context
        )

    time = decode_time([sums(batch, context) for batch in (4, 8, 16) for context in (1000, 3000)])
    model = SpeedModel(Role.DECODE, 1, 1, Mix(100, 4950, 0, 100, 5000), 64, 1e6, time)
    assert step_seconds(model, 12) == pytest.approx(true_step(12, 5000), rel=0.05)


def timed(steps, batch):
    """As SGLang's overlap scheduler times them. `steps` are (prompt tokens or 0, seconds)."""
    ends = list(accumulate(seconds for _, seconds in steps))
    launches = [0, 0, *ends[:-2]]  # each when the one before the last has ended
    decode, prefill = [], []
    for n in range(2, len(steps)):
        tokens, goes_on = steps[n][0], bool(steps[n][0]) == bool(steps[n - 1][0])
        if tokens:
            prefill.append((tokens, ends[n] - (ends[n - 1] if goes_on else launches[n])))
        elif goes_on:
            decode.append(launches[n] - launches[n - 1])
    count, took = len(decode), sum(decode)
    decoded = count, count * batch, took, count * batch**2, took * batch, count * batch
    return Timers(*decoded, len(prefill), *map(sum, zip(*prefill, strict=True))), ends[-1] - ends[1]


@pytest.mark.parametrize(("batch", "idle"), [(20, 0), (2, 0), (2, 5)])
@pytest.mark.parametrize("chunks", [[300], [2048, 2048, 500]])
def test_overlapping_timers_give_the_steps_own_times(batch, idle, chunks):
    rng, steps = Random(0), [(0, 0.02)] * 4
    for _ in range(6):
        steps += [(tokens, 0.03 + 1e-4 * tokens) for tokens in chunks]
        steps += [(0, 0.02)] * rng.randint(30, 90)
    raw, busy = timed(steps, batch)
    assert raw.seconds + raw.prefill_seconds > busy
    found = corrected(raw, busy + idle, True, 2048)
    assert found.seconds / found.steps == pytest.approx(0.02, rel=0.07)
    assert found.prefill_seconds == pytest.approx(sum(s for t, s in steps if t), rel=0.07)


def test_timers_without_overlap_are_left_alone():
    raw = Timers(100, 400, 2.0, 1700, 8.2, 400, 5, 2000, 0.4)
    assert corrected(raw, 2.5, False, 2048) == raw
