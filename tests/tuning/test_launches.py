"""Launches of a simulated server, whose step times the test sets."""

import asyncio
import json
from dataclasses import replace

import pytest

from dashboards.report.cli import main as report
from exporter.cli import why
from exporter.signals.launches import LaunchChange
from exporter.signals.settings import changed, kept
from exporter.web.why import present
from tests.dashboards.history import Scene, stored
from tests.slowdowns.test_told import served
from tests.support.pages import Server
from tests.support.programs import get
from tests.support.timed import Timed, run
from tests.support.whole import EPOCH


def relaunch(worker, settings, **changes):
    """A new process, with other settings and other traffic."""
    info, stub = worker.routes["/server_info"] | settings, worker.stub
    vars(worker).update(vars(Timed(worker.rng.random(), **changes)), routes=worker.routes)
    worker.page = Server()
    worker.page.add("num_requests_total", 1)
    worker.routes["/server_info"] = stub.routes["/server_info"] = info


@pytest.mark.parametrize(
    ("slowness", "changes", "verdict"),
    [
        (1.15, {"rate": 5}, "slower"),
        (1.15, {"rate": 1.6}, "slower"),
        (1.0, {"rate": 5}, "same"),
        (1.0, {"rate": 1.6, "prompt": 900}, "same"),
        (0.85, {"rate": 5}, "faster"),
    ],
)
async def test_a_launch_is_judged_by_what_its_load_cannot_explain(
    deploy, slowness, changes, verdict
):
    watching = await deploy(worker := Timed())
    assert not any(status.launches for status in await run(watching, 400, worker))
    relaunch(worker, {"schedule_conservativeness": 0.3}, slowness=slowness, **changes)
    statuses = await run(watching, 400, worker)
    assert {each.verdict for status in statuses for each in status.launches} == {verdict}
    (change,) = watching.status.launches
    assert change.low <= slowness <= change.high
    assert change.ratio == pytest.approx(slowness, abs=0.03)
    assert change.settings == ("schedule_conservativeness from 1.0 to 0.3",)
    assert watching.output().sum("launch_step_time_ratio", phase="decode") == change.ratio
    names = {each.name for each in watching.status.findings}
    assert ("slower_launch" in names) == (verdict == "slower")


async def test_loads_that_only_one_launch_has_run_give_no_verdict(deploy):
    watching = await deploy(worker := Timed(rate=0.5))
    await run(watching, 400, worker)
    relaunch(worker, {"version": "1.0.2"}, rate=12)
    assert not any(status.launches for status in await run(watching, 300, worker))


@pytest.mark.parametrize(
    ("phases", "is_told"), [(["prefill"], True), (["prefill", "decode"], False)]
)
async def test_a_verdict_on_prefill_alone_says_so(deploy, phases, is_told):
    changes = tuple(LaunchChange.of(("d", "m", each, each), 1, 0.9, 1.1) for each in phases)
    notes = present(replace((await deploy(Timed())).status, launches=changes)).notes
    assert any("Decode steps are not compared" in each for each in notes) == is_told


async def test_drafts_that_make_steps_longer_and_tokens_sooner_are_no_worse(deploy):
    watching = await deploy(worker := Timed())
    await run(watching, 400, worker)
    relaunch(worker, {"speculative_algorithm": "EAGLE"}, slowness=1.5, gain=3, rate=4)
    await run(watching, 300, worker)
    assert watching.status.launches[0].effect.startswith("decoding a token takes 5")
    assert watching.status.launches[0].verdict == "faster"


async def test_going_back_is_a_launch_and_a_plain_restart_is_none(deploy):
    watching = await deploy(worker := Timed())
    await run(watching, 200, worker)
    relaunch(worker, {"random_seed": 7, "port": 5}, slowness=1.3)
    assert not any(status.launches for status in await run(watching, 20, worker))
    for size, slowness, verdict in ((16, 1.4, "slower"), (None, 1.0, "faster")):
        relaunch(worker, {"page_size": size}, slowness=slowness)
        await run(watching, 250, worker)
        assert [each.verdict for each in watching.status.launches] == [verdict]


async def test_an_upgrade_is_told_once_and_everywhere(whole, tmp_path, capsys, monkeypatch):
    it, scene = await whole(worker := Timed(slots=3)), Scene(EPOCH)

    async def watch(seconds):
        for _ in range(seconds // 5):
            worker.run(5)
            scene.scrapes.append((int(it.time + 5), "a:1", (await it.poll()).text))

    await watch(200)
    relaunch(worker, {"max_running_requests": 256})
    await watch(300)
    await it.stop()
    it.start()
    relaunch(worker, {"version": "1.0.2"}, slowness=1.15, rate=2)
    await watch(300)
    said = it.status.launches[0].sentence
    assert said.startswith("Since the upgrade, a decode step takes 1")
    await it.stop()
    it.start()
    await watch(60)
    assert [said[:40] in each.body for each in it.sent if "slower" in each.title] == [True]
    monkeypatch.setattr("time.time", lambda: it.time + 3600)  # so that no poll is awaited
    span = ["--from", str(EPOCH), "--to", str(it.time), "--json"]
    async with served(it) as url:
        assert said[:40] in await asyncio.to_thread(get, url)
        assert "<h2>Launches" in await asyncio.to_thread(get, f"{url}/report?range=2h")
        await asyncio.to_thread(why.main, [url])
        assert "changed version from 1.0.1 to 1.0.2" in capsys.readouterr().out
        with stored(tmp_path, [scene]) as prometheus:
            for source in (["--exporter", url], ["--prometheus", prometheus.url]):
                assert await asyncio.to_thread(report, [*source, *span]) == 0
                found = json.loads(capsys.readouterr().out)
                assert [each["changes"] for each in found["launches"]] == [
                    [],
                    ["max_running_requests from unset to 256"],
                    ["version from 1.0.1 to 1.0.2"],
                ]
                starts = [each["period"]["start"] - EPOCH for each in found["launches"]]
                assert starts == pytest.approx([5, 210, 510], abs=15)
                (change,) = found["launches"][2]["launch_changes"]
                assert change["ratio"] == pytest.approx(1.15, abs=0.04)
                assert "a decode step takes" in found["headlines"][0] + found["headlines"][1]
                assert "bottleneck" not in found["summary"][2]  # that was the first launch's


def test_settings_that_can_change_speed_are_kept_and_nothing_else():
    given = {
        "tp_size": 2,
        "schedule_conservativeness": 0.3,
        "scheduler_recv_interval": 1,
        "enable_two_batch_overlap": True,
        "enable_symm_mem": False,
        "dllm_fdfo": False,
        "a_knob_of_next_year": 12,
        "moe_runner_backend": "triton",
        "cuda_graph_max_bs_decode": 64,
        "api_key": "hunter2",
        "admin_api_key": 12345,
        "hf_token": 12345,
        "a_text_of_next_year": "hunter2",
        "hicache_storage_backend": "/mnt/cache",
        "random_seed": 99,
        "nccl_port": 1234,
        "node_rank": 1,
        "max_total_num_tokens": 81234,
        "last_gen_throughput": 3.5,
    }
    settings = dict(kept({name: json.dumps(value) for name, value in given.items()}))
    assert settings == {
        "tp_size": "2",
        "schedule_conservativeness": "0.3",
        "enable_two_batch_overlap": "true",
        "dllm_fdfo": "false",
        "a_knob_of_next_year": "12",
        "moe_runner_backend": "triton",
        "cuda_graph_max_bs_decode": "64",
    }
    assert "moe_runner_backend from triton to auto" in changed(settings, {})
