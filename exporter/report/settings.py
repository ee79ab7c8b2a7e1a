"""The launch settings in which several runs, launches or periods differ."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from exporter.report.account import Account
from exporter.report.inventory import Worker
from exporter.signals.settings import UNSET, value_of
from exporter.words import listed

MOST_SETTINGS = 20
_FIRST = ("model", "version", "workers")


def differing(accounts: Sequence[Account]) -> list[dict[str, str]]:
    """For each, its values. A name has a role before it only where the roles disagree. One that
    has no settings on record is compared by its model, release and workers alone."""
    fleets = [[w for w in each.running.workers if w.role] for each in accounts]
    columns: dict[str, list[str | None]] = {
        "model": [_shown({w.model for w in fleet}) for fleet in fleets],
        "version": [_shown({w.version for w in fleet}) for fleet in fleets],
        "workers": [_counted(fleet) for fleet in fleets],
    }
    tables = [_by_role(fleet) for fleet in fleets]
    roles = sorted({role for table in tables for role in table})
    for name in dict.fromkeys(name for fleet in fleets for w in fleet for name in w.settings):
        values = [{r: _shown({value_of(s, name) for s in t[r]}) for r in t} for t in tables]
        if all(len(set(each.values())) <= 1 for each in values):
            columns[name] = [next(iter(each.values()), None) for each in values]
        else:
            columns |= {f"{role} {name}": [each.get(role) for each in values] for role in roles}
    names = [name for name, values in columns.items() if len(set(values) - {None}) > 1]
    # A new release brings many new names, so those that all have come first.
    names.sort(key=lambda name: (name not in _FIRST, UNSET in columns[name]))
    return [
        {name: columns[name][number] or "not known" for name in names[:MOST_SETTINGS]}
        for number in range(len(accounts))
    ]


def changes(before: Account, after: Account) -> list[str]:
    old, new = differing([before, after])
    return [f"{name} from {old[name]} to {new[name]}" for name in old]


def has_settings(account: Account) -> bool:
    return any(worker.settings for worker in account.running.workers)


def _by_role(fleet: Sequence[Worker]) -> dict[str, list[dict[str, str]]]:
    roles = defaultdict(list)
    for worker in (each for each in fleet if each.settings):
        roles[worker.role].append(worker.settings)
    return roles


def _counted(fleet: Sequence[Worker]) -> str | None:
    counts = Counter(worker.role for worker in fleet)
    return listed([f"{counts[role]} {role}" for role in sorted(counts)]) if counts else None


def _shown(values: set[str]) -> str | None:
    return " and ".join(sorted(filter(None, values))) or None
