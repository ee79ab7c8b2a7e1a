"""What arrived is what ended with some outcome, plus what is open."""

from collections import Counter
from random import Random

import pytest

from exporter.config import thresholds
from exporter.report.account import ReportData
from exporter.report.history import report_of
from exporter.report.story import story_of
from exporter.tables import tables
from tests.support.engine import Engine
from tests.support.front import CHAT, Front, outcomes
from tests.support.workers import Worker


async def rest(watching):
    for _ in range(4):
        await watching.poll()


@pytest.mark.parametrize("seed", range(6))
async def test_any_mixture_is_told_apart_through_restarts_of_the_exporter(whole, seed):
    it, rng, truth = await whole(worker := Front("decode")), Random(seed), Counter()
    kinds = {
        "served": [worker.serve, lambda n: worker.serve(n, streaming="false")],
        "cancelled": [worker.cancel, lambda n: worker.cancel(n, early=True)],
        "invalid": [lambda n: worker.turn_down(n, 400), lambda n: worker.turn_down(n, 422)],
        "refused": [lambda n: worker.turn_down(n, 503)],
        "failed": [lambda n: worker.turn_down(n, 500), lambda n: worker.turn_down(n, None)],
    }
    for _ in range(30):
        for outcome in rng.sample(sorted(kinds), 3):
            rng.choice(kinds[outcome])(count := rng.randint(1, 9))
            truth[outcome] += count
        await it.poll()
        assert (
            sum(outcomes(it.rig).values()) + it.rig.output().sum("requests_open") == truth.total()
        )
        if rng.random() < 0.1:
            await it.kill()
            it.start()
    await it.run(20)
    assert outcomes(it.rig) == truth


@pytest.mark.parametrize("count", ["http_requests_total", "http_responses_total"])
async def test_a_busy_page_whose_counts_are_a_moment_apart_invents_no_failure(deploy, count):
    labels = {"status_code": 200} if "responses" in count else {}
    watching, rng, ahead = await deploy(worker := Front()), Random(1), 0
    for left in reversed(range(100)):
        worker.serve(200)
        ahead, before = rng.randint(0, 6) * bool(left), ahead
        worker.page.add(count, ahead - before, endpoint=CHAT, method="POST", **labels)
        await watching.poll()
    assert outcomes(watching) == {"served": 20000}


async def test_a_stream_is_served_at_its_last_token_although_sglang_keeps_it_open(deploy):
    watching = await deploy(worker := Front())
    worker.queues = {"running": 4}
    worker.arrive(4)
    for polls in range(1, 6):
        worker.arrive(200), worker.first_tokens(200), worker.finish(200)
        worker.answer(200 if polls > 1 else 120)  # those of the last two seconds linger
        await watching.poll()
        assert outcomes(watching) == {"served": 200 * polls}
        assert watching.output().sum("requests_open") == 4


async def test_a_batch_is_one_request_and_hides_no_later_refusal(deploy):
    watching = await deploy(worker := Front(queue_limit=4))
    worker.serve(5, sequences=8)
    await rest(watching)
    worker.turn_down(7, 200)
    await rest(watching)
    assert outcomes(watching) == {"served": 5, "refused": 7}


async def test_an_abort_of_a_batch_at_a_full_queue_is_unknown_without_the_schedulers_count(deploy):
    watching = await deploy(worker := Front(queue_limit=4))
    worker.queues = {"waiting": 4}
    worker.arrive(6)
    worker.page.observe("per_stage_req_latency_seconds", 0.001, times=15, stage="request_process")
    await watching.poll()
    worker.page.add("num_aborted_requests_total", 2)
    worker.answer(2)
    await watching.poll()
    assert outcomes(watching) == {"unknown": 2}


async def test_an_error_in_a_stream_that_nothing_explains_is_unknown(deploy):
    watching = await deploy(worker := Front())
    worker.turn_down(7, 200)
    await rest(watching)
    assert outcomes(watching) == {"unknown": 7}


