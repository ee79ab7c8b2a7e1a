"""Causes planted in a simulated server, against what its clients saw."""

from statistics import fmean

import pytest

from exporter.model import Host, Pressure
from exporter.signals.causes import Latency
from tests.support.pages import loads
from tests.support.timed import Timed, run
from tests.support.workers import server


def first_cause(status):
    return next(((s.causes[0].cause, s.causes[0].worker) for s in status.slowdowns), None)


def means(worker, start, end):
    seen = [each for each in worker.seen if start < each[0] <= end]
    return dict(zip(Latency, (fmean(each[n] for each in seen) for n in (1, 2)), strict=True))


@pytest.mark.parametrize(
    ("cause", "usual", "planted"),
    [
        ("more_requests", {}, {"rate": 9}),
        ("longer_prompts", {}, {"prompt": 2200}),
        ("longer_outputs", {"rate": 4}, {"output": 240}),
        ("cache_misses", {}, {"cached": 0.05}),
        ("slow_steps", {}, {"slowness": 1.4}),
        ("front_end", {}, {"front_rate": 2.5}),
        ("no_cuda_graph", {"rate": 2, "largest_graph": 8}, {"rate": 3.6}),
        ("drafts_rejected", {"gain": 3}, {"gain": 1}),
        ("retractions", {}, {"retracts": 0.4}),
    ],
)
async def test_it_is_named_and_the_parts_add_up(deploy, cause, usual, planted):
    watching = await deploy(worker := Timed(**usual))
    assert not any(status.slowdowns for status in await run(watching, 240, worker))
    vars(worker).update(planted)
    await run(watching, 75, worker)
    named = (
        worker.stub.address if watching.status.slowdowns[0].causes[0].cause.row.of_a_worker else ""
    )
    assert first_cause(watching.status) == (cause, named)
    await run(watching, 65, worker)
    (slowdown,), out = watching.status.slowdowns, watching.output()
    change, before, after = slowdown.changes[0], means(worker, 0, 240), means(worker, 320, 380)
    truth = after[change.latency] - before[change.latency]
    assert sum(part.seconds for part in change.parts) == pytest.approx(truth, rel=0.2)
    assert out.sum("slowdown_cause_ratio") == pytest.approx(1)
    assert out.by("worker", "slowdown_cause_ratio", cause=cause)[named or None] > 0.5
    assert slowdown.causes[0].sentence in watching.worker().hints


async def test_two_causes_at_once_are_both_named(deploy):
    watching = await deploy(worker := Timed())
    await run(watching, 240, worker)
    worker.cached, worker.slowness = 0.2, 1.4
    (slowdown,) = (await run(watching, 100, worker))[-1].slowdowns
    assert {each.cause for each in slowdown.causes[:2]} == {"cache_misses", "slow_steps"}


async def test_a_slowdown_does_not_become_the_usual_and_ends_when_it_is_over(deploy):
    watching = await deploy(worker := Timed(rate=1))
    await run(watching, 240, worker)
    worker.slowness = 1.4
    assert all(status.slowdowns for status in (await run(watching, 1800, worker, every=10))[10:])
    worker.slowness = 1
    assert not (await run(watching, 60, worker))[-1].slowdowns
    assert watching.output().sum("slowdown_cause_ratio") is None


async def test_a_drift_over_hours_is_noticed(deploy):
    watching = await deploy(worker := Timed(rate=0.5, output=30))
    for minutes in range(0, 180, 5):
        worker.slowness = 1 + minutes / 400
        await run(watching, 300, worker, every=15)
    assert first_cause(watching.status) == ("slow_steps", worker.stub.address)


async def test_few_requests_give_no_verdict(deploy):
    watching = await deploy(worker := Timed())
    await run(watching, 240, worker)
    worker.rate = 0.01
    await run(watching, 900, worker, every=15)
    worker.slowness = 3
    assert not any(status.slowdowns for status in await run(watching, 900, worker, every=15))


@pytest.mark.parametrize(("rate", "spread"), [(0.2, 0.3), (6, 0.3), (3, 1.0)])
async def test_steady_load_gives_no_finding(deploy, rate, spread):
    """benchmarks/slowdowns.py runs whole days."""
    workers = [Timed(seed, rate=rate, spread=spread, output=30) for seed in (1, 2)]
    statuses = await run(await deploy(*workers), 1800, *workers, every=10)
    assert [each for each in statuses if each.findings or each.handicaps] == []
    assert statuses[-1].models[0].usual_ttft


async def test_a_worker_that_is_slow_from_its_start_is_named_with_what_its_host_shows(deploy):
    workers = [Timed(1, slowness=1.5), Timed(2), Timed(3, rate=5)]
    watching = await deploy(*workers)
    watching.host = Host((server(9, workers[0].stub.port),), cpu_pressure=Pressure(1, 0.4))
    status = (await run(watching, 75, *workers))[-1]
    assert [(f.name, f.subject) for f in status.findings] == [
        ("slow_worker", workers[0].stub.address)
    ]
    assert "wait for a CPU 40% of the time" in status.findings[0].evidence
    ratios = watching.output().by("worker", "worker_step_time_ratio")
    assert ratios[workers[0].stub.address] == pytest.approx(1.5, rel=0.1)


