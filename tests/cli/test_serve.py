import asyncio
import gzip
import signal
import socket

import aiohttp
import pytest

from exporter import __version__
from tests.support.pages import Server
from tests.support.programs import command, exporter, free_port, prometheus, until
from tests.support.stub import HANG


def test_version_and_help():
    assert command("--version").stdout == f"sglang-exporter {__version__}\n"
    assert "--state.hung-after" in command("--help").stdout


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--api-key=hunter2", "unknown flag --api-key"),
        ("--poll.interval fast", "--poll.interval 'fast' is not a duration"),
        ("--worker", "--worker: expected one argument"),
        ("--config.file /nowhere.yml", "cannot read /nowhere.yml"),
        ("--web.listen-address 10930", "is not an address"),
        ("statsu", "unknown command"),
        ("wait --timeout soon", "--timeout 'soon'"),
    ],
)
def test_bad_input_is_one_line(words, cause):
    done = command(*words.split())
    (line,) = done.stderr.splitlines()
    assert done.returncode == 2
    assert cause in line
    assert "hunter2" not in line


def test_a_taken_port_and_a_missing_exporter_are_one_line():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = command("--web.listen-address", f"127.0.0.1:{taken.getsockname()[1]}")
    (line,) = done.stderr.splitlines()
    assert (done.returncode, "already in use" in line) == (1, True)
    done = command("status", f"127.0.0.1:{free_port()}")
    (line,) = done.stderr.splitlines()
    assert (done.returncode, "the port is closed" in line) == (1, True)


def test_config_check_says_what_would_be_watched():
    done = command("--config.check", "--prefill", "p:1", "--router", "r:2")
    assert (done.returncode, done.stdout.splitlines()[1]) == (
        0,
        "  default: prefill p:1, router r:2",
    )


async def test_it_serves_while_a_worker_hangs_and_leaves_on_sigterm(stub, tmp_path):
    worker = await stub({"/metrics": HANG})
    with exporter(tmp_path, "--worker", worker.address, "--poll.interval", "60") as watching:
        async with aiohttp.ClientSession(watching.url, auto_decompress=False) as session:
            for _ in range(20):
                answer = await session.get("/metrics", headers={"Accept-Encoding": "gzip"})
                assert b"sglx_exporter_build_info" in gzip.decompress(await answer.read())
            assert (await session.get("/-/healthy")).status == 200
        assert worker.calls == {"/metrics": 1}
        watching.process.send_signal(signal.SIGTERM)
        assert watching.process.wait(10) == 0
    assert "Traceback" not in watching.log.read_text()


async def test_it_polls_without_scrapers_and_prometheus_reads_it(stub, tmp_path):
    server = Server(model=r"a \"model\"\\")
    worker = await stub({"/metrics": server})
    with exporter(tmp_path, "--worker", worker.address, "--poll.interval", "0.1") as watching:
        await asyncio.to_thread(until, lambda: worker.calls["/metrics"] >= 3)
        server.add("num_requests_total", 7)
        with prometheus(tmp_path, {"exporter": ("1s", [watching.address])}) as database:
            found = await asyncio.to_thread(
                until, lambda: database.query("sglx_requests_finished_total > 0")
            )
    ((labels, value),) = found
    assert (labels["model"], value) == ('a "model"\\', 7)
