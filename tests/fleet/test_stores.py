"""The boards, the rules and the report on VictoriaMetrics, and an alert through Alertmanager."""

import asyncio
import json
import re
from urllib.parse import urldefrag

import pytest

from dashboards import alerts
from dashboards.report.cli import main as report
from exporter.config import thresholds
from tests.dashboards.grafana import boards, filled, panels, shown
from tests.dashboards.history import EPOCH, Scene, stored, victoria
from tests.support.captures import capture
from tests.support.programs import exporter, free_port, get, need, prometheus, running, until
from tests.support.receiver import receiver

RULES = [rule for group in alerts.rules(thresholds.load())["groups"] for rule in group["rules"]]


@pytest.fixture(scope="module")
def life():
    return asyncio.run(Scene(EPOCH).play("1.0.1-pd", 0, 310, "--state.hung-after", 15))


@pytest.fixture(scope="module")
def both(life, tmp_path_factory):
    with (
        stored(tmp_path_factory.mktemp("p"), [life]) as first,
        victoria(tmp_path_factory.mktemp("v"), [life]) as second,
    ):
        yield first, second


def test_no_board_query_is_over_2000_characters():
    queries = [target for _, panel in panels() for target in panel["targets"]]
    queries += [mark for board in boards().values() for mark in board["annotations"]["list"]]
    assert max(len(each["expr"]) for each in queries) <= 2000


def test_victoria_metrics_answers_every_query_that_prometheus_does(both, life):
    queries = [filled(target["expr"]) for _, panel in panels() for target in panel["targets"]]
    for expr in queries:
        theirs, ours = (len(store.query(expr, life.at(170))) for store in both)
        assert ours >= theirs, expr
    for t in (170, 275):
        for title in ("Can clients be served?", "Limited by", "Workers", "GPU health"):
            assert shown(both[1], "wall", title, life.at(t)) == shown(
                both[0], "wall", title, life.at(t)
            )
        held = ({r["alert"] for r in RULES if store.query(r["expr"], life.at(t))} for store in both)
        assert next(held) == next(held)


@pytest.mark.parametrize("since", ["10m", "48h", "30d"])
def test_victoria_metrics_gives_a_report(both, life, tmp_path, since):
    words = ["--prometheus", both[1].url, "--since", since, "--to", str(life.end)]
    assert report([*words, "--out", str(tmp_path / "r.json")]) == 0
    written = json.loads((tmp_path / "r.json").read_text())
    sent = [
        request
        for request in capture("1.0.1-pd").requests
        if request["phase"] in ("load", "load_aborts")
    ]
    assert written["figures"]["requests"]["total"] == pytest.approx(len(sent), abs=1)
    assert "hang" in {each["kind"] for each in written["incidents"]}


def test_scrapes_a_minute_apart_fill_the_wall(tmp_path):
    scene = asyncio.run(Scene(EPOCH).play("1.0.1-pd-ramp-decode", 40, 225))
    with stored(tmp_path, [scene], every=60) as history:
        for at in (scene.end - 5, scene.end + 50):
            for board, panel in panels():
                for target in panel["targets"] if board == "wall" else ():
                    assert history.query(filled(target["expr"]), at), panel["title"]
        ended = [
            r
            for r in capture("1.0.1-pd-ramp-decode").requests
            if 100 < r["start"] + r["e2e"] <= 220
        ]
        rate = shown(history, "wall", "Requests/s", scene.end)["served"]
    assert rate == pytest.approx(len(ended) / 120, rel=0.05)


def test_a_report_refuses_data_whose_labels_were_replaced(life, tmp_path, capsys):
    clashing = Scene(
        life.start,
        [
            (t, who, text.replace('role="', 'role="gpu",exported_role="'))
            for t, who, text in life.scrapes[:40]
        ],
    )
    with stored(tmp_path, [clashing]) as history:
        assert shown(history, "wall", "Alerts firing", clashing.end) == {"Exporter": "Label clash"}
        assert (
            report(["--prometheus", history.url, "--to", str(clashing.end), "--out", str(tmp_path)])
            == 1
        )
    assert "label role: set honor_labels" in capsys.readouterr().err


