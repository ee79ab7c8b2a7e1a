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
from exporter.signals.capacity import UNKNOWN, DecodeTime, Mix, Objectives, PrefillTime, SpeedModel
from exporter.speed.capacity import estimate
from exporter.speed.headroom import headroom
from exporter.speed.latency import expectations
from exporter.speed.model import with_requests
from exporter.speed.sides import Side
from exporter.tracking.memory import Memory
from exporter.web.page import render
from tests.dashboards.written import promtool, series
from tests.support.captures import Replay, play
from tests.support.engine import Engine

CEILINGS = {
    **dict.fromkeys(("prefill", "short"), "prefill_time"),
    **dict.fromkeys(("pool", "trace", "ended", "dense"), "kv_pool"),
}


@pytest.mark.parametrize("name", RAMPS)
async def test_half_of_a_real_ramp_predicts_its_saturation(name):
    said, _, truth, predicted, seen, _ = await measure(name)
    assert said.estimate.rate == pytest.approx(truth, rel=0.1)
    assert said.estimate.low < truth < said.estimate.high
    assert said.estimate.ceiling == CEILINGS.get(name.rpartition("-")[2], "slots")
    assert predicted.tpot == pytest.approx(seen.tpot, rel=0.1)


TOO_SOON = pytest.mark.xfail(strict=True, reason="0.44 s at the client, and at most 0.40 predicted")


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=[TOO_SOON] if "pd-ramp-trace" in name else []) for name in RAMPS],
)
async def test_the_mean_ttft_lies_in_the_predicted_range(name):
    *_, predicted, seen, _ = await measure(name)
    assert predicted.ttft[0] <= seen.ttft[0] <= predicted.ttft[1]


async def test_where_clients_send_no_max_tokens_it_advises_one_with_its_risk():
    said = " ".join((await measure("1.0.1-unified-ramp-open-ended")).said.sentences)
    assert re.search(
        "a max_tokens of .* The risk is that longer answers are cut off. One more", said
    )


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


async def test_what_the_data_cannot_tell_is_absent(learn):
    out = (await learn(Engine(), 0.03)).output()
    assert out.sum("worker_capacity_requests_per_second") is out.sum("workers_needed") is None
    assert out.by("reason", "worker_capacity_unknown") == {"few_requests": 1}


def stumbling(batch):
    """As where CUDA graphs end."""
    return 0.02 + 0.001 * batch + 0.06 * (batch > 24)


async def test_a_worker_that_was_seen_full_is_believed_after_the_load_has_fallen(learn):
    truth = Engine(step=stumbling).saturation()
    watching = await learn(engine := Engine(step=stumbling), 2)
    assert watching.status.capacity[0].estimate.rate > 1.4 * truth
    await learn(engine, 2 * truth, 90, watching)
    await learn(engine, 1, 900, watching)
    (room,) = watching.status.capacity
    assert watching.status.limited_by == "nothing"
    assert room.estimate.rate == pytest.approx(truth, rel=0.07)
    assert "when they were full" in room.sentences[-1]


async def test_a_jam_of_a_worker_that_was_slow_is_forgotten_once_it_serves_more(learn):
    truth, engine = Engine().saturation(), Engine(step=lambda batch: 0.1 + 0.005 * batch)
    watching = await learn(engine, 2, 200)
    assert watching.status.capacity[0].estimate.rate < truth / 3
    engine.step = Engine().step
    await learn(engine, 0.7 * truth, 600, watching)
    assert watching.status.capacity[0].estimate.rate == pytest.approx(truth, rel=0.15)


async def test_each_launchs_costs_outlast_restarts_and_other_settings(learn, rig):
    watching = await learn(engine := Engine(), 2)
    for slots, known in ((32, True), (64, False), (32, True)):
        stored = msgspec.msgpack.encode(watching.monitor.remember())
        engine.slots, memory = slots, msgspec.msgpack.decode(stored, type=Memory).only_costs()
        watching = rig(*watching.flags, memory=memory)
        await watching.poll()
        assert bool((await watching.poll()).sum("worker_capacity_requests_per_second")) == known


async def test_a_hybrid_models_other_pool_bounds_the_batch_and_the_usage(learn):
    """The mamba pool has a state for each of 8 requests, and SGLang's slots do not say so."""
    engine, truth = Engine(), Engine(slots=8).saturation()
    watching = await learn(engine, 1, 5)
    for _ in range(80):
        engine.run(0.5 * truth, 5)
        running = len(engine.groups[0].running)
        engine.page.set("mamba_usage", min(running / 8, 1), **engine.page.rank(dp=0))
        engine.page.set("mamba_available_tokens", 8, **engine.page.rank(dp=0))
        out = await watching.poll()
        assert out.sum("kv_cache_usage_ratio") == max(min(running / 8, 1), 0.25)
    found = watching.status.capacity[0].estimate
    assert (found.ceiling, found.rate) == ("kv_pool", pytest.approx(truth, rel=0.15))


