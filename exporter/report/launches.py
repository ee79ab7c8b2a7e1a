"""Cuts a range at each start with other settings or another release."""

from collections.abc import Sequence
from math import ceil, floor

from exporter.report.period import Period
from exporter.storage.answer import WorkerPeriod

MOST_LAUNCHES = 20  # the latest are kept


def launch_periods(spells: Sequence[WorkerPeriod]) -> list[Period]:
    """Empty if there was only one. Workers that follow in a rolling change join its launch."""
    known = sorted((each for each in spells if each.settings), key=lambda each: each.start)
    last: dict[tuple[str, str], WorkerPeriod] = {}
    starts: list[float] = []
    ends: list[float] = []
    for spell in known:
        peers = [each for each in last.values() if _kind(each) == _kind(spell)]
        own = last.get((spell.host, spell.worker))
        # A worker that has gone may have been replaced under another name.
        gone = [each for each in peers if each.end <= spell.start]
        replaced = own or max(gone, key=lambda each: each.end, default=None)
        running = (each for each in peers if each is replaced or each.end > spell.start)
        if not starts:
            starts.append(spell.start)
        elif replaced and all(_launch(each) != _launch(spell) for each in running):
            ends.append(min(replaced.end, spell.start))
            starts.append(spell.start)
        last[spell.host, spell.worker] = spell
    ends += [max(each.end for each in known)] if known else []
    pairs = [(start, end) for start, end in zip(starts, ends, strict=True) if end > start]
    periods = [Period(floor(start), ceil(end)) for start, end in pairs]
    return periods[-MOST_LAUNCHES:] if len(periods) > 1 else []


def _kind(spell: WorkerPeriod) -> tuple[str, ...]:
    return spell.deployment, spell.model, spell.role


def _launch(spell: WorkerPeriod) -> tuple[object, ...]:
    return _kind(spell), spell.version, spell.settings
