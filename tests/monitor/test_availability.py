"""Can clients be served? Against real clients first, and then made-up routers."""

import pytest

from exporter.health.waiting import Waiting, WaitResult
from exporter.model import Host, Server
from tests.support.captures import Replay, play
from tests.support.stub import HANG
from tests.support.workers import Worker

TWO_POLLS = 4


async def closed_times(rig, name, first):
    async with Replay(name) as replay:
        recorded, closed = replay.capture, {}
        async for t, watching in play(rig, replay, recorded.phases[first], recorded.phases["end"]):
            (seen,) = watching.status.availability
            if seen.level == "unavailable":
                closed[t] = seen.reason
    return recorded, closed, watching


async def test_a_killed_router_is_unavailable_for_as_long_as_its_clients_failed(rig):
    recorded, closed, watching = await closed_times(rig, "1.0.1-pd-router-killed", "load")
    failed = [each["start"] + each["e2e"] for each in recorded.requests if each["error"]]
    served = (each["start"] for each in recorded.requests if not each["error"])
    began, ended = min(failed), min(start for start in served if start > max(failed))
    assert min(closed) == pytest.approx(began, abs=TWO_POLLS)
    assert max(closed) + 2 == pytest.approx(ended, abs=TWO_POLLS)
    seconds = watching.output().sum("unavailable_seconds_total")
    assert seconds == 2 * len(closed) == pytest.approx(ended - began, abs=2 * TWO_POLLS)
    told = [(e.kind, e.after) for e in watching.monitor.events() if e.severity != "routine"]
    assert told == [
        *(("router", "down"), ("availability", "unavailable")),
        *(("router", "starting"), ("router", "serving"), ("availability", "available")),
    ]


async def test_a_killed_decode_worker_counts_until_the_router_trusts_it_again(rig):
    recorded, closed, _ = await closed_times(rig, "1.0.1-pd", "sigcont")
    assert min(closed) == pytest.approx(recorded.phases["decode_killed"], abs=TWO_POLLS)
    assert max(closed) + 2 == pytest.approx(recorded.phases["load_after_restart"], abs=TWO_POLLS)
    assert len(closed) == round((max(closed) - min(closed)) / 2) + 1
    assert "is down" in closed[min(closed)]


@pytest.fixture
async def routed(rig, stub):
    async def make(*roles):
        workers = [Worker(role) for role in roles]
        for worker, role in zip(workers, roles, strict=True):
            worker.stub = await stub(worker.routes)
            kind = "regular" if role == "unified" else role
            worker.entry = {"url": worker.stub.address, "worker_type": kind, "is_healthy": True}
        listing = {"workers": [worker.entry for worker in workers]}
        router = await stub({"/workers": listing, "/metrics": "", "/readiness": ""})
        watching = rig("--router", router.address, "--router-metrics", router.address)
        await watching.poll()
        return watching, router, workers

    return make


async def verdict(watching, polls=1):
    for _ in range(polls):
        out = await watching.poll()
    (level,) = (each.level for each in watching.status.availability)
    expected = {"available": (1, 0), "degraded": (1, 1), "unavailable": (0, 0)}
    shown = tuple(out.sum(name, kind="router") for name in ("available", "degraded"))
    assert shown == expected.get(level, (None, None))
    return level, *out.by("reason", "unavailable_reason_info", kind="router")


def waits(watching):
    return Waiting(0, expects_router=True).outcome(watching.status, 0, maybe_hidden=False)


async def test_some_workers_lost_is_degraded_and_a_role_lost_is_unavailable(routed):
    watching, _, (_, first, second) = await routed("prefill", "decode", "decode")
    assert await verdict(watching) == ("available",)
    await first.stub.stop()
    assert await verdict(watching) == ("degraded",)
    second.frozen_for = 100
    assert await verdict(watching, 13) == ("unavailable", "no decode worker")
    assert f"{second.stub.address} is hung" in watching.status.availability[0].reason


async def test_a_silent_worker_is_not_called_healthy(routed):
    watching, _, (_, decode) = await routed("prefill", "decode")
    decode.frozen_for = 30
    assert await verdict(watching, 5) == ("degraded",)
    assert watching.status.availability[0].reason.endswith(
        f"has 2 workers, but {decode.stub.address} is silent"
    )


async def test_a_live_worker_that_the_router_does_not_trust_serves_nobody(routed):
    watching, router, (worker,) = await routed("unified")
    assert waits(watching) is WaitResult.SERVING
    worker.entry["is_healthy"] = False
    asked = router.calls["/readiness"]
    assert await verdict(watching) == ("unavailable", "no worker")
    assert watching.output().sum("available", kind="worker") == 1
    assert waits(watching) is None
    assert router.calls["/readiness"] == asked  # each 503 would count among its errors


async def test_wait_does_not_end_while_the_router_lists_nobody(routed):
    watching, router, _ = await routed("unified")
    router.routes["/workers"] = {"workers": []}
    assert await verdict(watching) == ("unavailable", "no worker")
    assert (watching.worker().state, waits(watching)) == ("idle", None)


@pytest.mark.parametrize(
    ("listing", "readiness", "expected"),
    [
        (None, 503, ("unavailable", "router not ready")),
        (None, 404, ("available",)),
        (401, "", ("available",)),
        (401, 503, ("unavailable", "router not ready")),
        (401, 404, ("available",)),
    ],
)
async def test_readiness_and_the_last_list_speak_while_the_list_cannot_be_read(
    routed, listing, readiness, expected
):
    watching, router, _ = await routed("unified")
    router.routes |= {"/readiness": readiness} | ({"/workers": listing} if listing else {})
    assert await verdict(watching) == expected


