"""What the history costs. It fails if a budget is missed.

Real polls of a recording are written again and again, as a month of them would be. Then two real
exporters watch the same workers side by side, one with a history and one without.
"""

import asyncio
import json
import subprocess
import sys
import tempfile
import time
from argparse import ArgumentParser
from contextlib import ExitStack
from itertools import cycle
from pathlib import Path
from unittest.mock import patch

import msgspec

from benchmarks.cost import MIB, cpu, resident
from exporter.config.target import Config
from exporter.storage import ageing, reader, writer
from exporter.storage.answer import Question
from exporter.storage.database import NAME, Database
from exporter.storage.retention import DAY
from exporter.storage.sampler import SampledPoll, Sampler
from exporter.storage.store import SHARE_OF_SIZE
from tests.dashboards.history import EPOCH, STEP, Scene
from tests.gpu import standin
from tests.support.programs import exporter, get, need, running

RANGES = {"5m": 300, "1h": 3600, "6h": 6 * 3600, "24h": DAY, "7d": 7 * DAY, "30d": 30 * DAY}
FLEET_SIZE = 32 * MIB
missed: list[str] = []


def check(what: str, value: float, budget: float, unit: str) -> None:
    print(f"{what}: {value:.1f} {unit} (budget {budget:g})", flush=True)
    missed.extend([what] * (value > budget))


def recorded_polls() -> list[SampledPoll]:
    """Of two busy workers, their router and eight GPUs."""
    polls, take = [], Sampler.take
    with patch.object(Sampler, "take", lambda *given: polls.append(take(*given)) or polls[-1]):
        asyncio.run(Scene(EPOCH).play("1.0.1-pd", 90, 180))
    assert sum(subject.kind == "gpu" for subject in polls[-1].samples) == 8
    return polls[3:]


def multiplied(poll: SampledPoll, pairs: int) -> SampledPoll:
    copies = {
        subject._replace(host=f"gpu-{n}"): sample
        for subject, sample in poll.samples.items()
        for n in range(pairs)
        if subject.kind == "worker"
    }
    return poll._replace(samples=poll.samples | copies)


def fill(path: Path, polls: list[SampledPoll], seconds: int, size: int) -> tuple[Database, int]:
    """Also gives the file's greatest size."""
    db, source, largest = Database(path), cycle(polls), 0
    for start in range(EPOCH, EPOCH + seconds, 600):
        times = range(start + STEP, start + 600 + 1, STEP)
        with db.sql:
            writer.add(db, [next(source)._replace(time=at) for at in times], [])
            ageing.expire(db, times[-1], Config().retention)
            ageing.shrink(db, int(SHARE_OF_SIZE * size))
        db.sql.executescript("PRAGMA incremental_vacuum")
        largest = max(largest, path.stat().st_size)
    return db, largest


def slowest_range(db: Database, end: int) -> tuple[float, str]:
    """Each range at its newest and a week back, for everything, for a worker and for a GPU."""
    worker = next(subject.name for subject in db.subjects if subject.kind == "worker")
    timed = []
    for name, seconds in RANGES.items():
        for last in (end, end - 7 * DAY):
            for view in ({}, {"worker": worker}, {"gpu": "3"}):
                began = time.perf_counter()
                answer = reader.answer(db, Question(last - seconds, last, **view), STEP)
                msgspec.json.encode(answer)
                assert answer.series
                timed.append((1000 * (time.perf_counter() - began), name))
    return max(timed)


def stored(folder: Path) -> None:
    polls = recorded_polls()
    db, largest = fill(folder / NAME, polls, 30 * DAY, Config().storage_size)
    check("30 days of 2 workers and 8 GPUs", largest / 1e6, 100, "MB")
    took, name = slowest_range(db, EPOCH + 30 * DAY)
    check(f"the slowest range, {name}", took, 300, "ms")
    fleet = [multiplied(poll, 64) for poll in polls]
    db, largest = fill(folder / "fleet", fleet, DAY // 2, FLEET_SIZE)
    check("12 hours of 128 workers", largest / MIB, FLEET_SIZE / MIB, "MiB")
    whole = reader.answer(db, Question(EPOCH, EPOCH + DAY // 2, summary=True), STEP)
    assert not whole.spans, "the size limit has made a gap"


def running_cost(folder: Path, seconds: int) -> None:
    nvml = standin.Nvml(standin.build(need("cc"), folder), folder / "nvml")
    nvml.plug(*[standin.h100()] * 8)
    with ExitStack() as stack:
        words = [sys.executable, "-m", "benchmarks.workers", 2, 1, 1]
        fleet = stack.enter_context(running(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        flags = [f"--worker={each}" for each in json.loads(fleet.stdout.readline())]
        env = {"LD_LIBRARY_PATH": str(nvml.folder)}
        without, kept = both = [
            stack.enter_context(exporter(folder, *flags, *more, env=env))
            for more in (["--storage.size=0"], [])
        ]
        time.sleep(60)  # until the first minute has been merged
        before = [cpu(each.process) for each in both]
        for _ in range(seconds // 15):
            time.sleep(15)
            assert [each.output().sum("gpu_up") for each in both] == [8, 8]
        spent = [cpu(each.process) - start for each, start in zip(both, before, strict=True)]
        more = resident(kept.process) - resident(without.process)
        assert json.loads(get(f"{kept.url}/api/history"))["series"]
    print(f"cores: {spent[0] / seconds:.4f} without, and {spent[1] / seconds:.4f} with a history")
    check("more memory", more, 10, "MiB")


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=150, help="until the pages run out")
    parser.add_argument("--only", choices=("stored", "running"))
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        if args.only != "running":
            stored(Path(name))
        if args.only != "stored":
            running_cost(Path(name), args.seconds)
    sys.exit(f"over budget: {', '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
