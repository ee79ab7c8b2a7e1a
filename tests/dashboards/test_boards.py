"""Every panel, against a real Prometheus that holds the exporter's output for real recordings."""

import asyncio
import math
from statistics import fmean, median, quantiles

import pytest

from dashboards.objectives import cost_per_million
from dashboards.queries import Scope
from exporter.signals.traffic import GENERATED_TOKENS
from tests.dashboards.grafana import filled, panels, shown, words
from tests.dashboards.history import EPOCH, Scene, stored
from tests.support.captures import KV_BYTES_PER_TOKEN, capture

MOST = {"percentunit": 1.001, "s": 7200, "reqps": 100, "celsius": 100, "watt": 600, "Bps": 1e12}


def name_of(item):
    return item if isinstance(item, str) else item["title"]


@pytest.mark.parametrize(("board", "panel"), panels(), ids=name_of)
def test_every_query_gives_sensible_values(history, scenes, board, panel):
    defaults = panel["fieldConfig"]["defaults"]
    least = min([0, *words(panel)])
    for target in panel["targets"]:
        values = [
            value
            for scene in vars(scenes).values()
            for _, some in history.series(filled(target["expr"]), scene.start, scene.end, 15)
            for value in some
        ]
        assert values, target["legendFormat"]
        for value in values:
            assert math.isfinite(value)
            assert least <= value <= MOST.get(defaults["unit"], math.inf), target["legendFormat"]


def load_of(name):
    return [request for request in capture(name).requests if request["phase"] == "load"]


@pytest.fixture(scope="module", params=[(False, 5), (True, 5), (True, 15)], ids=str)
def one_load(request, tmp_path_factory):
    """The load and then quiet: from one exporter or two, scraped every 5 or 15 seconds."""
    split, every = request.param
    scene = asyncio.run(Scene(EPOCH + 90).play("1.0.1-pd", 82, 187, split=split, gpus=None))
    with stored(tmp_path_factory.mktemp("load"), [scene.padded(90)], every) as prometheus:
        yield prometheus, scene


def test_the_walls_rates_add_up_to_what_the_client_saw(one_load):
    history, scene = one_load
    sent = load_of("1.0.1-pd")
    prompt, cached, output = (
        sum(request[f"{kind}_tokens"] for request in sent)
        for kind in ("prompt", "cached", "completion")
    )
    for title, legend, truth in (
        ("Prefill tokens/s", "computed", prompt - cached),
        ("Prefill tokens/s", "cached", cached),
        ("Decode tokens/s", "generated", output),
        ("KV transfer", "sent", prompt * KV_BYTES_PER_TOKEN),
    ):
        times = range(scene.start - 90, scene.end, 15)
        area = 15 * sum(shown(history, "wall", title, at).get(legend, 0) for at in times)
        assert area == pytest.approx(truth, rel=0.02), legend


def test_the_summary_is_what_the_client_saw(one_load):
    history, scene = one_load
    sent = load_of("1.0.1-pd")
    streamed = [request for request in sent if request["streamed"]]

    def figure(title):
        (value,) = shown(history, "serving", title, scene.end, __range="285s").values()
        return value

    assert figure("Requests") == pytest.approx(len(sent), rel=0.05)  # increase() extrapolates
    assert figure("Failed or refused") == 0
    hits = sum(r["cached_tokens"] for r in sent) / sum(r["prompt_tokens"] for r in sent)
    assert figure("Prompt tokens from cache") == pytest.approx(hits, abs=0.001)
    # The worker's clock starts about 0.1 s after the client's.
    quick = fmean(request["ttft"] <= 1.1 for request in streamed)
    assert figure("First token within $ttft_objective s") == pytest.approx(quick, abs=0.05)


def test_the_walls_percentiles_are_near_the_clients(one_load):
    history, scene = one_load
    streamed = [r for r in load_of("1.0.1-pd") if r["streamed"]]
    first = [r["ttft"] for r in streamed if 42 < r["start"] + r["ttft"] <= 172]
    rest = [
        (r["e2e"] - r["ttft"]) / (r["completion_tokens"] - 1)
        for r in streamed
        if 42 < r["start"] + r["e2e"] <= 172
    ]
    ttft = shown(history, "wall", "Time to first token", scene.at(172))
    tpot = shown(history, "wall", "Time per output token", scene.at(172))
    assert ttft["p50"] == pytest.approx(quantiles(first)[1] - 0.1, abs=0.15)
    assert ttft["p99"] == pytest.approx(max(first), rel=0.25)
    assert tpot["p50"] == pytest.approx(quantiles(rest)[1], rel=0.1)
    assert tpot.keys() == {"p50", "p99"}


def test_the_stages_add_up_to_nearly_the_mean_ttft(history, scenes):
    for scene in (scenes.split, scenes.unified):
        stages = shown(history, "kv", "Time to first token, by stage", scene.at(170))
        measured = stages.pop("mean TTFT")
        assert 0.6 < sum(stages.values()) / measured < 1.1


