import time

import pytest

from tests.live.conftest import FRONT, mixed
from tests.support.programs import command

pytestmark = pytest.mark.live


def test_without_sleep_on_idle_the_totals_are_the_clients_and_a_spinning_scheduler_is_idle(lab):
    lab.watch()
    lab.up("unified", LAB_SLEEP="0")
    lab.becomes("unified", "idle", within=600)
    time.sleep(10)
    start, sent = lab.exporter.output(), mixed(120)
    lab.becomes("unified", "idle")
    truths = {
        "requests_finished_total": 120,
        "generated_tokens_total": sum(request["completion_tokens"] for request in sent),
        "prefill_tokens_total": sum(request["prompt_tokens"] for request in sent),
    }
    end = lab.exporter.output()
    assert {name: end.sum(name) - start.sum(name) for name in truths} == truths
    assert end.sum("worker_audit_mismatch") == 0
    before = lab.exporter.output().sum("worker_scheduler_cpu_seconds_total", worker=FRONT)
    time.sleep(75)
    spent = lab.exporter.output().sum("worker_scheduler_cpu_seconds_total", worker=FRONT) - before
    assert spent > 15
    assert lab.states("unified")[-1] == "idle"
    assert set(lab.states("unified")) <= {"starting", "serving", "idle"}


def test_a_busy_loop_in_start_up_is_hung_and_stacks_points_at_it(lab):
    soon = ("--state.startup-hung-after", "30s")
    lab.watch(*soon)
    lab.up("unified", LAB_SPIN="1")
    waited = command("wait", FRONT, *soon, timeout=600)
    print(waited.stdout)
    assert waited.returncode == 3
    assert "1 scheduler at" in lab.becomes("unified", "hung")["reason"]
    assert lab.states("unified") == ["starting", "hung"]
    stacks = command("stacks", FRONT)
    print(stacks.stdout, stacks.stderr)
    assert "_planted_busy_loop" in stacks.stdout.splitlines()[2]
