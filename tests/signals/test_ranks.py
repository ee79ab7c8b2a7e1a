"""Each token and sample is counted once, however the worker is spread over ranks and nodes."""

import pytest

from tests.support.pages import Server, loads

MIB = 2**20


def ranks(tp, pp=(0,), dp=lambda tp: None):
    return [{"tp": t, "pp": p, "dp": dp(t)} for p in pp for t in tp]


def by_twos(tp):
    return tp // 2


def by_eights(tp):
    return tp // 8


REPLICAS = [{"tp": t, "dp": d} for d in (0, 1) for t in (0, 1)]
FOLLOWING_REPLICAS = [{"tp": t, "dp": d} for d in (0, 1) for t in (2, 3)]
# The ranks on a node, those of them that write the leaders' families, and the groups led there.
LAYOUTS = {
    "tensor parallel": (ranks(range(4)), ranks([0]), 1),
    "all schedulers report": (ranks(range(4)), ranks(range(4)), 1),
    "pipeline stages": (ranks(range(2), (0, 1)), ranks([0], (0, 1)), 1),
    "DP replicas": (REPLICAS, REPLICAS[::2], 2),
    "DP attention": (ranks(range(8), dp=by_twos), ranks([0, 2, 4, 6], dp=by_twos), 4),
    "DP attention past rank 9": (ranks(range(16), dp=by_twos), ranks(range(16), dp=by_twos), 8),
    "follower in one group": (ranks(range(8, 16)), [], 0),
    "follower, all report": (ranks(range(8, 16)), ranks(range(8, 16)), 0),
    "follower with a later stage": (ranks(range(2), (1,)), ranks([0], (1,)), 0),
    "follower of replicas": (FOLLOWING_REPLICAS, FOLLOWING_REPLICAS, 0),
    "follower leading groups": (ranks(range(4, 8), dp=by_twos), ranks([4, 6], dp=by_twos), 2),
    "follower mid-group": (ranks(range(12, 16), dp=by_eights), [], 0),
    "follower mid-group, all report": (*[ranks(range(12, 16), dp=by_eights)] * 2, 0),
}


@pytest.mark.parametrize("name", LAYOUTS)
async def test_each_group_counts_once_and_every_rank_adds_its_bytes(watch, name):
    every, writers, groups = LAYOUTS[name]
    server = Server("prefill", ranks=every)
    watching = await watch(server)
    for rank in writers:
        server.tokens("prefill_compute", 1000, **rank)
        server.set("num_queue_reqs", 3, **server.rank(**rank))
    for rank in every:
        labels = server.rank(**rank)
        server.observe("kv_transfer_total_mb", 5, **labels)
        server.observe("kv_transfer_latency_ms", 20, (10, 25), **labels)
        server.observe("per_stage_req_latency_seconds", 0.5, stage="prefill_forward", **labels)
        server.add("num_transfer_failed_reqs_total", **labels)
    out = await watching.poll()

    def times_groups(value):
        return value * groups if groups else None

    # The first node's finished counts cover all nodes, so it alone exports tokens.
    is_first = not name.startswith("follower")
    assert out.sum("prefill_tokens_total") == (times_groups(1000) if is_first else None)
    assert out.sum("requests_queued") == times_groups(3)
    assert out.sum("kv_transfer_duration_seconds_count") == times_groups(1)
    assert out.sum("kv_transfer_duration_seconds_sum") == pytest.approx(times_groups(0.02))
    assert out.sum("stage_duration_seconds_sum") == times_groups(0.5)
    assert out.sum("kv_transfer_failures_total") == times_groups(1)
    assert out.sum("kv_transfer_bytes_total") == 5 * MIB * len(every)
    counted_as = "worker" if is_first else "follower"
    for kind in ("worker", "follower"):
        for metric in ("up", "info", "state"):
            assert out.sum(f"{kind}_{metric}") == (1 if kind == counted_as else None)


async def test_the_first_node_leaves_a_followers_groups_to_it(watch):
    server = Server(ranks=ranks(range(4), dp=by_twos))
    watching = await watch(server, routes={"/v1/loads": loads(groups=range(4), running=5)})
    assert watching.output().sum("requests_running") == 10


async def test_cache_series_without_ranks_are_divided_by_the_group_size(watch):
    server = Server(version="0.5.12", ranks=ranks(range(8), dp=lambda tp: tp // 4))
    watching = await watch(server)
    server.add("evicted_tokens_total", 4 * 100 + 4 * 50, cache_type="RadixCache")
    assert (await watching.poll()).sum("kv_cache_evicted_tokens_total") == 150


async def test_usage_is_the_fullest_groups_and_a_sum_with_a_group_missing_is_absent(watch):
    server = Server(ranks=REPLICAS)
    for group, usage in enumerate((0.2, 0.9)):
        server.set("token_usage", usage, **server.rank(dp=group))
        server.set("num_running_reqs", 4, **server.rank(dp=group))
    watching = await watch(server)
    assert watching.output().sum("kv_cache_usage_ratio") == 0.9
    assert watching.output().sum("requests_running") == 8
    server.set("num_running_reqs", "NaN", **server.rank(dp=1))
    assert (await watching.poll()).sum("requests_running") is None


@pytest.mark.parametrize("first_rank", [0, 4], ids=["first node", "follower"])
async def test_cache_series_count_their_ranks_within_each_group(watch, first_rank):
    every = ranks(range(first_rank, first_rank + 4), dp=by_twos)
    server = Server(ranks=every)
    watching = await watch(server)
    for rank in every:
        inner = server.rank(rank["tp"] % 2, dp=rank["dp"])
        server.add("evicted_tokens_total", 100, cache_type="RadixCache", **inner)
        server.add("prefetched_tokens_total", 30, storage_backend="file", **inner)
    for rank in every[::2]:
        server.set("num_running_reqs", 5, **server.rank(**rank))
    out = await watching.poll()
    assert out.sum("requests_running") == 10
    assert out.sum("kv_cache_evicted_tokens_total") == 200
    assert out.sum("hicache_moved_tokens_total") == 60
    assert out.sum("follower_up" if first_rank else "worker_up") == 1


async def test_the_rust_front_ends_ports_repeat_one_page_which_counts_once(rig, stub):
    server = Server(ranks=REPLICAS[::2])
    for group in (0, 1):
        server.set("num_running_reqs", 4, **server.rank(dp=group))
    ports = [
        await stub({"/metrics": server, "/v1/loads": loads(groups=[group], running=4)})
        for group in (0, 1)
    ]
    watching = rig(*(f"--worker={port.address}" for port in ports))
    await watching.poll()
    server.add("generation_tokens_total", 70)
    out = await watching.poll()
    assert (out.sum("generated_tokens_total"), out.sum("requests_running")) == (70, 8)
    assert "first port" in watching.worker(ports[1].address).hints[0]
