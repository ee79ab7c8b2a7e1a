"""Takes a real deployment through the ways in which requests are lost, and records it.

make captures ARGS="unified replicas retries bypass crowded pd prefill"
"""

import asyncio
import io
import os
import sys
import tempfile
import time
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path

import aiohttp
import psutil

from exporter.recording.file import FORMAT, Header, create, line
from exporter.recording.recorder import Recorder
from tests.live.clients import COMPLETIONS, GENERATE, Ask, arrive, stall
from tests.live.conftest import FRONT, Lab
from tests.support.captures import FOLDER
from tests.support.programs import get, get_bytes, until
from tests.support.rig import configure

URL = f"http://{FRONT}"
WORKERS = {
    "unified": (FRONT,),
    "replicas": ("127.0.0.1:30001", "127.0.0.1:30003"),
    "pd": ("127.0.0.1:30001", "127.0.0.1:30002"),
}
LIKE = {"prefill": "pd", "retries": "replicas", "bypass": "replicas", "crowded": "unified"}
WHOLE = Ask(stream=False)
PLAIN = (Ask(), Ask(), WHOLE, Ask(path=GENERATE), Ask(output=1), Ask(path=COMPLETIONS))
LEAVING = (
    Ask(),
    Ask(output=2000, leaves_after=1.0),
    WHOLE,
    Ask(False, output=2000, leaves_after=1.5),
    Ask(prompt=1800, output=500, leaves_after=0.2),
    Ask(path=GENERATE, output=2000, leaves_after=0.7),
)
TOO_LONG = (Ask(), Ask(prompt=40000), Ask(False, prompt=40000), WHOLE, Ask(malformed=True))
BATCHES = (Ask(), Ask(False, COMPLETIONS, batch=3), Ask(n=3), Ask(True, GENERATE, batch=2), WHOLE)
SLOW = (Ask(output=200), Ask(output=200), Ask(output=200), Ask(False, output=200))
LONG = (Ask(output=900), Ask(output=900), Ask(False, output=900))
SAMPLES = (Ask(output=150, n=3),)
SLOW_BATCHES = (*SLOW, *SAMPLES, Ask(True, GENERATE, output=200, batch=2))
IMPATIENT = (Ask(), Ask(patience=15), WHOLE, Ask(False, patience=15))
MIXED = (Ask(), Ask(), WHOLE)
NARROW = ("--max-running-requests", "12", "--max-queued-requests", "12")