@pytest.mark.parametrize(
    ("t", "limit", "decode"),
    [
        (20, "Start-up", "Starting"),
        (160, "Nothing", "Serving"),
        (240, "Nothing", "Idle"),
        (275, "Hung worker", "Hung"),
        (295, "Worker down", "Down"),
        (400, "Start-up", "Starting"),
        (580, "Nothing", "Serving"),
    ],
)
def test_the_wall_follows_a_real_life(history, scenes, t, limit, decode):
    at = scenes.life.at(t)
    assert shown(history, "wall", "Limited by", at) == {"": limit}
    workers = shown(history, "wall", "Workers", at)
    assert [state for name, state in workers.items() if name.endswith(":30002")] == [decode]


def test_a_healthy_wall_has_no_query_without_an_answer(history, scenes):
    for board, panel in panels():
        is_early = panel["title"] == "Why is it slower?"  # the scene is too short for a usual
        for target in panel["targets"] if board == "wall" and not is_early else ():
            assert history.query(filled(target["expr"]), scenes.paced.end), panel["title"]


def test_a_dead_worker_leaves_its_throughput_unknown_not_zero(history, scenes):
    assert shown(history, "wall", "Decode tokens/s", scenes.life.at(240))["generated"] >= 0
    assert shown(history, "wall", "Decode tokens/s", scenes.life.at(295)) == {}


def test_a_dead_exporter_leaves_no_figure_and_nothing_green(history, scenes):
    figures = [p["title"] for b, p in panels() if b == "wall" and p["type"] != "timeseries"]
    seen = {title: shown(history, "wall", title, scenes.gone.end) for title in figures}
    assert {title: set(values.values()) for title, values in seen.items() if values} == {
        "Workers": {"No data"},
        "Alerts firing": {"Gone"},
        "GPU health": {"No data"},
    }


def test_one_dead_exporter_of_two_is_not_hidden_by_the_other(history, scenes):
    at = scenes.half.end
    assert shown(history, "wall", "Limited by", at) == {}
    assert shown(history, "wall", "Alerts firing", at) == {"Exporter": "Gone"}
    assert sorted(shown(history, "wall", "Workers", at).values()) == ["No data", "Serving"]


def test_clients_errors_are_counted_and_a_starts_readiness_probes_are_not(history, scenes):
    probes = history.value('sum(sglx_router_responses_total{code="503"})', scenes.life.at(160))
    assert probes > 30
    title = "Not served in 5 minutes"
    assert shown(history, "wall", title, scenes.life.at(160))["failed"] == 0
    failed = sum(request["status"] == 503 for request in capture("1.0.1-pd-smg").requests)
    assert shown(history, "wall", title, scenes.refused.end)["failed"] == failed == 4


def test_itl_stands_in_under_its_own_name(history, scenes):
    tile = shown(history, "wall", "Time per output token", scenes.old.at(120))
    assert tile.keys() == {"ITL p50", "ITL p99"}


def test_a_unified_server_shows_only_what_it_has(history, scenes):
    at = scenes.unified.at(160)
    assert shown(history, "wall", "Limited by", at) == {"": "Nothing"}
    assert shown(history, "wall", "Requests waiting for", at).keys() == {"a batch"}
    assert shown(history, "wall", "KV transfer", at) == {}


def test_gpus_carry_their_roles_and_their_faults(history, scenes):
    healthy = shown(history, "wall", "GPUs busy", scenes.life.at(160))
    assert list(healthy) == [f"{'prefill' if n < 4 else 'decode'} #{n}" for n in range(8)]
    assert shown(history, "wall", "GPU health", scenes.life.at(160)) == {"": "Healthy"}
    assert shown(history, "wall", "GPUs busy", scenes.faulty.end)["unassigned #6"] == "Lost"
    assert shown(history, "wall", "GPU health", scenes.faulty.end) == {"": "GPU lost"}
    assert shown(history, "wall", "GPU health", scenes.old.end) == {}


def test_variables_narrow_the_boards(history, scenes):
    at = scenes.split.at(160)
    assert list(shown(history, "wall", "Workers", at)) == [
        "prefill gpu-2:30001",
        "decode gpu-1:30001",
    ]
    assert list(shown(history, "wall", "Workers", at, host="gpu-1")) == ["decode gpu-1:30001"]
    assert shown(history, "wall", "Limited by", at, host="gpu-1") == {"": "Nothing"}
    for title in ("Limited by", "Workers", "Decode tokens/s", "GPUs busy"):
        assert shown(history, "wall", title, at, model="other") == {}
        assert shown(history, "wall", title, at, deployment="other") == {}


def test_forty_workers_share_tiles_but_a_lost_one_keeps_its_own(history, scenes):
    before = scenes.crowd.end - 5
    workers = shown(history, "wall", "Workers", before)
    assert workers == {"prefill (20)": "Serving", "decode (20)": "Serving"}
    assert len(shown(history, "wall", "GPUs busy", before)) == 2
    workers = shown(history, "wall", "Workers", scenes.crowd.end)
    assert (workers["decode (16)"], workers["decode gpu-5:30002"]) == ("Serving", "No data")


