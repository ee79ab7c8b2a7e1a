"""The opening sentences. Each comes from a rule, and rests on a figure in the tables."""

from dashboards.report.figures import Figures, Spread
from dashboards.report.gather import Account
from dashboards.report.period import lasted
from dashboards.report.timeline import KINDS
from exporter.words import latency, plural

# Less of the time than this is not worth a change of deployment.
NOTABLE_SHARE = 0.05
FEW_REQUESTS, FEW_SAMPLES = 20, 100
# Beyond these, a difference may come from the load and not from the change under test.
UNLIKE_FACTOR, UNLIKE_HIT_RATIO = 1.25, 0.1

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
            (_served(account), _speed(figures, objective_ratio)),
            (_trouble(account), _failures(figures), _blind(account)),
            (_limit(account),),
        )
    ]


def _list(parts: list[str]) -> str:
    return " and ".join(filter(None, (", ".join(parts[:-1]), parts[-1])))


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
        if spread.samples < FEW_REQUESTS:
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
    if f.ttft and f.ttft.samples < FEW_SAMPLES:
        sentences.append(
            f"With only {plural(round(f.ttft.samples), 'sample')}, the tails say little."
        )
    return " ".join(sentences)


def _trouble(account: Account) -> str:
    faults = [each for each in account.incidents if each.kind not in ("start", "gap")]
    parts = []
    for kind, noun in KINDS.items():
        if lengths := [each.end - each.start for each in faults if each.kind == kind]:
            # A stall is declared late, and the other kinds are events more than spells.
            longest = f" ({'the longest ' * (len(lengths) > 1)}{lasted(max(lengths))})"
            parts.append(plural(len(lengths), noun) + longest * (kind in ("outage", "hang")))
    calm = "No outage, hang or stall was seen" + ", nor a GPU fault" * bool(account.running.gpus)
    sentences = [f"What went wrong: {_list(parts)}." if parts else f"{calm}."]
    if unresolved := [KINDS[each.kind] for each in faults if each.ongoing]:
        sentences.append(f"Not over when the data ends: {_list(sorted(set(unresolved)))}.")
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
    return f"Also counted: {_list(parts)}." if parts else ""


def _blind(account: Account) -> str:
    missing = account.period.seconds - account.covered_seconds
    if missing >= 1:
        return f"There is no data for {lasted(missing)} of the period."
    partial = any(incident.kind == "gap" for incident in account.incidents)
    return "Some hosts' data has gaps: see the timeline." if partial else ""


def _limit(account: Account) -> str:
    shares, requests = account.figures.limited_by, account.figures.requests
    if requests is None or requests.total < FEW_REQUESTS:
        return "There were too few requests to say what limits the deployment."
    causes = [cause for cause in shares if cause in _REMEDIES and shares[cause] >= NOTABLE_SHARE]
    if causes:
        held = _list([f"{_REMEDIES[c][0]} {shares[c]:.0%} of the time" for c in causes])
        split = any(worker.role == "prefill" for worker in account.running.workers)
        remedy = _REMEDIES[causes[0]][1].format(causes[0] if split else "unified")
        return f"The bottleneck was {held}. For more capacity, try {remedy}."
    if shares.get("unclear", 0) >= NOTABLE_SHARE:
        return f"Requests queued for {shares['unclear']:.0%} of the time, with no one clear cause."
    if (clear := shares.get("nothing", 0)) >= 0.5:
        return f"No lack of capacity showed: there was no backlog for {clear:.0%} of the time."
    return (
        "What limits the deployment cannot be told: for most of the time a worker was faulty or "
        "starting, or its queues could not be seen."
    )


def unlike(before: Figures, after: Figures) -> str | None:
    """A warning, if the two loads differ too much for the rest to be compared."""
    if any(f.requests is None or f.requests.total < FEW_REQUESTS for f in (before, after)):
        return "The two loads are too unlike to judge a change by: one had almost no requests."
    pairs = {
        "request rate": (
            before.requests and before.requests.mean,
            after.requests and after.requests.mean,
        ),
        "prompt length": (before.prompt_length, after.prompt_length),
        "output length": (before.output_length, after.output_length),
    }
    parts = [
        name
        for name, (old, new) in pairs.items()
        if max(old or 0, new or 0) > UNLIKE_FACTOR * min(old or 0, new or 0)
    ]
    hits = before.cache_hit_ratio, after.cache_hit_ratio
    if hits[0] is not None and hits[1] is not None and abs(hits[0] - hits[1]) > UNLIKE_HIT_RATIO:
        parts.append("cache hit rate")
    return (
        f"The two loads are too unlike to judge a change by: they differ in {_list(parts)}."
        if parts
        else None
    )
