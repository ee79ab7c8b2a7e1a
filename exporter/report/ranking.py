"""Which of several runs is best at what, and why."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from exporter.report.account import Account
from exporter.report.comparing import unlike_lengths
from exporter.report.measures import MEASURES, PER_GPU, Aim, Measure
from exporter.report.reasons import reasons
from exporter.report.settings import differing, has_settings
from exporter.words import listed, plural, sentence

MOST_EXPLAINED = 3  # of the runs that did worse, for each measure
LOSSES_FORGIVEN = 0.01


class Behind(NamedTuple):
    name: str
    causes: list[str]
    sentence: str


class Ranking(NamedTuple):
    measure: Measure
    best: list[str]  # the best, and those that are within the noise of it
    sentence: str
    behind: list[Behind]


def name_of(run: Account) -> str:
    return run.command.name if run.command else ""


def flaw(run: Account, others: Sequence[Account]) -> str:
    """Why it cannot win, if there is a reason."""
    f, name = run.figures, name_of(run)
    if run.command and run.command.exit_code:
        return f"The command of {name} failed with exit code {run.command.exit_code}"
    if run.busy_models:
        cure = "and the run was given no --model"
        return f"In {name}, the models {listed(run.busy_models)} were busy {cure}"
    lost = f.failed + f.outcomes.get("invalid", 0.0)
    if lost > LOSSES_FORGIVEN * sum(f.outcomes.values()) and lost >= 0.5:
        return f"In {name}, {plural(round(lost), 'request')} failed or were turned away"
    # The usual requests are those that most runs have sent, and of those the latest.
    usual = max(reversed(others), key=lambda e: sum(not unlike_lengths(e, o) for o in others))
    if lengths := unlike_lengths(run, usual):
        return f"The requests of {name} differ from those of {name_of(usual)} in {listed(lengths)}"
    return ""


def rankings(runs: Sequence[Account]) -> list[Ranking]:
    """Of runs without a flaw."""
    found = {}
    for measure in (each for each in MEASURES if each.aim):
        known = [run for run in runs if measure.value(run.figures)]
        if len(known) > 1:
            found[measure] = _ranking(measure, known)
    if not has_other_gpus(runs):
        found.pop(PER_GPU, None)
    return list(found.values())


def has_other_gpus(runs: Sequence[Account]) -> bool:
    return len({round(3600 * (r.figures.gpu_hours or 0) / r.covered_seconds) for r in runs}) > 1


def _ranking(measure: Measure, runs: Sequence[Account]) -> Ranking:
    def shown(run: Account) -> str:
        return measure.style(measure.value(run.figures) or 0)

    first, *rest = sorted(runs, key=lambda run: -measure.gain(run, runs[0]))
    tied = [first, *(run for run in rest if not measure.differs(first, run))]
    worse = [run for run in rest if measure.differs(first, run)]
    names, values = listed([*map(name_of, tied)]), listed([*map(shown, tied)])
    if len(tied) == 1:
        said = f"{names} is best, with {values}, "
        said += f"and {name_of(worse[0])} is next, with {shown(worse[0])}"
    else:
        noise = max(measure.noise(first, run) for run in tied[1:])
        place = "are best, and no different" if worse else "are no different"
        said = f"{names} {place}: {values} are within the noise of {noise:.0%}"
    behind = [_behind(measure, run, first) for run in worse[:MOST_EXPLAINED]]
    return Ranking(measure, [*map(name_of, tied)], f"{measure.title}: {said}.", behind)


def _behind(measure: Measure, run: Account, best: Account) -> Behind:
    assert measure.aim
    value, top = (measure.value(each.figures) or 1.0 for each in (run, best))
    how = f"{1 - value / top:.0%} less" if measure.aim is Aim.THROUGHPUT else more(value / top)
    found = reasons(run.figures, best.figures, measure.aim)
    why = sentence("; and ".join(each.evidence for each in found) or "its figures do not show why")
    said = f"Run {name_of(run)} has {measure.style(value)}, which is {how}. {why}"
    return Behind(name_of(run), [str(each.cause) for each in found] or ["unexplained"], said)


def more(ratio: float) -> str:
    return f"{ratio:.1f} times as much" if ratio >= 2 else f"{ratio - 1:.0%} more"


def repeats(runs: Sequence[Account]) -> Iterator[str]:
    """Says how runs with the same settings and arguments came out."""
    groups: dict[str, list[Account]] = {}
    for run, settings in zip(runs, differing(runs), strict=True):
        if run.command and has_settings(run):
            groups.setdefault(str((settings, run.command.line)), []).append(run)
    for one, other in (pair for group in groups.values() for pair in pairwise(group)):
        both = f"Runs {name_of(one)} and {name_of(other)} had the same settings"
        known = (m for m in MEASURES if m.aim and m.value(one.figures) and m.value(other.figures))
        if apart := [m.title for m in known if m is not PER_GPU and m.differs(one, other)]:
            yield f"{both}, and yet differ beyond the noise in {'; '.join(apart)}."
        else:
            yield f"{both}, and are no different."
