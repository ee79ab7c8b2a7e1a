"""A normal start alarms nobody, and what is printed can be read."""

import asyncio
import logging
import re
import subprocess
import time

import pytest
from rich.console import Console

from exporter.cli.terminal import draw
from exporter.cli.wait import main as wait
from exporter.model import Host, Server
from tests.slowdowns.test_told import served
from tests.support.captures import Replay, play
from tests.support.front import Front, FrontRouter
from tests.support.programs import EXPORTER, Exporter, exporter, running, until


@pytest.mark.parametrize("name", ["1.0.1-pd", "0.5.12-pd", "1.0.1-unified"])
async def test_a_normal_start_logs_no_warning(rig, caplog, name):
    async with Replay(name) as replay:
        end = replay.capture.end_of(replay.capture.main_load[0])
        flags = [*replay.flags, *replay.naming(*replay.capture.listed)]
        states = {
            w.state async for _, it in play(rig, replay, 0, end, flags) for w in it.status.workers
        }
    assert states >= {"down", "serving"}
    warned = [each.message for each in caplog.records if each.levelno >= logging.WARNING]
    # The replay answers so where /v1/loads was not recorded.
    assert [each for each in warned if not each.endswith("/v1/loads answers 503")] == []


@pytest.mark.parametrize(("age", "warnings"), [(3, 0), (600, 1)])
async def test_a_router_has_a_moment_to_open_its_ports(rig, caplog, age, warnings):
    it = rig()
    it.host = Host(servers=(Server(7, time.time() - age, (7, 1), True, "127.0.0.1", None),))
    for _ in range(3):
        await it.poll()
    warned = [each.message for each in caplog.records if each.levelno >= logging.WARNING]
    assert sum("--router" in each for each in warned) == len(warned) == warnings


def test_nor_does_one_that_is_found_by_its_processes(launch, tmp_path):
    with exporter(tmp_path, "--poll.interval", 0.2) as watching:
        server = launch("loading")
        until(lambda: watching.worker(server.address).get("state") == "starting")
        server.enter("serving")
        until(lambda: watching.worker(server.address).get("state") == "idle")
    ours = (line for line in watching.log.read_text().splitlines() if "WARNING" in line.upper())
    others = r"127\.0\.0\.1|PID \d|netns-"  # it also finds whatever else runs on this host
    assert [line for line in ours if server.address in line or not re.search(others, line)] == []


def test_a_piped_wait_prints_each_change_once(launch):
    first, second = launch("serving"), launch("loading")
    words = [*EXPORTER, "wait", first.address, second.address, "--poll.interval", "0.2"]
    with running(words, stdout=subprocess.PIPE, text=True) as waiting:
        lines = []
        while not any(f"{first.address} idle" in line for line in lines):
            lines.append(waiting.stdout.readline())
        second.enter("serving")
        lines += waiting.stdout.readlines()
    assert [sum(f"{each.address} idle" in line for line in lines) for each in (first, second)] == [
        1,
        1,
    ]


async def test_no_port_is_split_at_eighty_columns(rig):
    async with Replay("1.0.1-pd") as replay:
        *_, (_, watching) = [each async for each in play(rig, replay, 100, 110)]
    console = Console(width=80)
    with console.capture() as captured:
        console.print(draw(watching.status))
    lines = captured.get().splitlines()
    assert max(map(len, lines)) <= 80
    for worker in watching.status.workers:
        assert any(line.split()[1:3] == [worker.worker, worker.role] for line in lines)


async def test_wait_and_the_probes_take_a_router_at_its_port(stub, whole, capsys):
    worker = Front()
    worker.stub = await stub(worker.routes)
    router = FrontRouter(worker)
    router.stub = await stub(router.routes)
    front = await stub(router.routes | {"/metrics": 404})
    flags = [front.address, "--poll.interval", "0.2", "--timeout", "20", "--storage.size", "0"]
    assert await asyncio.to_thread(wait, flags) == 0
    logging.disable(logging.NOTSET)
    it = await whole(flags=router.flags)
    await it.run(15)
    async with served(it) as url:
        asked = Exporter(None, url.removeprefix("http://").rstrip("/"), None)

        async def probes():
            names = ("alive", "ready")
            return [await asyncio.to_thread(asked.probe, n, router.stub.address) for n in names]

        assert await probes() == [200, 200]
        await router.stub.stop()
        await it.run(15)
        assert await probes() == [503, 503]
        await it.run(60)  # by now, a closed port may be its next start
        assert await probes() == [200, 503]
