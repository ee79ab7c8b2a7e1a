"""What was running, and what changed."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from exporter.signals.settings import changed
from exporter.storage.answer import WorkerPeriod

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
    settings: dict[str, str]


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


def inventory_of(spells: Sequence[WorkerPeriod], gpus: dict[str, int], slack: float) -> Inventory:
    lives: dict[tuple[str, str], list[WorkerPeriod]] = defaultdict(list)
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


def _differences(
    facts: dict[str, str], settings: dict[str, str], spell: WorkerPeriod
) -> Iterator[str]:
    """A fact that becomes known, or is no longer known, is no change."""
    for name in FACTS:
        old, new = facts[name], getattr(spell, name)
        was, now = (set(text.split() if name == "parallelism" else [text]) for text in (old, new))
        if old and new and not (was <= now or now <= was):
            yield f"{name} from {old} to {new}"
    if settings and spell.settings:
        yield from changed(settings, spell.settings)
