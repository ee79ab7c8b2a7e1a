"""The wall that reads recording rules shows what the plain wall shows."""

import asyncio
import subprocess

import pytest

from dashboards import build
from tests.dashboards.grafana import boards, filled, recorded_wall
from tests.dashboards.history import EPOCH, Scene, record, reopened, stored
from tests.support.programs import need


def queries(board):
    return [target["expr"] for panel in board["panels"] for target in panel["targets"]]


async def two_fleets():
    """One has TPOT and loses a host. In the other, inter-token latency stands in."""
    new = (await Scene(EPOCH).play("1.0.1-pd", 90, 150)).multiplied(2, 2).lose("gpu-2", 20)
    return new, await Scene(EPOCH + 300).play("0.5.12-pd", 72, 127, gpus=None)


def test_every_figure_is_the_plain_walls(tmp_path):
    scenes, (light, rules) = asyncio.run(two_fleets()), recorded_wall()
    times = scenes[0].start, scenes[-1].end + 150, 5
    with stored(tmp_path, scenes) as store:
        record(tmp_path, store, rules, *times)
    pairs = list(zip(queries(boards()["wall"]), queries(light), strict=True))
    assert not any("sglx_ttft_seconds_bucket{" in expr for _, expr in pairs)
    with reopened(tmp_path) as store:
        for plain, recorded in (pair for pair in pairs if "model:" in pair[1]):
            expected = store.series(filled(plain), *times)
            assert expected, plain
            assert store.series(filled(recorded), *times) == [
                (labels, pytest.approx(values)) for labels, values in expected
            ]
            assert not store.series(filled(recorded, model="another"), *times)
        assert all(store.series(rule["record"], *times) for rule in rules)


def test_it_offers_no_choice_that_its_figures_would_ignore():
    light, _ = recorded_wall()
    assert [v["name"] for v in light["templating"]["list"]] == ["datasource", "deployment", "model"]
    assert "$host" not in str(light)
    assert "$worker" not in str(light)


def test_the_flag_writes_rules_that_prometheus_accepts(tmp_path):
    assert build.main(["--out", str(tmp_path), "--recording-rules"]) == 0
    for name in ("prometheus/rules.yml", "kubernetes/rules.yaml", "grafana/dashboards/wall.json"):
        assert "model:sglx_ttft_seconds_bucket:rate130s" in (tmp_path / name).read_text()
    words = [need("promtool"), "check", "rules", tmp_path / "prometheus/rules.yml"]
    assert subprocess.run(words, capture_output=True).returncode == 0


def test_a_build_that_would_drop_the_rules_says_so(tmp_path, capsys):
    warned = []
    for flags in (["--recording-rules"], ["--recording-rules"], ["--check"], [], []):
        build.main(["--out", str(tmp_path), *flags])
        warned.append("give that flag again" in capsys.readouterr().err)
    assert warned == [False, False, True, True, False]
