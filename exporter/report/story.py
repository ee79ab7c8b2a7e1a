"""The opening sentences. Each comes from a rule, and rests on a figure in the tables."""

from collections.abc import Sequence
from typing import NamedTuple

from exporter.health.spans import time_in
from exporter.report.account import Account, ReportData
from exporter.report.figures import Figures, Spread
from exporter.report.limits import LONG_ENOUGH, jams_of, lags, limit, room_left
from exporter.report.period import lasted
from exporter.signals.findings import FINDINGS, Origin
from exporter.signals.launches import StepVerdict, left_out
from exporter.signals.outcomes import LossPlace, Outcome
from exporter.words import latency, listed, per_second, plural

FEW_SAMPLES = 100
HEADLINES = 3
# How much the reader needs to know a thing
GRAVE, BAD, ASKED, NOTABLE, PLAIN, DETAIL = range(6)


class Story(NamedTuple):
    headlines: list[str]  # the worst news is first
    rest: list[str]  # paragraphs
    whole: list[str]  # three paragraphs that hold both: the traffic, the faults and the limits


def story_of(found: ReportData, objective_ratio: float, result: str) -> Story:
    """`result` is that of a comparison. Advice is only for the last of several launches."""
    account, launches = found.account, found.launches
    f, last = account.figures, launches[-1] if launches else account
    is_lossy = f.failed + f.outcomes.get(Outcome.INVALID, 0) >= max(0.01 * f.total("requests"), 0.5)
    is_missed = (f.budget_left or 0) < 0
    is_faulty = any(
        each.row.is_fault and each.row.origin is not Origin.OWN for each in account.incidents
    )
    is_worse = any(each.verdict is StepVerdict.SLOWER for each in last.launch_changes)
    is_planned = not any(each.finding == "unavailable" for each in account.incidents)
    has_failed = bool(account.command and account.command.exit_code)
    paragraphs = (
        (
            (GRAVE if has_failed else DETAIL, _command(account)),
            (ASKED, result),
            (ASKED if account.command else PLAIN, _served(account)),
            (BAD if is_lossy else DETAIL, _outcomes(f)),
            (NOTABLE if is_missed else PLAIN, _speed(f, objective_ratio)),
            (NOTABLE if is_missed else PLAIN, _speed_of_models(found)),
            (DETAIL, _speed_notes(f)),
            (DETAIL, _budget(f)),
        ),
        (
            (DETAIL if is_planned else GRAVE, _service(account)),
            (BAD if is_faulty else DETAIL, _trouble(account)),
            (DETAIL, _starts(account)),
            (DETAIL, _failures(f)),
            (DETAIL, _blind(account)),
        ),
        (
            (BAD if is_worse else NOTABLE, _launches(launches, last)),
            (DETAIL if account.command else NOTABLE, _slowdowns(account)),
            (NOTABLE if jams_of(last.figures) else PLAIN, _limit(last, bool(launches))),
            (DETAIL, "" if lags(last) else room_left(last.figures)),
            (DETAIL, _cost(f)),
        ),
    )
    ranked = sorted((each for some in paragraphs for each in some if each[1]), key=lambda e: e[0])
    headlines = [text for _, text in ranked[:HEADLINES]]
    rest = (" ".join(t for _, t in some if t and t not in headlines) for some in paragraphs)
    whole = [" ".join(text for _, text in some if text) for some in paragraphs]
    return Story(headlines, list(filter(None, rest)), whole)


def _command(account: Account) -> str:
    if not (command := account.command):
        return ""
    how = "failed" if command.exit_code else "ended"
    said = f"The command {command.program} {how} with exit code {command.exit_code}."
    return said if command.traffic else f"{said} The workers saw no traffic while it ran."


def _launches(launches: Sequence[Account], last: Account) -> str:
    said = [each.sentence for each in sorted(last.launch_changes, key=lambda e: -e.ratio)[:2]]
    said += filter(None, [left_out(last.launch_changes)])
    if launches:
        said += [f"The totals cover {len(launches)} launches with different settings."]
    return " ".join(said)


def _limit(last: Account, of_several: bool) -> str:
    said = limit(last)
    return f"Under the last launch, {said[0].lower()}{said[1:]}" if of_several else said


