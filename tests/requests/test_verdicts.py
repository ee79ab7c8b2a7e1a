"""Availability follows what happens to requests, whatever the schedulers do."""

from dataclasses import replace

import pytest

from tests.support.front import Front, outcomes
from tests.support.workers import TREE, call, server


async def levels(it, seconds, each_poll):
    """When each level was first seen."""
    seen = {}
    for elapsed in range(5, seconds + 1, 5):
        each_poll()
        await it.poll()
        seen.setdefault(it.status.availability[0].level, elapsed)
    return seen


async def serving(whole, worker, **more):
    it = await whole(worker, **more)
    assert await levels(it, 60, lambda: worker.serve(10)) == {"available": 5}
    return it


def alive(it):
    return not it.status.workers[0].state.row.fails_alive


@pytest.mark.parametrize("status", [500, None])
async def test_when_every_call_fails_it_is_unavailable_until_one_is_served(whole, status):
    it = await serving(whole, worker := Front())
    assert (await levels(it, 60, lambda: worker.turn_down(10, status)))["unavailable"] <= 25
    (record,) = it.records
    assert record.title == f"requests failed in the front end (worker {worker.stub.address})"
    assert (record.has_files, it.kinds[0], alive(it)) == (True, "failure", True)
    recovery = await levels(it, 60, lambda: worker.serve(10))
    assert recovery == {"degraded": 5, "available": pytest.approx(30, abs=5)}


async def test_failing_transfers_are_charged_to_the_worker_that_sends(whole, routed):
    router = await routed(prefill := Front("prefill"), decode := Front("decode"))
    it = await whole(flags=router.flags)

    def fail():
        prefill.break_transfer(8), decode.break_transfer(8), router.call(8)

    await it.run(20)
    assert (await levels(it, 60, fail))["unavailable"] <= 25
    assert outcomes(it.rig) == {"failed": 96}
    assert it.records[0].title == f"requests failed in KV transfer (worker {prefill.stub.address})"


async def test_a_routers_limit_degrades_it_and_is_named(whole, routed):
    router = await routed(worker := Front())
    it = await whole(flags=router.flags)

    def overload():
        worker.serve(3), router.call(3), router.call(9, 429)

    await it.run(20)
    assert await levels(it, 120, overload) == {"available": 5, "degraded": 10}
    assert "router's limit" in it.status.availability[0].reason
    assert (it.status.limited_by, alive(it), len(it.records)) == ("router", True, 1)
    assert it.status.capacity[0].demand == pytest.approx(12 / 5, rel=0.05)


async def test_calls_that_never_reach_the_scheduler_are_a_stuck_front_end(whole):
    it = await serving(whole, worker := Front())
    assert await levels(it, 70, lambda: worker.arrive(20)) == {
        "available": 5,
        "degraded": 15,
        "unavailable": 60,
    }
    assert ("front end is stuck" in it.status.workers[0].reason, alive(it)) == (True, False)


@pytest.mark.parametrize(
    ("calls", "unreceived", "groups", "state"),
    [(5, 0, (0,), "idle"), (5, 5, (0,), "hung"), (40, 0, (0,), "hung"), (5, 0, (0, 1), "hung")],
    ids=["stalled uploads", "in the tokenizer", "before it", "not counted under DP"],
)
async def test_the_front_end_tells_whether_it_holds_calls(whole, calls, unreceived, groups, state):
    it = await serving(whole, worker := Front())
    worker.queues = {"num_unreceived_reqs": unreceived, "groups": groups}
    worker.arrive(calls)
    await it.run(120)
    assert (it.status.workers[0].state, alive(it)) == (state, state == "idle")


