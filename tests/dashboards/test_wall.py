"""The wall must never pool models, call an outage usual, or lose a mark in a long range."""

import asyncio
from statistics import median

import pytest

from tests.dashboards.grafana import boards, filled, panel, shown
from tests.dashboards.history import EPOCH, Scene, stored
from tests.support.captures import capture

MAIN = ("Prefill tokens/s", "Time to first token", "Time per output token", "KV transfer")
MODELS = {"quick": "1.0.1-pd-ramp-decode", "slow": "1.0.1-pd"}


async def two_models():
    both = Scene(EPOCH)
    for model, name in MODELS.items():
        scene = await Scene(EPOCH).play(name, 40, 170, gpus=None)
        both.scrapes += [
            (time, f"{model}:10930", text.replace("tiny-llama", model).replace("gpu-1", model))
            for time, _, text in scene.scrapes
        ]
    return both


def test_each_model_has_its_own_latencies(tmp_path):
    scene = asyncio.run(two_models())
    with stored(tmp_path, [scene]) as prometheus:
        tile = shown(prometheus, "wall", "Time per output token", scene.end)
        for title in ("Time to first token", "Whole request", "TTFT p99", "TPOT p99"):
            names = shown(prometheus, "wall", title, scene.end)
            assert {name.split()[0] for name in names} == set(MODELS), title
    for model, name in MODELS.items():
        clients = median(
            (r["e2e"] - r["ttft"]) / (r["completion_tokens"] - 1)
            for r in capture(name).requests
            if r["ttft"] and 50 < r["start"] + r["e2e"] <= 170
        )
        assert tile[f"{model} p50"] == pytest.approx(clients, rel=0.1)


def test_the_main_figures_have_equal_weight_and_the_wall_has_two_sizes():
    places = [panel("wall", title)["gridPos"] for title in MAIN]
    assert len({(place["y"], place["w"], place["h"]) for place in places}) == 1
    stats = [each for each in boards()["wall"]["panels"] if each["type"] == "stat"]
    sizes = {each["title"]: each["options"]["text"]["valueSize"] for each in stats}
    assert len(set(sizes.values())) == 2
    assert {title for title, size in sizes.items() if size == max(sizes.values())} == set(MAIN)


@pytest.mark.parametrize(
    ("t", "latency", "cause"), [(450, "TTFT", "cache_misses"), (700, "TPOT", "slow_steps")]
)
def test_the_planted_cause_is_the_one_shown(history, scenes, t, latency, cause):
    (first,) = shown(history, "wall", "Why is it slower?", scenes.slow.at(t))
    assert first.split()[0] == cause
    parts = shown(history, "serving", f"What adds to {latency}", scenes.slow.at(t))
    assert max(parts, key=parts.get).split()[0] == cause


def test_speed_is_not_called_usual_while_nobody_is_served(history, scenes):
    def speed(t):
        return list(shown(history, "wall", "Why is it slower?", scenes.life.at(t)).values())

    assert speed(240) == ["As usual"]
    assert speed(275) == []


@pytest.mark.parametrize("step", [30, 300, 600])
@pytest.mark.parametrize("name", ["Restarts", "Incidents", "No service"])
def test_a_mark_shows_at_any_step(history, scenes, name, step):
    (mark,) = (each for each in boards()["wall"]["annotations"]["list"] if each["name"] == name)
    expr = filled(mark["expr"], __interval=f"{step}s")
    assert history.series(expr, scenes.life.at(595) - 600, scenes.life.at(595), step)
