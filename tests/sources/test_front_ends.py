"""Servers that are not SGLang's usual HTTP server are watched, or named with what to do."""

import shlex

import pytest

from exporter.model import Host, Io, Scheduler, Server, Tree
from exporter.sources.launch import recognise
from exporter.sources.procfs import Procfs
from tests.support import pages

TREE = Tree(frozenset({7, 8}), (Scheduler(8, "TP0", 0, False),), 0, 0, Io(0, 0, 0), 0)


def running(line, **more):
    launch = recognise(shlex.split(line), lambda _: None)
    own = ("key", "model_path", "rendezvous", "ray")
    fields = {k: v for k, v in vars(launch).items() if k not in own}
    fields |= {"tree": TREE} | more
    return Host((Server(pid=7, started=0, identity=(7, 0), **fields),))


@pytest.mark.parametrize(
    "flags",
    ["--attn-dp-size 8", "--attention-data-parallel-size=8", "--dp 8 --enable-dp-attention"],
)
def test_both_spellings_of_dp_attention_show_its_groups(flags):
    (server,) = running(f"sglang serve m --tp 8 {flags}").servers
    assert server.setup.sizes == (("tp", "8"), ("dp", "8"), ("pp", "1"))
    assert server.setup.attention_tp == 1


@pytest.mark.parametrize("page", [404, ""])
@pytest.mark.parametrize(("node", "state"), [(1, "idle"), (0, "unreadable")])
async def test_only_a_follower_may_have_no_page(rig, stub, page, node, state):
    served, watching = await stub({"/metrics": page}), rig()
    watching.host = running(f"sglang serve m --nnodes 2 --node-rank {node} --port {served.port}")
    for _ in range(3):
        out = await watching.poll(200)
    assert watching.worker().state == state
    assert out.sum("generated_tokens_total") is None


async def test_dynamo_without_a_known_port_is_named_with_what_to_do(rig):
    watching = rig()
    watching.host = running("python -m dynamo.sglang --model-path m --port 1")
    await watching.poll()
    assert watching.worker().state == "unreadable"
    assert "DYN_SYSTEM_PORT" in watching.worker().reason


@pytest.mark.parametrize("named", [False, True])
async def test_dynamo_is_watched_on_its_system_port(rig, stub, named):
    page = pages.Server()
    served = await stub({"/metrics": page})
    watching = rig(*(["--worker", served.address] if named else []))
    where = {"listening": (("0.0.0.0", served.port),)} if named else {"port": served.port}
    watching.host = running("python -m dynamo.sglang --model-path m", **where)
    await watching.poll()
    page.add("generation_tokens_total", 50, dynamo_component="backend", worker_id="1")
    assert (await watching.poll()).sum("generated_tokens_total") == 50
    assert (watching.worker().pid, watching.worker().state) == (7, "serving")


def test_one_variable_is_read_from_an_environment(tmp_path):
    (tmp_path / "7").mkdir()
    (tmp_path / "7/environ").write_text("MY_DYN_SYSTEM_PORT=1\0DYN_SYSTEM_PORT=8081\0")
    assert Procfs(tmp_path).variable(7, "DYN_SYSTEM_PORT") == "8081"


async def test_an_encoder_is_noted_when_found_and_explained_when_named(rig, watch):
    watching = rig()
    watching.host = running("sglang serve m --encoder-only --port 1")
    await watching.poll()
    assert watching.status.workers == ()
    assert "encoder-only server at 127.0.0.1:1" in watching.status.notes[0]
    named = await watch('sglang:encoder_cache_size_mb{model_name="m"} 0\n')
    assert (named.worker().problem, named.worker().state) == ("encoder", "unreadable")


async def test_an_old_router_lists_its_workers_at_another_path(rig, stub):
    worker = await stub({"/metrics": pages.Server()})
    router = await stub({"/list_workers": {"urls": [f"http://{worker.address}"]}})
    watching = rig("--router", router.address, "--router-metrics", router.address)
    assert (await watching.poll()).by("worker", "worker_up") == {worker.address: 1}
