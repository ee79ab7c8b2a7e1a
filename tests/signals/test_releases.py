"""One name for a signal, on every release and with every kind of label."""

import pytest

from tests.support.pages import Server, loads
from tests.support.stub import HANG

LEAD = Server.rank()


@pytest.mark.parametrize("prefix", ["sglang:", "sglang_"])
async def test_both_spellings_are_read(watch, prefix):
    server = Server(prefix=prefix)
    watching = await watch(server)
    server.tokens("decode", 99)
    server.observe("time_to_first_token_seconds", 0.3, is_streaming="false")
    out = await watching.poll()
    assert out.sum("generated_tokens_total") == 100
    assert out.sum("ttft_seconds_count") == 0


async def test_priorities_are_parts_of_a_gauge_but_add_up_on_the_front_end(watch):
    server = Server()
    watching = await watch(server)
    for priority, count in (("", 5), ("1", 2), ("2", 3)):
        server.set("num_running_reqs", count, priority=priority, **LEAD)
        server.add("num_requests_total", count, priority=priority)
    out = await watching.poll()
    assert out.sum("requests_running") == 5
    assert out.sum("requests_finished_total") == 10


async def test_custom_labels_are_added_up_and_do_not_get_through(watch):
    server = Server()
    watching = await watch(server)
    for tenant in range(50):
        custom = {"tenant": f"tenant{tenant}", "worker": "clash", "role": "clash"}
        server.add("num_requests_total", **custom)
        server.observe("time_to_first_token_seconds", 0.3, **custom)
        server.add("http_responses_total", endpoint=f"/tenant{tenant}", status_code=404)
    out = await watching.poll()
    assert out.sum("requests_finished_total") == out.sum("ttft_seconds_count") == 50
    assert "tenant" not in out.text
    assert "clash" not in out.text


async def test_a_0_5_9_prefill_worker_counts_at_request_end_and_shows_no_dead_gauge(watch):
    server = Server("prefill", "0.5.9")
    for dead in ("kv_transfer_speed_gb_s", "kv_transfer_total_mb", "num_queue_reqs", "token_usage"):
        server.set(dead, 0, **LEAD)
    watching = await watch(server)
    server.add("prompt_tokens_total", 1000)
    server.add("cached_tokens_total", 300, cache_source="device")
    server.add("cached_tokens_total", 100, cache_source="total")
    out = await watching.poll()
    assert out.by("source", "prefill_tokens_total") == {"computed": 600, "cached": 400}
    tiers = out.by("tier", "prefill_cache_hit_tokens_total")
    assert tiers == {"device": 300, "host": 0, "storage": 0, "unknown": 100}
    reasons = {s.labels["signal"]: s.labels["reason"] for s in out.samples("worker_signal_missing")}
    for name in ("kv_transfer_bytes_total", "requests_queued", "kv_cache_usage_ratio"):
        assert out.sum(name) is None
        assert reasons[f"sglx_{name}"] == "version"


async def test_0_5_9_spells_the_bootstrap_queue_prealloc(watch):
    answer = loads("prefill")
    split = answer["loads"][0]["disaggregation"]
    split["prefill_prealloc_queue_reqs"] = 7 + split.pop("prefill_bootstrap_queue_reqs")
    watching = await watch(Server("prefill", "0.5.9"), routes={"/v1/loads": answer})
    assert watching.output().sum("requests_queued", queue="bootstrap") == 7


async def test_0_4_10_takes_its_role_from_server_info_and_hides_its_dead_queues(watch):
    server = Server("unified", "0.4.10")
    server.set("num_decode_transfer_queue_reqs", 0, **LEAD)
    server.set("num_queue_reqs", 2, **LEAD)
    server.set("total_retracted_reqs", 5, **LEAD)
    info = {"disaggregation_mode": "decode", "version": "0.4.10", "api_key": "hunter2"}
    watching = await watch(server, routes={"/get_server_info": info})
    server.add("generation_tokens_total", 70)
    server.add("prompt_tokens_total", 500)
    server.set("total_retracted_reqs", 8, **LEAD)
    out = await watching.poll()
    assert out.sum("generated_tokens_total", role="decode") == 70
    assert out.sum("requests_retracted_total") == 3
    assert out.sum("prefill_tokens_total") is None
    assert out.by("queue", "requests_queued") == {"waiting": 2}
    assert out.sum("worker_info", version="0.4.10") == 1
    assert "hunter2" not in out.text + repr(watching.status)
    assert watching.stub.calls["/get_server_info"] == 1


@pytest.mark.parametrize(("flag", "counted"), [("--worker", None), ("--decode", 70)])
async def test_an_old_worker_whose_role_cannot_be_told_is_not_guessed(watch, flag, counted):
    server = Server("unified", "0.5.5")
    watching = await watch(server, routes={"/server_info": 401}, flag=flag)
    server.add("generation_tokens_total", 70)
    out = await watching.poll()
    assert out.sum("generated_tokens_total") == counted
    assert out.sum("worker_signal_missing", reason="role_unknown") == (None if counted else 1)


async def test_a_workers_own_role_wins_over_the_flag(watch, caplog):
    watching = await watch(Server("decode"), flag="--prefill")
    await watching.poll()
    assert watching.worker().role == "decode"
    assert caplog.text.count("is given as prefill, but is decode") == 1


async def test_a_dynamic_role_comes_from_loads(watch):
    watching = await watch(
        Server("dynamic"),
        routes={"/v1/loads": loads("prefill"), "/server_info": HANG},
        patience=0.3,
    )
    assert set((await watching.poll()).by("role", "prefill_tokens_total")) == {"prefill"}


