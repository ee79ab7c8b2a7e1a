"""What was running, and what changed."""

from collections import Counter, defaultdict
from dataclasses import dataclass

from dashboards import fleet
from dashboards.queries import WORKER, Scope, total
from dashboards.report.period import Period
from dashboards.report.prometheus import Line, Prometheus
from dashboards.report.timeline import runs
from exporter.signals import gpu, health

FACTS = ("role", "model", "version", "parallelism")


@dataclass(frozen=True)
class Worker:
    deployment: str
    host: str
    worker: str
    role: str
    model: str
    version: str
    parallelism: str


@dataclass(frozen=True)
class Change:
    at: float  # to within a step of the charts
    host: str
    worker: str
    what: str


@dataclass(frozen=True)
class Inventory:
    workers: list[Worker]  # as last seen
    gpus: dict[str, int]
    changes: list[Change]


async def inventory(source: Prometheus, s: Scope, period: Period) -> Inventory:
    step = period.chart_step
    seen = s.over(f"{step}s").during("last_over_time", health.INFO)
    infos = total(f"{seen} or {s.now(health.INFO)}", f"{WORKER}, {', '.join(FACTS)}", "group")
    lives: dict[tuple[str, ...], list[Line]] = defaultdict(list)
    for line in await source.lines(infos, period, step):
        lives[tuple(line.labels[name] for name in WORKER.split(", "))].append(line)
    times = [at for lines in lives.values() for line in lines for at, _ in line.samples]
    workers, changes = [], []
    for (deployment, host, worker), lines in lives.items():
        # Labels are filled in as they become known, which is no change.
        spells = [
            (run[0][0], run[-1][0], line.labels)
            for line in lines
            for run in runs(line.samples, step)
        ]
        spells.sort(key=lambda spell: spell[:2])
        facts = dict.fromkeys(FACTS, "")
        for at, _, labels in spells:
            for name in (name for name in FACTS if name in labels):
                if facts[name] not in ("", labels[name]):
                    changes.append(
                        Change(at, host, worker, f"{name} {facts[name]} became {labels[name]}")
                    )
                facts[name] = labels[name]
        if spells[0][0] > min(times) + 2 * step:
            changes.append(Change(spells[0][0], host, worker, "first seen"))
        if (last := max(end for _, end, _ in spells)) < max(times) - 2 * step:
            changes.append(Change(last, host, worker, "last seen"))
        workers.append(Worker(deployment, host, worker, **facts))
    cards = total(
        s.over(f"{period.seconds}s").during("last_over_time", gpu.INFO),
        f"{fleet.CARD}, name",
        "group",
    )
    hosts = {worker.host for worker in workers}
    found = [
        row.labels for row in await source.rows(cards, period.end) if row.labels["host"] in hosts
    ]
    gpus = Counter(labels.get("name", "unknown") for labels in found)
    return Inventory(workers, dict(gpus), sorted(changes, key=lambda change: change.at))
