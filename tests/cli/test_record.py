"""`record`, and the replay of what it saves."""

import asyncio
import lzma
import sys

import pytest

from exporter.recording.file import read
from tests.support.captures import Replay
from tests.support.pages import Server, loads
from tests.support.programs import command, free_port

SECRETS = ("hunter2", "/srv/private", "tell me a story", "acme", "987654321", "127.0.0.1")


async def record(*words):
    quick = ("--poll.interval", "0.2", "--duration", "1.5")
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-m", "exporter", "record", *quick, *map(str, words)
    )
    return await process.wait()


async def test_a_recording_holds_no_secret_and_replays_to_the_same_figures(rig, stub, tmp_path):
    server = Server("decode", model="/srv/private/model")

    def page(_):
        server.add("num_requests_total", tenant="acme")
        server.add("num_requests_total", tenant="tell me a story")
        server.add("http_requests_total", endpoint="/hunter2")
        return f"# HELP x hunter2\nother_program_hunter2 1\n{server()}"

    info = {"api_key": "hunter2", "watermark_key": 987654321, "model_path": "/srv/private/model"}
    info |= {"extra_metric_labels": {"acme": 1}, "tp_size": 4, "version": "0.4.10"}
    info |= {"internal_states": [{"api_key": "hunter2"}], "disaggregation_mode": "decode"}
    answer = loads("decode", running=3, note="tell me a story")
    worker = await stub({"/metrics": page, "/v1/loads": answer, "/get_server_info": info})
    entry = {"url": f"http://{worker.address}", "metadata": {"model_path": "/srv/private"}}
    health = f'smg_worker_health{{worker="http://{worker.address}"}} 1\n'
    router = await stub({"/workers": {"workers": [entry]}, "/metrics": health})
    (tmp_path / "key").write_text("hunter2")
    flags = ["--router", router.address, "--router-metrics", router.address]
    path = tmp_path / "bug.jsonl.xz"
    assert await record(*flags, "--api-key-file", tmp_path / "key", "--out", path) == 0

    text = lzma.decompress(path.read_bytes()).decode()
    assert [secret for secret in SECRETS if secret in text] == []
    assert "/health" not in worker.calls
    pages = [row for row in read(path)[1] if (row.target, row.path) == ("worker1", "/metrics")]
    async with Replay(path) as replay:
        watching = rig(*replay.flags)
        for row in (pages[0], pages[-1]):
            await replay.seek(row.t)
            out = await watching.poll()
    assert out.sum("requests_finished_total") == 2 * (len(pages) - 1) > 0
    assert out.sum("requests_running") == 3
    assert out.sum("worker_info", role="decode", version="0.4.10", parallelism="tp=4") == 1
    assert out.sum("router_worker_healthy") == 1


@pytest.mark.parametrize(
    ("out", "complaint"),
    [("old", "File exists"), ("no/such", "No such file"), ("new", "no target gave a page")],
)
def test_a_failure_is_named_and_loses_nothing(tmp_path, out, complaint):
    (tmp_path / "old").write_text("precious")
    words = ("record", f"127.0.0.1:{free_port()}", "--duration", "0.2", "--out", out)
    done = command(*words, cwd=tmp_path)
    assert (done.returncode, complaint in done.stderr) == (1, True)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"old": "precious"}
