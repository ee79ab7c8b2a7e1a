"""Each recorded deployment, through the whole pipeline, against what its client saw."""

import subprocess
from statistics import fmean

import pytest

from exporter.model import Distribution
from exporter.signals import health
from exporter.signals.declare import Kind
from tests.support.captures import KV_BYTES_PER_TOKEN, NAMES, Replay, capture, play
from tests.support.front import outcomes
from tests.support.programs import need

# In these, the client's requests are not SGLang's: see test_shapes.py.
ODD = ("1.0.1-unified-n3", "1.0.1-unified-embed")
USUAL = [name for name in NAMES if name not in ODD]
SPANS = [(name, *capture(name).main_load) for name in USUAL] + [
    (name, "load_after_restart", "idle_end") for name in ("0.5.12-pd", "1.0.1-pd", "1.0.1-pd-smg")
]
# Each decode rank receives the whole KV cache of an MLA model, and this worker has two in a group.
KV_COPIES = {"1.0.1-pd-mla": 2}
PAGES = {"1.0.1-pd-ramp-trace": 16}


@pytest.mark.parametrize(("name", "first", "last"), SPANS)
async def test_totals_are_the_clients(rig, name, first, last):
    async with Replay(name) as replay:
        recorded = replay.capture
        start, end = recorded.phases[first], recorded.end_of(last)
        seen = [(each, each.status) async for _, each in play(rig, replay, start, end)]
    watching = seen[-1][0]
    out = watching.output()
    sent = [request for request in recorded.requests if start <= request["start"] < end]
    prompt = sum(request["prompt_tokens"] for request in sent)
    generated = sum(request["completion_tokens"] for request in sent)
    cached = sum(request["cached_tokens"] for request in sent)
    streamed = [request for request in sent if request["streamed"]]

    assert {status.availability[0].level for _, status in seen[2:]} == {"available"}
    assert outcomes(watching) == {"served": len(sent)}
    assert out.sum("requests_finished_total") == len(sent)
    assert out.sum("generated_tokens_total") == generated
    assert out.sum("prefill_tokens_total", source="computed") == prompt - cached
    assert out.sum("prefill_tokens_total", source="cached") == cached
    assert out.sum("prefill_cache_hit_tokens_total", tier="device") == cached
    assert out.sum("prompt_length_tokens_sum") == prompt
    assert out.sum("output_length_tokens_sum") == generated
    assert out.sum("output_length_tokens_count") == len(sent)
    assert out.sum("request_duration_seconds_count") == len(sent)
    assert out.sum("responses_total", code="200") == (None if "rust" in name else len(sent))
    assert out.sum("worker_up") == len([n for n in recorded.workers if n != "follower"])
    assert out.sum("ttft_seconds_count") == len(streamed if recorded.since(0, 5, 17) else sent)
    if recorded.since(0, 5, 22):
        at_once = 2 if recorded.router else 1  # decode sends its first two tokens together
        timed = [request for request in streamed if request["completion_tokens"] > at_once]
        assert out.sum("tpot_seconds_count") == len(timed)
        # The worker's clock starts after the client's and stops before it.
        mean = out.sum("ttft_seconds_sum") / len(streamed)
        assert 0.6 < mean / fmean(request["ttft"] or request["e2e"] for request in streamed) <= 1
    else:
        assert out.sum("tpot_seconds_count") is None
        assert out.sum("worker_signal_missing", signal="sglx_tpot_seconds", reason="version") == 1
        assert out.sum("tpot_percentile_seconds", basis="token", percentile="50") > 0
    if recorded.router:
        copies = KV_COPIES.get(name, 1)
        page = PAGES.get(name, 1)  # whole pages are sent
        sent_tokens = sum(-(-request["prompt_tokens"] // page) * page for request in sent)
        assert out.sum("kv_transfer_bytes_total") == sent_tokens * KV_BYTES_PER_TOKEN * copies
        assert out.sum("worker_signal_inexact", signal="sglx_kv_transfer_bytes_total") is None
        assert out.sum("kv_transfer_duration_seconds_count") == len(sent)
        assert out.sum("kv_transfer_speed_bytes_per_second_count") == len(sent)
        assert out.sum("router_requests_total") == len(sent)
    else:
        assert out.sum("kv_transfer_bytes_total") is None


def counters(snapshot):
    return {
        (group.labels, metric.name, labels): (*value.cumulative, value.total)
        if isinstance(value, Distribution)
        else (value,)
        for group in snapshot.groups
        for (metric, labels), value in group.points.items()
        if metric.kind is not Kind.GAUGE
    }


@pytest.mark.parametrize("name", USUAL)
async def test_a_whole_capture_has_no_fall_no_jump_and_no_false_alarm(rig, name):
    requests = capture(name).requests
    # Warm-ups and probes are not the client's, and an aborted request runs on for a while.
    aborted = sum(request["aborted"] for request in requests)
    last, audited = {}, set()

    def total(metric):
        return sum(values[0] for key, values in last.items() if key[1] == f"sglx_{metric}_total")

    async with Replay(name) as replay:
        async for t, watching in play(rig, replay, 0, replay.capture.phases["end"]):
            snapshot = watching.monitor.snapshot()
            for key, values in counters(snapshot).items():
                assert all(map(float.__ge__, values, last.get(key, ()))), f"{key} fell at {t}"
                last[key] = values
            begun = [request for request in requests if request["start"] <= t]
            generated = sum(request["completion_tokens"] for request in begun)
            assert total("requests_finished") <= len(begun) + 4, t
            assert total("generated_tokens") <= generated + 16 + 100 * aborted, t
            assert total("prefill_tokens") <= sum(r["prompt_tokens"] for r in begun) + 50, t
            assert not {"hung", "stalled"} & {each.state for each in snapshot.status.workers}, t
            for group in snapshot.groups:
                for (metric, labels), value in group.points.items():
                    if metric is health.MISMATCH:
                        assert not value, (labels, t)
                        audited |= {*labels}
    out = watching.output()
    served = [request for request in requests if request["completion_tokens"]]
    assert audited == {"computed", "cached", "generated"}
    assert total("requests_finished") >= len(served)
    assert total("generated_tokens") >= sum(request["completion_tokens"] for request in served)
    killed = replay.capture.phases.get("router_killed", 0)
    cut = sum(bool(request["error"]) and request["start"] < killed for request in requests)
    assert out.sum("requests_aborted_total") - aborted - cut in (0, 1)  # a probe that timed out
    assert out.sum("worker_restarts_total") == ("decode_restart" in replay.capture.phases)
    for worker in out.by("worker", "worker_up"):
        assert len(out.samples(worker=worker)) < 500


@pytest.mark.parametrize("name", USUAL)
async def test_output_passes_promtool(rig, name):
    async with Replay(name) as replay:
        start = replay.capture.phases[replay.capture.main_load[0]]
        watching = [each async for _, each in play(rig, replay, start, start + 10)][-1]
    assert watching.output().sum("decode_throughput_tokens_per_second") > 0
    check = [need("promtool"), "check", "metrics"]
    done = subprocess.run(check, input=watching.output().text, capture_output=True, text=True)
    assert (done.returncode, done.stdout + done.stderr) == (0, "")
