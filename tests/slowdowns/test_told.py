"""One slowdown, in each place that tells of it."""

import asyncio
import json
from contextlib import asynccontextmanager

import pytest

from dashboards.report.cli import main as report
from exporter.cli import why
from exporter.config.settings import ConfigError
from exporter.config.web import read_web_config
from exporter.web.metrics import MetricsPage
from exporter.web.server import Listener
from exporter.web.site import Site
from tests.dashboards.history import EPOCH as SCENE_EPOCH
from tests.dashboards.history import Scene, stored
from tests.support.programs import get
from tests.support.timed import Timed, run
from tests.support.whole import EPOCH

MISSES = "Cache hits fell from 70% to"


@asynccontextmanager
async def served(it):
    site = Site(it.rig.monitor, MetricsPage(dict), it.store, it.incidents)
    listener = Listener(site, read_web_config(None))
    try:
        yield await listener.open("127.0.0.1", 0)
    finally:
        await listener.close()


async def cache_lost(whole, seconds=100):
    it = await whole(worker := Timed())
    await run(it, 200, worker)
    worker.cached = 0.05
    await run(it, seconds, worker)
    return it, worker


async def asked(capsys, url, *flags):
    assert await asyncio.to_thread(why.main, [url, *flags]) == 0
    return capsys.readouterr().out


async def test_now_and_in_a_past_range(whole, capsys, monkeypatch, tmp_path):
    it, worker = await cache_lost(whole)
    monkeypatch.setattr("time.time", lambda: it.time)
    async with served(it) as url:
        said = await asked(capsys, url)
        assert "First tokens take" in said
        assert MISSES in said.splitlines()[2]
        assert MISSES in await asyncio.to_thread(get, url)
        (now,) = json.loads(await asked(capsys, url, "--json"))["slowdowns"]
        assert (now["ongoing"], now["causes"][0]["cause"]) == (True, "cache_misses")
        for model, names in (("m", ["slowdown"]), ("another", [])):
            found = json.loads(await asyncio.to_thread(get, f"{url}/api/findings?model={model}"))
            assert [each["name"] for each in found["findings"]] == names
        worker.cached = 0.7
        await run(it, 150, worker)
        assert (await asked(capsys, url)).startswith("No slowdown of m shows. Its usual is")
        assert MISSES not in await asyncio.to_thread(get, url)
        (then,) = json.loads(await asked(capsys, url, "--since=1h", "--json"))["slowdowns"]
        assert (then["start"] - EPOCH, then["end"] - EPOCH) == pytest.approx((200, 300), abs=45)
        assert MISSES in await asyncio.to_thread(get, f"{url}/api/findings?since=1h")
        assert await asked(capsys, url, "--since=1m") == "No slowdown was found in this range.\n"
        monkeypatch.setattr("time.time", lambda: it.time + 3600)  # so that no poll is awaited
        span = ["--from", str(EPOCH), "--to", str(it.time), "--out", f"{tmp_path}/r.md"]
        assert await asyncio.to_thread(report, ["--exporter", url, *span]) == 0
    assert MISSES in (tmp_path / "r.md").read_text()
    assert (it.sent, it.records) == ([], [])


@pytest.mark.parametrize(
    "flags", [["--since=1h", "--from=now-2h"], ["--to=now"], ["--since=x"], ["--since="]]
)
def test_a_range_that_makes_no_sense_is_refused(flags):
    with pytest.raises(ConfigError):
        why.main(flags)


async def test_it_outlasts_a_restart_of_the_exporter(whole):
    it, worker = await cache_lost(whole)
    began, killed = it.status.slowdowns[0].start, it.time
    await it.kill()
    status = (await run(it.start(), 60, worker))[-1]
    assert [(each.start, each.causes[0].cause) for each in status.slowdowns] == [
        (pytest.approx(began, abs=1), "cache_misses")
    ]
    before, after = (await it.history()).slowdowns
    assert (before.start, before.end, after.end) == (began, killed, it.time)
    assert before.end <= after.start <= before.end + 15


@pytest.mark.parametrize(("objective", "told"), [(5, False), (0.1, True)])
async def test_load_sends_a_message_only_if_it_breaks_an_objective(
    whole, tmp_path, objective, told
):
    (tmp_path / "own.yaml").write_text(f"ttft_seconds: {objective}")
    it = await whole(worker := Timed(), flags=["--thresholds", tmp_path / "own.yaml"])
    await run(it, 200, worker)
    worker.cached = 0.05
    await run(it, 240, worker)
    assert it.status.slowdowns
    assert [MISSES in message.body for message in it.sent] == [True] * told


async def test_a_worker_at_fault_sends_a_message_that_names_it(whole):
    it = await whole(*(workers := [Timed(1), Timed(2)]))
    await run(it, 200, *workers)
    workers[1].slowness = 1.6
    await run(it, 240, *workers)
    (message,) = it.sent
    assert workers[1].stub.address in message.title


async def test_a_report_from_prometheus_has_it_too(deploy, tmp_path):
    watching, scene = await deploy(worker := Timed()), Scene(SCENE_EPOCH)
    for t in range(0, 400, 5):
        worker.cached = 0.05 if 200 <= t < 300 else 0.7
        worker.run()
        scene.scrapes.append((SCENE_EPOCH + t, "a:1", (await watching.poll()).text))
    span = ["--from", str(SCENE_EPOCH), "--to", str(SCENE_EPOCH + 395)]
    with stored(tmp_path, [scene]) as prometheus:
        flags = ["--prometheus", prometheus.url, *span, "--out", f"{tmp_path}/r.json"]
        assert await asyncio.to_thread(report, flags) == 0
    (spell,) = json.loads((tmp_path / "r.json").read_text())["slowdowns"]
    assert spell["causes"][0]["cause"] == "cache_misses"
    assert (spell["start"] - SCENE_EPOCH, spell["end"] - SCENE_EPOCH) == pytest.approx(
        (220, 320), abs=30
    )
