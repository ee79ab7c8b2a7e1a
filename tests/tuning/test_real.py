"""A real server that was tuned with SGLang's own benchmark, against what that benchmark said."""

import asyncio
import json
from contextlib import AsyncExitStack
from math import floor

import pytest

from dashboards.report.cli import main
from exporter.report.period import Period
from exporter.sources.http import open_session
from tests.dashboards.history import Scene, stored
from tests.slowdowns.test_told import served
from tests.support.captures import FOLDER, Replay
from tests.support.whole import EPOCH, Whole

RECORDING = FOLDER / "tuning" / "1.0.1-unified.jsonl.xz"


async def replayed(stack, folder, first):
    """Polled every 5 s from second `first` on. Also gives the verdicts at the end of each phase."""
    session = await stack.enter_async_context(open_session())
    replay = await stack.enter_async_context(Replay(RECORDING))
    it, scene, verdicts = (
        Whole(session, folder / "exporter", *replay.flags).start(),
        Scene(EPOCH),
        {},
    )
    stack.push_async_callback(it.stop)
    it.rig.patience = 0.3
    for t in range(first, int(replay.capture.end) + 30, 5):
        await replay.seek(t)
        scene.scrapes.append((int(it.time + 5), "a:1", (await it.poll()).text))
        phase = [name for name, start in replay.capture.phases.items() if start <= t][-1]
        verdicts[phase] = it.status.launches
    return it, scene, verdicts, replay.capture


@pytest.mark.parametrize(("source", "first"), [("history", 1), ("history", 4), ("prometheus", 2)])
async def test_runs_and_launches(tmp_path, monkeypatch, capsys, source, first):
    monkeypatch.chdir(tmp_path)
    async with AsyncExitStack() as stack:
        it, scene, verdicts, recorded = await replayed(stack, tmp_path, first)
        if source == "history":
            flags = ["--exporter", await stack.enter_async_context(served(it))]
        else:
            flags = ["--prometheus", stack.enter_context(stored(tmp_path, [scene], 15)).url]
        monkeypatch.setattr("time.time", lambda: it.time + 3600)  # so that no poll is awaited
        truths, offset = {each["phase"]: each for each in recorded.requests}, EPOCH + 5 - first
        for name in truths:
            ran = Period(
                floor(offset + recorded.phases[name]), floor(offset + recorded.end_of(name))
            )
            monkeypatch.setattr("dashboards.report.reading._run", lambda _, ran=ran: (ran, 0))
            assert await asyncio.to_thread(main, [*flags, "--name", name, "--json", "--", "b"]) == 0
    capsys.readouterr()
    assert main(["--runs", "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    runs = {each["name"]: each for each in found["runs"]}
    assert {name: each["output_tokens_per_second"] for name, each in runs.items()} == {
        name: pytest.approx(each["output_throughput"], rel=0.05) for name, each in truths.items()
    }
    served_in_each = [each["outcomes"]["served"] for each in runs.values()]
    assert served_in_each == pytest.approx([97] * 4, abs=1)  # with the warm-up
    assert found["best"]["output_tokens_per_second"] == ["wide"]
    assert found["best"]["tpot_p50_seconds"] == ["narrow"]
    assert {each["causes"][0] for each in found["reasons"]["output_tokens_per_second"]} == {
        "queued"
    }
    assert "Runs base and again had the same settings, and are no different." in found["summary"]
    slots = [each["changed_settings"]["max_running_requests"] for each in runs.values()]
    assert slots == ["8", "8", "4", "32"]
    assert [each["limited_by"] for each in runs.values()] == [*["decode"] * 3, "nothing"]
    (slower,), (same,) = verdicts["slower"], verdicts["no_slower"]
    assert (slower.is_clearly_worse, slower.ratio) == (True, pytest.approx(1.15, abs=0.04))
    assert same.verdict == "same"
