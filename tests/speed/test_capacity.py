"""Capacity is predicted from half the load, and compared with what saturation then gives."""

import asyncio
import json
import re
from dataclasses import replace
from pathlib import Path
from random import Random

import msgspec
import pytest
import yaml

from benchmarks.capacity import RAMPS, measure
from exporter.cli.capacity import main as ask
from exporter.model import Role
from exporter.signals import palette
from exporter.signals.capacity import Mix, Objectives, SpeedModel, StepTime, WorkerCapacity
from exporter.speed.capacity import estimate, with_lengths
from exporter.speed.headroom import Side, headroom
from exporter.speed.latency import expectations, speed
from exporter.tracking.memory import Memory
from exporter.web.page import render
from tests.dashboards.written import promtool, series
from tests.support.captures import Replay, play
from tests.support.engine import Engine

CEILINGS = {"prefill": "prefill_time", "short": "prefill_time", "pool": "kv_pool"}


@pytest.mark.parametrize("name", RAMPS)
async def test_half_of_a_real_ramp_predicts_its_saturation(name):
    said, _, truth, predicted, seen, _ = await measure(name)
    assert said.estimate.rate == pytest.approx(truth, rel=0.1)
    assert said.estimate.low < truth < said.estimate.high
    assert said.estimate.ceiling == CEILINGS.get(name.rpartition("-")[2], "slots")
    assert predicted.tpot == pytest.approx(seen.tpot, rel=0.1)
    assert predicted.gap == pytest.approx(seen.gap, rel=0.1)
    assert predicted.ttft[0] <= seen.ttft[0] <= predicted.ttft[1]


@pytest.fixture
def learn(watch):
    async def run(engine, rate, seconds=300, watching=None):
        watching = watching or await watch(engine.page, routes=engine.routes)
        for _ in range(seconds // 5):
            engine.run(rate, 5)
            await watching.poll()
        return watching

    return run


def bending(batch):
    return 0.02 + 0.0005 * batch + 0.0015 * max(batch - 6, 0)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"cached": 0.8, "prompt": 3000},
        pytest.param({"step": bending}, id="bending"),
        {"gain": 2.5},
        {"groups": 4},
        {"prompt": 20, "output": 8},
        {"role": "decode"},
        {"role": "prefill", "prompt": 100},
        {"role": "prefill", "prompt": 6000, "cached": 0.5},
    ],
    ids=str,
)
async def test_a_simulated_worker_is_predicted_from_half_its_load(learn, settings):
    truth = Engine(**settings).saturation()
    watching = await learn(Engine(**settings), 0.55 * truth)
    out = watching.output()
    assert out.sum("worker_capacity_requests_per_second") == pytest.approx(truth, rel=0.1)
    assert out.sum("worker_objective_requests_per_second") < out.sum(
        "worker_capacity_requests_per_second"
    )
    assert 0.45 < out.sum("workers_needed") < 1


async def test_it_follows_a_drifting_mix(learn):
    before, after = Engine().saturation(), Engine(prompt=1200, output=200).saturation()
    assert after < before / 2
    watching = await learn(engine := Engine(), before / 2)
    for n in range(1, 6):
        engine.prompt, engine.output = 400 + 160 * n, 100 + 20 * n
        await learn(engine, after / 2, 60, watching)
    await learn(engine, after / 2, 300, watching)
    assert watching.output().sum("worker_capacity_requests_per_second") == pytest.approx(
        after, rel=0.1
    )


@pytest.mark.parametrize("role", ["unified", "prefill"])
async def test_a_jam_after_a_sudden_change_of_mix_is_never_shown_as_room(learn, role):
    rate = Engine(role=role).saturation() / 3
    watching = await learn(engine := Engine(role=role), rate)
    engine.prompt, shown = 8000, []
    for _ in range(24):
        await learn(engine, rate, 5, watching)
        (worker,), (room,) = watching.status.workers, watching.status.capacity
        shown += [room.used] if worker.waiting_on_it else []
    assert shown
    assert all(used is None or used >= 0.75 for used in shown)
    assert shown[-1] > 1


