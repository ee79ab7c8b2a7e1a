"""Each file, through its own tool's checker."""

import json
import subprocess
from pathlib import Path

import pytest
import yaml

from exporter.config.settings import parse_duration
from tests.support.programs import need

ROOT = Path(__file__).parent.parent


def run(program, *words):
    return subprocess.run(
        [need(program), *words], cwd=ROOT, capture_output=True, text=True, check=True
    )


def test_prometheus_accepts_its_files_and_grafana_knows_its_interval():
    config = "provisioning/prometheus/prometheus.yml"
    assert "rules found" in run("promtool", "check", "config", config).stdout
    (source,) = yaml.safe_load((ROOT / "provisioning/grafana/datasources/sglang.yml").read_text())[
        "datasources"
    ]
    scrape_interval = yaml.safe_load((ROOT / config).read_text())["global"]["scrape_interval"]
    assert parse_duration(source["jsonData"]["timeInterval"]) >= parse_duration(scrape_interval)


@pytest.mark.parametrize("form", ["", "gpu", "demo"])
def test_compose_listens_on_loopback_only(form):
    more = ["-f", f"provisioning/compose/{form}.yml"] if form else []
    done = run("docker-compose", "-f", "docker-compose.yml", *more, "config", "--format", "json")
    services = json.loads(done.stdout)["services"]
    assert "--web.listen-address=127.0.0.1:9090" in services["prometheus"]["command"]
    assert services["grafana"]["environment"]["GF_SERVER_HTTP_ADDR"] == "127.0.0.1"
    assert ("cap_add" in services["exporter"]) == (form != "demo")


def test_actionlint_accepts_the_workflow():
    assert run("actionlint", ".github/workflows/ci.yml").stdout == ""


def test_systemd_accepts_the_units():
    assert run("systemd-analyze", "verify", *ROOT.glob("provisioning/systemd/*")).stderr == ""


def test_kustomize_adds_the_sidecar_the_rules_and_every_board():
    objects = list(
        yaml.safe_load_all(run("kubectl", "kustomize", "provisioning/kubernetes").stdout)
    )
    boards = len(list(ROOT.glob("provisioning/grafana/dashboards/*.json")))
    kinds = ["ConfigMap"] * boards + ["Deployment", "PodMonitor", "PrometheusRule"]
    assert sorted(each["kind"] for each in objects) == kinds
    (pod,) = (each["spec"]["template"]["spec"] for each in objects if each["kind"] == "Deployment")
    assert {each["name"] for each in pod["containers"]} == {"sglang", "sglang-exporter"}
