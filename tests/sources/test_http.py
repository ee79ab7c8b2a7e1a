"""A fault costs one worker, shows its reason, logs once and heals."""

import gzip
import ssl
import subprocess

import pytest
from aiohttp import web

from tests.support.pages import Server, loads
from tests.support.programs import need
from tests.support.stub import HANG


async def stops_midway(request):
    response = web.StreamResponse(headers={"Content-Length": "5000"})
    await response.prepare(request)
    await response.write(Server()().encode())
    request.transport.abort()
    return response


def bomb(_):
    return web.Response(
        body=gzip.compress(b"#" * 40 * 2**20, 1), headers={"Content-Encoding": "gzip"}
    )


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


async def test_a_worker_without_metrics_is_told_to_enable_them(watch):
    assert "--enable-metrics" in (await watch(404)).worker().reason


@pytest.mark.parametrize(
    "answer", [[], {"loads": 3}, {"loads": []}, {"loads": [{"queues": 1}]}, "{", 500]
)
async def test_loads_of_the_wrong_shape_leave_the_pages_gauges(watch, answer):
    server = Server()
    server.set("num_running_reqs", 3, **server.rank())
    watching = await watch(server, routes={"/v1/loads": answer, "/server_info": answer})
    assert (await watching.poll()).sum("requests_running") == 3


async def test_nothing_that_generates_is_ever_called(watch):
    watching = await watch(
        Server(), routes={"/v1/loads": loads(), "/server_info": {}, "/ready": ""}
    )
    for _ in range(3):
        await watching.poll()
    assert watching.stub.calls == {"/metrics": 4, "/v1/loads": 4, "/server_info": 1, "/ready": 1}


async def test_a_private_ca_is_trusted_only_when_given(rig, stub, tmp_path):
    making = (
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -keyout key "
    )
    making += "-out cert -addext subjectAltName=IP:127.0.0.1 "
    making += "-addext keyUsage=digitalSignature,keyCertSign"
    subprocess.run(
        [need("openssl"), *making.split()], cwd=tmp_path, check=True, capture_output=True
    )
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "cert", tmp_path / "key")
    url = f"https://{(await stub({'/metrics': Server()}, tls=tls)).address}"
    assert (await rig("--worker", url).poll()).by("reason", "worker_problem") == {"tls": 1}
    assert (await rig("--worker", url, "--ca-file", tmp_path / "cert").poll()).sum("worker_up") == 1
