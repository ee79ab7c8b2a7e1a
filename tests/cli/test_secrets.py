"""What comes from outside: keys stay hidden, and names stay text. Through the real programs."""

import asyncio
import json
import os
from base64 import b64encode

import pytest

from tests.support.pages import Server, loads
from tests.support.programs import command, exporter, free_port, get, until

KEY = "hunter2"
LOGIN = b64encode(f"me:{KEY}".encode()).decode()


def everything_told(watching, *flags, env=None):
    """Every page, command and log line."""
    pages = [get(watching.url + path) for path in ("/", "/metrics", "/api/status")]
    commands = [
        ("status", watching.address),
        ("status", watching.address, "--json"),
        ("wait", *flags, "--timeout", "0.1"),
        (*flags, "--config.check"),
    ]
    runs = [
        command(*words, env=os.environ | {"COLUMNS": "300"} | (env or {})) for words in commands
    ]
    return pages, [run.stdout + run.stderr for run in runs] + [watching.log.read_text()]


async def test_a_planted_key_reaches_no_metric_page_log_or_error(stub, tmp_path):
    model = f"s3://me:{KEY}@bucket/big?signature={KEY}"
    info = {"api_key": KEY, "admin_api_key": KEY, "served_model_name": model, "version": "1.0.1"}
    routes = {"/metrics": Server(model=model), "/server_info": info, "/v1/loads": (401, KEY)}
    by_url, by_file, by_env, listed = [await stub(routes) for _ in range(4)]
    broken = await stub({"/metrics": f"sglang:num_requests_total {KEY}\n"})
    entries = [{"url": f"http://me:{KEY}@{listed.address}", "api_key": KEY}, {"url": f"{KEY} x"}]
    router = await stub({"/workers": {"workers": entries}, "/metrics": (500, KEY)})
    (tmp_path / "key").write_text(f"{KEY}-file")
    config = {
        "router": f"http://me:{KEY}@{router.address}",
        "router_metrics": router.address,
        "worker": [
            f"http://me:{KEY}@{by_url.address}/metrics?key={KEY}",
            {"url": by_file.address, "api_key_file": "key"},
            {"url": by_env.address, "api_key_env": "KEY"},
            f"http://me:{KEY}@{broken.address}",
            f"http://me:{KEY}@127.0.0.1:{free_port()}",
        ],
    }
    (tmp_path / "config.yml").write_text(json.dumps(config))
    flags, env = ("--config.file", tmp_path / "config.yml"), {"KEY": f"{KEY}-env"}

    def watch():
        with exporter(tmp_path, *flags, "--log.level", "debug", env=env) as watching:
            until(lambda: watching.output().sum("worker_info", version="1.0.1") == 4)
            return everything_told(watching, *flags, env=env)

    pages, printed = await asyncio.to_thread(watch)
    assert all("s3://bucket/big" in text for text in pages)
    assert [text for text in pages + printed if KEY in text or LOGIN in text] == []
    sent = [{h.get("Authorization") for _, h in s.headers} for s in (by_url, by_file, by_env)]
    assert sent == [{f"Basic {LOGIN}"}, {f"Bearer {KEY}-file"}, {f"Bearer {KEY}-env"}]


def test_nor_does_one_on_a_servers_command_line(launch, tmp_path):
    model = f"https://{KEY}@hub.example/big"
    server = launch("loading", "--api-key", KEY, f"--admin-api-key={KEY}", "--model-path", model)
    with exporter(tmp_path, "--log.level", "debug") as watching:
        assert watching.worker(server.address)["model"] == "https://hub.example/big"
        pages, printed = everything_told(watching)
    stacks = command("stacks", server.address)
    assert [text for text in (*pages, *printed, stacks.stdout, stacks.stderr) if KEY in text] == []


@pytest.mark.parametrize(
    "words",
    [
        f"--worker http://me:{KEY}@gpu:port",
        f"--worker http://{KEY}:12/34@gpu",
        f"--worker http://{KEY}:12#34@gpu",
        f"--api-key {KEY}",
        f"--api-key-env {KEY}",
        f"--api-key-file sk-{KEY}",
        f"--api-key-file sk/{KEY}{'x' * 300}",
        f"--notify.url-file {KEY}",
        f"status --username me --password-file {KEY}",
        f"status --bearer-token-file {KEY}",
        f"--share-api-key {KEY}",
        f"--notify.url-file json://gpu/{KEY}",
        f"wait --api-key {KEY}",
        f"status ftp://me:{KEY}@gpu",
        f"stacks ftp://me:{KEY}@gpu",
    ],
)
def test_nor_does_one_in_a_flag_that_is_refused(words):
    done = command(*words.split())
    assert done.returncode == 2
    assert KEY not in done.stdout + done.stderr


async def test_a_name_from_outside_steers_no_terminal_and_no_page(stub, tmp_path):
    name = "[blink]<b>\x1b]0;title\x07\x9b2J\u202e"
    routes = {"/metrics": Server(model=name), "/v1/loads": loads() | {"version": name}}
    flags = ("--worker", (await stub(routes)).address)

    def watch():
        with exporter(tmp_path, *flags) as watching:
            return everything_told(watching, *flags)

    (page, *_), printed = await asyncio.to_thread(watch)
    assert r"[blink]<b>\x1b]0;title\x07\x9b2J\u202e" in printed[0]
    assert json.loads(printed[1])["workers"][0]["model"] == name
    assert all(line.isprintable() for text in printed for line in text.split("\n"))
    assert "[blink]&lt;b&gt;" in page


async def test_proxy_variables_capture_no_poll(stub, tmp_path):
    proxy, worker = await stub(), await stub({"/metrics": Server()})
    names = ("HTTP_PROXY", "http_proxy", "HTTPS_PROXY", "ALL_PROXY")
    env = dict.fromkeys(names, f"http://{proxy.address}") | {"NO_PROXY": "", "no_proxy": ""}

    def watch():
        with exporter(tmp_path, "--worker", worker.address, env=env) as watching:
            until(lambda: watching.output().sum("worker_up") == 1)
            return command("status", watching.address, env=os.environ | env).stdout

    assert worker.address in await asyncio.to_thread(watch)
    assert not proxy.calls
