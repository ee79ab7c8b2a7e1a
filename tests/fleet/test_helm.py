"""The chart, as Helm lints and renders it, and the sidecar's patches."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from tests.support.programs import command, need

PROVISIONING = Path(__file__).parents[2] / "provisioning"
CHART = PROVISIONING / "helm/sglang-exporter"
IMAGE = "image.repository=example/sglang-exporter"


def helm(verb, *settings):
    words = [need("helm"), verb, CHART, *(f"--set={each}" for each in settings)]
    return subprocess.run(words, capture_output=True, text=True)


def rendered(*settings):
    kinds = {}
    for each in filter(None, yaml.safe_load_all(helm("template", *settings).stdout)):
        kinds.setdefault(each["kind"], []).append(each)
    return kinds


def test_the_chart_has_todays_rules_and_boards_and_flags_that_the_exporter_takes(tmp_path):
    assert helm("lint", IMAGE).returncode == 0
    kinds = rendered(IMAGE, "apiKey.secret=keys", "deployment=a b", "rules.labels.release=kps")
    (rules,), (daemons,), (monitor,) = (
        kinds[k] for k in ("PrometheusRule", "DaemonSet", "PodMonitor")
    )
    assert rules["spec"] == yaml.safe_load((PROVISIONING / "prometheus/rules.yml").read_text())
    assert rules["metadata"]["labels"]["release"] == "kps"
    boards = [json.loads(text) for each in kinds["ConfigMap"] for text in each["data"].values()]
    files = sorted(PROVISIONING.glob("grafana/dashboards/*.json"))
    assert boards == [json.loads(file.read_text()) for file in files]
    pod = daemons["spec"]["template"]
    assert monitor["spec"]["selector"]["matchLabels"] == pod["metadata"]["labels"]
    (tmp_path / "key").write_text("key")
    args = "\n".join(pod["spec"]["containers"][0]["args"]).replace("$(NODE_IP)", "127.0.0.1")
    args = args.replace("/secrets/apiKey/value", str(tmp_path / "key"))
    assert "a b: the servers found" in command(*args.splitlines(), "--config.check").stdout


def test_the_sidecar_mode_only_monitors():
    assert rendered("mode=sidecar").keys() == {"PodMonitor", "PrometheusRule", "ConfigMap"}


@pytest.mark.parametrize(
    ("settings", "cause"),
    [((), "image.repository"), ((IMAGE, "podMonitr.enabled=false"), "podMonitr")],
)
def test_a_missing_or_misspelt_value_is_named(settings, cause):
    done = helm("template", *settings)
    assert (done.returncode, cause in done.stderr) == (1, True)


def test_a_stateful_set_and_a_leader_worker_set_get_the_sidecar(tmp_path):
    if not shutil.which("kubectl"):
        pytest.skip("kubectl is not installed")
    folder = shutil.copytree(PROVISIONING, tmp_path / "p", symlinks=True) / "kubernetes"
    worker = yaml.safe_load((folder / "worker.yaml").read_text())
    pod = worker["spec"]["template"]
    group = {"apiVersion": "leaderworkerset.x-k8s.io/v1", "kind": "LeaderWorkerSet"}
    group["spec"] = {"leaderWorkerTemplate": {"leaderTemplate": pod, "workerTemplate": pod}}
    both = (worker | {"kind": "StatefulSet"}, worker | group)
    (folder / "worker.yaml").write_text("\n---\n".join(map(json.dumps, both)))
    output = subprocess.check_output(["kubectl", "kustomize", folder], text=True)
    assert output.count("image: registry.example.com/sglang-exporter") == 3
