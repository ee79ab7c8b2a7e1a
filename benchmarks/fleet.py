"""What a fleet costs a real Prometheus: the wall at 200 workers, and reports on many hosts."""

import asyncio
import logging
import re
import subprocess
import sys
import tempfile
import time
from argparse import ArgumentParser
from collections import Counter
from pathlib import Path

from benchmarks.cost import cpu
from dashboards.recorded import EVERY_SECONDS
from tests.dashboards.grafana import boards, filled, recorded_wall
from tests.dashboards.history import EPOCH, History, Scene, record
from tests.support.programs import need, prometheus

DAY, LOAD_SECONDS = 86400, 90
GROWING = ("_total", "_bucket", "_sum", "_count")
# Whole pages would take hours to store, so a report gets these series, with one histogram.
READ = re.compile(
    r"sglx_(worker_(up|info|state|polls_total|restarts_total|limited_requests)|exporter_build_info"
    r"|(generated|prefill)_tokens_total|requests_finished_total|available|ttft_seconds_\w+)\{"
)


def backfill(folder: Path, lines: list[str], hosts: int, seconds: int, every: int) -> int:
    """One real page, grown steadily up to EPOCH. Gives the number of series."""
    span = min(seconds, DAY)
    for start in range(EPOCH - seconds, EPOCH, span):
        times = range(start + every, start + span + 1, every)
        with (folder / "part.txt").open("w") as file:
            for series, _, text in (line.rpartition(" ") for line in lines):
                level = float(text)
                growth = level / LOAD_SECONDS if series.partition("{")[0].endswith(GROWING) else 0
                rows = "".join(
                    f"\0 {level + growth * (t - EPOCH + seconds):.0f} {t}\n" for t in times
                )
                for host in (f"gpu-{n}" for n in range(hosts)):
                    own = series.replace("gpu-1", host).replace(
                        "{", f'{{job="j",instance="{host}",'
                    )
                    file.write(rows.replace("\0", own))
            file.write("# EOF\n")
        words = ["tsdb", "create-blocks-from", "openmetrics", "--max-block-duration=54h", "-q"]
        subprocess.run([need("promtool"), *words, "part.txt", "data"], cwd=folder, check=True)
    return hosts * len(lines)


def page(name: str, first: int, pairs: int = 1) -> list[str]:
    scene = asyncio.run(Scene(EPOCH).play(name, first, first + LOAD_SECONDS))
    text = scene.multiplied(1, pairs).scrapes[-1][2]
    return [line for line in text.splitlines() if line.startswith("sglx_")]


def asked_by(board: dict) -> list[tuple[str, str, int]]:
    """Titles, queries and steps. Grafana asks for a point every 5 s, unless told otherwise."""
    asked = [
        (p["title"], t["expr"], 0 if t["instant"] else int((t["interval"] or "5s")[:-1]))
        for p in board["panels"]
        for t in p["targets"]
    ]
    return asked + [(mark["name"], mark["expr"], 30) for mark in board["annotations"]["list"]]


def cost(store: History, asked: list[tuple[str, str, int]]) -> Counter[str]:
    """Seconds of Prometheus's CPU, by title."""
    costs: Counter[str] = Counter()
    for _ in range(10):
        for title, expr, step in asked:
            before, text = cpu(store.process), filled(expr)
            store.series(text, EPOCH - 900, EPOCH, step) if step else store.query(text, EPOCH)
            costs[title] += (cpu(store.process) - before) / 10
    return costs


def wall(folder: Path) -> None:
    series = backfill(folder, page("1.0.1-pd", 90, pairs=4), 25, 1200, 15)
    light, rules = recorded_wall()
    keep = "--storage.tsdb.retention.time=999d"
    with prometheus(folder, {}, keep) as database:
        store = History(database.process, database.url)
        record(folder, store, rules, EPOCH - 1200, EPOCH, EVERY_SECONDS)
    with prometheus(folder, {}, keep) as database:
        store = History(database.process, database.url)
        assert all(
            store.query(rule["record"], EPOCH) for rule in rules if "itl" not in rule["record"]
        )
        plain, recorded = (cost(store, asked_by(board)) for board in (boards()["wall"], light))
        ruling = cost(store, [("", rule["expr"], 0) for rule in rules]).total() * 5 / EVERY_SECONDS
    print(f"the wall at 200 workers, {series:,} series: {plain.total():.2f} s of CPU a refresh")
    print("  " + ", ".join(f"{title} {seconds:.2f}" for title, seconds in plain.most_common(4)))
    print(f"  with recording rules: {recorded.total():.2f} s, and {ruling:.2f} s for the rules")


def report(folder: Path, hosts: int, days: int, every: int) -> None:
    lines = [line for line in page("1.0.1-unified", 85) if READ.match(line)]
    series = backfill(folder, lines, hosts, days * DAY, every)
    flags = ("--storage.tsdb.retention.time=999d", f"--query.lookback-delta={max(2 * every, 300)}s")
    with prometheus(folder, {}, *flags) as database:
        words = ["--prometheus", database.url, "--since", f"{days}d", "--to", str(EPOCH)]
        began = time.monotonic()
        code = "import sys, resource; from dashboards.report.cli import main; main(sys.argv[1:]); "
        code += "print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024)"
        done = subprocess.run(
            [sys.executable, "-c", code, *words, "--out", folder / "r.md"],
            capture_output=True,
            text=True,
        )
    print(f"{hosts} hosts for {days} d, {series:,} series scraped every {every} s:", end=" ")
    print(f"{time.monotonic() - began:.0f} s, {done.stdout.split()[-1]} MiB")
    print(
        "  " + (folder / "r.md").read_text().split("\n\n")[2]
        if "r.md" in done.stdout
        else done.stderr[-300:]
    )


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument(
        "rows",
        nargs="*",
        default=["wall", "129x1x60", "500x30x1800"],
        help="wall, or HOSTSxDAYSxSECONDS",
    )
    logging.disable()
    for row in parser.parse_args().rows:
        with tempfile.TemporaryDirectory() as name:
            wall(Path(name)) if row == "wall" else report(Path(name), *map(int, row.split("x")))


if __name__ == "__main__":
    main()
