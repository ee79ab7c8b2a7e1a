"""Other shapes and releases, through a real Prometheus, against what the client saw."""

import asyncio
import os
import time
from pathlib import Path

import pytest

from tests.live.conftest import FRONT, GENTLE, send
from tests.live.lab import load
from tests.support.captures import KV_BYTES_PER_TOKEN
from tests.support.pods import pod
from tests.support.programs import get, until

pytestmark = [
    pytest.mark.live,
    pytest.mark.skipif(os.environ.get("SGLANG") != "1.0.1", reason="needs the lab of 1.0.1"),
]


def compare(lab, store, kv_copies=0):
    until(lambda: store.value("sum(sglx_requests_finished_total)") is not None)
    time.sleep(15)
    began = time.time()
    sent = send(load.plan(100, seed=1), clients=8)
    time.sleep(20)
    ended = time.time()
    assert [request["error"] for request in sent] == [None] * 100
    prompt, cached, generated = (
        sum(request[f"{kind}_tokens"] for request in sent)
        for kind in ("prompt", "cached", "completion")
    )
    truths = {
        "requests_finished_total": 100,
        "generated_tokens_total": generated,
        'prefill_tokens_total{source="computed"}': prompt - cached,
        'prefill_tokens_total{source="cached"}': cached,
        "kv_transfer_bytes_total": prompt * KV_BYTES_PER_TOKEN * kv_copies,
    }
    for series, truth in truths.items():
        before, after = (store.value(f"sum(sglx_{series})", at) or 0 for at in (began, ended))
        print(f"{series}: Prometheus {after - before:.0f}, client {truth}")
        assert after - before == pytest.approx(truth, rel=0.005)
    assert store.value("max(max_over_time(sglx_worker_audit_mismatch[1h]))") == 0
    assert {state for _, _, state, _ in lab.history} <= {"starting", "serving", "idle"}


def test_mla_from_two_ranks_to_dp_attention_with_evictions(lab):
    lab.watch()
    store = lab.store()
    model = {**GENTLE, "LAB_MODEL": "model-mla"}
    groups = "--tp 2 --attn-dp-size 2 --max-total-tokens 8192"
    lab.up("prefill", **model, LAB_PREFILL="--tp 2 --max-total-tokens 8192")
    lab.up("decode", **model, LAB_DECODE=groups)
    lab.up("router")
    until(lambda: get(f"http://{FRONT}/readiness"), 900)
    compare(lab, store, kv_copies=1)
    assert store.value("sum(sglx_kv_cache_evicted_tokens_total)") > 0


def test_dp_attention_on_both_roles_with_evictions(lab):
    lab.watch()
    store = lab.store()
    # SGLang derives its inner ports from --port, and those of these two workers would overlap.
    groups = "--tp 2 --attn-dp-size 2 --max-total-tokens 8192 --dist-init-addr 127.0.0.1"
    lab.up("prefill", **GENTLE, LAB_PREFILL=f"{groups}:21000")
    lab.up("decode", **GENTLE, LAB_DECODE=f"{groups}:22000")
    lab.up("router")
    until(lambda: get(f"http://{FRONT}/readiness"), 900)
    compare(lab, store, kv_copies=1)
    assert store.value("sum(sglx_kv_cache_evicted_tokens_total)") > 0


def test_0_5_20_has_its_totals_and_a_stand_in_for_tpot(lab):
    lab.watch()
    store = lab.store()
    lab.up("unified", **GENTLE, LAB_SOURCE=str(Path(os.environ["LAB"], "0.5.20")))
    assert lab.becomes("unified", "idle", within=600)["version"] == "0.5.20"
    compare(lab, store)
    assert store.value("sum(sglx_tpot_seconds_count)") is None
    assert store.value('sglx_tpot_percentile_seconds{basis="token",percentile="50"}') > 0.02


def test_a_server_in_a_pod_is_found_by_its_own_address(lab):
    lab.watch()
    with pod("chat-0", 1) as inside:
        lab.up("unified", "--host", "0.0.0.0", wrapper=inside, **GENTLE)
        until(lambda: lab.exporter.worker("chat-0:30000").get("state") == "starting")
        until(lambda: lab.exporter.worker("chat-0:30000")["state"] == "idle", 600)
        before = lab.exporter.output().sum("generated_tokens_total")
        sent = asyncio.run(load.run("http://10.77.1.2:30000", 20))
        truth = sum(request["completion_tokens"] for request in sent)
        until(lambda: lab.exporter.output().sum("generated_tokens_total") - before == truth, 30)
        print(f"{truth} tokens, and", lab.exporter.worker("chat-0:30000")["address"])
        assert lab.exporter.worker("chat-0:30000")["pid"] == lab.pid("unified")
