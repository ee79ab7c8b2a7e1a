"""Finer buckets than SGLang's: closer to the truth, and never against what SGLang counted."""

import math
from bisect import bisect_left
from random import Random
from statistics import fmean

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks import accuracy
from exporter.counting.placement import BucketRefiner
from exporter.signals import bounds
from tests.support.captures import Replay
from tests.support.pages import Server

some_bounds = st.lists(
    st.one_of(st.floats(1e-9, 1e12), st.sampled_from([0.0, 0.1, 0.3, 0.1 + 0.2, 1.0, 2.0])),
    unique=True,
    max_size=12,
).map(lambda values: tuple(sorted(values)))


def errors(cases):
    return tuple(fmean(column) for column in zip(*cases, strict=True))


@pytest.mark.parametrize("name", [*accuracy.SHAPES, *accuracy.OTHER_SHAPES])
def test_the_error_is_at_most_half_of_sglangs_for_every_shape(name):
    shape = (accuracy.SHAPES | accuracy.OTHER_SHAPES)[name]
    loads = zip(accuracy.MEDIANS, accuracy.RATES * 2, strict=True)
    theirs, ours = errors(
        [accuracy.compare(accuracy.simulate(shape, m, r, name)) for m, r in loads]
    )
    assert ours <= theirs / 2


LOST = ("1.0.1-unified-mixed-pause", "1.0.1-nodes-dpattn")
LOSES = pytest.mark.xfail(strict=True, reason="a known loss: see docs/performance.md")


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=[LOSES] * (name in LOST)) for name in accuracy.TIMED_CAPTURES],
)
def test_it_gains_on_real_timings(name):
    theirs, ours = errors(accuracy.capture_errors(name))
    assert ours < theirs


@given(some_bounds, st.one_of(some_bounds, st.just(bounds.TTFT)), st.integers(0, 10**9))
def test_no_sample_leaves_its_bucket_whatever_the_bounds_and_sums(source, grid, seed):
    rng, placer = Random(seed), BucketRefiner(source, grid)
    edges = (0.0, *source, 10 * max((1, *source, *grid)))
    for _ in range(25):
        counts, total = [0.0] * (len(source) + 1), 0.0
        for _ in range(rng.choice((1, 1, 2, 5))):
            index, many = rng.randrange(len(counts)), rng.choice((1, 1, 1, 2, 50, 10**5))
            counts[index] += many
            total += many * rng.choice((edges[index + 1], rng.uniform(*edges[index : index + 2])))
        if rng.random() < 0.25:
            total = rng.choice((0.0, -1.0, 1.8e9, math.nan, math.inf, total * 2, total / 2))
        placed = placer.place(counts, total)
        assert sum(placed) == sum(counts)
        assert min(placed) >= 0
        for index, bound in enumerate(source):
            cell, below = bisect_left(grid, bound), sum(counts[: index + 1])
            assert sum(placed[:cell]) <= below <= sum(placed[: cell + 1])
            assert bound not in grid or sum(placed[: cell + 1]) == below
        if sum(counts) == 1 and total >= 0 and counts[bisect_left(source, total)]:
            assert placed[bisect_left(grid, total)] == 1


async def test_workers_with_other_buckets_share_our_bounds_and_keep_sum_and_count(rig, stub):
    servers = {(0.1, 0.2): Server(), (0.033, 7.7): Server()}
    stubs = [await stub({"/metrics": server}) for server in servers.values()]
    watching = rig(*(word for each in stubs for word in ("--worker", each.address)))
    await watching.poll()
    for sample in (0.031, 2.4, 1000):
        for custom, server in servers.items():
            server.observe("time_to_first_token_seconds", sample, custom)
        out = await watching.poll()
    first, second = (out.by("le", "ttft_seconds_bucket", worker=each.address) for each in stubs)
    assert first == second
    assert [first[le] for le in ("0.028", "0.032", "2.25", "2.5", "400.0", "+Inf")] == [
        0,
        1,
        1,
        2,
        2,
        3,
    ]
    assert out.sum("ttft_seconds_sum") == pytest.approx(2 * 1002.431)


@pytest.mark.parametrize(
    ("role", "theirs", "ours", "scale"),
    [
        ("decode", "inter_token_latency_seconds", "itl_seconds", 1),
        ("decode", "time_to_first_token_seconds", "ttft_seconds", 1),
        ("decode", "e2e_request_latency_seconds", "request_duration_seconds", 1),
        ("prefill", "kv_transfer_latency_ms", "kv_transfer_duration_seconds", 1e-3),
        ("prefill", "kv_transfer_speed_gb_s", "kv_transfer_speed_bytes_per_second", 2**30),
    ],
)
async def test_counts_at_sglangs_own_bounds_are_sglangs(rig, role, theirs, ours, scale):
    def buckets(page):
        lines = (line for line in page.splitlines() if line.startswith(f"sglang:{theirs}_bucket"))
        return {
            float(line.split('le="')[1].split('"')[0]): float(line.split()[-1]) for line in lines
        }

    async with Replay("0.5.12-pd") as replay:
        watching, start = rig(*replay.flags), replay.capture.phases["load"]
        pages = []
        for t in range(int(start), int(start) + 45, 5):
            await replay.seek(t)
            out = await watching.poll()
            pages.append(buckets(replay.stubs[role].routes["/metrics"][1]))
    exported = {float(le): count for le, count in out.by("le", f"{ours}_bucket").items()}
    assert exported[math.inf] > 50
    for bound, count in pages[-1].items():
        assert exported[round(bound * scale, 9)] == count - pages[0].get(bound, 0)


async def test_with_refinement_off_a_buckets_samples_are_spread_evenly(watch):
    page = Server()
    watching = await watch(page, "--percentiles.refine=false")
    page.observe("time_to_first_token_seconds", 2.1, times=8)
    out = await watching.poll()
    buckets = out.by("le", "ttft_seconds_bucket")
    assert [buckets[le] for le in ("2.0", "2.5", "4.0")] == [0, 2, 8]
