"""Evidence, messages and probes on real SGLang, at the default settings."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from tests.live.conftest import ADDRESSES, FRONT, GENTLE, send
from tests.live.lab import load
from tests.live.test_availability import knocking, served_again
from tests.support.programs import command, until
from tests.support.receiver import receiver

pytestmark = pytest.mark.live
DECODE = ADDRESSES["decode"]


def test_a_frozen_rank_a_killed_worker_and_its_second_start(lab):
    with receiver() as hook:
        lab.watch("--notify.url", hook.url)
        watching = lab.exporter
        lab.up("prefill", **GENTLE)
        lab.becomes("prefill", "idle", within=600)
        settings = {**GENTLE, "LAB_DECODE": "--tp 2"}
        lab.up("decode", **settings)
        assert lab.becomes("decode", "starting")["start"]["expected_seconds"] is None
        lab.becomes("decode", "idle", within=600)
        lab.up("router")
        assert command("wait", "--router", FRONT, timeout=900).returncode == 0
        assert send(load.plan(1, seed=0))[0]["error"] is None

        def told():
            return [message for message in hook.messages if "started" not in message["title"]]

        family = psutil.Process(lab.pid("decode")).children(recursive=True)
        (rank,) = (each for each in family if each.cmdline()[0].startswith("sglang::scheduler_TP1"))
        with knocking() as rows:
            time.sleep(5)
            rank.suspend()
            try:
                until(lambda: watching.probe("alive", DECODE) == 503, 120)
                failed = time.time()
            finally:
                rank.resume()
            until(lambda: len(told()) > 1 and served_again(rows), 300)
        verdict = next(e["time"] for e in watching.events("worker") if e["after"] == "hung")
        (stacks,) = lab.folder.rglob("*-hang-*/stacks.txt")
        times = [at - verdict for at in (stacks.stat().st_mtime, told()[0]["at"], failed)]
        print("after the verdict: folder {:.1f} s, message {:.1f} s, probe {:.1f} s".format(*times))
        print(*(f"{each['title']}\n{each['message']}\n" for each in hook.messages), sep="\n")
        assert 0 < times[0] < times[1] < times[2] < 15
        assert stacks.read_text().startswith(f"rank TP1 (PID {rank.pid})")
        assert (len(watching.incidents()), [m["type"] for m in told()]) == (
            1,
            ["failure", "success"],
        )

        estimates = []
        with knocking() as rows:
            lab.kill("decode")
            lab.becomes("prefill", "stalled", within=120)
        lab.up("decode", **settings)
        lab.becomes("decode", "starting")
        while start := watching.worker(DECODE)["start"]:
            estimates.append((start["elapsed_seconds"], start["expected_seconds"]))
            time.sleep(1)
        took = watching.output().sum("worker_startup_duration_seconds", worker=DECODE)
        expected = min(estimates, key=lambda pair: abs(pair[0] - took / 2))[1]
        print(f"the second start took {took:.0f} s; the estimate at half-way was {expected:.0f} s")
        until(lambda: len(told()) > 3, 500)
        print(command("incidents", "last", "--url", watching.url).stdout)
        killed, _ = watching.incidents()
        assert killed["title"] == f"worker {DECODE} went down"
        assert {span["kind"] for span in killed["incident"]["spans"]} == {
            "outage",
            "stall",
            "unavailable",
        }
        assert [message["type"] for message in told()] == ["failure", "success"] * 2
        assert expected == pytest.approx(took, rel=0.25)


def test_a_drain_and_new_settings_are_planned_and_a_kill_is_not(lab):
    def stop(number):
        launcher = psutil.Process(lab.pid("unified"))
        family = [launcher, *launcher.children(recursive=True)]
        launcher.send_signal(number) if number == signal.SIGTERM else lab.kill("unified")
        until(lambda: not any(p.is_running() and p.status() != "zombie" for p in family), 120)
        (lab.folder / "unified.flags").unlink()

    def launch(*flags):
        lab.up("unified", *flags)
        lab.becomes("unified", "starting")
        lab.becomes("unified", "idle", within=600)
        time.sleep(12)

    with receiver() as hook:
        lab.watch("--notify.url", hook.url)
        launch()
        with ThreadPoolExecutor() as pool:
            answers = pool.submit(send, load.alike(50, 600, 3), 2)
            time.sleep(4)
            stop(signal.SIGTERM)
        assert [row["error"] for row in answers.result()] == [None, None]
        launch()
        stop(signal.SIGKILL)
        launch("--mem-fraction-static", "0.3")
        told = [each["title"] for each in hook.messages if "started" not in each["title"]]
        assert (lab.exporter.incidents(), told) == ([], [])
        print(*(each["sentence"] for each in lab.exporter.events("planned_restart")), sep="\n")
        assert lab.exporter.output().sum("worker_planned_restarts_total") == 2
        stop(signal.SIGKILL)
        launch("--mem-fraction-static", "0.3")
        (crash,) = lab.exporter.incidents()
        assert crash["title"] == f"worker {FRONT} went down"