async def test_a_200_that_is_counted_at_the_first_byte_is_open_until_its_stream_ends(deploy):
    watching = await deploy(worker := Front(queue_limit=4))
    worker.turn_down(6, 200)
    worker.queues = {"running": 6}
    await rest(watching)
    assert (outcomes(watching), watching.output().sum("requests_open")) == ({}, 6)
    worker.finish(6)
    worker.queues = {}
    await rest(watching)
    assert outcomes(watching) == {"served": 6}


async def test_a_release_that_counts_no_calls_says_so(deploy):
    worker = Worker("unified", "0.5.5")
    worker.page.series = {k: v for k, v in worker.page.series.items() if "realtime" not in k}
    watching = await deploy(worker)
    worker.page.add("num_requests_total", 9)
    await rest(watching)
    out = watching.output()
    assert (outcomes(watching), out.sum("requests_open")) == ({"served": 9}, None)
    assert out.sum("worker_signal_missing", signal="sglx_requests_open", reason="version") == 1
    assert any("cannot be seen" in hint for hint in watching.worker().hints)


async def test_a_retry_is_served_a_cut_stream_has_failed_and_a_probe_is_nothing(rig, routed):
    router = await routed(dying := Front(), other := Front())
    await rest(watching := rig(*router.flags))
    dying.arrive(36)
    dying.first_tokens(28)
    dying.queues = {"running": 36}
    router.call(36)
    await watching.poll()
    await dying.stub.stop()
    other.serve(8)
    router.probe(50, 503)
    router.probe(50, 401)
    await rest(watching)
    assert outcomes(watching) == {"served": 8, "failed": 28}
    assert watching.output().sum("requests_open") == 0


async def test_the_exporters_of_a_routers_host_and_of_a_workers_add_up(rig, routed, monkeypatch):
    router = await routed(worker := Front())
    far = rig("--worker", worker.stub.address)
    near = rig(*router.flags)
    monkeypatch.setattr(near.monitor._fleet, "_wanted", tuple)  # as when it finds the router
    for _ in range(3):
        await near.poll(), await far.poll()
    worker.serve(20)
    router.call(20)
    for count, status in ((3, 400), (4, 500)):
        worker.turn_down(count, status)
        router.call(count, status)
    router.call(5, 429)
    await rest(near)
    await rest(far)
    both = Counter(outcomes(near)) + Counter(outcomes(far))
    assert both == {"served": 20, "invalid": 3, "failed": 4, "refused": 5}
    assert near.output().sum("request_outcomes_total", model="m", outcome="refused") == 5


async def test_demand_includes_what_was_refused(deploy):
    watching = await deploy(worker := Front(queue_limit=4))
    worker.queues = {"running": 4}
    worker.arrive(4)
    for _ in range(20):
        worker.serve(4)
        worker.turn_down(26, 200)
        await watching.poll()
    assert watching.status.capacity[0].demand == pytest.approx(6, rel=0.05)


async def test_failed_requests_teach_the_speed_model_nothing(watch):
    engine = Engine("decode")
    watching = await watch(engine.page, routes=engine.routes)
    for _ in range(60):
        engine.run(4, 5)
        await watching.poll()
    before = watching.status.capacity[0].estimate.rate
    for _ in range(60):
        engine.run(0.001, 5)
        engine.page.add("num_transfer_failed_reqs_total", 20, **engine.page.rank(dp=0))
        engine.page.add("num_requests_total", 20)
        engine.page.add("generation_tokens_total", 20)
        await watching.poll()
    assert watching.status.capacity[0].estimate.rate == pytest.approx(before, rel=0.05)


