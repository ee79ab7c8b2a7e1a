"""Reads the built boards, and fills in their queries as Grafana would."""

import json
import re
from functools import cache

import yaml

from dashboards import build
from exporter.config import thresholds

VARIABLES = dict.fromkeys(("deployment", "model", "host", "worker"), ".*") | {
    "__rate_interval": "1m",
    "__interval": "30s",
    "__range": "5m",
    "ttft_objective": "1.0",
    "tpot_objective": "0.04",
}


@cache
def boards():
    files = build.render(thresholds.load())
    return {name: json.loads(files[f"grafana/dashboards/{name}.json"]) for name in build.BOARDS}


@cache
def recorded_wall():
    """The wall that --recording-rules builds, and those rules."""
    files = build.render(thresholds.load(), recorded=True)
    rules = yaml.safe_load(files["prometheus/rules.yml"])["groups"][-1]["rules"]
    return json.loads(files["grafana/dashboards/wall.json"]), rules


def panels():
    return [
        (name, panel)
        for name, board in boards().items()
        for panel in board["panels"]
        if panel["type"] != "row"
    ]


def panel(board, title):
    (found,) = (each for name, each in panels() if (name, each["title"]) == (board, title))
    return found


def filled(expr, **variables):
    return re.sub(r"\$([a-z_]+)", lambda found: (VARIABLES | variables)[found[1]], expr)


def words(panel):
    mappings = panel["fieldConfig"]["defaults"].get("mappings", [])
    return {
        float(value): result["text"]
        for mapping in mappings
        if mapping["type"] == "value"
        for value, result in mapping["options"].items()
    }


def shown(prometheus, board, title, at, **variables):
    """What the panel shows at that time: each series' value, or its word, by its name."""
    found, seen = panel(board, title), {}
    for target in found["targets"]:
        for labels, value in prometheus.query(filled(target["expr"], **variables), at):
            name = _legend(target["legendFormat"], labels)
            assert name not in seen, f"two series are named {name}"
            seen[name] = words(found).get(value, value)
    return seen


def _legend(template, labels):
    return re.sub(r"\{\{(\w+)\}\}", lambda found: labels.get(found[1], ""), template)
