import os
import subprocess
import sys
from pathlib import Path

import pytest

from dashboards import build, colours
from dashboards.panels import graph
from dashboards.queries import QueryError, Scope
from exporter.signals import queues, traffic
from tests.dashboards.grafana import boards, panels

ROOT = Path(__file__).parents[2]
s = Scope("1m")


@pytest.mark.parametrize("seed", ["1", "2"])
def test_the_committed_files_are_what_any_run_builds(seed):
    words = [sys.executable, "-m", "dashboards.build", "--check"]
    env = os.environ | {"PYTHONHASHSEED": seed}
    done = subprocess.run(words, cwd=ROOT, env=env, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_check_names_a_stale_file_and_leaves_it(tmp_path, capsys):
    assert build.main(["--out", str(tmp_path)]) == 0
    wall = tmp_path / "grafana" / "dashboards" / "wall.json"
    wall.write_text("{}")
    assert build.main(["--out", str(tmp_path), "--check"]) == 1
    assert capsys.readouterr().err == f"sglang-dashboards: stale: {wall}: run it without --check\n"
    assert wall.read_text() == "{}"


def test_files_that_are_the_users_to_edit_are_written_once(tmp_path):
    assert build.main(["--out", str(tmp_path)]) == 0
    config = tmp_path / "prometheus" / "prometheus.yml"
    assert "scrape_configs" in config.read_text()
    config.write_text("# mine")
    assert [build.main(["--out", str(tmp_path), *more]) for more in ([], ["--check"])] == [0, 0]
    assert config.read_text() == "# mine"


def test_own_thresholds_reach_rules_and_boards(tmp_path):
    (tmp_path / "own.yml").write_text('ttft_seconds: "2.25"\r\nrestarts: "4"', "utf-8-sig")
    assert build.main(["--out", str(tmp_path), "--thresholds", str(tmp_path / "own.yml")]) == 0
    assert 'le="2.25"' in (tmp_path / "prometheus" / "rules.yml").read_text()
    assert '"value": 2.25' in (tmp_path / "grafana" / "dashboards" / "wall.json").read_text()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("ttft_seconds: 3", "line 1: ttft_seconds 3 is not a bucket bound: use 2.8 or 3.2"),
        ("ttft_seconds: 2s", "line 1: ttft_seconds '2s' is not a number"),
        ("\nerror_ratio: 5", "line 2: error_ratio '5' is out of range: write a share above 0 and"),
        ("restarts: 2.5", "line 1: restarts '2.5' is out of range: write a whole number"),
        ("tpot_seconds: nan", "line 1: tpot_seconds 'nan' is out of range"),
        ("eror_ratio: 0.1", "unknown key 'eror_ratio': did you mean error_ratio?"),
        ("restarts: 1\nrestarts: 2", "line 2: restarts is given twice"),
        ("- 1", "must hold `key: value` lines"),
        ("a: [", "not valid YAML"),
        (None, "No such file or directory"),
    ],
)
def test_bad_thresholds_are_one_line_and_write_nothing(tmp_path, capsys, text, message):
    own = tmp_path / "own.yml"
    if text:
        own.write_text(text)
    assert build.main(["--out", str(tmp_path / "out"), "--thresholds", str(own)]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert str(own) in line
    assert message in line
    assert not (tmp_path / "out").exists()


def test_an_unwritable_folder_is_one_line(tmp_path, capsys):
    (tmp_path / "file").touch()
    assert build.main(["--out", str(tmp_path / "file")]) == 1
    assert capsys.readouterr().err.endswith(": Not a directory\n")


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: {"": "sglx_no_such_thing"},
        lambda: {"": s.now(queues.RUNNING, queue="waiting")},
        lambda: {"": s.per_second(traffic.FINISHED, "tier")},
        lambda: {"{{gpu}}": s.now(queues.RUNNING)},
        lambda: {"": s.rate(queues.RUNNING)},
        lambda: {"": s.quantile(0.5, traffic.STAGE)},
        lambda: {"": s.within("3.0", traffic.TTFT)},
    ],
)
def test_a_panel_that_names_what_is_not_exported_fails_the_build(mistake):
    with pytest.raises(QueryError):
        graph("", "", mistake(), unit="s", empty="")


def test_every_panel_explains_itself_and_is_grey_without_data():
    for _, panel in panels():
        defaults = panel["fieldConfig"]["defaults"]
        assert all([panel["description"], defaults["unit"], defaults["noValue"]]), panel["title"]
        assert panel["datasource"]["uid"] == "${datasource}"
        if panel["type"] == "stat":
            assert defaults["mappings"][-1]["options"]["result"]["color"] == colours.UNKNOWN


def test_the_wall_fills_a_1080p_screen_in_kiosk_mode():
    places = [panel["gridPos"] for panel in boards()["wall"]["panels"]]
    rows = max(place["y"] + place["h"] for place in places)
    assert 1080 - 16 <= 16 + 38 * rows - 8 <= 1080  # the top margin, and each row with its gap
