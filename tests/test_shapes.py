"""What is particular to one recorded shape of deployment."""

import pytest

from exporter.signals import ranks
from tests.support.captures import KV_BYTES_PER_TOKEN, Replay, play


async def outputs(rig, name, workers=None, flags=(), until=None):
    """One for each poll of the main load, the last status, and the client's totals."""
    async with Replay(name) as replay:
        recorded = replay.capture
        start, end = recorded.phases["load"], recorded.end_of(until or "settle")
        flags = [*(replay.naming(*workers) if workers else replay.flags), *flags]
        seen = [(w.output(), w.status) async for _, w in play(rig, replay, start, end, flags)]
    sent = [request for request in recorded.requests if request["phase"] == "load"]
    kinds = ("prompt", "cached", "completion")
    truth = {kind: sum(request[f"{kind}_tokens"] for request in sent) for kind in kinds}
    return [out for out, _ in seen], seen[-1][1], truth | {"requests": len(sent)}


def bounds(out, metric):
    found = out.samples("worker_signal_inexact", signal=f"sglx_{metric}")
    return [(sample.labels["bound"], sample.labels["reason"]) for sample in found]


async def test_the_audit_fires_when_cache_series_choose_the_leaders(rig, monkeypatch):
    monkeypatch.setattr(ranks, "is_cache", lambda series: False)
    seen, status, truth = await outputs(rig, "1.0.1-unified-dpattn")
    assert seen[-1].sum("worker_audit_mismatch", figure="computed") == 1
    assert "two counts of computed tokens disagree" in status.workers[0].hints[0]
    assert seen[-1].sum("generated_tokens_total") == truth["completion"]


async def test_dp_attention_shows_every_groups_requests_and_its_size(rig):
    seen, *_ = await outputs(rig, "1.0.1-unified-dpattn")
    evicting = [out for out in seen if out.sum("kv_cache_evicted_tokens_total")]
    assert max(out.sum("requests_running") for out in evicting) == 8  # the client's users
    assert seen[-1].sum("worker_info", parallelism="tp=2 dp=2 pp=1") == 1


@pytest.mark.parametrize(("name", "users"), [("1.0.1-unified-pp2", 8), ("1.0.1-nodes-pp2", 4)])
async def test_pipeline_stages_show_the_requests_of_all_micro_batches(rig, name, users):
    seen, *_ = await outputs(rig, name)
    running = sorted(out.sum("requests_running") for out in seen[1:-4])
    assert (running[len(running) // 2], running[-1]) == (users, users)
    assert seen[-1].sum("requests_running") == 0
    assert bounds(seen[-1], "requests_running") == [("lower", "pipeline")]


async def test_two_nodes_add_up_when_each_has_an_exporter_of_its_own(rig):
    first, status, truth = await outputs(rig, "1.0.1-nodes-dpattn", ["unified"])
    second, *_ = await outputs(rig, "1.0.1-nodes-dpattn", ["follower"])
    assert first[-1].sum("generated_tokens_total") == truth["completion"]
    assert first[-1].sum("prefill_tokens_total") == truth["prompt"]
    assert first[-1].sum("prefill_cache_hit_tokens_total") == truth["cached"]
    for name in ("generated_tokens_total", "prefill_tokens_total", "worker_up"):
        assert second[-1].sum(name) is None
    assert second[-1].sum("follower_up") == 1
    assert max(out.sum("requests_running") or 0 for out in second) > 0
    assert "several nodes" in status.workers[0].hints[0]


@pytest.mark.parametrize(
    ("name", "flags", "copies", "doubts"),
    [
        ("1.0.1-pd-mla", (), 1, [("lower", "decode_tp_unknown")]),
        ("1.0.1-pd-mla", ("--mla-decode-tp", 2), 2, []),
        ("1.0.1-pd-mla-dpattn", ("--mla-decode-tp", 1), 1, []),
        ("1.0.1-pd-tp2", (), 1, []),
    ],
)
async def test_kv_bytes_of_a_prefill_worker_whose_decode_is_elsewhere(
    rig, name, flags, copies, doubts
):
    seen, _, truth = await outputs(rig, name, ["prefill"], flags)
    assert seen[-1].sum("kv_transfer_bytes_total") == truth["prompt"] * KV_BYTES_PER_TOKEN * copies
    assert bounds(seen[-1], "kv_transfer_bytes_total") == doubts


async def test_three_answers_a_request_count_their_tokens_once(rig):
    seen, _, truth = await outputs(rig, "1.0.1-unified-n3")
    assert seen[-1].sum("generated_tokens_total") == truth["completion"]
    # SGLang runs the prompt once to cache it, and again for each answer, all but its last token.
    assert seen[-1].sum("requests_finished_total") == 4 * truth["requests"]
    assert seen[-1].sum("prefill_tokens_total") == 4 * truth["prompt"]
    computed = seen[-1].sum("prefill_tokens_total", source="computed")
    assert computed == pytest.approx(truth["prompt"] + 3 * truth["requests"], rel=0.001)
    assert {out.sum("worker_audit_mismatch") for out in seen[1:]} == {0}


async def test_embeddings_generate_nothing(rig):
    seen, _, truth = await outputs(rig, "1.0.1-unified-embed")
    assert {out.sum("generated_tokens_total") for out in seen} == {0}
    assert seen[-1].sum("prefill_tokens_total") == truth["prompt"]
    assert seen[-1].sum("requests_finished_total") == truth["requests"]
    assert {out.sum("worker_audit_mismatch") for out in seen[1:]} == {0}


@pytest.mark.parametrize(
    ("name", "worker"), [("0.5.14-unified", "unified"), ("0.5.16-pd", "decode")]
)
async def test_a_frozen_scheduler_without_a_heartbeat_is_hung_and_an_idle_one_is_not(
    rig, name, worker
):
    async with Replay(name) as replay:
        phases, address = replay.capture.phases, replay.stubs[worker].address
        flags = [*replay.naming(worker), "--state.hung-after", "10s"]
        frozen = phases[f"sigstop_{worker}_scheduler"]
        polls = play(rig, replay, phases["idle_after_load"], phases["sigcont"], flags)
        hung = [t async for t, watching in polls if watching.worker(address).state == "hung"]
    assert frozen + 10 <= hung[0] <= frozen + 22  # three quiet polls pass before it is asked
