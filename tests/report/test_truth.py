"""The report against traffic whose totals are known exactly, in a real Prometheus."""

import json
from dataclasses import replace

import pytest
from msgspec.structs import replace as replace_in

from dashboards.report.cli import main
from exporter.config import thresholds
from exporter.report import comparing, limits
from exporter.report.account import Reading, account_of
from exporter.report.period import Period
from exporter.signals import bounds
from exporter.storage.answer import RangeTotals, Summary, WorkerPeriod
from tests.dashboards.history import EPOCH, Scene, stored

LENGTH, SCRAPE = 600, 15


def page(t, requests, worker="127.0.0.1:1", host="a", model="m", errors=0, sizes="tp=2", near=True):
    """One unified worker on GPU `worker[-1]`. Each request has 100 tokens and takes 1 J."""
    own = f'deployment="d",host="{host}",worker="{worker}"'
    traffic, card = (
        f'{own},model="{model}",role="unified"',
        f'host="{host}",gpu="{worker[-1]}",uuid="u"',
    )
    lines = {
        f'exporter_build_info{{host="{host}"}}': 1,
        f"worker_polls_total{{{own}}}": t // 5,
        f"worker_up{{{own}}}": 1,
        f'worker_state{{{own},state="serving"}}': 1,
        f'worker_info{{{traffic},parallelism="{sizes}"}}': 1,
        f"worker_start_time_seconds{{{own}}}": 7.25,
        f"worker_restarts_total{{{own}}}": int(model == "other" and t > 300),
        f"requests_finished_total{{{traffic}}}": requests,
        f"generated_tokens_total{{{traffic}}}": 100 * requests,
        f'responses_total{{{traffic},code="200"}}': requests,
    }
    lines |= {f'responses_total{{{traffic},code="502"}}': errors} if errors else {}
    if near:
        lines[f"worker_resident_memory_bytes{{{own}}}"] = 1
        lines[f"gpu_energy_joules_total{{{card}}}"] = requests
        lines[f'gpu_worker_info{{{card},deployment="d",worker="{worker}"}}'] = 1
    return "".join(f"sglx_{name} {value}\n" for name, value in lines.items())


def burst(t, seconds):
    """300 requests from second 202 on. The exporter's last poll is 3 s old at a scrape."""
    return int(300 * min(max(t - 3 - 202, 0) / seconds, 1))


def two_models(t):
    other = page(t, 3 * t, "127.0.0.1:2", model="other")
    return page(t, t) + other.partition("\n")[2]


# For each scene, what each instance served at second t. None is a scrape that failed.
SCENES = {
    "steady": lambda t: {"x": page(t, 1000 + 5 * t)},
    "60 s benchmark": lambda t: {"x": page(t, burst(t, 60))},
    "40 s benchmark": lambda t: {"x": page(t, burst(t, 40))},
    "new code": lambda t: {"x": page(t, t, errors=500 * (t >= 300) + 6 * (t >= 480))},
    "late code": lambda t: {"x": page(t, t, errors=506 * (t >= 495))},
    "gap": lambda t: {"x": None if 150 < t < 400 else page(t, 5 * t)},
    "two jobs": lambda t: {"x": page(t, 5 * t), "y": page(t, 900 + 5 * t, sizes="tp=2 dp=1")},
    "near and afar": lambda t: {
        "x": page(t, 5 * t),
        "y": page(t, 5 * t, "10.0.0.1:1", "10.0.0.1", near=False),
    },
    "moved": lambda t: {
        who: page(t, 5 * t) for who, on in (("x", t <= 300), ("y", t >= 300)) if on
    },
    "reset": lambda t: {"x": page(t, 5 * t if t <= 300 else 5 * (t - 300))},
    "two models": lambda t: {"x": two_models(t)},
}
STARTS = {name: EPOCH + n * (LENGTH + 45) for n, name in enumerate(SCENES)}


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory):
    scenes = [
        Scene(
            STARTS[name],
            [
                (STARTS[name] + t, f"{who}{STARTS[name]}", text)
                for t in range(0, LENGTH + 1, SCRAPE)
                for who, text in at(t).items()
            ],
        )
        for name, at in SCENES.items()
    ]
    with stored(tmp_path_factory.mktemp("truth"), scenes, SCRAPE) as running:
        yield running


