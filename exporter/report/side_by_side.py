"""The report on several runs."""

from collections.abc import Iterator, Sequence
from datetime import tzinfo

from exporter.report.account import Account, without_percentiles
from exporter.report.charts import DrawnChart, bars
from exporter.report.document import Written, as_json, rendered
from exporter.report.formats import ReportText
from exporter.report.limits import limit, main_limit
from exporter.report.measures import MEASURES, PER_GPU
from exporter.report.period import lasted, local, stamp
from exporter.report.ranking import Ranking, flaw, has_other_gpus, name_of, rankings, repeats
from exporter.report.sections import Rows, Section, limit_title
from exporter.report.settings import differing
from exporter.report.story import HEADLINES
from exporter.signals.figures import FIGURES
from exporter.signals.outcomes import Outcome
from exporter.tables import UNKNOWN
from exporter.words import latency, plural

COLUMNS = 6  # runs in one table
_ESTIMATES = "Percentiles are estimates. The p99 of a few hundred requests can be off by a quarter."


def side_by_side(
    runs: Sequence[Account], notes: Sequence[str], zone: tzinfo | None, form: str, folder: str
) -> Written:
    """The oldest run is first. `notes` tell of runs that are left out."""
    runs = [without_percentiles(run) if run.busy_models else run for run in runs]
    flaws = {name_of(run): flaw(run, runs) for run in runs}
    sound = [run for run in runs if not flaws[name_of(run)]]
    ranked, settings = rankings(sound), differing(runs)
    doubts = [*notes, *(f"{each}, so it is not ranked." for each in flaws.values() if each)]
    said = [" ".join(doubts)] if doubts else []  # as one, or they would crowd out the winner
    said += [each.sentence for each in ranked] or ["It takes two like runs to say which is best."]
    said += repeats(sound)
    if form == "json":
        return as_json(
            {
                "summary": said,
                "best": {each.measure.key: each.best for each in ranked},
                "reasons": {e.measure.key: [b._asdict() for b in e.behind] for e in ranked},
                "runs": [
                    _fields(run, own, flaws[name_of(run)])
                    for run, own in zip(runs, settings, strict=True)
                ],
            }
        )
    parts = [slice(first, first + COLUMNS) for first in range(0, len(runs), COLUMNS)]
    lines = [(name_of(run), run.command.line) for run in runs if run.command]
    is_one = len({line for _, line in lines}) == 1
    body = [
        Section(
            "Side by side",
            [*([f"Each ran: {lines[0][1]}"] if is_one else []), _ESTIMATES],
            [_table(runs[part], settings[part], zone) for part in parts]
            + ([] if is_one else [[("Run", "Command"), *lines]]),
        ),
        *_why(ranked),
        Section("Charts", charts=list(_charts(sound or runs, form == "html"))),
    ]
    span = f"{stamp(runs[0].period.start, zone)} to {stamp(runs[-1].period.end, zone)}"
    title = f"{plural(len(runs), 'run')}, from {span}"
    return rendered(ReportText(title, said[:HEADLINES], said[HEADLINES:], body), form, folder)


def _fields(run: Account, settings: dict[str, str], its_flaw: str) -> dict[str, object]:
    assert run.command
    f, found = run.figures, main_limit(run)
    return {
        "name": run.command.name,
        "flaw": its_flaw or None,
        "changed_settings": settings,
        **{each.key: each.value(f) for each in MEASURES},
        "outcomes": f.outcomes,
        "stages": f.stages,
        "energy_joules": f.numbers["energy"],
        "limited_by": None if found is None else found.cause,
        "limit": limit(run),
        "period": run.period,
        "seconds": run.covered_seconds,
        "program": run.command.program,
        "arguments": run.command.arguments,
        "exit_code": run.command.exit_code,
    }


def _table(
    runs: Sequence[Account], settings: Sequence[dict[str, str]], zone: tzinfo | None
) -> Rows:
    figures, has_gpus = [run.figures for run in runs], any(run.running.gpus for run in runs)
    rows = [("", *map(name_of, runs))]
    rows += [(name, *(each[name] for each in settings)) for name in settings[0]]
    for measure in MEASURES:
        values = [measure.value(f) for f in figures]
        title = measure.title if has_gpus else measure.title.replace("GPU", "rank")
        if any(values):
            rows.append((title, *(UNKNOWN if v is None else measure.style(v) for v in values)))
    rows.append(("Limited by", *map(limit_title, runs)))
    for outcome in Outcome:
        counts = [round(f.outcomes.get(outcome, 0)) for f in figures]
        rows += (
            [(f"Requests {outcome}", *(f"{count:,}" for count in counts))] if any(counts) else []
        )
    for stage in dict.fromkeys(stage for f in figures for stage in f.stages):
        means = (latency(f.stages[stage]) if stage in f.stages else UNKNOWN for f in figures)
        rows.append((f"{FIGURES[stage].title}, mean", *means))
    rows.append(("Began", *(f"{local(run.period.start, zone):%b %d %H:%M}" for run in runs)))
    rows.append(("Time with traffic", *(lasted(run.covered_seconds) for run in runs)))
    rows.append(("Exit code", *(str(run.command and run.command.exit_code) for run in runs)))
    return rows


def _why(ranked: Sequence[Ranking]) -> Iterator[Section]:
    """A reason is given once, although it often holds for several figures."""
    told: set[tuple[str, ...]] = set()
    for ranking in ranked:
        new = {(ranking.best[0], each.name, *each.causes): each for each in ranking.behind}
        if points := [each.sentence for key, each in new.items() if key not in told]:
            text = [f"The figures are against those of {ranking.best[0]}."]
            yield Section(f"Why they differ: {ranking.measure.title}", text, points=points)
        told |= new.keys()


def _charts(runs: Sequence[Account], narrow_too: bool) -> Iterator[DrawnChart]:
    for measure in (each for each in MEASURES if each.aim):
        values = {name_of(run): {"": v} for run in runs if (v := measure.value(run.figures))}
        if values and (measure is not PER_GPU or has_other_gpus(runs)):
            yield bars(measure.key, measure.title, measure.style, values, narrow_too)
    stages = {
        name_of(run): {FIGURES[name].title: mean for name, mean in run.figures.stages.items()}
        for run in runs
        if any(run.figures.stages.values())
    }
    if stages:
        yield bars("stages", "Mean time before the first token", latency, stages, narrow_too)
