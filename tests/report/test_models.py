"""A report on several models gives each one's percentiles, and never those of the mixture."""

import asyncio
import json
import re
from statistics import median

import pytest

from dashboards.report.cli import main
from tests.dashboards.history import EPOCH, stored
from tests.dashboards.test_wall import MODELS, two_models
from tests.slowdowns.test_told import served
from tests.support.captures import capture
from tests.support.programs import get
from tests.support.timed import run
from tests.web.test_views import timed


def test_from_prometheus(tmp_path):
    scene = asyncio.run(two_models())
    with stored(tmp_path, [scene]) as prometheus:
        flags = ["--prometheus", prometheus.url, "--from", str(EPOCH), "--to", str(scene.end)]
        for name in ("r.json", "r.md"):
            assert main([*flags, "--out", str(tmp_path / name)]) == 0
    found = json.loads((tmp_path / "r.json").read_text())["models"]
    for model, name in MODELS.items():
        clients = median(
            (r["e2e"] - r["ttft"]) / (r["completion_tokens"] - 1)
            for r in capture(name).requests
            if r["ttft"] and 40 < r["start"] + r["e2e"] <= 170
        )
        assert found[model]["tpot"]["p50"] == pytest.approx(clients, rel=0.1)
    titles = re.findall(r"(?m)^#+ ((?:How fast|Time to first).*)", (tmp_path / "r.md").read_text())
    assert titles == [
        f"{what}: {model}" for what in ("How fast", "Time to first token") for model in MODELS
    ]


async def test_from_the_history_and_the_page(whole, tmp_path, monkeypatch):
    slow, quick = timed("<slow>", rate=0.15, prompt=50000, spread=0), timed("quick", rate=4)
    it = await whole(slow, quick)
    await run(it, 300, slow, quick)
    monkeypatch.setattr("time.time", lambda: it.time + 0.01)
    async with served(it) as url:
        page = await asyncio.to_thread(get, f"{url}/report?range=5m")
        flags = ["--exporter", url, "--since", "5m", "--out", str(tmp_path / "r.md")]
        assert await asyncio.to_thread(main, flags) == 0
    for text, name in ((page, "&lt;slow&gt;"), ((tmp_path / "r.md").read_text(), r"\<slow\>")):
        (said,) = re.findall(r"The median first token took .*?quick", text)
        assert re.search(rf"took [\d.]+ s for {re.escape(name)} and \d+ ms for quick", said)
        assert f"Time to first token: {name}" in text
        assert "<slow>" not in text
