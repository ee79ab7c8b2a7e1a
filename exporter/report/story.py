"""The opening sentences. Each comes from a rule, and rests on a figure in the tables."""

from exporter.health.spans import HARMLESS, KINDS, covered
from exporter.report.account import Account
from exporter.report.figures import Figures, Spread
from exporter.report.period import lasted
from exporter.signals.figures import STAGES
from exporter.speed.headroom import at_share, first_full
from exporter.words import latency, listed, per_second, plural

# Less of the time than this is not worth a change of deployment.
NOTABLE_SHARE = 0.05
FEW_SAMPLES = 100
# A hang, a stall and a backlog each take a minute to tell, so fewer seconds prove nothing.
LONG_ENOUGH = 120
# Where requests wait when each cause holds them up. A unified worker has only the one queue.
_STAGES_OF = {
    "prefill": ("queue", "prefill_forward"),
    "kv_transfer": ("prefill_transfer_kv_cache",),
    "decode": ("prefill_bootstrap", "decode_waiting"),
    "kv_memory": ("prefill_bootstrap", "decode_waiting"),
}

_REMEDIES = {
    "prefill": ("prefill", "another {} worker, or more prefix cache"),
    "kv_transfer": (
        "KV transfer",
        "a faster link between the roles, after checking the present one",
    ),
    "decode": ("decode", "another {} worker, or a higher --max-running-requests"),
    "kv_memory": (
        "KV memory",
        "more KV room: a higher --mem-fraction-static, or a smaller KV type",
    ),
}


def summary(account: Account, objective_ratio: float) -> list[str]:
    figures = account.figures
    return [
        " ".join(filter(None, sentences))
        for sentences in (
            (_served(account), _speed(figures, objective_ratio), _budget(figures)),
            (_service(account), _trouble(account), _failures(figures), _blind(account)),
            (_limit(account), _room(figures), _cost(figures)),
        )
    ]


def _served(account: Account) -> str:
    f, span = account.figures, lasted(account.covered_seconds)
    if f.requests is None or f.generated is None:
        return f"No decode or unified worker was read in {span} of data, so output is not known."
    if f.generated.total < 0.5:
        return f"Nothing was generated in {span} of data."
    sentence = f"In {span} of data, {plural(round(f.requests.total), 'request')} ended and "
    sentence += f"{plural(round(f.generated.total), 'token')} were generated"
    if f.computed and f.cached and f.cache_hit_ratio is not None:
        prompt = f.computed.total + f.cached.total
        sentence += f", from {prompt:,.0f} prompt tokens, {f.cache_hit_ratio:.0%} of them cached"
    for label in ("deployment", "model"):
        if len(names := {getattr(each, label) for each in account.running.workers} - {""}) > 1:
            return f"{sentence}. This adds up {len(names)} {label}s: see --{label}."
    return f"{sentence}."


def _speed(f: Figures, objective_ratio: float) -> str:
    def met(spread: Spread) -> str:
        if spread.within is None or spread.objective is None:
            return ""
        within = f"{spread.within:.1%} were within {latency(spread.objective)}"
        if spread.samples < f.min_requests:
            return f"; {within}"
        verdict = "meeting" if spread.within >= objective_ratio else "missing"
        return f"; {within}, {verdict} the objective of {100 * objective_ratio:g}%"

    sentences = []
    if f.ttft:
        sentences.append(f"The median first token took {latency(f.ttft.p50)}{met(f.ttft)}.")
    if f.tpot:
        sentences.append(
            f"The median request then took {latency(f.tpot.p50)} a token{met(f.tpot)}."
        )
    elif f.itl:
        sentences.append(f"The median gap between tokens was {latency(f.itl.p50)}{met(f.itl)}.")
    if sentences and f.failed >= 0.5:
        failed = plural(round(f.failed), "request")
        sentences.append(
            f"The misses include about {failed} that would usually have come during the time "
            "without service."
            if f.failed > (f.server_errors or 0)
            else f"The misses include {failed} that failed."
        )
    if f.ttft and f.ttft.samples < FEW_SAMPLES:
        sentences.append(
            f"With only {plural(round(f.ttft.samples), 'sample')}, the tails say little."
        )
    return " ".join(sentences)


def _budget(f: Figures) -> str:
    if (
        f.met_objectives is None
        or f.budget_left is None
        or not f.ttft
        or f.ttft.samples < f.min_requests
    ):
        return ""
    met = f"At least {f.met_objectives:.1%} of requests met both objectives"
    if f.budget_left >= -1e-9:
        return f"{met}, which leaves {max(f.budget_left, 0):.0%} of this period's error budget."
    return f"{met}, which spends this period's error budget {1 - f.budget_left:.1f} times over."