@pytest.mark.parametrize("load", ["open loop", "closed loop", "long streams"])
async def test_tokens_that_never_come_out_are_a_stuck_detokenizer(whole, load):
    it = await serving(whole, worker := Front())
    worker.arrive(4)
    worker.first_tokens(4)
    worker.tokens(100, delivered=False)
    worker.queues = {"running": 4 * (load != "closed loop")}

    def compute():
        worker.arrive(10 * (load == "open loop"))
        worker.tokens(500 * (load != "closed loop"), delivered=False)

    assert 60 <= (await levels(it, 80, compute))["unavailable"] <= 65
    assert ("detokenizer is stuck" in it.status.workers[0].reason, alive(it)) == (True, False)


async def test_a_stopped_detokenizer_is_named_in_the_evidence(whole):
    it = await serving(whole, worker := Front())
    tree = replace(TREE, detokenizers=((2**22 + 7, True),))
    it.host = replace(it.host, servers=(server(2**22 + 6, worker.stub.port, tree),))
    await it.run(10)
    worker.arrive(1)
    await it.run(70)
    assert "detokenizer is stopped by a signal" in it.records[0].verdict
    (processes,) = it.folder.glob("incidents/*/*/processes.txt")
    assert "the detokenizer (PID 4194311)" in processes.read_text()


def _long_answer(worker):
    worker.queues = {"running": 1}
    worker.tokens(200, delivered=False)


def _long_prefill(worker):
    worker.arrive(1)
    worker.queues = {"waiting": worker.queues.get("waiting", 0) + 1}
    worker.page.tokens("prefill_compute", 20_000)


def _slow_400s(worker):
    worker.arrive(5)
    worker.answer(5, 400)


def _rare_failures(worker):
    worker.serve(50)
    worker.turn_down(1, 500)


@pytest.mark.parametrize(
    ("still_open", "each_poll"),
    [
        (1, _long_answer),
        (1, _long_prefill),
        (0, lambda worker: worker.probe()),
        (1, lambda worker: worker.probe()),
        (5, _slow_400s),
        (0, lambda worker: worker.cancel(3, early=True)),
        (0, _rare_failures),
    ],
    ids=["unstreamed", "prefill", "night", "leak", "400s", "impatience", "rare failures"],
)
async def test_what_only_resembles_a_loss_raises_no_alarm(whole, still_open, each_poll):
    it = await serving(whole, worker := Front())
    worker.arrive(still_open)
    assert await levels(it, 400, lambda: each_poll(worker)) == {"available": 5}
    assert it.records == it.sent == []


async def test_a_worker_that_has_released_its_memory_is_paused_until_it_resumes(whole):
    it = await serving(whole, worker := Front())
    call(worker, "/release_memory_occupation")
    await it.run(400)
    await it.kill()
    await it.start().run(10)
    assert (it.status.workers[0].state, it.records) == ("paused", [])
    call(worker, "/resume_memory_occupation")
    await it.run(5)
    assert it.status.workers[0].state == "idle"


async def test_a_router_that_takes_calls_and_forwards_none_is_unavailable(whole, routed):
    router = await routed(worker := Front())
    it = await whole(flags=router.flags)
    await levels(it, 30, lambda: (worker.serve(10), router.call(10)))
    assert (await levels(it, 90, lambda: router.swallow(10)))["unavailable"] <= 60
    out = it.rig.output()
    assert out.by("place", "requests_lost_total")["router"] + out.sum("requests_open") == 180


async def test_rare_calls_that_all_fail_are_no_service(whole):
    it = await serving(whole, worker := Front())
    seen = []
    for _ in range(5):
        worker.turn_down(1, 500)
        seen.append(set(await levels(it, 90, lambda: None)))
    assert seen[3:] == [{"unavailable"}] * 2


async def test_an_idle_call_and_clients_that_hang_up_at_once_are_no_hang(whole):
    it = await serving(whole, worker := Front())
    worker.arrive(1)
    await levels(it, 30, lambda: worker.serve(2))
    worker.cancel(3, early=True)
    assert set(await levels(it, 200, lambda: None)) == {"available"}
    assert outcomes(it.rig)["cancelled"] == 3
