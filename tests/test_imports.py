"""Data goes one way: read, translate, judge, tell."""

import ast
import re
import subprocess
import sys
from collections import Counter
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
BASE = {"model", "words", "threads", "yamlfile"}
PURE = ("signals", "counting", "health", "speed", "tracking")
# What each part of the exporter may import, besides itself, BASE and `signals`.
MAY_USE = {
    **{part: set() for part in (*BASE, "signals", "config", "snapshot", "demo", "__init__")},
    "command": {"config"},
    "tables": {"snapshot"},
    "sources": {"config"},
    "counting": set(),
    "health": {"snapshot"},
    "speed": {"snapshot", "counting"},
    "tracking": {"snapshot", "counting", "health", "speed"},
    "monitor": {"config", "sources", "snapshot", *PURE},
    "recording": {"config", "sources"},
    "storage": {"config", "snapshot", *PURE},
    "incidents": {"config", "sources", "snapshot", "health", "storage", "recording"},
    "report": {"config", "tables", "counting", "health", "speed", "storage"},
    "web": {"config", "snapshot", "tables", "health", "speed", "storage", "incidents", "report"},
    "cli": {
        *("config", "command", "sources", "snapshot", "tables", "monitor", "web", "demo"),
        *("recording", "storage", "incidents", "report", *PURE),
    },
    "__main__": {"cli"},
}
IMPURE = {"aiohttp", "asyncio", "os", "psutil", "pynvml", "socket", "threading", "time"}
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts): path
    for package in ("exporter", "dashboards")
    for path in (ROOT / package).rglob("*.py")
}


def imports(module):
    """Dotted names in full, those inside functions too."""
    for node in ast.walk(ast.parse(MODULES[module].read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{module} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def imported_by(*starts):
    return {name for module in MODULES if module.startswith(starts) for name in imports(module)}


def parts(names):
    return {n.split(".")[1] for n in names if n.startswith("exporter.")} - {"__version__"}


@pytest.mark.parametrize("part", sorted(parts(MODULES)))
def test_each_part_imports_only_what_lies_before_it(part):
    assert parts(imported_by(f"exporter.{part}")) - BASE - {part, "signals"} <= MAY_USE[part]


def test_translating_and_judging_are_pure():
    used = imported_by(*(f"exporter.{part}" for part in PURE))
    assert not {name.partition(".")[0] for name in used} & IMPURE
    assert "threads" not in parts(used)


def test_the_exporter_does_not_import_the_dashboards_and_neither_the_tests():
    assert not [n for n in imported_by("exporter") if n.startswith(("dashboards", "grafanalib"))]
    assert not [n for n in imported_by("") if n.startswith(("tests", "benchmarks"))]


def test_boards_know_only_the_declarations():
    shared = [
        f"dashboards.{name}"
        for name in (
            "findings",
            "figures",
            "board",
            "panels",
            "queries",
            "alerts",
            "fleet",
            "limit",
        )
    ]
    assert parts(imported_by(*shared)) <= {"model", "signals", "config"}
    assert not [name for name in imported_by(*shared) if name.startswith("dashboards.report")]
    assert not parts(imported_by("dashboards")) & {"monitor", "web", "demo", "cli", "incidents"}


def test_no_module_imports_itself_in_a_circle():
    graph = {
        module: {m for name in imports(module) for m in (name, name.rpartition(".")[0])}
        for module in MODULES
    }
    assert set(TopologicalSorter(graph).static_order()) >= set(MODULES)


def test_the_exporter_starts_no_program_of_the_dashboards():
    sources = (path for name, path in MODULES.items() if name.startswith("exporter"))
    assert [path.name for path in sources if re.search(r'"dashboards\b', path.read_text())] == []


def test_a_class_name_means_one_thing():
    trees = (ast.parse(path.read_text()) for path in MODULES.values())
    names = [node.name for tree in trees for node in tree.body if isinstance(node, ast.ClassDef)]
    assert [name for name, count in Counter(names).items() if count > 1] == []


def test_serving_loads_no_library_that_it_does_not_use():
    code = "import sys, exporter.cli.serve; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"apprise", "bcrypt", "jinja2", "matplotlib", "numpy", "rich"} & set(loaded)