def _served(account: Account) -> str:
    f, span = account.figures, lasted(account.covered_seconds)
    requests, generated = f.flows["requests"], f.flows["generated"]
    if requests is None or generated is None:
        return f"No decode or unified worker was read in {span} of data, so output is not known."
    if generated.total < 0.5:
        return f"Nothing was generated in {span} of data."
    sentence = f"In {span} of data, the workers"
    if account.command and account.command.traffic:
        rate = per_second(generated.mean)
        sentence = f"The throughput was {rate} output tokens/s. In {span} of traffic, the workers"
    sentence += f" ran {plural(round(requests.total), 'request')}, and "
    sentence += f"{plural(round(generated.total), 'token')} were generated"
    computed, cached = f.flows["computed"], f.flows["cached"]
    if computed and cached and f.cache_hit_ratio is not None:
        prompt = computed.total + cached.total
        sentence += f", from {prompt:,.0f} prompt tokens, {f.cache_hit_ratio:.0%} of them cached"
    for label in ("deployment", "model"):
        if len(names := {getattr(each, label) for each in account.running.workers} - {""}) > 1:
            return f"{sentence}. This adds up {len(names)} {label}s: see --{label}."
    return f"{sentence}."


def _outcomes(f: Figures) -> str:
    counts = {outcome: round(count) for outcome, count in f.outcomes.items() if count >= 0.5}
    if counts.keys() <= {Outcome.SERVED}:
        return "All that clients sent was served." if counts else ""
    each = listed([f"{count:,} {outcome}" for outcome, count in counts.items()])
    said = f"Clients sent {plural(sum(counts.values()), 'request')}: {each}."
    places = [f"{count:,.0f} {LossPlace(place).words}" for place, count in f.lost_in.items()]
    return f"{said} The losses were {listed(places)}." if places else said


def _speed(f: Figures, objective_ratio: float) -> str:
    def met(spread: Spread) -> str:
        if spread.within is None or spread.objective is None:
            return ""
        within = f"{spread.within:.1%} were within {latency(spread.objective)}"
        enough = spread.within >= objective_ratio
        if spread.samples < f.min_requests or (enough and f.unavailable_seconds):
            return f"; {within}"
        verdict = "meeting" if enough else "missing"
        return f"; {within}, {verdict} the objective of {100 * objective_ratio:g}%"

    ttft, tpot, itl = (f.spreads[name] for name in ("ttft", "tpot", "itl"))
    sentences = []
    if ttft:
        sentences.append(f"The median first token took {latency(ttft.p50)}{met(ttft)}.")
    if tpot:
        sentences.append(f"The median request then took {latency(tpot.p50)} a token{met(tpot)}.")
    elif itl:
        sentences.append(f"The median gap between tokens was {latency(itl.p50)}{met(itl)}.")
    if e2e := f.spreads["e2e"]:
        why = "" if ttft else ". None was streamed, so there is no time to first token"
        sentences.append(f"The median request took {latency(e2e.p50)} in all{why}.")
    if sentences and f.unavailable_seconds:
        closed = lasted(f.unavailable_seconds)
        sentences.append(f"That is of the requests seen, and leaves out {closed} without service.")
    return " ".join(sentences)


def _speed_of_models(found: ReportData) -> str:
    for name, what in (("ttft", "first token"), ("e2e", "request")):
        spreads = {
            model: each.account.figures.spreads[name] for model, each in found.models.items()
        }
        if medians := sorted(((s.p50, model) for model, s in spreads.items() if s), reverse=True):
            slowest = listed([f"{latency(p50)} for {model}" for p50, model in medians[:HEADLINES]])
            return f"The median {what} took {slowest}."
    return ""


def _speed_notes(f: Figures) -> str:
    ttft, sentences = f.spreads["ttft"], []
    if f.failed >= 0.5 and (ttft or f.spread("tpot")):
        lost = plural(round(f.failed), "lost request")
        sentences.append(f"The misses of the objectives include {lost}.")
    if ttft and ttft.samples < FEW_SAMPLES:
        sentences.append(
            f"With only {plural(round(ttft.samples), 'sample')}, the tails say little."
        )
    return " ".join(sentences)


