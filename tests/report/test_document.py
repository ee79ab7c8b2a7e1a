"""What a report says first, what it leaves out, and what it must never claim."""

import asyncio

import pytest

from dashboards.report.cli import main
from exporter.config import thresholds
from exporter.report.figures import figures_of
from exporter.signals.figures import FIGURES
from exporter.storage.answer import RangeTotals
from tests.slowdowns.test_told import served
from tests.support.timed import Timed, run
from tests.support.whole import EPOCH


@pytest.fixture
def written(tmp_path, monkeypatch):
    async def write(it, start, *flags):
        monkeypatch.setattr("time.time", lambda: it.time + 3600)  # so that no poll is awaited
        words = ["--from", start, "--to", it.time, "--out", tmp_path / "r.md", *flags]
        async with served(it) as url:
            assert await asyncio.to_thread(main, ["--exporter", url, *map(str, words)]) == 0
        return (tmp_path / "r.md").read_text()

    return write


async def test_a_young_and_quiet_install_gets_only_what_there_is_to_say(whole, written):
    it = await whole(worker := Timed())
    await run(it, 200, worker)
    text = await written(it, it.time - 86400)
    assert [line[:2] for line in text.splitlines()[4:8]] == ["1.", "2.", "3.", ""]
    assert not [each for each in ("GPU", "## Incidents", "## Timeline", "| 0 |") if each in text]
    assert len((await it.history(it.time - 86400)).times) > 35  # a point for each poll


async def test_an_outage_comes_first_and_says_that_it_began_before_the_range(whole, written):
    it = await whole(worker := Timed())
    await run(it, 60, worker)
    await worker.stub.stop()
    await it.run(300)
    text = await written(it, EPOCH + 200)
    assert text.splitlines()[4].startswith("1. Clients could not be served")
    assert "| before the range | at least 2 min 45 s, not over |" in text


async def test_a_range_without_requests_gives_no_percentage_to_compare_with(whole, written):
    it = await whole(worker := Timed(rate=0.02))
    await run(it, 120, worker)
    worker.rate = 10
    await run(it, 120, worker)
    table = (await written(it, it.time - 120, "--compare", "previous")).split("## ")[1]
    assert {line.rsplit("|")[-2].strip() for line in table.splitlines() if "|" in line} == {
        "Change",
        "---",
        "-",
    }


def cumulative(name, samples):
    """Each sample has the weights with which it is thought to be at each value."""
    bounds = (*FIGURES[name].bounds, float("inf"))
    return [sum(w for each in samples for at, w in each.items() if at <= b) for b in bounds]


def test_no_transfer_is_said_to_outlast_every_request():
    """SGLang's last bound for transfers is 5 s, so a longer one is spread far beyond that."""
    counts = {
        "kv_duration": cumulative("kv_duration", [{1: 1}] * 17 + [{6: 0.5, 9: 0.3, 14: 0.2}] * 3),
        "e2e": cumulative("e2e", [{2: 1}] * 17 + [{7.5: 1}] * 3),
    }
    spread = figures_of(RangeTotals(counts=counts), 60, [], thresholds.load(None)).spreads
    assert 5 < spread["kv_duration"].p99 <= spread["e2e"].p99 <= 8
