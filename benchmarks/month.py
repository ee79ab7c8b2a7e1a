"""How long a report on 30 days takes: one real page of two workers, grown steadily for a month."""

import asyncio
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.dashboards.history import EPOCH, Scene
from tests.support.programs import need, prometheus

DAY, DAYS, SCRAPE = 86400, 30, 30
LOAD_SECONDS = 90
GROWING = ("_total", "_bucket", "_sum", "_count")


def backfill(folder: Path, end: int) -> int:
    scene = asyncio.run(Scene(EPOCH).play("1.0.1-pd", 90, 90 + LOAD_SECONDS, gpus=None))
    lines = [line for line in scene.scrapes[-1][2].splitlines() if line.startswith("sglx_")]
    start = end - DAYS * DAY
    for day in range(start, end, DAY):
        times = range(day, day + DAY, SCRAPE)
        with (folder / "day.txt").open("w") as file:
            for series, _, text in (line.rpartition(" ") for line in lines):
                level = float(text)
                growth = level / LOAD_SECONDS if series.partition("{")[0].endswith(GROWING) else 0
                file.writelines(f"{series} {level + growth * (t - start):.2f} {t}\n" for t in times)
            file.write("# EOF\n")
        words = ["tsdb", "create-blocks-from", "openmetrics", "--max-block-duration=54h", "-q"]
        subprocess.run([need("promtool"), *words, "day.txt", "data"], cwd=folder, check=True)
    return len(lines)


def main() -> None:
    end = int(time.time()) // DAY * DAY
    with tempfile.TemporaryDirectory() as name:
        series = backfill(Path(name), end)
        with prometheus(Path(name), {}, "--storage.tsdb.retention.time=60d") as database:
            flags = ["--prometheus", database.url, "--since", f"{DAYS}d", "--to", str(end)]
            began = time.monotonic()
            report = [sys.executable, "-m", "dashboards.report", *flags, "--out", f"{name}/r.md"]
            subprocess.run(report, check=True)
            print(f"{DAYS} days of {series} series: {time.monotonic() - began:.1f} s")
            print(Path(name, "r.md").read_text().partition("##")[0])


if __name__ == "__main__":
    main()
