import json

import pytest

from exporter.config.address import parse_address
from exporter.counting.router import RouterTraffic
from exporter.model import Series
from exporter.signals.router import REFUSALS
from exporter.sources.router import listed_address
from tests.support.pages import Server
from tests.support.programs import free_port


def listing(*urls, **fields):
    entries = [{"url": url, "worker_type": "regular", "is_healthy": True} | fields for url in urls]
    return {"workers": entries}


@pytest.fixture
async def router(stub):
    served = await stub({"/workers": listing(), "/metrics": ""})
    served.flags = ("--router", served.address, "--router-metrics", served.address)
    return served


async def test_the_list_is_followed_and_a_flap_keeps_totals(rig, stub, router):
    server = Server()
    first, second = await stub({"/metrics": server}), await stub({"/metrics": Server()})
    router.routes["/workers"] = listing(f"http://{first.address}")
    watching = rig(*router.flags)
    assert (await watching.poll()).by("worker", "worker_up") == {first.address: 1}
    server.add("num_requests_total", 5)
    router.routes["/workers"] = listing(f"http://{second.address}")
    assert (await watching.poll()).sum("worker_up") == 2
    for _ in range(2):
        out = await watching.poll()
    assert out.by("worker", "worker_up") == {second.address: 1}
    router.routes["/workers"] = listing(f"http://{first.address}")
    assert (await watching.poll()).sum("requests_finished_total", worker=first.address) == 5


async def test_a_list_that_is_empty_for_a_moment_drops_nobody(rig, stub, router, caplog):
    full = listing(f"http://{(await stub({'/metrics': Server()})).address}")
    watching, seen = rig(*router.flags), []
    for answer in (full, listing(), listing(), full, listing()):
        router.routes["/workers"] = answer
        out = await watching.poll()
        seen.append((out.sum("worker_up"), out.sum("router_listed_workers")))
    assert seen == [(1, 1), (1, 0), (1, 0), (1, 1), (1, 0)]
    assert caplog.messages == [f"router {router.address}: it lists no worker"]


async def test_workers_stay_watched_while_the_router_is_down(rig, stub, router):
    worker = await stub({"/metrics": Server()})
    router.routes["/workers"] = listing(f"http://{worker.address}")
    watching = rig(*router.flags)
    await watching.poll()
    await router.stop()
    for _ in range(5):
        out = await watching.poll()
    assert (out.sum("worker_up"), out.sum("router_up")) == (1, 0)
    assert out.sum("router_worker_healthy") is None


async def test_ranks_and_other_names_of_a_server_are_one_worker(rig, stub, router):
    worker = await stub({"/metrics": Server()})
    urls = [f"http://{worker.address}@{rank}" for rank in range(3)]
    router.routes["/workers"] = listing(*urls)
    router.routes["/workers"]["workers"][1]["is_healthy"] = False
    states = zip([*urls, "http://gone:1"], (0, 1, 2, -1), strict=True)
    router.routes["/metrics"] = "".join(
        f'smg_worker_cb_state{{worker="{u}"}} {s}\n' for u, s in states
    )
    out = await rig(*router.flags, "--worker", f"localhost:{worker.port}/v1").poll()
    assert out.by("worker", "worker_up") == {worker.address: 1}
    assert worker.calls["/metrics"] == 1
    assert out.by("worker", "router_worker_healthy") == {worker.address: 0}
    assert out.by("worker", "router_worker_breaker_state") == {worker.address: 1}


async def test_workers_that_cannot_be_scraped_are_listed_with_the_reason(rig, stub, router):
    grpc, closed = await stub(), f"127.0.0.1:{free_port()}"
    router.routes["/workers"] = listing(f"grpc://{grpc.address}", f"http://{closed}", "ipc:///x")
    watching = rig(*router.flags)
    out = await watching.poll()
    reasons = {s.labels["worker"]: s.labels["reason"] for s in out.samples("worker_problem")}
    assert reasons == {grpc.address: "grpc", closed: "refused"}
    assert not grpc.calls
    assert "1 URL in its list cannot be used" in watching.status.routers[0].reason


