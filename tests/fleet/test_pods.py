"""Servers in other network namespaces, and workers that are removed on purpose."""

import json
from dataclasses import replace

from exporter.health.incidents import group
from exporter.health.spans import from_events
from exporter.health.tidying import tidy
from exporter.model import Host
from exporter.sources.networks import pod_of
from exporter.sources.procfs import Procfs
from tests.support.pods import in_own_network, pod
from tests.support.programs import exporter, until
from tests.support.workers import Worker, server


def test_pods_are_found_named_polled_and_tied_to_their_leader(request, launch, tmp_path):
    if not in_own_network(request):
        return
    group = ("--host", "0.0.0.0", "--nnodes", 2, "--dist-init-addr", "big-0.big.default:20000")
    with (
        pod("big-0", 1) as first,
        pod("big-0-1", 2) as second,
        pod("lost", 3, routed=False) as unrouted,
        exporter(tmp_path, "--poll.interval", 0.2) as watching,
    ):

        def states():
            return {w["worker"]: (w["state"], w["leader"]) for w in watching.status()["workers"]}

        leader = launch("serving", *group, port=30000, wrapper=first)
        follower = launch("serving", *group, "--node-rank", 1, port=30000, wrapper=second)
        until(
            lambda: (
                states()
                == {"big-0:30000": ("idle", None), "big-0-1:30000": ("idle", "big-0:30000")}
            )
        )
        assert watching.worker("big-0:30000")["pid"] == leader.process.pid
        assert watching.output().by("worker", "worker_up") == {"big-0:30000": 1}
        assert watching.probe("ready", "10.77.1.2:30000") == 200

        follower.process.kill()
        until(lambda: "without its node big-0-1" in watching.status()["availability"][0]["reason"])
        launch("serving", "--host", "0.0.0.0", port=30000, wrapper=unrouted)
        launch("serving", port=30001, wrapper=second)  # on its own loopback
        until(
            lambda: [w["problem"] for w in watching.status()["workers"]].count("other_network") == 2
        )


def test_a_pods_id_is_read_from_either_kind_of_cgroup(tmp_path):
    uid = "0a1b2c3d-1111-2222-3333-444455556666"
    for pid, path in enumerate(
        (f"/kubepods/pod{uid}/f", f"/../kubepods-pod{uid.replace('-', '_')}.slice")
    ):
        (tmp_path / str(pid)).mkdir()
        (tmp_path / f"{pid}/cgroup").write_text(f"0::{path}\n")
        assert pod_of(Procfs(tmp_path), pid).replace("_", "-") == uid


def incidents_of(watching):
    now = watching.status.time
    return group(tidy(from_events(watching.monitor.events(), (), now), 0, now))


async def test_a_deleted_pod_is_no_outage_but_a_crash_in_one_is(rig, stub):
    served = [await stub(Worker("unified").routes) for _ in range(3)]
    servers = [replace(server(n + 1, each.port), pod=f"pod-{n}") for n, each in enumerate(served)]
    watching = rig()
    watching.host = Host(tuple(servers), pods=frozenset(each.pod for each in servers))
    await watching.poll()
    for each in served[1:]:
        await each.stop()
    for pods in ({"pod-0", "pod-1", "pod-2"}, {"pod-0", "pod-1"}):
        watching.host = Host((servers[0],), pods=frozenset(pods))
        for _ in range(2):
            await watching.poll()
    assert {w.worker: w.state for w in watching.status.workers} == {
        served[0].address: "idle",
        served[1].address: "down",
    }
    assert [[span.subject for span in each.spans] for each in incidents_of(watching)] == [
        [served[1].address]
    ]


async def test_a_worker_that_a_router_delists_is_no_outage(rig, stub):
    served = [await stub(Worker("unified").routes) for _ in range(3)]
    listed = [{"url": f"http://{each.address}", "is_healthy": True} for each in served]
    router = await stub({"/workers": lambda _: {"workers": listed}})
    watching = rig("--router", router.address, "--router-metrics", router.address)
    await watching.poll()
    for order in ("stop first", "delist first"):
        leaving = served.pop()
        await (leaving.stop() if order == "stop first" else watching.poll())
        await watching.poll()
        listed.pop()
        await leaving.stop()
        for _ in range(4):
            await watching.poll()
    assert (len(watching.status.workers), incidents_of(watching)) == (1, [])


async def test_eighty_workers_listed_for_each_of_64_ranks_are_eighty(rig, stub):
    entries = [{"url": f"grpc://127.0.0.1:{1 + n}@{rank}"} for n in range(80) for rank in range(64)]
    router = await stub({"/workers": json.dumps({"workers": entries})})
    out = await rig("--router", router.address, "--router-metrics", router.address).poll()
    assert out.sum("router_listed_workers") == 80