async def test_an_evicting_cache_is_said_to_cost_hits_and_lowers_the_range(learn):
    """At twice the load, a cache that is already too small has half the hits."""
    settings = {"prompt": 3000, "cached": 0.8}
    rate, fewer_hits = Engine(**settings).saturation() / 2, Engine(prompt=3000, cached=0.55)
    watching = await learn(engine := Engine(**settings), rate)
    (calm,) = watching.status.capacity
    engine.page.add("evicted_tokens_total", 5000)
    await learn(engine, rate, 5, watching)
    engine.page.add("evicted_tokens_total", 5000)
    (evicting,) = (await learn(engine, rate, 5, watching)).status.capacity
    assert evicting.estimate.low < fewer_hits.saturation() < calm.estimate.low
    assert ["will cost hits" in " ".join(r.sentences) for r in (calm, evicting)] == [False, True]


@pytest.mark.parametrize("typed", ["0.7", "70%"])
async def test_the_command_answers_for_another_hit_rate(learn, stub, capsys, typed):
    watching = await learn(Engine(prompt=3000), 1)
    exporter = await stub({"/api/status": msgspec.json.encode(watching.status)})
    assert await asyncio.to_thread(ask, [exporter.address, "--hit-rate", typed, "--json"]) == 0
    (answer,) = json.loads(capsys.readouterr().out)
    truth = Engine(prompt=3000, cached=0.7).saturation()
    assert answer["estimate"]["rate"] == pytest.approx(truth, rel=0.1)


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
    Role.DECODE,
    1,
    8,
    MIX,
    20,
    10**6,
    DecodeTime(0.03, 0.001, largest=20, context=MIX.context),
    spare_slots=40,
)
PREFILL = SpeedModel(Role.PREFILL, 1, 4, MIX, 20, 10**6, prefill=PrefillTime(0, 1e-4, 1000, 0))


def side(model, count):
    return Side(model.role, [estimate(model, Objectives(), 0.1)] * count)


def test_it_says_when_moving_gpus_or_a_flag_would_serve_more():
    """A prefill worker takes 10 requests a second, and a decode worker 20 / (100 x 50 ms) = 4."""
    said = " ".join(
        headroom("d", "m", [side(PREFILL, 4), side(DECODE, 2)], Objectives(), 30).sentences
    )
    assert "about 8.0 requests/s" in said
    assert "Decode's 20 slots fill first" in said
    assert "as 2 prefill and 3 decode workers: about 12 requests/s" in said
    assert "twice the --max-running-requests would give about 11 requests/s. The risk" in said
    assert said.index("The same GPUs") < said.index("twice the") < said.index("One more")
    assert re.search("run 4 prefill and (9|10) decode workers", said)


def test_less_reserved_room_is_advised_only_with_a_word_on_retractions():
    small = replace(DECODE, pool=6000, reserved=512, mix=replace(MIX, prompt=200, held=250))
    said = " ".join(headroom("d", "m", [side(small, 1)], Objectives()).sentences)
    assert re.search(r"--num-reserved-decode-tokens 202 would give [^T]*The risk .* retracts", said)


def test_requests_whose_kv_is_on_its_way_take_slots_where_there_are_no_spare_ones():
    """16.4 requests run at 46 ms a step, and 3.5 a second wait for a second each."""
    found = estimate(replace(DECODE, spare_slots=0, handoff=1.0), Objectives()).estimate
    assert found.rate == pytest.approx(3.54, abs=0.03)


def test_a_tight_tpot_objective_holds_only_at_a_lower_rate():
    """A step of 40 ms has room for 9 other requests, and each of those stays for 100 steps."""
    found = estimate(DECODE, Objectives(tpot_seconds=0.04, share=0.5)).estimate
    assert found.objective_rate == pytest.approx(9 / (100 * 0.04), abs=0.01)


@pytest.mark.parametrize(
    ("rate", "whose"), [(2, ["today's"]), (3.9, ["today's", "the advised"]), (6, ["the advised"])]
)
def test_the_speed_is_given_for_todays_workers_while_they_can_keep_up(rate, whose):
    said = " ".join(expectations([side(PREFILL, 1), side(DECODE, 1)], rate))
    assert re.findall("With (.*?) workers", said) == whose
    assert ("cannot keep up" in said) == (rate > 4)


def test_a_request_that_fits_in_no_pool_has_no_capacity():
    assert estimate(with_requests(DECODE, 2e6, 500), Objectives()).unknown == "too_long"
    assert estimate(with_requests(DECODE, 9e5, 500), Objectives(), widest=1e9).at_least > 0


def test_more_work_for_a_request_never_gives_more_capacity():
    rng = Random(0)
    for _ in range(200):
        model = rng.choice((DECODE, PREFILL))
        prompt, output = rng.uniform(10, 9000), rng.uniform(2, 900)
        less, more = (
            estimate(with_requests(model, prompt * n, output * n), Objectives()).estimate
            for n in (1, 1.5)
        )
        if less and more:
            assert more.objective_rate <= more.rate < less.rate
            assert more.low < more.rate < more.high


@pytest.mark.parametrize("reason", UNKNOWN)
def test_the_keda_query_is_empty_only_while_a_worker_has_no_model(tmp_path, reason):
    unknown = reason in ("version", "no_limits", "shape")
    recipe = Path(__file__).parents[2] / "provisioning/kubernetes/keda.yaml"
    (trigger,) = yaml.safe_load(recipe.read_text())["spec"]["triggers"]
    assert trigger["metadata"]["ignoreNullValues"] == "false"
    given = series("workers_needed", 0.75, deployment="default")
    given |= series("workers_needed", 0.5, instance="b", deployment="default")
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
