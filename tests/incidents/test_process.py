"""The real exporter, Apprise and py-spy, on stand-in processes."""

import io
import json
import socketserver
import subprocess
import threading
import zipfile
from contextlib import ExitStack, contextmanager
from pathlib import Path
from urllib.request import urlopen

import psutil
import pytest
import yaml

from exporter.storage.starts import StartsSaver
from tests.support.programs import EXPORTER, command, exporter, free_port, get, need, running, until
from tests.support.receiver import TOKEN, receiver

QUICK = ("--poll.interval", "0.2", "--state.hung-after", "2")
PROVISIONING = Path(__file__).parents[2] / "provisioning"
KEY, PROMPT = "hunter2", "my-private-prompt"


def becomes(watching, server, state):
    until(lambda: watching.worker(server.address).get("state") == state, 30)


def ranks(server):
    return sorted(psutil.Process(server.process.pid).children(), key=lambda child: child.pid)


@contextmanager
def frozen(rank):
    rank.suspend()
    try:
        yield
    finally:
        rank.resume()


@contextmanager
def nccl_port():
    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            assert self.rfile.readline().startswith(b"TIMEOUT ")
            self.wfile.write(b"OK\n")
            assert self.rfile.readline() == b"VERBOSE STATUS\n"
            self.wfile.write(b"#0-0 (27a0) INCOMPLETE\n  Missing communicator data from 1 rank\n")

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"localhost:{server.server_address[1]}"
        server.shutdown()


def test_a_frozen_rank_gives_evidence_then_a_message_then_a_failing_probe(launch, tmp_path):
    with receiver() as hook, nccl_port() as nccl:
        server = launch("serving", "--api-key", KEY, "--chat-template", PROMPT, nccl=nccl)
        until(lambda: get(f"http://{server.address}/metrics"))
        flags = (*QUICK, "--worker", server.address, "--notify.url", hook.url, "--log.level=debug")
        with exporter(tmp_path, *flags) as watching:
            becomes(watching, server, "idle")
            assert [watching.probe(which) for which in ("alive", "ready")] == [200, 200]
            then = []
            hook.on_message = lambda _: then.append(
                (len(list(tmp_path.rglob("processes.txt"))), watching.probe("alive"))
            )
            with frozen(rank := ranks(server)[0]):
                until(lambda: watching.probe("alive", f"localhost:{server.port}") == 503)
                assert watching.probe("ready") == 503
                until(lambda: hook.messages)
            until(lambda: len(hook.messages) == 2)
            (record,) = watching.incidents()
            shown = command("incidents", record["id"], "--url", watching.url).stdout
            listed = command("incidents", "--url", watching.url).stdout
            page = get(f"{watching.url}/?incident={record['id']}")
            with urlopen(f"{watching.url}/api/incidents/{record['id']}.zip") as answer:
                archive = zipfile.ZipFile(io.BytesIO(answer.read()))
            output = watching.output()
    assert then[0][0] == 1
    assert then[0][1] == 200 or hook.messages[0]["at"] > record["incident"]["start"] + 6
    opened, ended = hook.messages
    culprit = f"ank TP0 (PID {rank.pid}) is stopped by a signal"
    assert all(culprit in text for text in (opened["message"], shown, page))
    assert "Clients cannot be served" in opened["message"]
    assert opened["message"].endswith(f"{watching.url}/?incident={record['id']}")
    assert (opened["type"], ended["type"]) == ("failure", "success")
    assert listed.startswith(record["id"])
    assert output.sum("notifications_total", outcome="failed") == 0

    files = {Path(name).name: archive.read(name).decode() for name in archive.namelist()}
    assert {"summary.txt", "metrics.txt", "figures.csv", "setup.txt"} <= files.keys()
    assert "INCOMPLETE" in files["nccl.txt"]
    assert "gpus.txt, because" in files["summary.txt"]
    if "CAP_SYS_PTRACE" not in files["summary.txt"]:
        assert files["stacks.txt"].startswith(f"rank TP0 (PID {rank.pid}), stopped")
        assert files["stacks.txt"].count("A second later") == 2
    stored = [path for path in (tmp_path / "state").rglob("*") if path.is_file()]
    told = [*files.values(), *(path.read_text("latin-1") for path in stored), page, output.text]
    told += [watching.log.read_text(), json.dumps(hook.messages)]
    planted = (KEY, PROMPT, TOKEN, "--api-key")
    assert [word for word in planted if any(word in text for text in told)] == []
    (folder,) = tmp_path.rglob("incidents")
    assert {path.stat().st_mode & 0o077 for path in (folder, *folder.rglob("*"))} == {0}
    assert record["id"] in command("incidents", "--storage.path", tmp_path / "state").stdout


def test_a_message_outlasts_a_dead_receiver_and_a_restart(launch, tmp_path):
    server, port = launch("serving"), free_port()
    with receiver() as hook:
        (tmp_path / "urls").write_bytes(f"\ufeff# on call\r\n{hook.url} \r\n".encode())
        flags, hook.status = (*QUICK, "--worker", server.address, "--notify.url-file", "urls"), 500
        until(lambda: get(f"http://{server.address}/metrics"))
        with exporter(tmp_path, *flags, port=port) as watching:
            becomes(watching, server, "idle")
            (rank := ranks(server)[1]).kill()
            until(lambda: watching.output().sum("notifications_total", outcome="failed"))
            until(lambda: watching.probe("alive") == 503)
            (parent := psutil.Process(watching.process.pid)).suspend()
            for courier in parent.children():  # as a supervisor would, or a retry may yet arrive
                courier.kill()
        hook.status = 200
        with exporter(tmp_path, *flags, port=port) as watching:
            until(lambda: watching.output().sum("notifications_total", outcome="sent"))
            assert f"rank TP1 (PID {rank.pid}) has ended" in hook.messages[0]["message"]
            server.process.kill()
            becomes(watching, launch("serving", port=server.port), "idle")
            until(lambda: len(hook.messages) > 1)
            assert len(watching.incidents()) == 1
    assert [message["type"] for message in hook.messages] == ["failure", "success"]


