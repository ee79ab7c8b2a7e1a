"""Reads from Prometheus which workers and GPUs were running."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import msgspec

from dashboards import fleet
from dashboards.queries import WORKER, Scope, total
from dashboards.report.prometheus import Instant, Prometheus
from exporter.report.inventory import FACTS
from exporter.report.period import Period, runs
from exporter.signals import gpu, health
from exporter.storage.answer import WorkerPeriod


async def read_spells(source: Prometheus, s: Scope, period: Period) -> list[WorkerPeriod]:
    step, names = period.chart_step, f"{WORKER}, {', '.join(FACTS)}"
    seen = f"{s.over(f'{step}s').during('last_over_time', health.INFO)} or {s.now(health.INFO)}"
    # While it starts, its sizes come from its command line, and SGLang may yet change them.
    well = f"{s.now(health.STATE, state='~serving|idle')} == 1"
    settled = f"{s.now(health.INFO)} and on (job, instance, {WORKER}) {well}"
    unsure = f'label_replace({seen}, "parallelism", "", "", "")'
    infos = f"{total(settled, names, 'group')} or on ({WORKER}) {total(unsure, names, 'group')}"
    spells = [
        msgspec.convert(line.labels | {"start": run[0][0], "end": run[-1][0]}, WorkerPeriod)
        for line in await source.lines(infos, period, step)
        for run in runs(line.samples, step)
    ]
    last = s.over(f"{period.seconds}s").during("last_over_time", health.SETTING)
    at = f"max_over_time(timestamp({s.now(health.SETTING)})[{period.seconds}s:{step}s])"
    rows = await source.rows(total(f"{at} or {last}", f"{WORKER}, name, value", "max"), period.end)
    return _with_settings(spells, rows)


def _with_settings(spells: list[WorkerPeriod], rows: Sequence[Instant]) -> list[WorkerPeriod]:
    """Each row's value is when a setting was last seen. A worker's last spell gets the last."""
    by_worker: dict[tuple[str, str], list[Instant]] = defaultdict(list)
    for row in rows:
        by_worker[row.labels["host"], row.labels["worker"]].append(row)
    for spell in {(s.host, s.worker): s for s in sorted(spells, key=lambda s: s.end)}.values():
        own = by_worker[spell.host, spell.worker]
        latest = max((row.value for row in own), default=0)
        spell.settings = {r.labels["name"]: r.labels["value"] for r in own if r.value == latest}
    return spells


async def read_cards(
    source: Prometheus, s: Scope, period: Period, spells: Sequence[WorkerPeriod]
) -> dict[str, int]:
    seen = s.over(f"{period.seconds}s").during("last_over_time", gpu.INFO)
    rows = await source.rows(total(seen, f"{fleet.CARD}, name", "group"), period.end)
    hosts = {spell.host for spell in spells}
    return dict(Counter(r.labels.get("name", "unknown") for r in rows if r.labels["host"] in hosts))
