"""Data goes one way: read, translate, judge, tell."""

import re
from pathlib import Path

import pytest

EXPORTER = Path(__file__).parent.parent / "exporter"
RECORDS = {"model", "words", "snapshot", "tables"}
MAY_USE = {
    "signals": set(),
    "config": set(),
    "analysis": {"signals"},
    "sources": {"signals", "config"},
    "web": {"signals"},
    "demo": set(),
    "monitor": {"signals", "config", "analysis", "sources"},
}
IMPURE = {"aiohttp", "asyncio", "os", "psutil", "pynvml", "socket", "time"}


def imports(part):
    text = "".join(path.read_text() for path in (EXPORTER / part).rglob("*.py"))
    return set(re.findall(r"^\s*(?:from|import) ([\w.]+)", text, re.M))


@pytest.mark.parametrize("part", MAY_USE)
def test_each_part_imports_only_what_lies_before_it(part):
    used = {name.split(".")[1] for name in imports(part) if name.startswith("exporter.")}
    assert used - RECORDS - {part} <= MAY_USE[part]


@pytest.mark.parametrize("part", ["signals", "analysis"])
def test_translating_and_judging_are_pure(part):
    assert not imports(part) & IMPURE


def test_the_exporter_does_not_import_the_dashboards():
    assert not {name.partition(".")[0] for name in imports(".")} & {"dashboards", "grafanalib"}