def test_one_command_sends_a_test_message_and_repeats_no_url():
    with receiver() as hook:
        away = f"json://127.0.0.1:{free_port()}/{TOKEN}"
        done = command("notify", "--notify.url", hook.url, "--notify.url", away)
    assert "test message" in hook.messages[0]["title"]
    assert (done.returncode, "receiver 2 did not" in done.stdout) == (1, True)
    refused = command("--config.check", "--notify.url", f"slak://{TOKEN}")
    assert (refused.returncode, "number 1" in refused.stderr) == (2, True)
    assert TOKEN not in done.stdout + done.stderr + refused.stderr


@pytest.mark.parametrize("supervisor", ["systemd", "kubernetes"])
def test_the_recipes_restart_only_on_the_exporters_word(launch, tmp_path, supervisor):
    need("curl")
    server, port = launch("serving"), free_port()
    if supervisor == "systemd":
        unit = (PROVISIONING / "systemd/sglang-restart-if-hung.service").read_text()
        script = unit.partition("ExecStart=/bin/sh -c '")[2].partition("'\n")[0]
        script = script.replace("$$", "$").replace("%%", "%").replace("\\\n", "")
        fake = "systemctl() { case $1 in is-active) echo failed;; restart) exit 7;; esac; }"
        script, restarts_on = f"UNITS=sglang:30000; {fake}; {script}", 7
    else:
        worker = yaml.safe_load((PROVISIONING / "kubernetes/worker.yaml").read_text())
        (container,) = worker["spec"]["template"]["spec"]["containers"]
        script, restarts_on = container["livenessProbe"]["exec"]["command"][-1], 1
    script = script.replace("10930", str(port)).replace("30000", str(server.port))

    def restarts():
        return subprocess.run(["sh", "-c", script]).returncode == restarts_on

    until(lambda: get(f"http://{server.address}/metrics"))
    with frozen(ranks(server)[1]):  # its loop beats on
        assert not restarts()
    with exporter(tmp_path, *QUICK, "--worker", server.address, port=port) as watching:
        becomes(watching, server, "idle")
        assert not restarts()
        with frozen(ranks(server)[0]):
            until(restarts)
            watching.process.kill()
            watching.process.wait()
            assert not restarts()


def test_a_start_tells_of_its_weights_and_a_second_one_of_its_length(launch, tmp_path):
    for number in range(4):
        with (tmp_path / f"part-{number}.safetensors").open("wb") as file:
            file.truncate(20_000_000)
    port, model = free_port(), ("--model-path", tmp_path)
    with exporter(tmp_path, *QUICK, "--worker", f"127.0.0.1:{port}") as watching:

        def start():
            return watching.worker(f"127.0.0.1:{port}").get("start") or {}

        first = launch("reading 1", *model, port=port)
        until(lambda: start().get("weights_bytes") == 80_000_000)
        first.enter("reading 2")
        until(lambda: 20e6 <= start()["weights_read_bytes"] <= 41e6)
        assert (start()["phase"], start()["expected_seconds"]) == ("weights", None)
        assert " of 80 MB so far" in watching.worker(first.address)["reason"]
        first.enter("serving")
        becomes(watching, first, "idle")
        until(lambda: list(tmp_path.glob("state/*/starts.json")))  # at its next look
        first.process.kill()
        becomes(watching, first, "down")

        second = launch("loading", *model, "--api-key", "new", port=port)
        until(lambda: start().get("expected_seconds"))
        flags = ("--storage.path", tmp_path / "state", "--timeout", "0.1")
        waited = command("wait", second.address, *flags).stdout
        assert "of about" in waited or "longer than earlier starts" in waited
        second.process.kill()
        becomes(watching, second, "down")
        third = launch("loading", *model, "--tp", "2", port=port)
        assert until(start)["expected_seconds"]
        third.process.kill()
        becomes(watching, third, "down")
        launch("loading", "--model-path", "another", port=port)
        assert until(start)["expected_seconds"] is None


def test_two_waits_side_by_side_each_keep_their_start(launch, tmp_path):
    servers = [launch("loading", "--model-path", name) for name in ("one", "other")]
    flags = ("--storage.path", tmp_path, "--poll.interval", "0.2")
    words = [*EXPORTER, "wait", *flags]
    with ExitStack() as stack:
        waits = [
            stack.enter_context(running([*words, each.address], stdout=subprocess.PIPE, text=True))
            for each in servers
        ]
        assert all("starting" in each.stdout.readline() for each in waits)
        for server, waiting in zip(servers, waits, strict=True):
            server.enter("serving")
            assert waiting.wait(60) == 0
    known = StartsSaver(None, tmp_path).starts.runs
    assert len([name for name in known if " of " in name]) == 2