async def test_the_pages_room_is_green_only_without_a_jam(learn):
    status = (await learn(Engine(), 2)).status
    for cause, colour in (("nothing", palette.GOOD), ("decode", palette.WARN)):
        assert f'id="room" style="background: {colour}"' in render(
            replace(status, limited_by=cause), {}, ()
        )


async def test_an_overload_is_known_as_one_and_needs_more_workers(learn):
    truth = Engine().saturation()
    watching = await learn(Engine(), 1.5 * truth, 120)
    (room,) = watching.status.capacity
    assert room.estimate.rate == pytest.approx(truth, rel=0.1)
    assert room.used > 1.3
    assert watching.output().sum("workers_needed") > 1.5


@pytest.mark.parametrize(
    ("settings", "rate", "reason"),
    [({}, 0.03, "few_requests"), ({"slots": 2048, "pool": 10**7}, 1, "far")],
)
async def test_what_the_data_cannot_tell_is_absent(learn, settings, rate, reason):
    out = (await learn(Engine(**settings), rate)).output()
    assert out.sum("worker_capacity_requests_per_second") is out.sum("workers_needed") is None
    assert out.by("reason", "worker_capacity_unknown") == {reason: 1}


async def test_costs_outlast_a_restart_until_the_settings_change(learn, rig):
    watching = await learn(engine := Engine(), 2)
    stored = msgspec.msgpack.encode(watching.monitor.remember())
    for slots, known in ((32, True), (64, False)):
        engine.slots, memory = slots, msgspec.msgpack.decode(stored, type=Memory).only_costs()
        again = rig(*watching.flags, memory=memory)
        await again.poll()
        assert bool((await again.poll()).sum("worker_capacity_requests_per_second")) == known


async def test_the_command_answers_what_if(learn, stub, capsys):
    watching = await learn(Engine(), 2.5)
    exporter = await stub({"/api/status": msgspec.json.encode(watching.status)})
    words = [exporter.address, "--rate", "20", "--prompt", "800", "--output", "150"]
    assert await asyncio.to_thread(ask, [*words, "--json"]) == 0
    (answer,) = json.loads(capsys.readouterr().out)
    truth = Engine(prompt=800, output=150).saturation()
    assert answer["estimate"]["low"] < truth < answer["estimate"]["high"]
    assert "a mean TPOT of about" in answer["sentences"][-2]
    assert await asyncio.to_thread(ask, words) == 0
    count = int(re.search(r"For 20 requests/s, run (\d+) unified", capsys.readouterr().out)[1])
    assert 20 / truth < count < 2 * 20 / truth


MIX = Mix(500, 1000, 0, 101, 1050)
DECODE = SpeedModel(
    Role.DECODE, 1, 8, MIX, 20, 10**6, StepTime(0.03, 0.001, 15, 0, 20), spare_slots=40
)
PREFILL = SpeedModel(Role.PREFILL, 1, 4, MIX, 20, 10**6, prefill=StepTime(0, 1e-4, 1000, 0))


def side(model, count):
    return Side(model.role, [WorkerCapacity(0.1, *estimate(model, Objectives()), model)] * count)


def test_it_says_when_moving_gpus_or_a_flag_would_serve_more():
    """A prefill worker takes 10 requests a second, and a decode worker 20 / (100 x 50 ms) = 4."""
    said = " ".join(
        headroom("d", "m", [side(PREFILL, 4), side(DECODE, 2)], Objectives(), 30).sentences
    )
    assert "about 8.0 requests/s" in said
    assert "Decode's 20 slots fill first" in said
    assert "as 2 prefill and 3 decode workers: about 12 requests/s" in said
    assert "twice the --max-running-requests, which would give about 11 requests/s" in said
    assert re.search("run 4 prefill and (9|10) decode workers", said)


def test_requests_whose_kv_is_on_its_way_take_slots_where_there_are_no_spare_ones():
    """16.4 requests run at 46 ms a step, and 3.5 a second wait for a second each."""
    found = estimate(replace(DECODE, spare_slots=0, handoff=1.0), Objectives()).estimate
    assert found.rate == pytest.approx(3.54, abs=0.03)


