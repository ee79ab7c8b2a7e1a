"""How true rate() is in a real Prometheus, and how soon /metrics answers if all workers hang."""

import asyncio
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from tests.support.programs import exporter, get, prometheus
from tests.support.stub import HANG, Stub

TOKENS_PER_SECOND = 1000
EXPORTERS = 8  # each falls on a phase of its own, as Prometheus spreads its targets
SECONDS = 150


def steady(_: object) -> str:
    labels = 'model_name="m",engine_type="decode",mode="decode",tp_rank="0"'
    return f"sglang:realtime_tokens_total{{{labels}}} {int(time.monotonic() * TOKENS_PER_SECOND)}\n"


def rates(folder: Path, worker: str) -> None:
    with ExitStack() as stack:
        each = [stack.enter_context(exporter(folder, "--worker", worker)) for _ in range(EXPORTERS)]
        addresses = [one.address for one in each]
        jobs = {"5s": ("5s", addresses[::2]), "15s": ("15s", addresses[1::2])}
        database = stack.enter_context(prometheus(folder, jobs))
        time.sleep(SECONDS)
        for job in jobs:
            rate = f'rate(sglx_generated_tokens_total{{job="{job}"}}[1m])'
            error = f"abs({rate} / {TOKENS_PER_SECOND} - 1)"
            worst = database.value(f"max(max_over_time({error}[{SECONDS - 85}s:1s]))")
            print(f"worst one-minute rate() error, scraped every {job}: {worst:.2%}")


def answers(folder: Path, workers: list[str]) -> None:
    with exporter(folder, *(f"--worker={worker}" for worker in workers)) as watching:
        waits = []
        for _ in range(60):
            began = time.monotonic()
            get(f"{watching.url}/metrics")
            waits.append(time.monotonic() - began)
            time.sleep(0.3)
    print(f"slowest /metrics with {len(workers)} workers hanging: {max(waits):.2f} s")


async def main() -> None:
    worker = await Stub({"/metrics": steady}).start()
    hanging = [await Stub({"/metrics": HANG}).start() for _ in range(128)]
    with tempfile.TemporaryDirectory() as folder:
        await asyncio.to_thread(rates, Path(folder), worker.address)
        await asyncio.to_thread(answers, Path(folder), [stub.address for stub in hanging])


if __name__ == "__main__":
    asyncio.run(main())
