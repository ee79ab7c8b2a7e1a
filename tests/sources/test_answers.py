"""JSON of the wrong shape costs the field concerned, and no more."""

import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from exporter.sources.answers import MAX_VALUES
from exporter.sources.router import MAX_WORKERS
from exporter.sources.worker import MAX_GROUPS
from tests.support.pages import Server, loads

INFO = {"version": "0.5.5", "disaggregation_mode": "decode", "tp_size": 8, "dp_size": 2}


@pytest.mark.parametrize(
    "answer", [[], {"loads": 3}, {"loads": []}, {"loads": [{"queues": 1}]}, "{", 500]
)
async def test_loads_of_the_wrong_shape_leave_the_pages_gauges(watch, answer):
    server = Server()
    server.set("num_running_reqs", 3, **server.rank())
    watching = await watch(server, routes={"/v1/loads": answer, "/server_info": answer})
    assert (await watching.poll()).sum("requests_running") == 3


async def test_one_bad_field_leaves_the_others(watch):
    answer = loads("decode", running=4, waiting=True, timestamp=10**400)
    routes = {
        "/v1/loads": answer | {"timestamp": "noon", "version": 5, "process_start_time": []},
        "/server_info": INFO | {"dp_size": "two", "served_model_name": {}},
    }
    out = await (await watch(Server(version="0.5.5"), routes=routes)).poll()
    (info,) = out.samples("worker_info")
    assert [info.labels[k] for k in ("role", "version", "parallelism")] == [
        "decode",
        "0.5.5",
        "tp=8",
    ]
    assert (out.sum("requests_running"), out.sum("requests_queued", queue="waiting")) == (4, None)


async def test_a_useless_server_info_is_named_once_and_asked_again_a_minute_later(watch, caplog):
    watching = await watch(Server("decode"), routes={"/server_info": "<html>"})
    watching.stub.routes["/server_info"] = INFO
    versions = [(await watching.poll()).by("version", "worker_info") for _ in range(12)]
    assert versions == [{None: 1}] * 11 + [{"0.5.5": 1}]
    assert caplog.messages == [f"{watching.stub.address}: /server_info is not the JSON expected"]


async def test_a_bad_entry_of_a_router_costs_only_itself(rig, stub):
    worker = await stub({"/metrics": Server()})
    odd = {"url": worker.address, "worker_type": {"Prefill": 1}, "is_healthy": "yes"}
    router = await stub({"/workers": {"workers": [None, {"url": 5}, odd, {}]}})
    watching = rig("--router", router.address, "--router-metrics", router.address)
    out = await watching.poll()
    assert (out.sum("worker_up"), out.sum("router_worker_healthy")) == (1, None)
    assert "3 URLs in its list cannot be used" in watching.status.routers[0].reason


@pytest.mark.parametrize("of_workers", [True, False], ids=["workers", "values"])
async def test_a_list_past_the_limit_is_refused(rig, stub, of_workers):
    distinct = [{"url": f"127.0.0.1:1/{n}"} for n in range(MAX_WORKERS + 1)]
    router = await stub({"/workers": {"workers": distinct if of_workers else [{}] * MAX_VALUES}})
    out = await rig("--router", router.address, "--router-metrics", router.address).poll()
    assert out.by("reason", "router_poll_errors_total", endpoint="workers") == {"too_large": 1}


async def test_loads_past_the_limit_are_refused(watch):
    watching = await watch(Server(), routes={"/v1/loads": loads(groups=range(MAX_GROUPS + 1))})
    out = await watching.poll()
    assert out.by("reason", "worker_signal_missing", signal="heartbeat") == {"too_large": 1}


anything = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner),
    max_leaves=3,
)


def spoiled(value):
    """`value`, with any of its parts replaced by anything."""
    whole = st.just(value)
    if isinstance(value, dict):
        whole = st.fixed_dictionaries({key: spoiled(part) for key, part in value.items()})
    elif isinstance(value, list):
        whole = st.tuples(*map(spoiled, value))
    return st.sampled_from(range(6)).flatmap(lambda n: anything if n == 5 else whole)


@settings(max_examples=40, suppress_health_check=list(HealthCheck))
@given(answer=spoiled(loads(lag=0) | {"process_start_time": 1.0}), info=spoiled(INFO))
async def test_no_answer_costs_the_page(watch, caplog, answer, info):
    server = Server()
    routes = {"/v1/loads": json.dumps(answer), "/server_info": json.dumps(info)}
    watching = await watch(server, routes=routes)
    server.add("num_requests_total", 3)
    assert (await watching.poll()).sum("requests_finished_total") == 3
    assert "the exporter failed" not in caplog.text
