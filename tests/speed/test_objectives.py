"""The rate at which the objectives hold, as the exporter and both walls give it."""

import pytest

from dashboards.queries import labelled
from exporter.signals import palette
from exporter.web.page import render
from tests.dashboards.grafana import filled, panel
from tests.dashboards.written import promtool, series
from tests.support.captures import Replay, play
from tests.support.engine import Engine

DEFAULT_SLOTS = {"slots": 2048, "pool": 10**7}


def holds_up_to(out):
    return tuple(out.sum(f"worker_objective{n}_requests_per_second") for n in ("", "_at_least"))


async def test_at_light_load_on_default_slots_a_floor_is_given_and_used(learn):
    watching = await learn(Engine(**DEFAULT_SLOTS), 1)
    out, (room,) = watching.output(), watching.status.capacity
    known, floor = holds_up_to(out)
    assert out.by("reason", "worker_capacity_unknown") == {"far": 1}
    assert known is None
    # However large the batch, a request takes 40 ms of prefill, and 1 ms of each of 99 steps.
    assert 1.5 < floor < 1 / (0.04 + 0.099)
    assert out.sum("workers_needed") == pytest.approx(room.demand / floor, rel=0.01)
    assert "hold up to at least" in room.sentences[0]
    assert f'background: {palette.GOOD}"' in (page := render(watching.status, {}, ()))
    assert f"At least {floor:.1f}/s" in page


async def test_a_worker_that_has_served_too_little_counts_as_like_the_others(rig, stub):
    busy, quiet = Engine(), Engine(slots=16)
    stubs = [await stub({"/metrics": each.page, **each.routes}) for each in (busy, quiet)]
    watching = rig(*(word for each in stubs for word in ("--worker", each.address)))
    for _ in range(60):
        busy.run(3, 5)
        quiet.run(0.02, 5)
        out = await watching.poll()
    assert out.by("reason", "worker_capacity_unknown") == {"few_requests": 1}
    assert 3 / Engine().saturation() < out.sum("workers_needed") < 1
    assert watching.status.capacity[0].objective.at_least


@pytest.mark.parametrize(("slow", "missed"), [(0, False), (1, False), (6, True)])
async def test_the_objectives_are_not_said_to_hold_while_they_are_missed(learn, slow, missed):
    watching = await learn(engine := Engine(), 1.5)
    engine.page.observe("time_to_first_token_seconds", 0.15, times=60)
    await learn(engine, 1.5, 5, watching)
    engine.page.observe("time_to_first_token_seconds", 15, times=slow)
    out = (await learn(engine, 1.5, 5, watching)).output()
    (room,) = watching.status.capacity
    assert (holds_up_to(out) == (None, None)) == missed
    assert (room.estimate.objective_rate is None) == missed
    assert ("hold up to" in " ".join(room.sentences)) != missed
    assert ("Objectives missed" in render(watching.status, {}, ())) == missed
    # It asks for no more workers, as the load is not the cause, and it gives none up.
    assert (out.sum("workers_needed") == 1) == missed


async def test_a_miss_near_the_predicted_rate_lowers_it_for_an_hour(learn):
    watching = await learn(engine := Engine(), 3.2)
    predicted = watching.status.capacity[0].objective.rate
    engine.page.observe("time_to_first_token_seconds", 0.15, times=60)
    await learn(engine, 3.2, 5, watching)
    engine.page.observe("time_to_first_token_seconds", 15, times=6)
    (missed,) = (await learn(engine, 3.2, 5, watching)).status.capacity
    assert missed.objective.rate < missed.demand < predicted
    assert watching.output().sum("workers_needed") > 1
    assert (await learn(engine, 1, 600, watching)).status.capacity[0].objective == missed.objective
    (later,) = (await learn(engine, 1, 3100, watching)).status.capacity
    assert later.objective.rate > missed.demand


async def test_no_more_workers_are_asked_for_on_a_floor_while_the_objectives_hold(rig):
    async with Replay("1.0.1-unified-ramp-open-ended") as replay:
        phases = replay.capture.phases
        polls = play(rig, replay, phases["idle_fresh"], phases["rate_2"])
        needed = [each.output().sum("workers_needed") async for _, each in polls]
    assert 0.3 < max(filter(None, needed)) <= 1


def a_worker(name, role="unified", demand=1, unknown=None, missed=False, model="m", **rates):
    labels = {"worker": name, "role": role, "model": model}
    given = series("worker_demand_requests_per_second", demand, **labels)
    for kind, rate in rates.items():
        given |= series(f"worker_{kind}_requests_per_second", rate, **labels)
    if unknown:
        given |= series("worker_capacity_unknown", 1, reason=unknown, **labels)
    return given | (series("worker_objectives_missed", 1, **labels) if missed else {})


KNOWN, FAR = {"objective": 4, "capacity": 5}, {"objective_at_least": 3, "unknown": "far"}
FLEETS = {
    "known": (
        a_worker("a", **KNOWN) | a_worker("b", **KNOWN),
        {"now": 2, "good to": 8, "full at": 10},
    ),
    "one is far from full": (
        a_worker("a", **KNOWN) | a_worker("b", **FAR),
        {"now": 2, "at least": 7},
    ),
    "one has served too little": (
        a_worker("a", **KNOWN) | a_worker("b", demand=0, unknown="few_requests"),
        {"now": 1, "at least": 4},
    ),
    "a floor above the role that binds": (
        a_worker("p", "prefill", objective=2, capacity=2.5) | a_worker("d", "decode", **FAR),
        {"now": 1, "good to": 2},
    ),
    "a role that cannot tell": (
        a_worker("p", "prefill", **KNOWN) | a_worker("d", "decode", unknown="version"),
        {},
    ),
    "missed on one host": (
        a_worker("a", **KNOWN) | a_worker("b", missed=True, capacity=5),
        {"slow at": 2, "full at": 10},
    ),
    "the tighter of two models": (
        a_worker("a", demand=3, **KNOWN) | a_worker("b", model="other", **FAR),
        {"now": 3, "good to": 4, "full at": 5},
    ),
}


@pytest.mark.parametrize("fleet", FLEETS)
def test_the_grafana_wall_adds_the_hosts_up(tmp_path, fleet):
    given, shown = FLEETS[fleet]
    now, holds, full = (each["expr"] for each in panel("wall", "Capacity, requests/s")["targets"])
    holds = f'label_join({holds}, "name", "", "claim")'
    whole = f"({now}) or {holds} or {labelled(full, 'name', 'full at')}"
    samples = [{"labels": f'{{name="{name}"}}', "value": value} for name, value in shown.items()]
    query = f"sum by (name) ({filled(whole)})"
    ask = {"expr": query, "eval_time": "1m", "exp_samples": samples}
    promtool(tmp_path, given, "30s", promql_expr_test=[ask])
