"""A wait that is deliberate, or in which somebody else makes the progress, is not a hang."""

from dataclasses import replace

import pytest

from exporter.model import Holder, Host, Io, Scheduler, Setup
from tests.support.captures import Replay, play
from tests.support.workers import TREE, Worker, call, first, server, states

MIB = 2**20


async def minutes(watching, waiter, count, others):
    """`others` gives the other servers after so many seconds of progress."""
    seen = []
    for step in range(count * 3):
        watching.host = Host(tuple(others(step * 20)))
        await watching.poll(20)
        seen.append(watching.worker(f"127.0.0.1:{waiter.port}"))
    return seen


def node(rank, **fields):
    setup = Setup(nodes=2)
    return server(1 + rank, setup=setup, node=rank, follower=rank > 0, rendezvous=5, **fields)


@pytest.mark.parametrize("named", [False, True], ids=["found", "only the waiter is named"])
@pytest.mark.parametrize(
    ("pair", "moved", "words"),
    [
        ((node(0), node(1)), "read", "waiting for node 1, which is reading weights"),
        ((server(1, weights=7), server(2, weights=7)), "written", "PID 2, which is writing files"),
    ],
)
async def test_a_start_waits_for_a_neighbour_until_that_one_stops(rig, named, pair, moved, words):
    waiter, other = pair
    watching = rig(*(["--worker", f"127.0.0.1:{waiter.port}"] if named else []))

    def at(seconds):
        io = Io(0, 0, 0)._replace(**{moved: 8 * MIB * min(seconds, 1200)})
        return waiter, replace(other, tree=replace(TREE, io=io))

    seen = await minutes(watching, waiter, 27, at)
    assert words in seen[59].reason
    assert [each.state for each in seen].index("hung") == 3 * (20 + 5)


async def test_another_models_download_excuses_nobody(rig):
    waiter, other = server(1, weights=7), server(2, weights=8)

    def at(seconds):
        return waiter, replace(other, tree=replace(TREE, io=Io(0, 8 * MIB * seconds, 0)))

    assert (await minutes(rig(), waiter, 6, at))[-1].state == "hung"


async def test_a_start_waits_for_any_process_that_downloads_under_its_lock(rig):
    waiter = server(1)

    def at(seconds):
        return [replace(waiter, holders=(Holder(77, 8 * MIB * min(seconds, 600)),))]

    seen = await minutes(rig(), waiter, 16, at)
    assert "process 77" in seen[29].reason
    assert [each.state for each in seen].index("hung") == 3 * (10 + 5)


async def test_a_node_whose_peer_is_on_another_host_gets_longer_and_says_why(rig):
    waiter = node(0)
    seen = await minutes(rig(), waiter, 31, lambda _: [waiter])
    assert "slower node" in seen[30].reason
    assert [each.state for each in seen].index("hung") == 3 * 30


@pytest.mark.parametrize(
    ("helper", "grows", "words"),
    [
        ("cicc", "helper_cpu_seconds", "compiling a kernel (cicc)"),
        ("", "scheduler_read", "reading weights"),
        ("python", "helper_cpu_seconds", None),
        ("", "resident", None),
    ],
)
async def test_a_silent_loop_is_not_hung_while_it_compiles_or_loads(deploy, helper, grows, words):
    worker = Worker("unified")
    watching = await deploy(worker)

    def works(elapsed):
        worker.frozen_for = elapsed
        amount = min(elapsed, 300) * (1 if helper else 100 * MIB)
        tree = replace(TREE, helpers=(helper,), **{grows: amount})
        watching.host = Host((server(1, worker.stub.port, tree),))

    seen = await states(watching, worker, 200, works)
    assert words is None or words in watching.worker().reason
    assert watching.status.availability[0].level == "unavailable"  # whatever its excuse
    seen |= {
        200 + t: s
        for t, s in (await states(watching, worker, 200, lambda t: works(200 + t))).items()
    }
    assert first(seen, "hung") == (360 if words else 60)


