"""The opening sentences. Each comes from a rule, and rests on a figure in the tables."""

from exporter.health.spans import time_in
from exporter.report.account import Account
from exporter.report.figures import Figures, Spread
from exporter.report.period import lasted
from exporter.signals.capacity import first_full
from exporter.signals.figures import FIGURES
from exporter.signals.findings import FINDINGS, Origin
from exporter.signals.limit import DETOURS, JAMS, Bottleneck
from exporter.signals.outcomes import LossPlace, Outcome
from exporter.speed.headroom import rate_in_words
from exporter.words import latency, listed, per_second, plural

# Less of the time than this is not worth a change of deployment.
NOTABLE_SHARE = 0.05
FEW_SAMPLES = 100
# A hang, a stall and a backlog each take a minute to tell, so fewer seconds prove nothing.
LONG_ENOUGH = 120


def summary(account: Account, objective_ratio: float) -> list[str]:
    figures = account.figures
    return [
        " ".join(filter(None, sentences))
        for sentences in (
            (
                _served(account),
                _outcomes(figures),
                _speed(figures, objective_ratio),
                _budget(figures),
            ),
            (_service(account), _trouble(account), _failures(figures), _blind(account)),
            (_slowdowns(account), _limit(account), _room(figures), _cost(figures)),
        )
    ]


def _served(account: Account) -> str:
    f, span = account.figures, lasted(account.covered_seconds)
    requests, generated = f.flows["requests"], f.flows["generated"]
    if requests is None or generated is None:
        return f"No decode or unified worker was read in {span} of data, so output is not known."
    if generated.total < 0.5:
        return f"Nothing was generated in {span} of data."
    sentence = (
        f"In {span} of data, the workers ran {plural(round(requests.total), 'request')}, and "
    )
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
    if sentences and f.failed >= 0.5:
        sentences.append(f"The misses include {plural(round(f.failed), 'lost request')}.")
    if e2e := f.spreads["e2e"]:
        why = "" if ttft else ". None was streamed, so there is no time to first token"
        sentences.append(f"The median request took {latency(e2e.p50)} in all{why}.")
    if sentences and f.unavailable_seconds:
        closed = lasted(f.unavailable_seconds)
        sentences.append(f"That is of the requests seen, and leaves out {closed} without service.")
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


def _room(f: Figures) -> str:
    if not (room := f.room) or not (requests := f.flows["requests"]):
        return ""
    busiest = requests.peak or requests.mean
    jammed = sum(f.limited_by.get(jam.cause, 0) for jam in JAMS)
    if busiest < 0.9 * room.low and jammed >= NOTABLE_SHARE:
        return "Capacity changed with the kind of request, so no one figure holds for the period."
    about = rate_in_words(room.capacity, room.low, room.high)
    share = f"The busiest minute was at {busiest / room.capacity:.0%} of capacity: {about}."
    said = f"{share} {first_full(room.role, room.ceiling)}"
    if room.objective_rate is None:
        return said
    meets = per_second(room.objective_rate)
    return f"{said} The objectives should hold up to about {meets} requests/s."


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
    starts = [each for each in account.incidents if each.kind == "start"]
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
    missing = account.period.seconds - account.covered_seconds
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


def _limit(account: Account) -> str:
    shares, requests = account.figures.limited_by, account.figures.flows["requests"]
    if requests is None or requests.total < account.figures.min_requests:
        return "There were too few requests to say what limits the deployment."
    if account.covered_seconds < LONG_ENOUGH:
        return "The range is too short to say what limits the deployment."
    jams = [jam for jam in JAMS if shares.get(jam.cause, 0) >= NOTABLE_SHARE]
    jams.sort(key=lambda jam: -shares[jam.cause])
    if jams:
        held = listed([f"{jam.row.noun} {shares[jam.cause]:.0%} of the time" for jam in jams])
        split = any(worker.role == "prefill" for worker in account.running.workers)
        return f"The bottleneck was {held}. {_advice(jams, account.figures.stages, split)}"
    if detours := [each for each in DETOURS if shares.get(each.cause, 0) >= NOTABLE_SHARE]:
        held = listed([f"{d.row.noun} {shares[d.cause]:.0%} of the time" for d in detours])
        return f"The bottleneck was {held}, and not a lack of workers."
    if shares.get("unclear", 0) >= NOTABLE_SHARE:
        return f"Requests queued for {shares['unclear']:.0%} of the time, with no one clear cause."
    if (clear := shares.get("nothing", 0)) >= 0.5:
        return f"No lack of capacity showed: there was no backlog for {clear:.0%} of the time."
    return (
        "What limits the deployment cannot be told: for most of the time a worker was faulty or "
        "starting, or its queues could not be seen."
    )


def _advice(jams: list[Bottleneck], stages: dict[str, float], split: bool) -> str:
    """Only for a jam whose own stage is where requests spent the most time. A unified worker has
    only the one queue."""
    longest = max(stages, key=stages.__getitem__, default=None)
    stage = f'the longest stage was "{FIGURES[longest].title}"' if longest else ""
    for jam in jams:
        if longest is None or longest in jam.row.stages or (longest == "queue" and not split):
            advice = (
                f"For more capacity, try {jam.row.remedy.format(jam.cause if split else 'unified')}"
            )
            return f"{advice}." if jam is jams[0] else f"{advice}, because {stage}."
    return f"But {stage}, so no one remedy stands out."
