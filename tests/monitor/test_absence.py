"""The exporter blames nobody for its own absence, and sees a start that reads from a socket."""

import signal
import socketserver
import threading
import time
from contextlib import contextmanager, suppress

import psutil
import pytest

from exporter.model import Host, Pressure
from exporter.sources.memory import cpu_pressure
from exporter.sources.procfs import Procfs
from tests.support.programs import exporter, get, until
from tests.support.receiver import receiver


def test_a_frozen_exporter_finds_no_fault(launch, tmp_path):
    server = launch("serving")
    until(lambda: get(f"http://{server.address}/metrics"))
    flags = ("--poll.interval", "0.1", "--state.hung-after", "3", "--worker", server.address)
    with receiver() as hook, exporter(tmp_path, *flags, "--notify.url", hook.url) as watching:
        until(lambda: watching.worker(server.address).get("state") == "idle")
        began, front = time.time(), psutil.Process(server.process.pid)
        for seconds in (2.5, 4):
            front.suspend()  # so that a call is open when the exporter freezes
            time.sleep(0.2)
            watching.process.send_signal(signal.SIGSTOP)
            time.sleep(seconds)
            watching.process.send_signal(signal.SIGCONT)
            time.sleep(0.1)
            front.resume()
            thawed = time.time()
            until(lambda thawed=thawed: watching.status()["time"] > thawed + 1)
        kinds = ("worker", "gpu", "availability")
        assert [event["sentence"] for k in kinds for event in watching.events(k, began)] == []
        assert watching.output().sum("exporter_absent_seconds_total") >= 5
        assert watching.output().sum("worker_poll_errors_total", reason="timeout") is None
        assert (watching.incidents(), hook.messages) == ([], [])


@pytest.mark.parametrize(("percent", "noted"), [(3, False), (61, True)])
async def test_the_hosts_cpu_pressure_is_exported_and_shown(rig, tmp_path, percent, noted):
    (tmp_path / "pressure").mkdir()
    line = f"avg10=9.00 avg60={percent}.00 avg300=1.00 total=44500000"
    (tmp_path / "pressure/cpu").write_text(f"some {line}\nfull avg10=0 avg60=0 avg300=0 total=0\n")
    watching = rig()
    watching.host = Host(cpu_pressure=cpu_pressure(Procfs(tmp_path)))
    assert watching.host.cpu_pressure == Pressure(44.5, percent / 100)
    assert (await watching.poll()).sum("host_cpu_pressure_seconds_total") == 44.5
    assert any(f"{percent}% of the last minute" in note for note in watching.status.notes) == noted


@contextmanager
def sending(piece):
    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with suppress(OSError):
                while True:
                    self.request.sendall(piece)
                    time.sleep(0.01)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server.server_address[1]
        server.shutdown()


def test_weights_from_a_socket_are_progress_and_keep_alives_are_not(launch, tmp_path):
    with sending(bytes(2**18)) as weights, sending(b"ping") as pings:
        loading, stuck = launch(f"receiving {weights}"), launch(f"receiving {pings}")
        flags = ("--poll.interval", "0.2", "--state.startup-hung-after", "4")
        with exporter(
            tmp_path, *flags, "--worker", loading.address, "--worker", stuck.address
        ) as it:
            until(lambda: it.worker(stuck.address).get("state") == "hung")
            until(lambda: "receiving data" in it.worker(loading.address)["reason"])
            hung = {event["subject"] for event in it.events("worker") if event["after"] == "hung"}
    assert hung == {stuck.address}
