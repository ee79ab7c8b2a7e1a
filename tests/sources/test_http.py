"""A fault costs one worker, shows its reason, logs once and heals."""

import errno
import gc
import socket
import ssl
import tracemalloc

import pytest
from aiohttp import web

from tests.support.certificates import certificate
from tests.support.faults import bomb, resets, speaks_no_http, stops_midway, streams, trickles
from tests.support.pages import Server, loads
from tests.support.stub import HANG

FAULTS = {
    "404": (404, "not_found"),
    "401": (401, "unauthorized"),
    "503": (503, "http_error"),
    "html": ("<html>hello</html>\n", "no_metrics"),
    "empty": ("", "no_metrics"),
    "binary": (bytes(range(256)), "malformed"),
    "redirect": (lambda _: web.Response(status=302, headers={"Location": "/other"}), "redirect"),
    "stops midway": (stops_midway, "connection"),
    "too large unpacked": (bomb, "too_large"),
    "reset": (resets, "connection"),
    "not HTTP": (speaks_no_http, "malformed"),
    "trickles": (trickles, "timeout"),
    "endless": (streams(b"#" * 2**20, 0), "too_large"),
    "announced as too large": (streams(b"#", 0.05, **{"Content-Length": str(2**40)}), "too_large"),
    "no answer": (HANG, "timeout"),
}


@pytest.mark.parametrize("name", FAULTS)
async def test_a_fault_is_named_once_and_heals(rig, stub, caplog, name):
    route, reason = FAULTS[name]
    good, bad = await stub({"/metrics": Server()}), await stub({"/metrics": route})
    watching = rig("--worker", good.address, "--worker", bad.address, "--poll.interval", 1)
    await watching.poll()
    out = await watching.poll()
    assert out.by("worker", "worker_up") == {good.address: 1, bad.address: 0}
    assert out.by("reason", "worker_problem") == {reason: 1}
    assert out.by("reason", "worker_poll_errors_total") == {reason: 2}
    assert out.state(worker=bad.address) == "unreadable"
    assert len(caplog.records) == 1
    assert set(bad.calls) == {"/metrics"}
    bad.routes["/metrics"] = Server()
    assert (await watching.poll()).sum("worker_up") == 2


async def test_a_fault_that_comes_and_goes_is_named_once_and_so_is_its_end(watch, caplog):
    caplog.set_level("INFO", "sglang-exporter")
    watching, well = await watch(503), Server()
    for route in (*(401, well, 503, well) * 5, *[well] * 12, 503):
        watching.stub.routes["/metrics"] = route
        await watching.poll()
    levels = [record.levelname for record in caplog.records]
    assert levels == ["WARNING", "WARNING", "INFO", "WARNING"]


async def test_a_refused_page_is_let_go_without_a_collection(watch):
    watching = await watch(b"\n" * 2**22)
    gc.disable()
    tracemalloc.start()
    try:
        for _ in range(5):
            await watching.poll()
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
        gc.enable()
    assert watching.worker().problem == "too_large"
    assert held < 2 * 2**22


async def test_a_redirect_takes_the_key_nowhere(watch, stub, monkeypatch):
    monkeypatch.setenv("KEY", "hunter2")
    elsewhere = await stub({"/metrics": Server()})
    moved = {"Location": f"http://{elsewhere.address}/metrics"}
    watching = await watch(
        lambda _: web.Response(status=307, headers=moved), "--api-key-env", "KEY"
    )
    assert (watching.worker().problem, elsewhere.calls) == ("redirect", {})


async def test_our_own_lack_of_descriptors_does_not_make_a_worker_down(rig, stub, monkeypatch):
    def exhausted(*_, **__):
        raise OSError(errno.EMFILE, "Too many open files")

    watching = rig("--worker", (await stub({"/metrics": Server()})).address)
    with monkeypatch.context() as patch:
        patch.setattr(socket.socket, "__init__", exhausted)
        assert (await watching.poll()).state() == "unreadable"
    assert "out of descriptors" in watching.worker().reason
    assert (await watching.poll()).sum("worker_up") == 1


async def test_a_worker_without_metrics_is_told_to_enable_them(watch):
    assert "--enable-metrics" in (await watch(404)).worker().reason


async def test_nothing_that_generates_is_ever_called(watch):
    watching = await watch(
        Server(), routes={"/v1/loads": loads(), "/server_info": {}, "/ready": ""}
    )
    for _ in range(3):
        await watching.poll()
    assert watching.stub.calls == {"/metrics": 4, "/v1/loads": 4, "/server_info": 1, "/ready": 4}


async def test_a_private_ca_is_trusted_only_when_given(rig, stub, tmp_path):
    ca, _ = certificate(tmp_path, "ca")
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(*certificate(tmp_path, "worker", signer="ca"))
    url = f"https://{(await stub({'/metrics': Server()}, tls=tls)).address}"
    assert (await rig("--worker", url).poll()).by("reason", "worker_problem") == {"tls": 1}
    assert (await rig("--worker", url, "--ca-file", ca).poll()).sum("worker_up") == 1
