"""One prefill/decode deployment, taken through its life in order, at the default settings."""

import asyncio
import threading
import time
from contextlib import contextmanager
from statistics import median

import pytest

from tests.live.conftest import ADDRESSES, FRONT
from tests.live.lab import load
from tests.support.captures import KV_BYTES_PER_TOKEN
from tests.support.programs import command, get, until

pytestmark = pytest.mark.live
ROLES = ("prefill", "decode")
POLL, THRESHOLD = 5, 60


def send(count, **options):
    return asyncio.run(load.run(f"http://{FRONT}", count, seed=time.time(), **options))


@contextmanager
def requests_waiting(seconds=THRESHOLD + 25):
    thread = threading.Timer(1, send, [2], {"timeout": seconds})
    thread.start()
    yield
    thread.join()


def test_a_start_goes_from_starting_to_idle(split):
    assert command("wait", *map(ADDRESSES.get, ROLES), timeout=900).returncode == 0
    for role in ROLES:
        assert split.becomes(role, "idle")["role"] == role
        assert split.states(role) == ["starting", "idle"]
    assert split.exporter.output().sum("worker_startup_duration_seconds") > 0
    until(lambda: get(f"http://{FRONT}/readiness"), 300)


def test_prometheus_holds_what_the_client_saw(split):
    query = split.prometheus.value
    until(lambda: query('count(sglx_requests_finished_total{worker=~"127.*"})') == 2)
    time.sleep(20)
    began = time.time()
    sent = send(60)
    time.sleep(35)
    ended = time.time()
    assert [request["error"] for request in sent] == [None] * 60
    prompt = sum(request["prompt_tokens"] for request in sent)
    truths = {
        "requests_finished_total{}": 60,
        "router_requests_total{}": 60,
        "generated_tokens_total{}": sum(request["completion_tokens"] for request in sent),
        "prefill_tokens_total{}": pytest.approx(prompt, rel=0.001),
        'prefill_tokens_total{source="cached"}': sum(r["cached_tokens"] for r in sent),
        "kv_transfer_bytes_total{}": prompt * KV_BYTES_PER_TOKEN,
    }
    for job in ("near", "afar"):
        for series, truth in truths.items():
            total = "sum(sglx_" + series.replace("{", f'{{job="{job}",') + ")"
            seen = query(total, ended) - query(total, began)
            print(f"{job} {series}: Prometheus {seen:.0f}, client {truth}")
            assert seen == truth
    span = f'{{job="near"}}[{ended - began:.0f}s]'
    seen = query(
        f"histogram_quantile(0.5, sum by (le) (rate(sglx_ttft_seconds_bucket{span})))", ended
    )
    truth = median(request["ttft"] for request in sent if request["streamed"])
    print(f"TTFT p50: Prometheus {seen:.3f} s, client {truth:.3f} s")
    assert seen == pytest.approx(truth, rel=0.35)  # the client's includes the router
    for role in ROLES:
        assert split.states(role, began)[0] == "serving"


def test_load_and_long_idleness_raise_no_false_state(split):
    began = time.time()
    time.sleep(THRESHOLD + 3 * POLL)  # the router probes meanwhile
    for role in ROLES:
        assert split.states(role)[-1] == "idle"
        assert split.states(role, began) == []
        assert set(split.states(role)) <= {"starting", "serving", "idle"}


@pytest.mark.parametrize(("frozen", "other"), [ROLES, ROLES[::-1]])
def test_a_frozen_role_is_hung_and_stalls_the_other(split, frozen, other):
    with requests_waiting(), split.frozen(frozen):
        began = time.time()
        assert "stopped by a signal" in split.becomes(frozen, "hung")["reason"]
        assert time.time() - began >= THRESHOLD - POLL
        assert "queue" in split.becomes(other, "stalled", within=30)["reason"]
        assert split.exporter.output().sum("requests_running", role=frozen) is None
    for role in ROLES:
        split.becomes(role, "idle")
    until(lambda: send(1)[0]["error"] is None, 300, every=5)


def test_a_killed_worker_is_down_and_stalls_the_other(split):
    split.kill("decode")
    killed = time.time()
    with requests_waiting():
        split.becomes("decode", "down")
        print(f"down after {time.time() - killed:.1f} s")
        assert time.time() - killed <= 2 * POLL
        assert "bootstrap queue" in split.becomes("prefill", "stalled")["reason"]
