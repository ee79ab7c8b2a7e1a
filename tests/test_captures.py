"""Each recorded deployment, through the whole pipeline, against what its client saw."""

import subprocess
from statistics import fmean

import pytest

from tests.support.captures import KV_BYTES_PER_TOKEN, NAMES, Replay, capture
from tests.support.programs import need

SPANS = [(name, "load", "settle") for name in NAMES] + [
    (name, "load_after_restart", "idle_end") for name in ("0.5.12-pd", "1.0.1-pd", "1.0.1-pd-smg")
]


async def play(rig, replay, start, end):
    watch = rig(*replay.flags, "--poll.interval", 2)
    watch.patience = 0.3 if start == 0 else 10  # a frozen 0.5.12 leaves /v1/loads open
    for t in [*(start + 2 * n for n in range(int((end - start) / 2) + 1)), end]:
        await replay.seek(t)
        yield t, await watch.poll(2)


@pytest.mark.parametrize(("name", "first", "last"), SPANS)
async def test_totals_are_the_clients(rig, name, first, last):
    async with Replay(name) as replay:
        recorded = replay.capture
        async for _, output in play(rig, replay, recorded.phases[first], recorded.end_of(last)):
            out = output
    sent = [request for request in recorded.requests if request["phase"] == first]
    prompt = sum(request["prompt_tokens"] for request in sent)
    generated = sum(request["completion_tokens"] for request in sent)
    cached = sum(request["cached_tokens"] for request in sent)
    streamed = [request for request in sent if request["streamed"]]

    assert out.sum("requests_finished_total") == len(sent)
    assert out.sum("generated_tokens_total") == generated
    assert out.sum("prefill_tokens_total") == pytest.approx(prompt, rel=0.001)
    assert out.sum("prefill_tokens_total", source="cached") == cached
    assert out.sum("prefill_cache_hit_tokens_total", tier="device") == cached
    assert out.sum("prompt_length_tokens_sum") == prompt
    assert out.sum("output_length_tokens_sum") == generated
    assert out.sum("output_length_tokens_count") == len(sent)
    assert out.sum("request_duration_seconds_count") == len(sent)
    assert out.sum("responses_total", code="200") == len(sent)
    if recorded.version == "0.5.12":
        assert out.sum("ttft_seconds_count") == len(sent)
        assert out.sum("tpot_seconds_count") is None
        assert out.sum("worker_signal_missing", signal="sglx_tpot_seconds", reason="version") == 1
    else:
        assert out.sum("ttft_seconds_count") == out.sum("tpot_seconds_count") == len(streamed)
        # The worker's clock starts after the client's and stops before it.
        mean = out.sum("ttft_seconds_sum") / len(streamed)
        assert 0.6 < mean / fmean(request["ttft"] for request in streamed) <= 1
    if "router" in recorded.targets:
        assert out.sum("kv_transfer_bytes_total") == prompt * KV_BYTES_PER_TOKEN
        assert out.sum("kv_transfer_duration_seconds_count") == len(sent)
        assert out.sum("kv_transfer_speed_bytes_per_second_count") == len(sent)
        assert out.sum("router_requests_total") == len(sent)
    else:
        assert out.sum("kv_transfer_bytes_total") is None


@pytest.mark.parametrize("name", NAMES)
async def test_no_counter_falls_or_jumps_in_a_whole_capture(rig, name):
    requests = capture(name).requests
    # Warm-ups and probes are not the client's, and an aborted request runs on for a while.
    aborted = sum(request["aborted"] for request in requests)
    allowances = {"requests_finished_total": 4, "generated_tokens_total": 16 + 100 * aborted}
    last, finished_at = {}, {}
    async with Replay(name) as replay:
        async for t, out in play(rig, replay, 0, replay.capture.phases["end"]):
            for line in (line for line in out.text.splitlines() if line[0] != "#"):
                series, _, value = line.rpartition(" ")
                if series.partition("{")[0].endswith(("_total", "_bucket", "_sum", "_count")):
                    assert float(value) >= last.get(series, 0), f"{series} fell at {t}"
                    last[series] = float(value)
            begun = [request for request in requests if request["start"] <= t]
            most = {
                "requests_finished_total": len(begun),
                "generated_tokens_total": sum(request["completion_tokens"] for request in begun),
            }
            for metric, allowance in allowances.items():
                finished_at[metric] = out.sum(metric) or 0
                assert finished_at[metric] <= most[metric] + allowance, f"{metric} jumped at {t}"
            computed = out.sum("prefill_tokens_total") or 0
            assert computed <= sum(request["prompt_tokens"] for request in begun) + 50
            assert not {"hung", "stalled"} & {
                s.labels["state"] for s in out.samples("worker_state") if s.value
            }
    served = [request for request in requests if request["completion_tokens"]]
    assert finished_at["requests_finished_total"] >= len(served)
    assert finished_at["generated_tokens_total"] >= sum(r["completion_tokens"] for r in served)
    assert out.sum("requests_aborted_total") in (aborted, aborted + 1)  # a probe that timed out
    assert out.sum("worker_restarts_total") == ("decode_restart" in replay.capture.phases)
    for worker in out.by("worker", "worker_up"):
        assert len(out.samples(worker=worker)) < 500


@pytest.mark.parametrize("name", NAMES)
async def test_output_passes_promtool(rig, name):
    async with Replay(name) as replay:
        start = replay.capture.phases["load"]
        outputs = [out async for _, out in play(rig, replay, start, start + 10)]
    assert outputs[-1].sum("decode_throughput_tokens_per_second") > 0
    check = [need("promtool"), "check", "metrics"]
    done = subprocess.run(check, input=outputs[-1].text, capture_output=True, text=True)
    assert (done.returncode, done.stdout + done.stderr) == (0, "")