async def test_a_real_pause_is_paused_and_never_stalled(rig):
    async with Replay("1.0.1-unified-mixed-pause") as replay:
        phases = replay.capture.phases
        flags = [*replay.flags, "--state.stalled-after=10", "--state.hung-after=10"]
        polls = play(rig, replay, phases["before_pause"], phases["end"], flags)
        seen = {t: (w.worker().state, w.status.availability[0].level) async for t, w in polls}
    during = {seen[t] for t in seen if phases["paused"] + 4 < t < phases["continued"]}
    assert during == {("paused", "unavailable")}
    assert {state for state, _ in seen.values()} == {"idle", "serving", "paused"}
    assert seen[phases["end"]][1] == "available"


@pytest.mark.parametrize("path", ["/pause_generation", "/update_weights_from_distributed"])
async def test_a_weight_update_that_never_ends_is_hung_late(deploy, path):
    worker = Worker("unified")
    watching = await deploy(worker)
    call(worker, path, answered="pause" in path)
    seen = await states(watching, worker, 400, lambda t: setattr(worker, "frozen_for", t))
    assert (seen[300], first(seen, "hung")) == ("paused", 360)


async def test_a_pause_does_not_excuse_a_scheduler_that_a_signal_has_stopped(deploy):
    worker = Worker("unified")
    watching = await deploy(worker)
    call(worker, "/pause_generation")
    stopped = replace(TREE, schedulers=(Scheduler(9, "TP0", 0, True),))
    watching.host = Host((server(1, worker.stub.port, stopped),))
    seen = await states(watching, worker, 70, lambda t: setattr(worker, "frozen_for", t))
    assert first(seen, "hung") == 60


async def test_a_frozen_loop_that_fails_its_health_probes_is_not_taken_for_paused(deploy):
    worker = Worker("unified")
    worker.queues = {"running": 3}
    worker.routes["/ready"] = lambda _: 503 if worker.frozen_for >= 20 else ""
    watching = await deploy(worker)
    await watching.poll()
    seen = await states(watching, worker, 70, lambda t: setattr(worker, "frozen_for", t))
    assert (first(seen, "paused"), first(seen, "silent"), first(seen, "hung")) == (None, 15, 60)


async def test_nor_is_one_that_had_frozen_before_the_first_look(deploy):
    worker = Worker("unified")
    worker.queues, worker.frozen_for = {"running": 3}, 20
    worker.routes["/ready"] = lambda _: 503 if worker.frozen_for >= 50 else ""
    watching = await deploy(worker)
    seen = await states(watching, worker, 70, lambda t: setattr(worker, "frozen_for", 20 + t))
    assert (first(seen, "paused"), seen[70]) == (None, "hung")


async def test_a_stall_that_fails_its_health_probes_ends_as_stalled(deploy):
    worker = Worker("unified")
    worker.queues, worker.routes["/ready"] = {"waiting": 3}, 503
    seen = await states(await deploy(worker), worker, 400)
    assert (seen[100], first(seen, "stalled")) == ("paused", 360)


async def test_a_role_is_not_stalled_while_the_other_is_paused_or_full(deploy):
    prefill, decode = Worker("prefill"), Worker("decode")
    prefill.queues, decode.queues = {"bootstrap": 4}, {"running": 16, "prealloc": 4}
    watching = await deploy(prefill, decode)
    seen = await states(watching, prefill, 120, lambda _: decode.page.tokens("decode", 900))
    call(decode, "/pause_generation")
    seen |= {120 + t: state for t, state in (await states(watching, prefill, 120)).items()}
    assert set(seen.values()) == {"serving"}
    assert "is paused" in watching.worker(prefill.stub.address).reason
    call(decode, "/continue_generation")
    assert first(await states(watching, prefill, 70), "stalled")
