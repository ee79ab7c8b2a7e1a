"""A worker on its way up, with made-up process evidence, at the default thresholds."""

from dataclasses import replace

import pytest

from exporter.health.starts import FinishedStart, StartPhases, Starts, kinds_of, timing
from exporter.health.startup import Activity, GpuUse
from exporter.model import Host, Io, Scheduler, Server, Setup, Tree, Weights
from exporter.signals import gpu
from exporter.signals.gpu import Gpu
from tests.support import pages
from tests.support.programs import free_port

GB, MINUTE = 10**9, 60


class Start:
    def __init__(self, watching, port, **fields):
        self.watching = watching
        schedulers = tuple(Scheduler(101 + n, f"TP{n}", 0, False) for n in range(8))
        self.tree = Tree(frozenset(), schedulers, GB, 0, Io(0, 0, 0), 0)
        self.server = Server(
            100, 0, (100, 1), False, "0.0.0.0", port, setup=Setup(skips_warmup=False), **fields
        )

    async def run(self, seconds, step=10, **per_second):
        """All schedulers spin throughout. Returns the states seen."""
        seen = []
        for _ in range(seconds // step):
            tree = self.tree
            grown = {
                name: getattr(tree, name) + step * rate
                for name, rate in per_second.items()
                if name != "read"
            }
            if "read" in per_second:
                grown["io"] = tree.io._replace(read=tree.io.read + step * per_second["read"])
            spun = tuple(replace(s, cpu_seconds=s.cpu_seconds + step) for s in tree.schedulers)
            self.tree = replace(tree, schedulers=spun, **grown)
            self.watching.host = Host((replace(self.server, tree=self.tree),))
            await self.watching.poll(step)
            seen.append(self.watching.worker().state)
        return seen

    @property
    def reason(self):
        return self.watching.worker().reason


@pytest.fixture
def start(rig):
    return Start(rig(), free_port())


def card(index, utilization, watts, bus, pid):
    points = {
        (gpu.UP, ()): 1.0,
        (gpu.UTILIZATION, ()): utilization,
        (gpu.POWER, ()): watts,
        (gpu.POWER_LIMIT, ()): 600.0,
        (gpu.PCIE_TRAFFIC, ("receive", "sample")): bus,
    }
    return Gpu(index, f"GPU-{index}", "RTX PRO 6000", points, {pid: 2.0 * GB})


async def test_a_forty_minute_start_is_never_hung_and_says_what_it_does(start):
    mapped, cache = 547 * GB / (12 * MINUTE), 333 * GB / (8 * MINUTE)
    seen = await start.run(12 * MINUTE, resident=mapped, mapped=mapped)
    assert start.reason.startswith("reading weights (760 MB/s)")
    seen += await start.run(8 * MINUTE, resident=cache)
    assert start.reason.startswith("filling host memory")
    start.tree = replace(start.tree, helpers=("cicc",))
    seen += await start.run(20 * MINUTE, helper_cpu_seconds=1)
    assert start.reason.startswith("compiling (cicc)")
    assert set(seen) == {"starting"}


async def test_weights_mapped_shard_by_shard_are_progress(start):
    seen = []
    for _ in range(20):
        seen += await start.run(20, resident=GB / 5, mapped=GB / 5)
        seen += await start.run(10, resident=-GB / 2.5, mapped=-GB / 2.5)
    assert set(seen) == {"starting"}


async def test_spinning_with_a_trickle_of_reads_and_a_leak_is_hung_until_it_moves(start):
    await start.run(MINUTE, read=GB)
    seen = await start.run(6 * MINUTE, read=20_000, resident=10_000)
    assert seen.index("hung") == 29
    assert set(seen[29:]) == {"hung"}
    assert "no progress for 6 min" in start.reason
    assert "8 schedulers at 100% CPU, nothing read, memory flat" in start.reason
    assert await start.run(10, read=GB) == ["starting"]


async def test_memory_that_only_churns_is_not_progress(start):
    for _ in range(20):
        await start.run(10, resident=5e6)
        seen = await start.run(10, resident=-5e6)
    assert seen == ["hung"]


@pytest.mark.parametrize(("bus", "state"), [(1e6, "hung"), (50e9, "starting")])
async def test_gpus_at_full_use_on_idle_power_are_a_deadlock_unless_the_bus_is_busy(
    start, bus, state
):
    start.watching.gpus = (
        *(card(n, 1.0, 130.0, bus, 101 + n) for n in range(2)),
        card(2, 1.0, 130.0, 0.0, 999),
    )
    assert (await start.run(6 * MINUTE))[-1] == state
    assert ("2 GPUs at 100% on idle power" in start.reason) == (state == "hung")
    out = start.watching.output()
    assert out.by("gpu", "gpu_worker_info") == {"0": 1, "1": 1}
    assert out.sum("worker_gpu_memory_bytes") == 4 * GB


async def test_without_permission_to_see_reads_it_is_never_hung(start):
    start.tree = replace(start.tree, io=None)
    assert set(await start.run(10 * MINUTE)) == {"starting"}
    assert "run the exporter as the server's user" in start.reason


async def test_warm_up_with_the_port_open_and_a_silent_loop_is_still_starting(rig, stub):
    page = pages.Server()
    page.add("scheduler_iterations_total", **page.rank())
    served = await stub({"/metrics": page, "/ready": 503})
    start = Start(rig(), served.port)
    assert set(await start.run(10 * MINUTE, helper_cpu_seconds=4)) == {"starting"}
    assert "warming up" in start.reason
    page.add("num_requests_total")
    page.add("scheduler_iterations_total", **page.rank())
    served.routes["/ready"] = ""
    assert await start.run(10) == ["idle"]


async def test_a_worker_that_goes_stays_down_for_a_quarter_of_an_hour(start):
    await start.run(10)
    start.watching.host = Host()
    assert (await start.watching.poll(890)).state() == "down"
    assert (await start.watching.poll(20)).sum("worker_state") is None
    assert "--worker" in start.watching.status.notes[0]


async def test_a_follower_is_no_worker_even_before_its_port_opens(rig):
    start = Start(rig(), free_port(), follower=True)
    await start.run(10)
    out = start.watching.output()
    assert (out.sum("follower_state", state="starting"), out.sum("worker_state")) == (1, None)


async def test_a_given_local_worker_gets_its_process_and_a_map_ties_its_gpus(rig, tmp_path):
    port = free_port()
    (tmp_path / "config.yml").write_text(f"decode: {{url: 'localhost:{port}', gpus: [0, GPU-2]}}")
    start = Start(rig("--config.file", tmp_path / "config.yml"), port)
    start.watching.gpus = tuple(card(n, 0.0, 80.0, 0.0, 999) for n in range(3))
    assert set(await start.run(30)) == {"starting"}
    assert start.watching.output().by("gpu", "gpu_worker_info", role="decode") == {"0": 1, "2": 1}


async def test_an_old_server_whose_page_fails_is_not_starting(rig, stub):
    start = Start(rig(), (await stub({"/metrics": 503})).port)
    assert set(await start.run(6 * MINUTE, step=60)) == {"unreadable"}


def course_of(*steps):
    """Each step is an age, an activity and the GB that each of two GPUs holds."""
    course, phases = StartPhases(), []
    for age, activity, held in steps:
        reading = activity is Activity.WEIGHTS
        weights = Weights(100 * GB, {f"file-{age}": 10 * GB}) if reading else None
        schedulers = (Scheduler(1, "TP0", 0, False),) * (age > 0)
        tree = Tree(frozenset(), schedulers, GB, 0, None, 0, weights=weights)
        gpus = GpuUse((card(0, 0, 0, 0, 1),) * 2, 2.0 * held * GB)
        course.observe(tree, gpus, activity, activity == "open", age)
        phases.append(course.phase)
    return course, phases


def test_gpu_memory_names_a_phase_only_once_weights_have_been_read():
    filling = Activity.GPU_MEMORY
    steps = [
        ("", 0),
        (filling, 40),
        (Activity.WEIGHTS, 40),
        (filling, 70),
        (Activity.COMPILING, 70),
    ]
    steps += [(filling, 70.2), ("open", 71)]
    _, phases = course_of(*((10 * n, *step) for n, step in enumerate(steps)))
    assert phases == [
        *("launch", "launch", "weights", "KV cache", "compiling", "graph capture", "warm-up")
    ]


def test_an_estimate_leaves_a_download_out_and_follows_the_milestones():
    starts, filling = Starts(), Activity.GPU_MEMORY
    same, other = (Server(1, 0.0, (1, 1), False, "", None, recipe=n, weights=n) for n in (1, 2))
    first, _ = course_of(
        (0, "", 0),
        (30, "", 0),
        (1830, Activity.DOWNLOAD, 0),
        (2300, Activity.WEIGHTS, 40),
        (2400, filling, 70),
    )
    assert starts.progress(same, first, 2400).expected_seconds is None
    starts.add(kinds_of(same)[0], [FinishedStart(0, 2640 - first.downloaded, first.marks)])
    early = [(0, "", 0), (30, "", 0), (200, Activity.WEIGHTS, 40)]
    assert timing(starts.progress(same, course_of(*early)[0], 540)) == "9 min of about 14 min"
    # With the weights in the page cache, the KV cache comes five minutes sooner.
    assert (
        starts.progress(same, course_of(*early, (300, filling, 70))[0], 310).expected_seconds == 540
    )
    assert starts.progress(other, first, 10).expected_seconds is None
