"""What the exporter costs, beside a real Prometheus that scrapes the same pages in the same run.

It fails if a limit is passed.
"""

import json
import subprocess
import sys
import tempfile
import time
from argparse import ArgumentParser
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from typing import NamedTuple
from urllib.request import Request

import psutil

from exporter.sources.processes import Scanner
from tests.support.programs import exporter, get_bytes, prometheus, running, until

MIB = 2**20
INTERVAL = 5
WARM_UP = 20
MOST_DIRECT = 128  # two cores cannot serve a thousand workers to both


# By row: the figure, and the most that it may be
LIMITS = {
    "2x1": {"cores": 0.005, "resident_mib": 64},
    "128x1": {"ratio": 1.8},
    "1000x1": {"slowest_render": 1, "slowest_plain": 1},
}


class Cost(NamedTuple):
    ours_ms: float  # CPU per worker poll, everything included
    theirs_ms: float
    cores: float
    resident_mib: float
    their_resident_mib: float
    polls: float
    skipped: float
    most_series: int
    render_seconds: float  # compressed, as Prometheus asks for it
    slowest_render: float
    slowest_plain: float

    @property
    def ratio(self) -> float:
        return self.ours_ms / self.theirs_ms


def cpu(process: subprocess.Popen[bytes]) -> float:
    return sum(psutil.Process(process.pid).cpu_times()[:2])


def resident(process: subprocess.Popen[bytes]) -> float:
    """The peak."""
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / MIB


def scrapes(url: str, encoding: str) -> list[float]:
    """The seconds that each takes, at every phase of a round."""
    request, took = Request(f"{url}/metrics", headers={"Accept-Encoding": encoding}), []
    for _ in range(15):
        asked = time.monotonic()
        get_bytes(request)
        took.append(time.monotonic() - asked)
        time.sleep(1.3)
    return took


def measure(workers: int, copies: int, seconds: int) -> Cost:
    with ExitStack() as stack:
        ours, theirs = (Path(stack.enter_context(tempfile.TemporaryDirectory())) for _ in range(2))
        words = [sys.executable, "-m", "benchmarks.workers", workers, copies]
        fleet = stack.enter_context(running(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        addresses = json.loads(fleet.stdout.readline())
        watching = stack.enter_context(exporter(ours, *(f"--worker={each}" for each in addresses)))
        scraper = stack.enter_context(prometheus(ours, {"exporter": ("15s", [watching.address])}))
        some = addresses[:MOST_DIRECT]
        direct = stack.enter_context(prometheus(theirs, {"sglang": (f"{INTERVAL}s", some)}))
        until(lambda: direct.value("sum(up)") == len(some) and scraper.value("up") == 1)
        time.sleep(WARM_UP)

        first = watching.output()
        began, before = time.monotonic(), (cpu(watching.process), cpu(direct.process))
        time.sleep(seconds)
        spent = cpu(watching.process) - before[0], cpu(direct.process) - before[1]
        elapsed, last = time.monotonic() - began, watching.output()

        assert last.sum("worker_up") == workers
        answers, plain = (scrapes(watching.url, each) for each in ("gzip", "identity"))
        assert last.sum("generated_tokens_total") > first.sum("generated_tokens_total")
        polls = workers * elapsed / INTERVAL
        return Cost(
            1000 * spent[0] / polls,
            1000 * spent[1] / polls * workers / len(some),
            spent[0] / elapsed,
            resident(watching.process),
            resident(direct.process),
            (last.sum("worker_polls_total") - first.sum("worker_polls_total")) / workers,
            last.sum("worker_polls_skipped_total") + (last.sum("worker_poll_errors_total") or 0),
            max(last.text.count(f'worker="{address}"') for address in addresses[:2]),
            median(answers),
            max(answers),
            max(plain),
        )


def scan_ms(processes: int) -> float:
    with ExitStack() as stack:
        for _ in range(processes - len(psutil.pids())):
            stack.enter_context(running(["sleep", "120"]))
        scanner = Scanner()
        for _ in range(2):
            scanner.scan()
        began = time.process_time()
        for _ in range(48):
            scanner.scan()
        return 1000 * (time.process_time() - began) / 48


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=60, help="measured, for each row")
    parser.add_argument(
        "rows", nargs="*", default=["2x1", "12x1", "128x1", "1000x1", "12x10"], help="WORKERSxSIZE"
    )
    args = parser.parse_args()
    print(
        "workers  page  ms/poll  Prometheus  ratio  cores  MiB  Prometheus  polls  missed  series"
        "  /metrics  slowest  uncompressed"
    )
    missed = []
    for row in args.rows:
        workers, copies = map(int, row.split("x"))
        c = measure(workers, copies, args.seconds)
        print(
            f"{workers:7} {copies:4}x {c.ours_ms:8.2f} {c.theirs_ms:11.2f} "
            f"{c.ratio:6.2f} {c.cores:6.3f} {c.resident_mib:4.0f} "
            f"{c.their_resident_mib:11.0f} {c.polls:6.1f} {c.skipped:7.0f} {c.most_series:7} "
            f"{c.render_seconds:7.2f} s {c.slowest_render:6.2f} s {c.slowest_plain:11.2f} s",
            flush=True,
        )
        limits = LIMITS.get(row, {}).items()
        missed += [f"{name} at {row}" for name, most in limits if getattr(c, name) > most]
    print(f"process discovery among 2,000 processes: {scan_ms(2000):.1f} ms of CPU a poll")
    sys.exit(f"over the limit: {', '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
