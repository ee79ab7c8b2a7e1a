"""KV bytes of MLA models, for the cases that have no capture."""

import pytest

from tests.support.pages import Server

MIB = 2**20
DEEPSEEK = {"/model_info": {"architectures": ["DeepseekV3ForCausalLM"]}}


@pytest.mark.parametrize(
    ("version", "prefill_tp", "decode", "reported", "routes", "sent", "doubt"),
    [
        ("1.0.1", 8, {"tp_size": 16, "attn_dp_size": 16}, 1, DEEPSEEK, 1, None),
        (
            "0.5.12",
            8,
            {"tp_size": 8, "dp_size": 4, "enable_dp_attention": True},
            1,
            DEEPSEEK,
            2,
            None,
        ),
        ("1.0.1", 4, {"tp_size": 4, "dp_size": 2}, 1, DEEPSEEK, 4, None),
        ("0.5.15", 2, {"tp_size": 8}, 1, DEEPSEEK, 8, None),
        ("0.5.16", 2, {"tp_size": 8}, 4, DEEPSEEK, 8, None),
        ("1.0.1", 2, {"tp_size": 1}, 0.5, {"/model_info": {"architectures": ["Qwen3"]}}, 1, None),
        ("1.0.1", 2, {"tp_size": 1}, 1, {}, 2, "attention_unknown"),
        (
            "1.0.1",
            2,
            {"tp_size": 1},
            1,
            {"/model_info": {"architectures": ["New"]}},
            2,
            "attention_unknown",
        ),
        ("1.0.1", 2, {}, 1, DEEPSEEK, 1, "decode_tp_unknown"),
    ],
)
async def test_bytes_are_those_on_the_wire(
    rig, stub, version, prefill_tp, decode, reported, routes, sent, doubt
):
    """A request's KV is 1 MiB. Each rank reports `reported`, and `sent` crosses the link."""
    page = Server("prefill", "0.5.12")
    info = {"disaggregation_mode": "prefill", "version": version, "tp_size": prefill_tp}
    first = await stub({"/metrics": page, "/server_info": info, **routes})
    peer = {
        "/metrics": Server("decode"),
        "/server_info": {"disaggregation_mode": "decode", **decode},
    }
    watching = rig("--worker", first.address, "--worker", (second := await stub(peer)).address)
    await watching.poll()
    for request in (1, 2):
        for tp in range(prefill_tp):
            page.observe("kv_transfer_total_mb", reported, **page.rank(tp))
        out = await watching.poll()
        assert out.sum("kv_transfer_bytes_total") == request * sent * MIB
        assert list(out.by("reason", "worker_signal_inexact")) == ([doubt] if doubt else [])
        await second.stop()  # what it said still holds
