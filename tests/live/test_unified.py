import time

import pytest

from tests.live.conftest import FRONT
from tests.support.programs import command

pytestmark = pytest.mark.live


def test_an_idle_scheduler_that_spins_is_idle(lab):
    lab.watch()
    lab.up("unified", LAB_SLEEP="0")
    lab.becomes("unified", "idle", within=600)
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
