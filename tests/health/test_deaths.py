"""A port that answers does not make a worker well."""

import time
from dataclasses import replace

import pytest

from exporter.model import Host
from tests.support import pages
from tests.support.stub import HANG
from tests.support.workers import TREE, Worker, server

WHOLE = replace(TREE, parts=("detokenizer",))


@pytest.mark.parametrize(
    ("tree", "words"),
    [
        (None, "leftover processes hold the port"),
        (replace(WHOLE, schedulers=()), "a scheduler ended"),
        (TREE, "a detokenizer ended"),
    ],
)
async def test_a_worker_with_a_dead_process_is_down(rig, stub, tree, words):
    served, watching = await stub(Worker("unified", "0.5.5").routes), rig()
    watching.host = Host((server(1, served.port, WHOLE),))
    await watching.poll()
    assert (await watching.poll()).state() == "idle"
    watching.host = Host((server(1, served.port, tree),) if tree else ())
    await watching.poll()
    assert not watching.worker().responsive  # or `wait` would end here
    out = await watching.poll()
    assert (out.state(), out.sum("available")) == ("down", 0)
    assert words in watching.worker().reason
    watching.host = Host((server(2, served.port, WHOLE),))
    await watching.poll()
    assert (await watching.poll()).state() == "idle"


async def test_one_bad_look_or_a_successor_that_we_cannot_see_is_no_death(rig, stub):
    served = await stub(Worker("unified").routes)
    watching, seen = rig("--worker", served.address), []
    for servers in ([server(1, served.port)], [], [server(1, served.port)]):
        watching.host = Host(tuple(servers))
        seen.append((await watching.poll()).state())
    watching.host = Host()
    await served.stop()
    await watching.poll()
    await served.start()
    seen += [(await watching.poll()).state() for _ in range(3)]
    assert set(seen) == {"idle"}


async def test_a_warm_up_that_is_frozen_out_of_sight_ends_as_hung(watch):
    watching = await watch(pages.Server(), routes={"/ready": 503})
    seen = [(await watching.poll(60)).state() for _ in range(31)]
    assert (set(seen[:29]), seen[29]) == ({"starting"}, "hung")


async def test_a_launcher_that_is_stopped_is_hung(rig, stub):
    served = await stub({"/metrics": HANG})
    watching = rig("--poll.interval", "0.5")
    watching.host = Host((server(1, served.port, replace(TREE, stopped=True)),))
    assert (await watching.poll()).state() == "hung"


async def test_a_new_process_counts_from_0_although_its_counts_are_higher(rig, stub):
    page = pages.Server()
    page.set("num_requests_total", 460)
    served, watching = await stub({"/metrics": page}), rig()
    watching.host = Host((server(1, served.port),))
    await watching.poll()
    page.set("num_requests_total", 740)
    watching.host = Host((replace(server(2, served.port), started=time.time() - 60),))
    await served.stop()
    await watching.poll(100)
    await served.start()
    assert (await watching.poll()).sum("requests_finished_total") == 740