def _budget(f: Figures) -> str:
    ttft = f.spreads["ttft"]
    if f.met_objectives is None or f.budget_left is None:
        return ""
    if (ttft.samples if ttft else 0) + f.failed < f.min_requests:
        return ""
    met = f"At least {f.met_objectives:.1%} of requests met both objectives"
    if f.budget_left >= -1e-9:
        return f"{met}, which leaves {max(f.budget_left, 0):.0%} of this period's error budget."
    return f"{met}, which spends this period's error budget {1 - f.budget_left:.1f} times over."


def _cost(f: Figures) -> str:
    if not (f.cost and f.cost_per_million_input and f.cost_per_million_output):
        return ""
    return (
        f"The GPUs cost {f.cost:,.2f}, idle time included. That is {f.cost_per_million_input:,.2f} "
        f"for a million input tokens, or {f.cost_per_million_output:,.2f} for a million of output."
    )


def _service(account: Account) -> str:
    seconds = account.figures.unavailable_seconds
    if not seconds:
        return ""
    # An outage that was seen on both sides of a gap includes that gap.
    gaps = [each for each in account.incidents if each.kind == "gap" and not each.host]
    closed = [each for each in account.incidents if each.kind == "unavailable"]
    unseen = seconds + time_in(gaps) - time_in([*gaps, *closed])
    share = min(seconds / max(account.covered_seconds + unseen, 1), 1)
    said = f"Clients could not be served for {lasted(seconds)}, which is {share:.1%} of the time."
    planned = time_in(each for each in closed if each.finding == "planned_unavailable")
    whole = "All" if planned >= seconds - 0.5 else lasted(planned)
    return f"{said} {whole} of that was in planned restarts." if planned else said


def _trouble(account: Account) -> str:
    faults = [s for s in account.incidents if s.row.is_fault and s.kind != "unavailable"]
    parts = []
    for noun in dict.fromkeys(row.noun for row in FINDINGS.values()):
        if some := [each for each in faults if each.row.noun == noun]:
            row, longest = some[0].row, max(each.end - each.start for each in some)
            timed = row.origin is Origin.STATE  # the others are moments more than spans
            length = f"the longest {lasted(longest)}" if len(some) > 1 else lasted(longest)
            parts.append(
                f"{plural(len(some), noun)} ({length})" if timed else plural(len(some), noun)
            )
    calm = "No outage, hang or stall was seen"
    calm += ", nor a GPU fault" if account.running.gpus else ""
    if account.covered_seconds < LONG_ENOUGH:
        calm = "No worker died, but the range is too short to rule out a hang or a stall"
    sentences = [f"What went wrong: {listed(parts)}."] if parts else []
    sentences += [] if parts or account.figures.unavailable_seconds else [f"{calm}."]
    if unresolved := {each.row.noun for each in faults if each.ongoing}:
        sentences.append(f"Not over when the data ends: {listed(sorted(unresolved))}.")
    return " ".join(sentences)


def _starts(account: Account) -> str:
    starts, sentences = [each for each in account.incidents if each.kind == "start"], []
    if done := [each.end - each.start for each in starts if not each.ongoing]:
        took = f"{'the longest taking' if len(done) > 1 else 'taking'} {lasted(max(done))}"
        sentences.append(f"The period saw {plural(len(done), 'worker start')}, {took}.")
    if len(starts) > len(done):
        sentences.append(f"{plural(len(starts) - len(done), 'start')} had not finished.")
    return " ".join(sentences)


def _failures(f: Figures) -> str:
    counts = {"retraction": f.numbers["retracted"]}
    if not f.outcomes:
        counts |= {"HTTP 5xx answer": f.numbers["errors"], "aborted request": f.numbers["aborted"]}
    parts = [plural(round(count), noun) for noun, count in counts.items() if count and count >= 0.5]
    return f"Also counted: {listed(parts)}." if parts else ""


def _blind(account: Account) -> str:
    missing = time_in(each for each in account.incidents if each.kind == "gap" and not each.host)
    if missing >= 1:
        return f"There is no data for {lasted(missing)} of the period."
    partial = any(incident.kind == "gap" for incident in account.incidents)
    return "Some hosts' data has gaps: see the timeline." if partial else ""


def _slowdowns(account: Account) -> str:
    if not (some := account.slowdowns):
        return ""
    longest = max(some, key=lambda each: each.end - each.start)
    whose = "In the longest" if len(some) > 1 else "In it"
    said = f"The period saw {plural(len(some), 'slow spell')}. {whose}, {longest.headline}."
    return f"{said} {longest.causes[0].evidence}"
