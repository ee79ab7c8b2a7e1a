"""The real exporter and its commands, on stand-in processes."""

import json
import subprocess
import sys

import psutil
import pytest

from tests.support.programs import EXPORTER, command, exporter, free_port, get, running, until

QUICK = ("--poll.interval", "0.2", "--state.hung-after", "2", "--state.startup-hung-after", "3")


def becomes(watching, server, state):
    until(lambda: watching.worker(server.address).get("state") == state, 30)
    return watching.worker(server.address)


def test_a_server_is_found_and_followed_through_its_life(launch, tmp_path):
    with exporter(tmp_path, *QUICK) as watching:
        server = launch("loading", "--api-key", "hunter2", "--served-model-name", "stand-in")
        assert becomes(watching, server, "starting")["model"] == "stand-in"
        until(lambda: "filling host memory" in watching.worker(server.address)["reason"])
        server.enter("serving")
        assert becomes(watching, server, "idle")["pid"] == server.process.pid
        out = watching.output()
        assert out.sum("worker_startup_duration_seconds", worker=server.address) > 0
        assert out.sum("worker_resident_memory_bytes", worker=server.address) > 8 * 2**20
        assert set(out.by("rank", "worker_scheduler_cpu_seconds_total", worker=server.address)) == {
            "TP0",
            "TP1",
        }

        leader = min(psutil.Process(server.process.pid).children(), key=lambda child: child.pid)
        leader.suspend()
        try:
            assert "1 scheduler stopped" in becomes(watching, server, "hung")["reason"]
        finally:
            leader.resume()
        becomes(watching, server, "idle")

        shown = command("status", watching.address).stdout
        assert f"{server.address}: nothing to do" in " ".join(shown.split())
        listed = json.loads(command("status", watching.url, "--json").stdout)["workers"]
        assert server.address in [worker["worker"] for worker in listed]
        assert (
            "hunter2"
            not in shown + watching.output().text + get(watching.url) + watching.log.read_text()
        )

        server.process.kill()
        becomes(watching, server, "down")
        becomes(watching, launch("serving", port=server.port), "idle")
        assert watching.output().sum("worker_restarts_total", worker=server.address) == 1


def test_wait_ends_with_0_when_started_before_the_server(launch):
    port = free_port()
    words = [*EXPORTER, "wait", f"localhost:{port}", *QUICK]
    with running(words, stdout=subprocess.PIPE, text=True) as waiting:
        assert " down: " in waiting.stdout.readline()
        server = launch("loading", port=port)
        assert " starting: " in waiting.stdout.readline()
        server.enter("serving")
        assert waiting.wait(30) == 0
        assert "\x1b" not in waiting.stdout.read()


def test_wait_ends_with_3_for_a_hang_and_stacks_points_at_it(launch):
    server = launch("spinning")
    waited = command("wait", "--worker", server.address, *QUICK)
    assert waited.returncode == 3
    assert "2 schedulers at" in waited.stdout
    assert "nothing read, memory flat" in waited.stdout
    stacks = command("stacks", server.address)
    if "no permission" in stacks.stdout:
        pytest.skip("py-spy may not read other processes here")
    assert stacks.returncode == 0
    assert "stuck_in_a_collective" in stacks.stdout.splitlines()[2]


def test_wait_ends_with_4_when_the_server_dies(launch):
    server = launch("loading")
    with running(
        [*EXPORTER, "wait", server.address, *QUICK], stdout=subprocess.PIPE, text=True
    ) as waiting:
        assert " starting: " in waiting.stdout.readline()
        server.process.kill()
        assert waiting.wait(30) == 4
        assert "its process ended" in waiting.stdout.read()


def test_wait_gives_up_at_its_timeout():
    waited = command("wait", f"127.0.0.1:{free_port()}", "--timeout", "0.3")
    assert waited.returncode == 1
    assert waited.stdout.splitlines()[-1].startswith("timed out")
    waited = command("wait", f"127.0.0.1:{free_port()}", "--timeout", "0.3", "--json")
    said = json.loads(waited.stdout)
    assert (said["result"], said["exit_code"], waited.returncode) == ("timed_out", 1, 1)
    assert [each["state"] for each in said["workers"]] == ["down"]


def test_a_server_in_another_network_namespace_gets_a_hint_and_is_never_hung(launch, tmp_path):
    unshare = ("unshare", "--map-root-user", "--net")
    if subprocess.run([*unshare, "true"], capture_output=True).returncode:
        pytest.skip("namespaces cannot be made here")
    server = launch("spinning", wrapper=unshare)
    with exporter(tmp_path, *QUICK, "--state.startup-hung-after", "0.1") as watching:
        (found,) = until(
            lambda: [w for w in watching.status()["workers"] if w["pid"] == server.process.pid]
        )
    assert (found["state"], found["problem"]) == ("unreadable", "other_network")
    assert "--worker" in found["reason"]


def test_a_killed_scheduler_and_the_schedulers_of_a_killed_launcher_are_named(launch, tmp_path):
    server = launch("orphaning")
    with exporter(tmp_path, *QUICK, "--worker", server.address) as watching:
        becomes(watching, server, "idle")
        first, second = psutil.Process(server.process.pid).children()
        try:
            second.kill()
            assert "a scheduler ended" in becomes(watching, server, "down")["reason"]
            assert command("wait", server.address, *QUICK).returncode == 4
            server.process.kill()
            until(lambda: any(f"PID {first.pid})" in note for note in watching.status()["notes"]))
        finally:
            first.kill()


def test_a_start_waits_for_a_download_under_a_real_lock(launch, tmp_path):
    download = """if 1:
        import fcntl, os, sys, time
        fcntl.flock(lock := open(sys.argv[1], "w"), fcntl.LOCK_EX)
        for _ in range(1200):
            os.write(os.open(os.devnull, os.O_WRONLY), bytes(2**21))
            time.sleep(0.05)
    """
    with exporter(tmp_path, *QUICK) as watching:
        with running([sys.executable, "-c", download, tmp_path / "1f2-org-Big-7B.lock"]) as other:
            server = launch("spinning", "--model-path", "org/Big-7B")
            until(
                lambda: f"process {other.pid}," in watching.worker(server.address).get("reason", "")
            )
        becomes(watching, server, "hung")


def test_a_start_under_ray_is_not_called_hung_for_its_idle_launcher(launch):
    waited = command("wait", launch("spinning", "--use-ray").address, *QUICK, "--timeout", "6")
    assert (waited.returncode, "under Ray" in waited.stdout) == (1, True)
