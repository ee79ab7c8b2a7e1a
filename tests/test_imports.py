"""Data goes one way: read, translate, judge, tell."""

import ast
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
BASE = {"model", "words", "threads"}
# What each part of the exporter may import, besides itself and BASE.
MAY_USE = {
    **{part: set() for part in (*BASE, "signals", "demo", "__init__")},
    "config": {"signals"},
    "command": {"config"},
    "snapshot": {"signals"},
    "palette": {"signals"},
    "tables": {"signals", "snapshot"},
    "analysis": {"signals", "snapshot"},
    "sources": {"signals", "config"},
    "web": {
        "signals",
        "config",
        "snapshot",
        "tables",
        "palette",
        "history",
        "analysis",
        "incidents",
    },
    "incidents": {"signals", "config", "analysis", "sources", "snapshot", "history", "recording"},
    "monitor": {"signals", "config", "analysis", "sources", "snapshot"},
    "history": {"signals", "config", "analysis", "snapshot", "palette"},
    "recording": {"signals", "config", "sources"},
    "cli": {
        *("config", "analysis", "sources", "snapshot", "tables", "monitor", "web", "demo"),
        *("recording", "history", "incidents", "command"),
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
    assert parts(imported_by(f"exporter.{part}")) - BASE - {part} <= MAY_USE[part]


def test_translating_and_judging_are_pure():
    used = imported_by("exporter.signals", "exporter.analysis")
    assert not {name.partition(".")[0] for name in used} & IMPURE
    assert "threads" not in parts(used)


def test_the_exporter_does_not_import_the_dashboards_and_neither_the_tests():
    assert not [n for n in imported_by("exporter") if n.startswith(("dashboards", "grafanalib"))]
    assert not [n for n in imported_by("") if n.startswith(("tests", "benchmarks"))]


def test_boards_know_only_the_declarations():
    shared = [
        f"dashboards.{name}" for name in ("board", "panels", "queries", "alerts", "fleet", "limit")
    ]
    assert parts(imported_by(*shared)) <= {"model", "signals", "analysis", "palette"}
    assert not [name for name in imported_by(*shared) if name.startswith("dashboards.report")]
    assert not parts(imported_by("dashboards")) & {"monitor", "web", "demo", "cli", "incidents"}


def test_no_module_imports_itself_in_a_circle():
    graph = {
        module: {m for name in imports(module) for m in (name, name.rpartition(".")[0])}
        for module in MODULES
    }
    assert set(TopologicalSorter(graph).static_order()) >= set(MODULES)


def test_serving_loads_no_library_that_it_does_not_use():
    code = "import sys, exporter.cli.serve; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"apprise", "bcrypt", "jinja2", "matplotlib", "numpy", "rich"} & set(loaded)