def test_a_tight_tpot_objective_holds_only_at_a_lower_rate():
    """A step of 40 ms has room for 9 other requests, and each of those stays for 100 steps."""
    found = estimate(DECODE, Objectives(tpot_seconds=0.04, share=0.5)).estimate
    assert found.objective_rate == pytest.approx(9 / (100 * 0.04), abs=0.01)


@pytest.mark.parametrize(("pairs_first", "unseen"), [(False, 0.05), (True, 0.07)])
def test_a_client_does_not_count_the_tokens_that_the_router_held_back(pairs_first, unseen):
    """Prefill is busy half of the time with steps of 100 ms. Decode makes 100 steps of 40 ms."""
    decode = replace(DECODE, decode=StepTime(0.04, 0, 1, 0, 20), slots=99, pairs_first=pairs_first)
    found = speed([side(PREFILL, 1), side(decode, 1)], [1, 1], 5)
    assert (found.gap, found.tpot) == pytest.approx((0.04, (4 - unseen) / 100))


@pytest.mark.parametrize(
    ("rate", "whose"), [(2, ["today's"]), (3.9, ["today's", "the advised"]), (6, ["the advised"])]
)
def test_the_speed_is_given_for_todays_workers_while_they_can_keep_up(rate, whose):
    said = " ".join(expectations([side(PREFILL, 1), side(DECODE, 1)], rate))
    assert re.findall("With (.*?) workers", said) == whose
    assert ("cannot keep up" in said) == (rate > 4)


def test_an_answer_that_arrives_in_one_piece_is_given_no_tpot():
    decode = replace(with_lengths(DECODE, None, 2), pairs_first=True)
    (said,) = expectations([side(PREFILL, 1), side(decode, 1)], 1)
    assert "in one piece" in said
    assert "mean TPOT" not in said


def test_a_request_that_fits_in_no_pool_has_no_capacity():
    assert estimate(with_lengths(DECODE, 2e6, 500), Objectives()) == (None, "too_long", None)
    assert estimate(with_lengths(DECODE, 9e5, 500), Objectives(), 1e9).estimate.low > 0


def test_more_work_for_a_request_never_gives_more_capacity():
    rng = Random(0)
    for _ in range(200):
        model = rng.choice((DECODE, PREFILL))
        prompt, output = rng.uniform(10, 9000), rng.uniform(2, 900)
        less, more = (
            estimate(with_lengths(model, prompt * n, output * n), Objectives()).estimate
            for n in (1, 1.5)
        )
        if less and more:
            assert more.objective_rate <= more.rate < less.rate
            assert more.low < more.rate < more.high


@pytest.mark.parametrize("unknown", [False, True])
def test_the_keda_query_is_empty_while_a_worker_cannot_tell(tmp_path, unknown):
    recipe = Path(__file__).parents[2] / "provisioning/kubernetes/keda.yaml"
    (trigger,) = yaml.safe_load(recipe.read_text())["spec"]["triggers"]
    assert trigger["metadata"]["ignoreNullValues"] == "false"
    given = series("workers_needed", 0.75, deployment="default")
    given |= series("workers_needed", 0.5, instance="b", deployment="default")
    reason = "far" if unknown else "not_serving"
    given |= series("worker_capacity_unknown", 1, instance="c", deployment="default", reason=reason)
    expected = [] if unknown else [{"labels": "{}", "value": 1.25}]
    test = {"expr": trigger["metadata"]["query"], "eval_time": "1m", "exp_samples": expected}
    promtool(tmp_path, given, "30s", promql_expr_test=[test])


async def test_a_release_without_step_timings_says_so(rig):
    async with Replay("0.5.16-pd") as replay:
        phases = replay.capture.phases
        out = [each async for _, each in play(rig, replay, phases["load"], phases["settle"])][
            -1
        ].output()
    assert out.sum("worker_capacity_requests_per_second") is None
    assert out.by("reason", "worker_capacity_unknown") == {"version": 2}