async def test_features_that_are_off_are_absent_and_appear_when_on(watch):
    server = Server()
    zeros = ("spec_accept_length", "swa_token_usage", "mamba_usage", "hicache_host_total_tokens")
    for name in (*zeros, "hicache_host_used_tokens", "swa_available_tokens"):
        server.set(name, 0, **LEAD)
    server.set("num_running_reqs", 2, **LEAD)
    watching = await watch(server)
    features = (
        "speculative_accept_length_tokens",
        "kv_pool_usage_ratio",
        "hicache_host_used_tokens",
    )
    for name in (*features, "expert_balance_ratio", "hicache_moved_tokens_total"):
        assert not watching.output().samples(name)
        assert watching.output().sum(
            "worker_signal_missing", signal=f"sglx_{name}", reason="not_in_use"
        )

    server.set("spec_accept_length", 2.5, **LEAD)
    server.set("swa_available_tokens", 600, **LEAD)
    server.set("hicache_host_total_tokens", 9000, **LEAD)
    server.add("eplb_balancedness_sum", 1.5, forward_mode="decode", **LEAD)
    server.add("eplb_balancedness_count", 2, forward_mode="decode", **LEAD)
    server.add("load_back_tokens_total", 64, pool="kv", **LEAD)
    server.add("load_back_tokens_total", 64, pool="indexer", **LEAD)
    server.add("cuda_graph_passes_total", 9, mode="decode_cuda_graph", **LEAD)
    out = await watching.poll()
    assert out.sum("speculative_accept_length_tokens") == 2.5
    assert out.by("pool", "kv_pool_usage_ratio") == {"swa": 0}
    assert out.by("pool", "kv_pool_capacity_slots") == {"swa": 600}
    assert (out.sum("hicache_host_used_tokens"), out.sum("hicache_host_capacity_tokens")) == (
        0,
        9000,
    )
    assert out.sum("expert_balance_ratio_sum") / out.sum("expert_balance_ratio_count") == 0.75
    assert out.by("path", "hicache_moved_tokens_total") == {"host_to_gpu": 64}
    assert out.by("cuda_graph", "forward_passes_total", phase="decode") == {"true": 9, "false": 0}

    server.set("num_running_reqs", 0, **LEAD)
    assert (await watching.poll()).sum("speculative_accept_length_tokens") is None


async def test_busy_time_is_a_mean_over_groups(watch):
    server = Server("prefill", ranks=({"dp": 0}, {"dp": 1}))
    answer = loads("prefill", groups=(0, 1), total_prefill_busy_us=10**9)
    watching = await watch(server, routes={"/v1/loads": answer})
    answer["loads"][0]["total_prefill_busy_us"] += 4_000_000
    answer["loads"][1]["total_prefill_busy_us"] += 2_000_000
    assert (await watching.poll()).sum("prefill_busy_seconds_total") == pytest.approx(3)


@pytest.mark.parametrize("version", ["0.5.17", "0.5.21", "0.0.0.dev1"])
async def test_itl_stands_in_until_the_page_shows_tpot(watch, version):
    server = Server()
    watching = await watch(server, routes={"/server_info": {"version": version}})
    server.observe("inter_token_latency_seconds", 0.05, times=9)
    out = await watching.poll()
    assert out.sum("tpot_seconds_count") is None
    assert out.sum("worker_signal_missing", signal="sglx_tpot_seconds", reason="version") == 1
    assert set(out.by("basis", "tpot_percentile_seconds")) == {"token"}
    server.observe("request_time_per_output_token_seconds", 0.05, is_streaming="true")
    assert set((await watching.poll()).by("basis", "tpot_percentile_seconds")) == {"request"}


async def test_0_5_6_is_not_believed_when_it_calls_itself_unified(watch):
    watching = await watch(Server("unified", "0.5.9"), routes={"/server_info": 401})
    assert watching.worker().role is None


async def test_counters_that_never_appear_are_absent_once_requests_have_come_and_gone(watch):
    def page(running, more=""):
        return f'sglang:num_running_reqs{{model_name="m"}} {running}\n{more}'

    watching = await watch(page(0))
    for running in (5, 0):
        assert watching.output().sum("generated_tokens_total") == 0
        watching.stub.routes["/metrics"] = page(running)
        out = await watching.poll()
    for name in ("generated_tokens_total", "prefill_tokens_total", "requests_finished_total"):
        assert out.sum(name) is None
        assert out.sum("worker_signal_missing", signal=f"sglx_{name}", reason="not_counted") == 1
    assert out.sum("decode_throughput_tokens_per_second") is None
    watching.stub.routes["/metrics"] = page(0, 'sglang:num_requests_total{model_name="m"} 1\n')
    assert (await watching.poll()).sum("requests_finished_total") == 1


@pytest.mark.parametrize(("labels", "counted"), [('{name="m"}', 800), ("", None)])
async def test_the_oldest_releases_give_the_model_as_name(watch, labels, counted):
    watching = await watch(f"sglang:generation_tokens_total{labels} 200\n")
    watching.stub.routes["/metrics"] = f"sglang:generation_tokens_total{labels} 1000\n"
    out = await watching.poll()
    assert out.sum("generated_tokens_total", model="m") == counted
    assert (out.state(), out.sum("requests_finished_total")) == ("serving", None)
    assert out.sum("worker_signal_missing", reason="model_unknown") == (None if counted else 1)
