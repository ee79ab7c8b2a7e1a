"""Tunes a real server as a user would, with SGLang's own benchmark, and records it.

make tuning ARGS=FOLDER leaves the runs and their reports in that folder.
"""

import asyncio
import io
import json
import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import aiohttp

from exporter.recording.file import FORMAT, Header, create, line
from exporter.recording.recorder import Recorder
from tests.live.clients import Ask, arrive
from tests.live.conftest import FRONT, USUAL, Lab
from tests.live.mishaps import URL, Story
from tests.support.captures import FOLDER
from tests.support.programs import exporter, get_bytes, prometheus, until
from tests.support.rig import configure

CHATS = (Ask(prompt=200, output=120), Ask(prompt=600, output=60), Ask(prompt=350, output=90))
BENCHMARK = (
    *("-m", "sglang.benchmark.server_traffic", "--backend", "sglang", "--base-url", URL),
    *("--dataset-name", "random-ids", "--random-input-len", "400", "--random-output-len", "160"),
    *("--random-range-ratio", "0.5", "--num-prompts", "96", "--max-concurrency", "24"),
    *("--flush-cache", "--disable-tqdm"),
)


class Tuning(Story):
    async def launch(self, *flags, slowness=1.0):
        self.phase(f"launch_{len(self.phases)}")
        if (self.lab.folder / "unified.pid").exists():
            os.killpg(self.lab.pid("unified"), 9)
            await asyncio.sleep(3)
        (self.lab.folder / "unified.slow").write_text(str(slowness))
        self.lab.up("unified", *flags, **USUAL)
        await asyncio.to_thread(until, lambda: get_bytes(f"{URL}/health") is not None, 900)
        await asyncio.sleep(6)

    async def run(self, name, *flags):
        """What the benchmark says of itself is kept among the requests, as the truth."""
        self.phase(name)
        model, result = f"{os.environ['LAB']}/model", self.lab.folder / f"{name}.jsonl"
        words = [sys.executable, "-m", "dashboards.report", "--name", name, *flags, "--"]
        words += [f"{os.environ['LAB']}/bin/python", *BENCHMARK]
        words += ["--tokenizer", model, "--output-file", result]
        env = os.environ | {"PYTHONPATH": os.getcwd(), "HF_HUB_OFFLINE": "1"}
        await asyncio.to_thread(subprocess.check_call, words, cwd=self.lab.folder, env=env)
        said = json.loads(result.read_text())
        kept = ("duration", "output_throughput", "median_ttft_ms", "median_tpot_ms")
        self.requests.append({"phase": name} | {key: said[key] for key in kept})

    async def chats(self, name, rate):
        self.phase(name)
        await arrive(URL, rate, 150, CHATS)

    async def whole(self, source):
        await self.launch("--max-running-requests", "8")
        await self.run("base", *source)
        await self.run("again", *source, "--compare", "base")
        await self.launch("--max-running-requests", "4")
        await self.run("narrow", *source)
        await self.launch("--max-running-requests", "32")
        await self.run("wide", *source, "--compare", "previous")
        await self.launch()
        await self.chats("usual", 1.0)
        await self.launch("--schedule-conservativeness", "0.5", slowness=1.15)
        await self.chats("slower", 1.8)
        await self.launch("--schedule-conservativeness", "0.7", slowness=1.15)
        await self.chats("no_slower", 1.2)


async def record(lab, source, path):
    config = configure("--poll.interval", "1s", "--worker", FRONT)
    recorder = Recorder(config, config.deployments[0].workers, [])
    story, answers = Tuning(lab), io.BytesIO()
    async with aiohttp.ClientSession() as session:
        recording = asyncio.create_task(recorder.run(session, answers))
        try:
            await story.whole(source)
        finally:
            story.phase("end")
            recording.cancel()
            path.parent.mkdir(exist_ok=True)
            path.unlink(missing_ok=True)
            with create(path) as file:
                versions = {"sglang": os.environ["SGLANG"]}
                file.write(line(Header(FORMAT, versions, story.phases, story.requests)))
                file.write(answers.getvalue().partition(b"\n")[2])


def main(folder):
    folder.mkdir()
    with ExitStack() as stack:
        local = stack.enter_context(exporter(folder))
        stack.enter_context(prometheus(folder, {"sglang": ("15s", [local.address])}))
        path = FOLDER / "tuning" / f"{os.environ['SGLANG']}-unified.jsonl.xz"
        asyncio.run(record(Lab(folder, stack), ["--exporter", local.address], path))
        for flags in (["--runs"], ["--exporter", local.address, "--since", "1h"]):
            words = [sys.executable, "-m", "dashboards.report", *flags]
            subprocess.check_call(words, cwd=folder, env=os.environ | {"PYTHONPATH": os.getcwd()})


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