@pytest.mark.parametrize("large", [False, True])
def test_a_worker_that_was_scaled_in_is_no_outage_in_a_report(life, tmp_path, monkeypatch, large):
    """The capture's decode worker dies at second 281. Here one copy then leaves, and one stays."""
    monkeypatch.setattr("dashboards.report.coverage.MOST_SCRAPES", 0 if large else 10**9)
    scene = Scene(
        life.start, [each for each in life.scrapes if each[0] >= life.at(200)]
    ).multiplied(2, 1)
    scene.scrapes = [
        (t, who, re.sub(r".*:30002.*\n", "", text) if t > life.at(295) and "gpu-2" in who else text)
        for t, who, text in scene.scrapes
    ]
    with stored(tmp_path, [scene]) as history:
        words = ["--prometheus", history.url, "--since", "1h", "--to", str(scene.end)]
        assert report([*words, "--out", str(tmp_path / "r.json")]) == 0
    found = json.loads((tmp_path / "r.json").read_text())["incidents"]
    assert [each["host"] for each in found if each["kind"] == "outage"] == ["gpu-1"]
    assert {each["host"] for each in found if each["kind"] == "hang"} == {"gpu-1", "gpu-2"}


def test_a_fleets_coarser_report_agrees_with_the_fine_one(both, life, tmp_path, monkeypatch):
    words = ["--prometheus", both[0].url, "--from", str(life.at(85)), "--to", str(life.at(205))]
    reports = []
    for most in (10**9, 0):
        monkeypatch.setattr("dashboards.report.coverage.MOST_SCRAPES", most)
        assert report([*words, "--out", str(tmp_path / f"{most}.json")]) == 0
        reports.append(json.loads((tmp_path / f"{most}.json").read_text())["figures"])
    fine, coarse = reports
    for name in ("ttft", "tpot"):
        assert coarse[name] == pytest.approx(fine[name], rel=0.01)
    assert coarse["generated"]["total"] == pytest.approx(fine["generated"]["total"], rel=0.01)
    assert report([*words, "--out", str(tmp_path / "r.md")]) == 0
    assert (tmp_path / "r-charts/ttft.svg").exists()


def test_a_label_clash_arrives_through_alertmanager_with_a_link_that_opens(tmp_path):
    address = f"127.0.0.1:{free_port()}"
    with receiver() as hook, exporter(tmp_path, "--worker", f"127.0.0.1:{free_port()}") as watching:
        url = hook.url.replace("json:", "http:")
        route = {"receiver": "r", "group_wait": "0s", "group_by": ["alertname"]}
        config = {"route": route, "receivers": [{"name": "r", "webhook_configs": [{"url": url}]}]}
        (tmp_path / "am.yml").write_text(json.dumps(config))
        (tmp_path / "rules.yml").write_text(json.dumps(alerts.rules(thresholds.load())))
        words = [need("prometheus-alertmanager"), "--config.file=am.yml", "--storage.path=am"]
        words += [
            f"--web.listen-address={address}",
            "--cluster.listen-address=",
            "--log.level=error",
        ]
        more = {"rule_files": ["rules.yml"], "global": {"evaluation_interval": "1s"}}
        more["alerting"] = {"alertmanagers": [{"static_configs": [{"targets": [address]}]}]}
        job = {"relabel_configs": [{"target_label": "host", "replacement": "mine"}]}
        with (
            running(words, cwd=tmp_path),
            prometheus(
                tmp_path,
                {"j": ("1s", [watching.address])},
                "--rules.alert.resend-delay=1s",
                job=job,
                more=more,
            ),
        ):
            (alert,) = until(lambda: hook.messages)[0]["alerts"]
        assert (alert["labels"]["alertname"], alert["labels"]["label"]) == (
            "SGLangLabelClash",
            "host",
        )
        page, anchor = urldefrag(alert["annotations"]["runbook_url"])
        assert f'id="{anchor}"' in get(page)
