"""What was running, and what changed."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import msgspec

from dashboards import fleet
from dashboards.queries import WORKER, Scope, total
from dashboards.report.period import Period
from dashboards.report.prometheus import Prometheus, Row
from dashboards.report.timeline import runs
from exporter.history.answer import Spell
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
    settings: dict[str, str] = field(default_factory=dict)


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


def inventory_of(spells: Sequence[Spell], gpus: dict[str, int], slack: float) -> Inventory:
    lives: dict[tuple[str, str], list[Spell]] = defaultdict(list)
    for spell in sorted(spells, key=lambda spell: (spell.start, spell.end)):
        lives[spell.host, spell.worker].append(spell)
    began = min((spell.start for spell in spells), default=0.0)
    ended = max((spell.end for spell in spells), default=0.0)
    workers, changes = [], []
    for (host, name), life in lives.items():
        facts, settings, reached = dict.fromkeys(FACTS, ""), dict[str, str](), 0.0
        for spell in life:
            # What is seen at the same time is another exporter's view, and no change.
            if spell.end > reached:
                later = spell.start >= reached - slack
                found = _differences(facts, settings, spell) if later else ()
                changes += [Change(spell.start, host, name, what) for what in found]
                facts |= {fact: value for fact in FACTS if (value := getattr(spell, fact))}
                settings, reached = spell.settings or settings, spell.end
        if life[0].start > began + slack:
            changes.append(Change(life[0].start, host, name, "first seen"))
        if reached < ended - slack:
            changes.append(Change(reached, host, name, "last seen"))
        workers.append(Worker(life[-1].deployment, host, name, **facts, settings=settings))
    return Inventory(workers, gpus, sorted(changes, key=lambda change: change.at))


def _differences(facts: dict[str, str], settings: dict[str, str], spell: Spell) -> Iterator[str]:
    """A fact that becomes known, or is no longer known, is no change."""
    for name in FACTS:
        old, new = facts[name], getattr(spell, name)
        was, now = (set(text.split() if name == "parallelism" else [text]) for text in (old, new))
        if old and new and not (was <= now or now <= was):
            yield f"{name} {old} became {new}"
    for name in settings | spell.settings if settings and spell.settings else ():
        if settings.get(name) != spell.settings.get(name):
            yield f"{name} {settings.get(name, 'unset')} became {spell.settings.get(name, 'unset')}"


async def read_spells(source: Prometheus, s: Scope, period: Period) -> list[Spell]:
    step, names = period.chart_step, f"{WORKER}, {', '.join(FACTS)}"
    seen = f"{s.over(f'{step}s').during('last_over_time', health.INFO)} or {s.now(health.INFO)}"
    # While it starts, its sizes come from its command line, and SGLang may yet change them.
    well = f"{s.now(health.STATE, state='~serving|idle')} == 1"
    settled = f"{s.now(health.INFO)} and on (job, instance, {WORKER}) {well}"
    unsure = f'label_replace({seen}, "parallelism", "", "", "")'
    infos = f"{total(settled, names, 'group')} or on ({WORKER}) {total(unsure, names, 'group')}"
    spells = [
        msgspec.convert(line.labels | {"start": run[0][0], "end": run[-1][0]}, Spell)
        for line in await source.lines(infos, period, step)
        for run in runs(line.samples, step)
    ]
    last = s.over(f"{period.seconds}s").during("last_over_time", health.SETTING)
    at = f"max_over_time(timestamp({s.now(health.SETTING)})[{period.seconds}s:{step}s])"
    rows = await source.rows(total(f"{at} or {last}", f"{WORKER}, name, value", "max"), period.end)
    return _with_settings(spells, rows)


def _with_settings(spells: list[Spell], rows: Sequence[Row]) -> list[Spell]:
    """Each row's value is when a setting was last seen. A worker's last spell gets the last."""
    by_worker: dict[tuple[str, str], list[Row]] = defaultdict(list)
    for row in rows:
        by_worker[row.labels["host"], row.labels["worker"]].append(row)
    for spell in {(s.host, s.worker): s for s in sorted(spells, key=lambda s: s.end)}.values():
        own = by_worker[spell.host, spell.worker]
        latest = max((row.value for row in own), default=0)
        spell.settings = {r.labels["name"]: r.labels["value"] for r in own if r.value == latest}
    return spells


async def read_cards(
    source: Prometheus, s: Scope, period: Period, spells: Sequence[Spell]
) -> dict[str, int]:
    seen = s.over(f"{period.seconds}s").during("last_over_time", gpu.INFO)
    rows = await source.rows(total(seen, f"{fleet.CARD}, name", "group"), period.end)
    hosts = {spell.host for spell in spells}
    return dict(Counter(r.labels.get("name", "unknown") for r in rows if r.labels["host"] in hosts))