@pytest.mark.parametrize(
    ("t", "tile"),
    [
        (160, {"default ": "Available"}),
        (295, {"default no decode worker": "Unavailable"}),
        (500, {"default no decode worker": "Unavailable"}),  # back, and not yet trusted
        (580, {"default ": "Available"}),
    ],
)
def test_the_wall_says_first_whether_clients_can_be_served(history, scenes, t, tile):
    assert shown(history, "wall", "Can clients be served?", scenes.life.at(t)) == tile


def test_the_wall_gives_the_capacity_that_saturation_then_showed(history, scenes):
    """The client got 3.27 requests a second at most, and sends 1.67 here."""
    at = scenes.paced.end
    rates = shown(history, "wall", "Capacity, requests/s", at)
    assert rates["full at"] == pytest.approx(3.27, rel=0.1)
    assert rates["now"] == pytest.approx(1.67, rel=0.15)
    assert rates["now"] < rates["good to"] < rates["full at"]
    assert shown(history, "wall", "Capacity in use", at) == {
        "decode slots": pytest.approx(0.51, abs=0.08)
    }
    assert 0.5 < shown(history, "serving", "Workers needed", at)["decode"] < 0.7


def test_a_dead_workers_gpus_keep_their_places_and_their_role(history, scenes):
    before, after = (
        list(shown(history, "wall", "GPUs busy", scenes.life.at(t))) for t in (160, 295)
    )
    assert before == after


def test_a_price_gives_the_cost_of_a_million_tokens(history, scenes):
    """Two GPUs at 1.80 an hour are 0.001 a second."""
    s, at = Scope("1m"), scenes.paced.end
    recorded = capture("1.0.1-pd-ramp-decode")
    first, last = (recorded.answer("decode", "/metrics", t).t for t in (100, 160))

    def received(request):
        """In that minute, if its tokens came evenly."""
        began, ended = (request["start"] + request[name] for name in ("ttft", "e2e"))
        share = max(min(ended, last) - max(began, first), 0) / (ended - began)
        return share * request["completion_tokens"]

    cost = cost_per_million(s, 1.8, f"sum({s.rate(GENERATED_TOKENS)})")
    truth = 1e6 * 0.06 / sum(map(received, recorded.requests))
    assert history.value(cost, at) == pytest.approx(truth, rel=0.03)


def test_no_panel_makes_up_a_value_where_nothing_was_scraped(history):
    made_up = [
        (board, panel["title"])
        for board, panel in panels()
        for target in panel["targets"]
        if history.query(filled(target["expr"]), EPOCH - 86400)
    ]
    assert made_up == []


def test_the_serving_board_draws_what_the_client_saw_in_that_minute(history, scenes):
    recorded = capture("1.0.1-pd-ramp-decode")
    first, last = (recorded.answer("decode", "/metrics", t).t for t in (100, 160))
    begun = [r for r in recorded.requests if first < r["start"] + r["ttft"] <= last]
    ended = [r for r in recorded.requests if first < r["start"] + r["e2e"] <= last]
    prompts = sum(request["prompt_tokens"] for request in begun) / 60
    prefill = "prefill gpu-1:30001"
    truths = {
        ("serving", "Requests, by outcome", "served"): len(ended) / 60,
        ("serving", "Router requests", "requests"): len(begun) / 60,
        ("serving", "Mean request size, tokens", "prompt"): fmean(
            r["prompt_tokens"] for r in ended
        ),
        ("serving", "Mean request size, tokens", "output"): fmean(
            request["completion_tokens"] for request in ended
        ),
        ("serving", "Request duration", "p50"): median(request["e2e"] for request in ended),
        ("serving", "Computed tokens/s by worker", prefill): prompts,
        ("kv", "Bytes sent", prefill): prompts * KV_BYTES_PER_TOKEN,
    }
    seen = {key: shown(history, *key[:2], scenes.paced.end)[key[2]] for key in truths}
    assert seen == pytest.approx(truths, rel=0.05)


@pytest.mark.parametrize(
    ("board", "title", "name", "truth"),
    [
        ("serving", "Expert balance", "decode gpu-1:30002", 0.8),
        ("kv", "Host cache in use", "prefill gpu-1:30001", 0.78),
        ("kv", "RAM in use", "host gpu-1", 1 - 610 / 1024),
        ("kv", "Failures", "decode transfer", 0.1),
        ("gpus", "Temperature", "prefill gpu-1 #1", 92),
        ("gpus", "Memory in use", "decode gpu-1 #7", 86 / 95.6),
        ("gpus", "Time throttled, worst GPU", "thermal", 1),
        ("gpus", "PCIe replays a second", "prefill gpu-1 #2", 1),
    ],
)
def test_simulated_readings_come_out_as_they_went_in(history, scenes, board, title, name, truth):
    assert shown(history, board, title, scenes.faulty.end)[name] == pytest.approx(truth, rel=0.01)