def _room(f: Figures) -> str:
    if not (room := f.room) or not f.requests:
        return ""
    used = (f.requests.peak or f.requests.mean) / room.capacity
    if (
        used * room.capacity < 0.9 * room.low
        and sum(f.limited_by.get(c, 0) for c in _REMEDIES) >= NOTABLE_SHARE
    ):
        return "Capacity changed with the kind of request, so no one figure holds for the period."
    share = at_share(used, room.capacity, room.low, room.high).replace(
        "At", "The busiest minute was at", 1
    )
    meets = f"The objectives should hold up to about {per_second(room.objective_rate)} requests/s."
    return f"{share} {first_full(room.role, room.ceiling)} {meets}"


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
    unseen = seconds + covered(gaps) - covered([*gaps, *closed])
    share = min(seconds / max(account.covered_seconds + unseen, 1), 1)
    return f"Clients could not be served for {lasted(seconds)}, which is {share:.1%} of the time."


def _trouble(account: Account) -> str:
    faults = [each for each in account.incidents if each.kind not in (*HARMLESS, "unavailable")]
    parts = []
    for kind, noun in KINDS.items():
        if lengths := [each.end - each.start for each in faults if each.kind == kind]:
            # The other kinds are events more than spells.
            longest = f" ({'the longest ' * (len(lengths) > 1)}{lasted(max(lengths))})"
            parts.append(
                plural(len(lengths), noun) + longest * (kind in ("outage", "hang", "router"))
            )
    calm = "No outage, hang or stall was seen" + ", nor a GPU fault" * bool(account.running.gpus)
    if account.covered_seconds < LONG_ENOUGH:
        calm = "No worker died, but the range is too short to rule out a hang or a stall"
    sentences = [f"What went wrong: {listed(parts)}."] if parts else []
    sentences += [] if parts or account.figures.unavailable_seconds else [f"{calm}."]
    if unresolved := [KINDS[each.kind] for each in faults if each.ongoing]:
        sentences.append(f"Not over when the data ends: {listed(sorted(set(unresolved)))}.")
    starts = [each for each in account.incidents if each.kind == "start"]
    if done := [each.end - each.start for each in starts if not each.ongoing]:
        took = f"{'the longest ' * (len(done) > 1)}taking {lasted(max(done))}"
        sentences.append(f"The period saw {plural(len(done), 'worker start')}, {took}.")
    if len(starts) > len(done):
        sentences.append(f"{plural(len(starts) - len(done), 'start')} had not finished.")
    return " ".join(sentences)


def _failures(f: Figures) -> str:
    counts = {
        "HTTP 5xx answer": f.server_errors,
        "aborted request": f.aborted,
        "retraction": f.retracted,
    }
    parts = [plural(round(count), noun) for noun, count in counts.items() if count and count >= 0.5]
    return f"Also counted: {listed(parts)}." if parts else ""


def _blind(account: Account) -> str:
    missing = account.period.seconds - account.covered_seconds
    if missing >= 1:
        return f"There is no data for {lasted(missing)} of the period."
    partial = any(incident.kind == "gap" for incident in account.incidents)
    return "Some hosts' data has gaps: see the timeline." if partial else ""


def _limit(account: Account) -> str:
    shares, requests = account.figures.limited_by, account.figures.requests
    if requests is None or requests.total < account.figures.min_requests:
        return "There were too few requests to say what limits the deployment."
    if account.covered_seconds < LONG_ENOUGH:
        return "The range is too short to say what limits the deployment."
    causes = [cause for cause in shares if cause in _REMEDIES and shares[cause] >= NOTABLE_SHARE]
    if causes:
        held = listed([f"{_REMEDIES[c][0]} {shares[c]:.0%} of the time" for c in causes])
        split = any(worker.role == "prefill" for worker in account.running.workers)
        return f"The bottleneck was {held}. {_advice(causes, account.figures.stages, split)}"
    if shares.get("unclear", 0) >= NOTABLE_SHARE:
        return f"Requests queued for {shares['unclear']:.0%} of the time, with no one clear cause."
    if (clear := shares.get("nothing", 0)) >= 0.5:
        return f"No lack of capacity showed: there was no backlog for {clear:.0%} of the time."
    return (
        "What limits the deployment cannot be told: for most of the time a worker was faulty or "
        "starting, or its queues could not be seen."
    )


def _advice(causes: list[str], stages: dict[str, float], split: bool) -> str:
    """Only for a cause whose own stage is where requests spent the most time."""
    longest = max(stages, key=stages.__getitem__, default=None)
    for cause in causes:
        if longest is None or longest in (
            _STAGES_OF[cause] if split else ("queue", *_STAGES_OF[cause])
        ):
            remedy = _REMEDIES[cause][1].format(cause if split else "unified")
            advice = f"For more capacity, try {remedy}"
            if cause != causes[0]:
                advice += f', because the longest stage was "{STAGES[longest or ""]}"'
            return f"{advice}."
    return f'But the longest stage was "{STAGES[longest or ""]}", so no one remedy stands out.'