OLD = """sgl_router_pd_requests_total{{route="/generate"}} {0}
sgl_router_http_responses_total{{status_code="502"}} {1}
sgl_router_retries_total{{route="/generate"}} {1}
sgl_router_worker_health{{worker="http://w:1"}} 1
"""
NEW = """smg_router_requests_total{{endpoint="chat",model="any"}} {0}
smg_http_responses_total{{path="/v1/chat/completions",status_code="502"}} {1}
smg_http_responses_total{{path="/readiness",status_code="503"}} {0}
smg_worker_retries_total{{worker_type="prefill"}} {1}
smg_worker_retries_total{{worker_type="decode"}} {1}
smg_worker_health{{worker="http://w:1"}} 1
"""


@pytest.mark.parametrize("page", [OLD, NEW], ids=["sglang-router 0.2", "smg"])
async def test_every_router_gives_the_same_series_through_a_restart(rig, router, page):
    router.routes["/workers"] = 401
    watching = rig(*router.flags)
    for counts in ((100, 10), (130, 12), (5, 1)):
        router.routes["/metrics"] = page.format(*counts)
        out = await watching.poll()
    assert out.sum("router_requests_total") == 35
    assert out.by("code", "router_responses_total") == {"200": 0, "500": 0, "502": 3, "503": 0}
    assert out.sum("router_retries_total") == 3
    assert out.by("worker", "router_worker_healthy") == {"w:1": 1}
    assert out.by("endpoint", "router_up") == {"workers": 0, "metrics": 1}


@pytest.mark.parametrize(("share", "sent"), [("false", None), ("true", "Bearer hunter2")])
async def test_the_key_goes_to_listed_workers_only_when_shared(
    rig, stub, router, monkeypatch, share, sent
):
    monkeypatch.setenv("KEY", "hunter2")
    worker = await stub({"/metrics": Server()})
    router.routes["/workers"] = listing(f"http://{worker.address}")
    await rig(*router.flags, "--api-key-env", "KEY", "--share-api-key", share).poll()
    assert {headers.get("Authorization") for _, headers in worker.headers} == {sent}
    by_path = {path: headers.get("Authorization") for path, headers in router.headers}
    assert by_path == {
        "/workers": "Bearer hunter2",
        "/readiness": "Bearer hunter2",
        "/metrics": None,
    }


def test_a_remote_routers_loopback_is_its_own_host():
    address = listed_address("http://127.0.0.1:30001", parse_address("gpu-7.example:30000"))
    assert (address.name, address.host) == ("gpu-7.example:30001", "gpu-7.example")


async def test_a_worker_that_moves_to_another_router_changes_deployment(rig, stub, tmp_path):
    worker = await stub({"/metrics": Server()})
    full, empty = listing(f"http://{worker.address}"), listing()
    chat, code = await stub({"/workers": full}), await stub({"/workers": empty})
    entries = [
        {"name": name, "router": r.address, "router_metrics": r.address}
        for name, r in (("chat", chat), ("code", code))
    ]
    (tmp_path / "config.yml").write_text(json.dumps({"deployments": entries}))
    watching = rig("--config.file", tmp_path / "config.yml")
    await watching.poll()
    chat.routes["/workers"], code.routes["/workers"] = empty, full
    for _ in range(4):
        out = await watching.poll()
    assert out.by("deployment", "worker_up") == {"code": 1}


def test_a_routers_refusals_are_its_503s_that_answered_clients():
    traffic = RouterTraffic()
    asked = Series.of("smg_router_requests_total", {})
    answered = Series.of("smg_http_responses_total", {"status_code": "503"})
    counted = []
    # Probes alone; then 10 requests, of which 4 are refused at once and 3 just after the poll.
    for now, (requests, refusals) in enumerate([(0, 0), (0, 5), (10, 9), (10, 12), (10, 17)]):
        traffic.take_page({asked: float(requests), answered: float(refusals)}, now)
        counted.append(traffic.totals[REFUSALS, ()])
    assert counted == [0, 0, 4, 7, 7]