async def test_an_open_breaker_counts_only_while_requests_are_refused(routed):
    watching, router, (worker,) = await routed("unified")
    for requests, expected in ((0, "available"), (5, "unavailable"), *[(5, None)] * 3):
        router.routes["/metrics"] = (
            f'smg_worker_cb_state{{worker="{worker.stub.address}"}} 1\n'
            f"smg_router_requests_total {requests}\n"
            f'smg_http_responses_total{{status_code="503"}} {requests}\n'
        )
        level, *_ = await verdict(watching)
        assert expected in (level, None)
    assert level == "available"


async def test_a_stalled_worker_cannot_serve(routed):
    watching, _, (_, first, second) = await routed("prefill", "decode", "decode")
    first.queues = {"prealloc": 2}
    assert await verdict(watching, 14) == ("degraded",)
    second.queues = {"prealloc": 2}
    assert await verdict(watching, 14) == ("unavailable", "no decode worker")


async def test_a_stalled_role_may_be_waiting_for_a_worker_that_is_not_watched(rig, stub):
    decode = Worker("decode")
    decode.queues, watched, other = {"prealloc": 2}, await stub(decode.routes), await stub()
    roles = {watched.address: "decode", other.address: "prefill"}
    listed = [{"url": url, "worker_type": role, "is_healthy": True} for url, role in roles.items()]
    api = await stub({"/workers": {"workers": listed}, "/readiness": ""})
    ports = tuple(("127.0.0.1", each.port) for each in (api, await stub({"/metrics": ""})))
    found = Server(2, 0, (2, 0), False, "127.0.0.1", watched.port, tree=None)
    watching = rig()
    watching.host = Host((Server(1, 0, (1, 0), True, "", None, ports), found))
    assert await verdict(watching, 60) == ("degraded",)
    assert watching.worker().state == "stalled"


async def test_without_a_router_one_open_worker_is_enough(deploy):
    workers = Worker("unified"), Worker("unified")
    watching = await deploy(*workers)
    for worker, level in zip(workers, ("degraded", "unavailable"), strict=True):
        await worker.stub.stop()
        await watching.poll()
        assert watching.status.availability[0].level == level


@pytest.mark.parametrize(("mended", "seconds"), [(True, 0), (False, 600)])
async def test_a_gap_in_our_polls_counts_only_with_no_service_on_both_sides(
    routed, mended, seconds
):
    watching, _, (worker,) = await routed("unified")
    worker.entry["is_healthy"] = False
    await watching.poll()
    worker.entry["is_healthy"] = mended
    out = await watching.poll(600)
    assert out.sum("unavailable_seconds_total", kind="router") == seconds


async def test_a_router_that_accepts_and_never_answers_ends_as_hung(rig, stub):
    router = await stub({"/workers": HANG, "/metrics": ""})
    flags = ("--router", router.address, "--router-metrics", router.address)
    watching = rig(*flags, "--poll.interval", "0.5", "--state.hung-after", "20")
    for state in ("silent", "hung"):
        out = await watching.poll(30)
        assert (out.sum("router_state", state=state), out.sum("available")) == (1, 0)


async def test_a_found_router_stays_listed_for_as_long_as_split_workers_need_it(rig, stub):
    worker = await stub(Worker("decode").routes)
    api, metrics = await stub({"/workers": {"workers": []}}), await stub({"/metrics": ""})
    ports = tuple(("127.0.0.1", each.port) for each in (api, metrics))
    decode = Server(2, 0, (2, 0), False, "127.0.0.1", worker.port, tree=None)
    watching = rig()
    watching.host = Host((Server(1, 0, (1, 0), True, "", None, ports), decode))
    await watching.poll()
    await api.stop()
    watching.host = Host((decode,))
    for _ in range(3):
        out = await watching.poll(600)
    assert (out.sum("router_state", state="down"), out.sum("available")) == (1, 0)
    watching.host = Host()
    for _ in range(2):
        out = await watching.poll(600)
    assert out.sum("router_state") is None


@pytest.mark.parametrize(
    ("routes", "level"),
    [
        (lambda urls: {"/list_workers": {"urls": urls}}, "unavailable"),
        (lambda urls: {"/workers": 401, "/readiness": ""}, "unknown"),
    ],
    ids=["it gives no roles", "it has never given its list"],
)
async def test_a_router_that_says_little_does_not_hide_a_dead_role(rig, stub, routes, level):
    prefill, decode = [await stub(Worker(role).routes) for role in ("prefill", "decode")]
    router = await stub(routes([prefill.address, decode.address]))
    watching = rig(
        "--router",
        router.address,
        "--prefill",
        prefill.address,
        "--decode",
        decode.address,
        "--router-metrics",
        router.address,
    )
    assert await verdict(watching) == ("available",)
    await decode.stop()
    assert (await verdict(watching))[0] == level


async def test_wait_ends_when_a_router_that_answered_dies(routed):
    watching, router, (worker,) = await routed("unified")
    waiting, worker.entry["is_healthy"] = Waiting(0, expects_router=True), False
    await watching.poll()
    assert waiting.outcome(watching.status, 5, maybe_hidden=False) is None
    await router.stop()
    await watching.poll()
    assert waiting.outcome(watching.status, 10, maybe_hidden=False) is WaitResult.DOWN