async def test_status_and_the_report_show_the_outcomes_and_why_a_latency_is_missing(whole):
    it = await whole(worker := Front())
    for _ in range(10):
        worker.serve(7, streaming="false")
        worker.turn_down(6, 400)
        worker.turn_down(1, 500)
        await it.poll()
    rows = {table.title: table.rows[0] for table in tables(it.status)}
    assert rows["Requests in the last 60 s"].cells == ("m", "70", "10", "0", "60", "0", "0", "0")
    assert "only the time in all is known" in rows["Last 60 s"].remark
    account = report_of([await it.history()], thresholds.load()).account
    said = story_of(ReportData(account, {}, 0), 0.99, "").whole[0]
    assert "Clients sent 140 requests: 70 served, 10 failed and 60 invalid." in said
    assert "The losses were 10 in a front end." in said
    assert "None was streamed" in said
    assert account.figures.spreads["e2e"].p50 == pytest.approx(1.5, rel=0.2)
    assert account.figures.met_objectives == 70 / 80


@pytest.mark.parametrize("drains", [True, False])
async def test_what_a_planned_restart_loses_spends_no_budget(whole, routed, drains):
    router = await routed(worker := Front())
    it = await whole(flags=router.flags)
    for _ in range(12):
        worker.serve(5)
        router.call(5)
        await it.poll()
    worker.routes["/ready"] = worker.stub.routes["/ready"] = 503 if drains else 200
    await it.poll()
    await worker.stub.stop()
    for _ in range(6):
        router.call(5, 503)
        await it.poll()
    figures = report_of([await it.history()], thresholds.load()).account.figures
    assert (figures.outcomes["failed"], figures.failed) == (30, 0 if drains else 30)
    assert (figures.budget_left == 1) == drains
    planned = it.rig.output().sum("planned_unavailable_seconds_total")
    assert planned == (figures.unavailable_seconds + 5 if drains else 0)


async def polls(it, count, each=lambda: None):
    for _ in range(count):
        each()
        await it.poll()


@pytest.mark.parametrize(("status", "outcome"), [(200, "served"), (500, "failed")])
async def test_while_a_routers_page_fails_each_request_counts_once(whole, routed, status, outcome):
    router = await routed(worker := Front())
    it = await whole(flags=router.flags)
    await polls(it, 4)

    def traffic():
        worker.serve(10) if status == 200 else worker.turn_down(10, status)
        router.call(10, status)

    page, router.stub.routes["/metrics"] = router.routes["/metrics"], 500
    await polls(it, 20, traffic)
    assert outcomes(it.rig) == {outcome: 200}
    assert (it.status.availability[0].level == "available") == (status == 200)
    router.stub.routes["/metrics"] = page
    await polls(it, 4, traffic)
    await polls(it, 12)
    assert outcomes(it.rig) == {outcome: 240}


async def test_the_errors_of_clients_who_pass_by_an_idle_router_count(whole, routed):
    router = await routed(worker := Front())
    it = await whole(flags=router.flags)
    await polls(it, 4)
    await polls(it, 12, lambda: (worker.turn_down(5, 400), worker.turn_down(5, 500)))
    await polls(it, 6)
    assert outcomes(it.rig) == {"invalid": 60, "failed": 60}


async def test_so_do_those_beside_a_busy_router_but_not_what_it_has_retried(whole, routed):
    router = await routed(worker := Front())
    it = await whole(flags=router.flags)
    await polls(it, 4)

    def traffic():
        worker.serve(10), worker.turn_down(3, 500), router.call(10, retried=3)
        worker.turn_down(2, 400), router.call(2, 400)
        worker.turn_down(5, 400), worker.turn_down(4, 503), worker.serve(1)

    await polls(it, 12, traffic)
    assert "full queue" in it.status.availability[0].reason
    await polls(it, 8)
    assert outcomes(it.rig) == {"served": 132, "invalid": 84, "refused": 48}


async def test_an_unstreamed_cancellation_beside_a_stalled_upload_is_not_invalid(whole):
    it = await whole(worker := Front())
    await polls(it, 2)
    worker.arrive(2)
    await polls(it, 1)
    worker.page.add("num_aborted_requests_total", 1)
    worker.finish(1, well=False, streaming="false")
    worker.answer(1, 400)
    await polls(it, 4)
    worker.serve(1)
    await polls(it, 3)
    assert outcomes(it.rig) == {"cancelled": 1, "served": 1}