@pytest.fixture(params=["added here", "added by Prometheus"])
def report(request, prometheus, tmp_path, monkeypatch):
    if request.param == "added by Prometheus":
        monkeypatch.setattr("dashboards.report.growth.MOST_SAMPLES", 0)

    def run(scene, first=100, last=500, *flags):
        span = ["--from", str(STARTS[scene] + first), "--to", str(STARTS[scene] + last)]
        assert (
            main(["--prometheus", prometheus.url, *span, "--out", f"{tmp_path}/r.json", *flags])
            == 0
        )
        return json.loads((tmp_path / "r.json").read_text())

    return run


@pytest.mark.parametrize("scene", ["steady", "gap", "two jobs", "near and afar", "moved", "reset"])
def test_each_request_counts_once_and_the_mean_is_the_true_rate(report, scene):
    written = report(scene)
    requests = written["figures"]["requests"]
    assert requests == pytest.approx({"total": 2000, "mean": 5, "peak": 5}, rel=0.01)
    assert len(written["running"]["workers"]) == 1
    assert written["running"]["changes"] == []


@pytest.mark.parametrize("report", ["added here"], indirect=True)
@pytest.mark.parametrize(
    ("scene", "seconds"), [("60 s benchmark", 60), ("40 s benchmark", 40), ("steady", 60)]
)
def test_a_short_range_is_exact_and_gives_no_all_clear(report, scene, seconds):
    written = report(scene, 202, 202 + seconds)
    assert written["figures"]["requests"]["total"] == pytest.approx(300)
    assert "too short" in written["summary"][1]
    assert "too short" in written["summary"][2]


@pytest.mark.parametrize("scene", ["new code", "late code"])
def test_errors_of_a_code_that_first_appears_in_the_range_are_counted(report, scene):
    assert report(scene)["figures"]["server_errors"] == 506


@pytest.mark.parametrize(("model", "joules", "restarts"), [("m", 400, 0), ("other", 1200, 1)])
def test_energy_and_restarts_are_the_models(report, model, joules, restarts):
    figures = report("two models", 100, 500, "--model", model)["figures"]
    assert (figures["energy"], round(figures["restarts"])) == (
        pytest.approx(joules, rel=0.01),
        restarts,
    )


def account(requests, latency, settings=None, least=20, **sums):
    ttft = [requests * (bound >= latency / 10) for bound in (*bounds.TTFT, 999)]
    sums |= {"requests": requests, "generated": 100 * requests, "duration_sum": requests * latency}
    spell = WorkerPeriod("d", "a", "w", "prefill", settings=settings or {}, end=600)
    summary = Summary(RangeTotals(sums, counts={"ttft": ttft}), [spell], {})
    return account_of(
        Reading(summary, []), Period(0, 600), replace_in(thresholds.load(), min_requests=least)
    )


def test_the_same_clients_served_faster_is_better_and_the_changed_setting_is_named():
    before = account(1200, 4, {"tp_size": "4", "dtype": "auto"})
    after = account(2400, 2, {"tp_size": "8", "dtype": "auto"})
    outcome, changed = comparing.compared(before, after)
    assert "throughput rose by 100%" in outcome
    assert "The result is better" in outcome
    assert changed == "These launch settings changed: tp_size from 4 to 8."
    assert "The result is worse" in comparing.compared(after, before)[0]
    assert "too unlike" in comparing.compared(before, account(2400, 4))[0]


@pytest.mark.parametrize(("requests", "least", "judged"), [(10, 5, True), (100, 500, False)])
def test_a_comparison_needs_as_many_requests_as_the_thresholds_say(requests, least, judged):
    outcome, _ = comparing.compared(*(account(requests, each, least=least) for each in (4, 2)))
    assert ("The result is better" in outcome, "almost no" not in outcome) == (judged, judged)


@pytest.mark.parametrize(("longest", "advised"), [("queue", True), ("prefill_bootstrap", False)])
def test_advice_is_given_only_where_the_stages_agree(longest, advised):
    stages = {"queue": 0.1, "prefill_bootstrap": 0.1, longest: 3}
    seen = account(1200, 4)
    figures = replace(seen.figures, stages=stages, limited_by={"nothing": 0.9, "prefill": 0.1})
    assert ("another prefill worker" in limits.limit(replace(seen, figures=figures))) == advised