class Story:
    def __init__(self, lab):
        self.lab, self.began = lab, time.time()
        self.phases, self.requests = {}, []

    def phase(self, name):
        self.phases[name] = round(time.time() - self.began, 3)
        print(time.strftime("%T"), name, flush=True)

    async def scene(self, name, asks, rate=3, seconds=16, meanwhile=None):
        """`meanwhile` may give the rows of other clients."""
        self.phase(name)
        rows, more = await asyncio.gather(
            arrive(URL, rate, seconds, asks), meanwhile or asyncio.sleep(0)
        )
        for row in rows + (more or []):
            self.requests.append(row | {"phase": name, "start": row["start"] - self.began})
        await asyncio.sleep(12)

    async def during(self, name, fault, seconds, after=6):
        await asyncio.sleep(after)
        self.phase(f"{name}_begins")
        async with fault:
            await asyncio.sleep(seconds)
        self.phase(f"{name}_ends")

    async def fault(self, name, fault, seconds, asks=MIXED, rate=2):
        await self.scene(name, asks, rate, seconds + 12, self.during(name, fault, seconds))

    @asynccontextmanager
    async def frozen_detokenizer(self, role):
        family = psutil.Process(self.lab.pid(role)).children(recursive=True)
        (process,) = (each for each in family if each.name().startswith("sglang::detok"))
        process.suspend()
        yield
        with suppress(psutil.NoSuchProcess):
            process.resume()

    @asynccontextmanager
    async def killed(self, role):
        self.lab.kill(role)
        yield

    @asynccontextmanager
    async def failing_transfers(self):
        switch = self.lab.folder / "prefill.fail"
        switch.touch()
        yield
        switch.unlink()

    async def usual(self):
        await self.scene("plain", PLAIN)
        await self.scene("cancellations", LEAVING)
        await self.scene("too_long", TOO_LONG)

    async def unified(self):
        await self.usual()
        await self.scene("too_long_streams", (Ask(), Ask(path=GENERATE, prompt=40000)), 2)
        await self.scene("batches", BATCHES, 1.5)
        await self.scene("full_queue", SLOW, 8, 36)
        await self.scene("long_answer", (Ask(False, output=6000),), 0.001, 0.1)
        await self.fault("detokenizer", self.frozen_detokenizer("unified"), 80, IMPATIENT, 1)
        await self.fault("killed", self.killed("unified"), 6, SLOW, 1.5)

    async def replicas(self):
        await self.usual()
        await self.scene("batches", BATCHES, 1.5)
        await self.scene("full_queue", SLOW, 12, 36)
        await self.restart_router("--max-concurrent-requests 1 --queue-size 0")
        await self.scene("router_limit", MIXED, 6, 36)
        await self.restart_router("--policy round_robin")
        await self.fault("killed", self.killed("replica2"), 10, LONG, 0.8)

    async def retries(self):
        await self.scene("plain", PLAIN)
        await self.scene("leaving_and_too_long", (*LEAVING, *TOO_LONG), 4, 40)
        await self.fault("killed", self.killed("replica2"), 14, MIXED, 3)
        await asyncio.sleep(40)

    async def bypass(self):
        """Some clients call a worker themselves, while others call its router."""
        for name, routed, own, rates in (
            ("too_long", TOO_LONG, TOO_LONG, (2, 2)),
            ("cancellations", LEAVING, TOO_LONG, (2, 1)),
            ("full_queue", SLOW, (Ask(False, output=200),), (2, 6)),
        ):
            direct = arrive(f"http://{WORKERS['replicas'][0]}", rates[1], 30, own)
            await self.scene(name, routed, rates[0], 30, direct)
            await asyncio.sleep(30)

    async def crowded(self):
        await self.scene("batches", BATCHES, 1.5)
        await self.scene("full_queue_of_samples", SAMPLES, 3, 36)
        await self.scene("full_queue_of_batches", SLOW_BATCHES, 6, 36)
        await asyncio.sleep(30)
        self.phase("stalled_uploads")
        rows = await asyncio.gather(*(stall(URL, 90) for _ in range(5)))
        self.requests += [row | {"phase": "stalled_uploads"} for row in rows]
        await asyncio.sleep(12)

    async def pd(self):
        await self.usual()
        await self.fault("transfers", self.failing_transfers(), 50, (Ask(), Ask(path=GENERATE)))
        await self.scene("recovery", PLAIN, 1, 70)
        await self.fault("detokenizer", self.frozen_detokenizer("decode"), 80, IMPATIENT, 1)
        await self.fault("unstreamed_transfers", self.failing_transfers(), 30)

    async def prefill(self):
        await self.scene("plain", PLAIN)
        await self.fault("detokenizer", self.frozen_detokenizer("prefill"), 80, IMPATIENT, 1)
        await self.fault("killed", self.killed("prefill"), 70, (Ask(patience=15), IMPATIENT[-1]), 1)
        await asyncio.sleep(40)

    async def restart_router(self, flags):
        self.phase(f"router_restart_{len(self.phases)}")
        self.lab.kill("router")
        await asyncio.sleep(3)
        self.lab.up("router", LAB_ROUTER_FLAGS=flags)
        await asyncio.to_thread(until, lambda: get(f"{URL}/readiness"), 200)
        await asyncio.sleep(8)


async def record(lab, shape, path):
    kind = LIKE.get(shape, shape)
    flags = ["--poll.interval", "2s", *(() if kind == "unified" else ("--router", FRONT))]
    flags += [word for address in WORKERS[kind] for word in ("--worker", address)]
    config = configure(*flags)
    (deployment,) = config.deployments
    recorder = Recorder(config, deployment.workers, list(filter(None, [deployment.router])))
    story, answers = Story(lab), io.BytesIO()
    async with aiohttp.ClientSession() as session:
        recording = asyncio.create_task(recorder.run(session, answers))
        story.phase("idle_fresh")
        await asyncio.sleep(8)
        try:
            await getattr(story, shape)()
        finally:
            story.phase("end")
            recording.cancel()
            versions = {"sglang": os.environ["SGLANG"]}
            path.unlink(missing_ok=True)
            with create(path) as file:
                file.write(line(Header(FORMAT, versions, story.phases, story.requests)))
                file.write(answers.getvalue().partition(b"\n")[2])


def main(shapes):
    for shape in shapes:
        with ExitStack() as stack:
            lab = Lab(Path(stack.enter_context(tempfile.TemporaryDirectory())), stack)
            kind = LIKE.get(shape, shape)
            for role in ("prefill", "decode", "router") if kind == "pd" else (kind,):
                lab.up(role, *(() if kind == "pd" else NARROW))
            for address in WORKERS[kind]:
                until(lambda at=address: get_bytes(f"http://{at}/health") is not None, 900)
            if kind != "unified":
                until(lambda: get(f"{URL}/readiness"), 200)
            router = "-smg" if os.environ.get("LAB_ROUTER") == "smg" else ""
            name = f"{os.environ['SGLANG']}-{shape}{router}.jsonl.xz"
            asyncio.run(record(lab, shape, FOLDER / "mishaps" / name))


if __name__ == "__main__":
    main(sys.argv[1:])
