"""A port that answers does not make a worker well."""

from dataclasses import replace

import pytest

from exporter.model import Host
from tests.support import pages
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
