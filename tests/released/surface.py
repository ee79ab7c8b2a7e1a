"""What programs can depend on. `python -m tests.released.surface` prints it, for a release."""

import ast
import inspect
import json
import re
import subprocess
import sys
from dataclasses import fields, is_dataclass
from importlib import import_module
from pathlib import Path

import exporter
from dashboards import alerts, thresholds
from exporter import snapshot
from exporter.analysis.waiting import Outcome
from exporter.cli import COMMANDS
from exporter.config import settings
from exporter.config.web import read_web_config
from exporter.model import Reason, State
from exporter.signals.catalog import METRICS
from exporter.web.app import make_app

ROOT = Path(exporter.__file__).parent.parent
PROGRAMS = ["exporter", *(f"exporter {name}" for name in COMMANDS)]
PROGRAMS += ["dashboards.build", "dashboards.report"]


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


def defined(path):
    for node in ast.parse(path.read_text()).body:
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            names = (each for each in ast.walk(node) if isinstance(each, ast.Name))
            yield from (each.id for each in names if isinstance(each.ctx, ast.Store))


def python_names():
    """Each public function, class, method and constant, with its parameters."""
    names = {}
    for path in sorted([*ROOT.glob("exporter/**/*.py"), *ROOT.glob("dashboards/**/*.py")]):
        module = ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
        for name in (name for name in defined(path) if name[0] != "_"):
            if (value := getattr(import_module(module), name, None)) is None:
                continue
            own = getattr(value, "__module__", None) == module and callable(value)
            is_enum = hasattr(value, "__members__")
            names[f"{module}:{name}"] = parameters(value) if own and not is_enum else []
            for member, each in vars(value).items() if own and inspect.isclass(value) else ():
                if member[0] != "_" and (is_enum or isinstance(each, property) or callable(each)):
                    names[f"{module}:{name}.{member}"] = parameters(each)
    return names


def interfaces():
    boards = sorted(ROOT.glob("provisioning/grafana/dashboards/*.json"))
    rules = (rule for group in alerts.rules(thresholds.load())["groups"] for rule in group["rules"])
    routes = make_app(None, read_web_config(None)).router.routes()
    records = (each for each in vars(snapshot).values() if is_dataclass(each))
    return {
        "flags": [f"{program} {flag}" for program in PROGRAMS for flag in flags(program)],
        "config keys": [setting.name for setting in settings.EVERY],
        "thresholds": list(thresholds.Thresholds.__struct_fields__),
        "routes": [route.resource.canonical for route in routes if route.method == "GET"],
        "status fields": [f"{each.__name__}.{f.name}" for each in records for f in fields(each)],
        "exit codes": [f"wait {outcome.name} {outcome.value}" for outcome in Outcome],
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
