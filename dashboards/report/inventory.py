"""Reads from Prometheus which workers and GPUs were running."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import groupby
from operator import itemgetter

import msgspec

from dashboards import fleet
from dashboards.queries import WORKER, Scope, total
from dashboards.report.prometheus import Prometheus, as_pattern
from exporter.report.inventory import FACTS
from exporter.report.period import Period, runs
from exporter.signals import gpu, health
from exporter.storage.answer import WorkerPeriod

Worker = tuple[str, str]  # its host and its name


async def read_spells(source: Prometheus, s: Scope, period: Period) -> list[WorkerPeriod]:
    step, names = period.chart_step, f"{WORKER}, {', '.join(FACTS)}"
    seen = f"{s.over(f'{step}s').during('last_over_time', health.INFO)} or {s.now(health.INFO)}"
    # While it starts, its sizes come from its command line, and SGLang may yet change them.
    well = f"{s.now(health.STATE, state='~serving|idle')} == 1"
    settled = f"{s.now(health.INFO)} and on (job, instance, {WORKER}) {well}"
    unsure = f'label_replace({seen}, "parallelism", "", "", "")'
    infos = f"{total(settled, names, 'group')} or on ({WORKER}) {total(unsure, names, 'group')}"
    lines = await source.lines(infos, period, step)
    constant, passing = await _settings(source, s, period)
    spells = []
    for labels, samples in lines:
        worker = _worker(labels)
        for run in runs(samples, step):
            settings = [(at, constant[worker] | passing.get((worker, at), {})) for at, _ in run]
            for own, alike in groupby(settings, itemgetter(1)):
                times = [at for at, _ in alike]
                more = {"start": times[0], "end": times[-1]}
                spells.append(spell := msgspec.convert(labels | more, WorkerPeriod))
                spell.settings = own if spell.parallelism else {}
    return spells


async def _settings(
    source: Prometheus, s: Scope, period: Period
) -> tuple[dict[Worker, dict[str, str]], dict[tuple[Worker, float], dict[str, str]]]:
    """Those that a worker had whenever it had any, and at each step the few others."""
    step, by = period.chart_step, f"{WORKER}, name, value"
    seen = s.over(f"{period.seconds + 1}s").during("count_over_time", health.SETTING)
    rows = await source.rows(total(seen, by), period.end)
    most: dict[Worker, float] = defaultdict(float)
    for labels, count in rows:
        most[_worker(labels)] = max(most[_worker(labels)], count)
    constant: dict[Worker, dict[str, str]] = defaultdict(dict)
    names = set()
    for labels, count in rows:
        if count == most[_worker(labels)]:
            constant[_worker(labels)][labels["name"]] = labels["value"]
        else:
            names.add(as_pattern(labels["name"]))
    passing: dict[tuple[Worker, float], dict[str, str]] = defaultdict(dict)
    some = total(s.now(health.SETTING, name=f"~{'|'.join(sorted(names))}"), by, "group")
    for labels, samples in await source.lines(some, period, step) if names else ():
        for at, _ in samples:
            passing[_worker(labels), at][labels["name"]] = labels["value"]
    return constant, passing


def _worker(labels: dict[str, str]) -> Worker:
    return labels["host"], labels["worker"]


async def read_cards(
    source: Prometheus, s: Scope, period: Period, spells: Sequence[WorkerPeriod]
) -> dict[str, int]:
    seen = s.over(f"{period.seconds}s").during("last_over_time", gpu.INFO)
    rows = await source.rows(total(seen, f"{fleet.CARD}, name", "group"), period.end)
    hosts = {spell.host for spell in spells}
    return dict(Counter(r.labels.get("name", "unknown") for r in rows if r.labels["host"] in hosts))
