"""How well a step time is extended, on curves that were measured on GPUs.

    python -m benchmarks.curves FILE

The file is CSV with the columns `curve`, `batch` and `ms`. A decode worker whose slots are a
curve's largest batch is shown the batches up to a share of that.
"""

import csv
import sys
from collections import defaultdict
from pathlib import Path
from statistics import median

from exporter.model import Role
from exporter.signals.capacity import Mix, Objectives, SpeedModel, WorkerCapacity
from exporter.speed.capacity import estimate
from exporter.speed.costs import LearnedCosts
from exporter.speed.fitting import decode_time
from exporter.speed.timers import Timers

MIX, STEPS = Mix(200, 1000, 0, 101, 1050), 2000


def extended(curve: dict[int, float], share: float) -> tuple[WorkerCapacity, float]:
    """`curve` gives milliseconds by batch. Returns what is predicted, and the true capacity."""
    costs, slots = LearnedCosts(), max(curve)
    for batch, ms in curve.items():
        if batch <= share * slots:
            requests, took = STEPS * batch, STEPS * ms / 1000
            sums = STEPS, requests, took, requests * batch, took * batch, requests
            costs.add_decode(Timers(*sums, 0, 0, 0), None, took)
    model = SpeedModel(Role.DECODE, 1, 1, MIX, slots, 1e9, decode_time(costs.decode.values()))
    return estimate(model, Objectives()), slots / (100 * curve[slots] / 1000)


def summary(curves: list[dict[int, float]], share: float) -> str:
    results = [extended(curve, share) for curve in curves if min(curve) <= share * max(curve)]
    found = [(said.estimate, truth) for said, truth in results if said.estimate]
    floors = [said.at_least <= truth for said, truth in results if not said.estimate]
    said = f"{len(found)} of {len(results)} estimated, {sum(floors)} of {len(floors)} floors held"
    if not found:
        return said
    error = median(abs(each.rate / truth - 1) for each, truth in found)
    held = sum(each.low <= truth <= each.high for each, truth in found)
    width = median(each.high / each.low for each, _ in found)
    return f"{said}; median error {error:.1%}, {held} ranges held, median width {width:.2f}"


def main() -> None:
    found = defaultdict(dict)
    with Path(sys.argv[1]).open(encoding="utf-8-sig") as file:
        for row in csv.DictReader(file):
            found[row["curve"]][int(row["batch"])] = float(row["ms"])
    curves = list(found.values())
    for name, some in {"odd": curves[::2], "even": curves[1::2], "all": curves}.items():
        for parts in (8, 4, 2):
            print(f"{name} curves, seen up to 1/{parts}: {summary(some, 1 / parts)}")


if __name__ == "__main__":
    main()