async def test_a_slow_worker_that_hardly_moves_the_mean_does_not_become_its_own_usual(deploy):
    watching = await deploy(busy := Timed(rate=6), small := Timed(2, rate=0.5))
    await run(watching, 240, busy, small)
    small.slowness = 1.8
    statuses = await run(watching, 1200, busy, small)
    assert (statuses[-1].slowdowns, len(statuses[-1].handicaps)) == ((), 1)
    small.slowness = 1.0
    await busy.stub.stop()  # so it has no peer, and is held to its own usual
    await run(watching, 120, small)
    assert watching.output().sum("worker_step_time_ratio") == pytest.approx(1.0, rel=0.1)


async def test_a_front_end_that_has_been_too_slow_from_the_start_is_the_limit(deploy):
    watching = await deploy(worker := Timed(rate=6, front_rate=4))
    status = (await run(watching, 120, worker))[-1]
    assert (status.limited_by, status.handicaps[0].reasoning.cause) == ("front_end", "front_end")
    assert status.capacity[0].estimate.rate == pytest.approx(4, rel=0.1)
    assert status.capacity[0].used == pytest.approx(1.5, rel=0.2)


async def test_uneven_routing_asks_for_no_more_workers(deploy):
    workers = [Timed(seed, rate=rate, slots=4) for seed, rate in enumerate((6, 0, 0))]
    watching = await deploy(*workers)
    status = (await run(watching, 180, *workers))[-1]
    (handicap,) = status.handicaps
    assert (status.limited_by, handicap.reasoning.worker) == ("uneven", workers[0].stub.address)
    assert "More workers will not help" in handicap.reasoning.advice
    assert not any(" run " in sentence for sentence in status.capacity[0].sentences)
    assert (watching.output().sum("workers_needed") or 0) <= 3


async def test_one_crowded_dp_group_is_named(deploy):
    def by_group(request):
        answer = own(request)
        idle = loads("null", 0, groups=(0, 1, 3))["loads"]
        return answer | {"loads": [*idle, answer["loads"][0] | {"dp_rank": 2}]}

    worker = Timed(rate=3, slots=1)
    own, worker.routes["/v1/loads"] = worker.routes["/v1/loads"], by_group
    status = (await run(await deploy(worker), 120, worker))[-1]
    assert "DP group 2" in status.handicaps[0].reasoning.evidence
    assert status.limited_by == "uneven"


async def test_other_launch_settings_begin_a_new_usual(deploy):
    watching = await deploy(worker := Timed())
    await run(watching, 240, worker)
    other = Timed(slowness=1.5)
    other.page.set("num_requests_total", 3)
    worker.stub.routes |= other.routes | {"/server_info": {"version": "1.0.1", "tp_size": 2}}
    statuses = await run(watching, 300, other)
    assert not any(each.slowdowns for each in statuses)
    assert statuses[-1].models[0].usual_tpot == pytest.approx(means(other, 0, 300)["tpot"], rel=0.1)


async def test_a_slowdown_so_deep_that_hardly_any_request_ends_is_noticed(deploy):
    watching = await deploy(worker := Timed(3))
    await run(watching, 200, worker)
    worker.slowness = 10
    assert first_cause((await run(watching, 75, worker))[-1]) == ("slow_steps", worker.stub.address)


async def test_the_backlog_of_a_burst_stays_charged_to_it(whole):
    it = await whole(worker := Timed(slots=16))
    for seconds, worker.rate in ((200, 3), (60, 10), (240, 3)):
        await run(it, seconds, worker)
    assert [each.causes[0].cause for each in (await it.history()).slowdowns] == ["more_requests"]


async def test_a_jam_does_not_lengthen_prompts_that_are_counted_at_their_end(deploy):
    watching = await deploy(worker := Timed(slots=12))
    await run(watching, 240, worker)
    worker.rate = 12
    seen = await run(watching, 60, worker)
    worker.rate = 0.5
    seen += await run(watching, 120, worker)
    named = {each.cause for status in seen for slow in status.slowdowns for each in slow.causes}
    assert "more_requests" in named
    assert "longer_prompts" not in named


async def test_a_lost_worker_is_not_called_more_requests(deploy):
    watching = await deploy(*(workers := [Timed(seed, rate=4) for seed in (1, 2)]))
    await run(watching, 240, *workers)
    await workers[1].stub.stop()
    workers[0].rate = 8
    (slowdown,) = (await run(watching, 150, workers[0]))[-1].slowdowns
    assert slowdown.causes[0].evidence.startswith("Fewer workers: 1, from 2.")


async def test_a_minute_between_polls_is_enough(rig, stub):
    worker = Timed(rate=1, output=30)
    watching = rig("--worker", (await stub(worker.routes)).address, "--poll.interval=60s")
    for worker.slowness in (1, 1.6):
        status = (await run(watching, 720, worker, every=60))[-1]
    assert first_cause(status)[0] == "slow_steps"
