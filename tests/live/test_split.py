"""One prefill/decode deployment, taken through its life in order, at the default settings."""

import json
import re
import threading
import time
from contextlib import contextmanager
from math import ceil
from pathlib import Path
from statistics import median

import pytest

from dashboards.report.cli import main as report
from tests.live.conftest import (
    ADDRESSES,
    DECODE_HEAVY,
    FRONT,
    IS_USUAL,
    PAGE,
    PREFILL_HEAVY,
    SENT,
    keep_busy,
    mixed,
)
from tests.support.captures import KV_BYTES_PER_TOKEN
from tests.support.programs import command, get, until

pytestmark = pytest.mark.live
ROOT = Path(__file__).parents[2]
ROLES = ("prefill", "decode")
POLL, THRESHOLD = 5, 60


def kv_bytes(requests):
    return sum(ceil(r["prompt_tokens"] / PAGE) * PAGE for r in requests) * KV_BYTES_PER_TOKEN


@contextmanager
def requests_waiting(seconds=THRESHOLD + 25):
    thread = threading.Timer(1, mixed, [2], {"timeout": seconds})
    thread.start()
    yield
    thread.join()


def test_a_start_goes_from_starting_to_idle(split):
    assert command("wait", *map(ADDRESSES.get, ROLES), timeout=900).returncode == 0
    for role in ROLES:
        assert split.becomes(role, "idle")["role"] == role
        # The warm-up's tokens are seen to move only if a poll came just before them.
        assert split.states(role) in (["starting", "idle"], ["starting", "serving", "idle"])
    assert split.exporter.output().sum("worker_startup_duration_seconds") > 0
    until(lambda: get(f"http://{FRONT}/readiness"), 300)


def test_prometheus_holds_what_the_client_saw(split):
    query = split.prometheus.value
    until(lambda: query('count(sglx_requests_finished_total{worker=~"127.*"})') == 2)
    time.sleep(20)
    began = time.time()
    sent = mixed(60)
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
        "kv_transfer_bytes_total{}": kv_bytes(sent),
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
    assert split.exporter.output().sum("worker_audit_mismatch") == 0


@pytest.mark.parametrize(
    ("heavy", "limit"),
    [(PREFILL_HEAVY, "Prefill"), (DECODE_HEAVY, "KV memory" if IS_USUAL else "Decode")],
)
def test_the_wall_names_the_limit(split, heavy, limit):
    wall = json.loads((ROOT / "provisioning/grafana/dashboards/wall.json").read_text())
    (panel,) = (each for each in wall["panels"] if each["title"] == "Limited by")
    words = panel["fieldConfig"]["defaults"]["mappings"][0]["options"]
    began = time.time()
    keep_busy(*heavy, 70)
    for deployment in ("default", "afar"):
        query = re.sub(r"\$(model|host|worker)", ".*", panel["targets"][0]["expr"])
        verdict = split.prometheus.value(query.replace("$deployment", deployment), began + 68)
        assert words[f"{verdict:.0f}"]["text"] == limit


def test_load_and_long_idleness_raise_no_false_state(split):
    for role in ROLES:
        split.becomes(role, "idle")
    began = time.time()
    time.sleep(THRESHOLD + 3 * POLL)  # the router probes meanwhile
    for role in ROLES:
        assert split.states(role)[-1] == "idle"
        assert split.states(role, began) == []
        # Under many clients, SGLang 1.0.1 sometimes loses a request between the roles for good.
        true = {"stalled"} if role == "decode" and any(row["error"] for row in SENT) else set()
        assert set(split.states(role)) <= {"starting", "serving", "idle", *true}


@pytest.mark.parametrize(("frozen", "other"), [ROLES, ROLES[::-1]])
def test_a_frozen_role_is_hung_and_stalls_the_other(split, frozen, other):
    with requests_waiting(), split.frozen(frozen):
        began = time.time()
        assert "stopped by a signal" in split.becomes(frozen, "hung")["reason"]
        assert time.time() - began >= THRESHOLD - POLL
        assert "queue" in split.becomes(other, "stalled", within=30)["reason"]
        assert split.exporter.output().sum("requests_running", role=frozen) is None
        assert command("wait", ADDRESSES[frozen], "--timeout", "8").returncode in (1, 3)
    for role in ROLES:
        split.becomes(role, "idle")
    until(lambda: mixed(1)[0]["error"] is None, 300, every=5)


def test_a_killed_worker_is_down_and_stalls_the_other(split):
    split.kill("decode")
    killed = time.time()
    with requests_waiting():
        split.becomes("decode", "down")
        print(f"down after {time.time() - killed:.1f} s")
        assert time.time() - killed <= 2 * POLL
        assert "bootstrap queue" in split.becomes("prefill", "stalled")["reason"]


def test_a_report_has_the_clients_totals_and_each_fault_at_its_time(split):
    split.up("decode")
    split.becomes("decode", "idle", "serving", within=600)
    until(lambda: mixed(1, timeout=30)[0]["error"] is None, 400, every=5)
    mixed(20)
    time.sleep(15)
    flags = ["--prometheus", split.prometheus.url, "--deployment", "default"]
    flags += ["--from", f"{split.began:.0f}", "--to", f"{time.time():.0f}"]
    for form in ("md", "html", "json"):
        assert report([*flags, "--out", str(split.folder / f"report.{form}")]) == 0
    written = json.loads((split.folder / "report.json").read_text())
    served = [request for request in SENT if request["error"] is None]
    prompt = sum(request["prompt_tokens"] for request in served)
    truths = {
        "requests": len(served),
        "generated": sum(request["completion_tokens"] for request in served),
        "cached": sum(request["cached_tokens"] for request in served),
        "computed": prompt - sum(request["cached_tokens"] for request in served),
        "kv_bytes": kv_bytes(served),
    }
    total = {name: written["figures"][name]["total"] for name in truths}
    print(f"report {total}, client {truths}")
    assert total == pytest.approx(truths, rel=0.02)
    for kind, worker, at in (fault for fault in split.faults if fault[1]):
        found = (i for i in written["incidents"] if (i["kind"], i["subject"]) == (kind, worker))
        off = min((incident["start"] - at for incident in found), key=abs)
        print(f"{kind} of {worker}: reported {off:+.0f} s from its cause")
        assert abs(off) <= 4 * POLL  # a poll, a scrape, the report's step, and 0.5.12's open call
