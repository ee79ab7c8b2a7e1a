"""What programs can depend on. `python -m tests.released.surface` prints it, for a release."""

import inspect
import json
import re
import subprocess
import sys
from dataclasses import fields
from enum import EnumType
from pathlib import Path
from pkgutil import resolve_name

import exporter
from dashboards import alerts
from exporter import snapshot
from exporter.cli import COMMANDS
from exporter.config import settings, thresholds
from exporter.config.web import read_web_config
from exporter.health.waiting import WaitResult
from exporter.model import Reason
from exporter.signals.catalog import METRICS
from exporter.signals.states import State
from exporter.web.app import make_app
from exporter.web.site import Site

ROOT = Path(exporter.__file__).parent.parent
PROGRAMS = ["exporter", *(f"exporter {name}" for name in COMMANDS)]
PROGRAMS += ["dashboards.build", "dashboards.report"]
MONITOR = " Monitor.".join(("Monitor", "run", "poll", "snapshot", "subscribe", "events", "close"))
RECORDS = "WorkerStatus RouterStatus ModelStatus GpuStatus Availability Progress"
OFFERED = {
    "exporter.config.target": "Config Deployment Target Router Access",
    "exporter.config.address": "parse_address",
    "exporter.sources.http": "open_session",
    "exporter.monitor.loop": MONITOR,
    "exporter.snapshot": f"Snapshot Event Status {RECORDS} Severity Phase",
    "exporter.signals.catalog": "METRICS",
    "exporter.web.exposition": "render",
}


def flags(program):
    words = [sys.executable, "-m", *program.split(), "--help"]
    text = subprocess.check_output(words, text=True, cwd=ROOT)
    return sorted(set(re.findall(r"--[a-z][\w.-]*\w", text.partition("\n\n")[0])))


def parameters(value):
    """In order, with `=` after each that can be left out."""
    try:
        found = inspect.signature(value).parameters.values()
    except (TypeError, ValueError):
        return []
    return [
        each.name + "=" * (each.default is not each.empty or "VAR" in each.kind.name)
        for each in found
    ]


def python_names():
    """Those that the manual offers, with their parameters."""
    names = [f"{module}:{name}" for module, some in OFFERED.items() for name in some.split()]
    found = {name: resolve_name(name) for name in names}
    return {name: "" if isinstance(v, EnumType) else parameters(v) for name, v in found.items()}


def interfaces():
    boards = sorted(ROOT.glob("provisioning/grafana/dashboards/*.json"))
    rules = (rule for group in alerts.rules(thresholds.load())["groups"] for rule in group["rules"])
    routes = make_app(Site(None, None, None, None), read_web_config(None)).router.routes()
    records = [getattr(snapshot, name) for name in f"Snapshot Group Event Status {RECORDS}".split()]
    return {
        "flags": [f"{program} {flag}" for program in PROGRAMS for flag in flags(program)],
        "config keys": [setting.name for setting in settings.EVERY],
        "thresholds": list(thresholds.Thresholds.__struct_fields__),
        "routes": [route.resource.canonical for route in routes if route.method == "GET"],
        "status fields": [f"{each.__name__}.{f.name}" for each in records for f in fields(each)],
        "exit codes": [f"wait {outcome.name} {outcome.value}" for outcome in WaitResult],
        "metrics": [
            f"{name} {metric.kind} {','.join((*metric.scope, *metric.labels))}"
            for name, metric in METRICS.items()
        ],
        "label values": [*(f"state {s}" for s in State), *(f"reason {r}" for r in Reason)],
        "dashboard uids": [json.loads(board.read_text())["uid"] for board in boards],
        "alerts": [rule["alert"] for rule in rules],
    }


if __name__ == "__main__":
    names = {name: " ".join(some) for name, some in python_names().items()}
    print(json.dumps({"interfaces": interfaces(), "python": names}, indent=1))
