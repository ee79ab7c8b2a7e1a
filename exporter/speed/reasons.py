"""The evidence for each cause, in words."""

from collections.abc import Mapping, Sequence

from exporter.counting.sequences import SEVERAL
from exporter.signals.causes import Cause, Reasoning
from exporter.speed.expected import StepCheck
from exporter.speed.explanation import Workers, in_front_end
from exporter.speed.roots import lacks_graphs
from exporter.speed.work import Work
from exporter.words import latency, listed, per_second

_NEW_PROMPTS = (
    "Nothing is evicted, so look for a worker that has just started, other prompts, or another "
    "routing policy."
)


def slow_steps(who: str, steps: Mapping[str, StepCheck], than: str, signs: Sequence[str]) -> str:
    """`signs` are what the host shows. Ranks wait for each other, so timing names no GPU."""
    phase, check = max(steps.items(), key=lambda each: (each[1].is_slow, each[0] == "decode"))
    said = f"A {phase} step of {who} takes {latency(check.measured)}, and "
    said += f"{than} {latency(check.expected)} at this load."
    return f"{said} The host shows that {listed(signs)}." if signs else said


def no_graphs(who: str, now: Work) -> str:
    batch = f", at a mean batch of {now.batch:.0f}" if now.batch else ""
    return f"{lacks_graphs(now):.0%} of the decode steps of {who} run without CUDA graphs{batch}."


def reasoning(
    cause: Cause,
    name: str,
    workers: Workers,
    usual: Work,
    now: Work,
    signs: Mapping[str, list[str]],
) -> Reasoning:
    """`usual` and `now` are of the whole model. `name` is the worker whose cause it is, if any."""
    advice = cause.row.advice
    if cause is Cause.CACHE_MISSES and not now["evicted"]:
        advice = _NEW_PROMPTS
    if cause.row.of_a_worker:
        return Reasoning(cause, name, _of_workers(cause, name, workers, signs), advice)
    return Reasoning(cause, "", _of_traffic(cause, usual, now), advice)


def _of_traffic(cause: Cause, usual: Work, now: Work) -> str:
    if cause is Cause.MORE_REQUESTS:
        before, after = (per_second(work.per("arrived", "seconds")) for work in (usual, now))
        had, has = (round(work.per("worker_seconds", "seconds")) for work in (usual, now))
        unit = " sequences" if 1 + now.mean("further") > SEVERAL else ""
        rates = f"{after}{unit} a second, from {before}."
        if has < had:
            return f"Fewer workers: {has}, from {had}. Requests: {rates}"
        return f"More requests: {rates}"
    if cause is Cause.CACHE_MISSES:
        hits = [work.per("cached", "prompts") for work in (usual, now)]
        rate = now.per("evicted", "seconds")
        evicts = f" The KV pools evict {rate:,.0f} tokens/s." if rate >= 1 else ""
        return f"Cache hits fell from {hits[0]:.0%} to {hits[1]:.0%}.{evicts}"
    if cause is Cause.UNEXPLAINED:
        return "Not explained."
    name = "prompts" if cause is Cause.LONGER_PROMPTS else "output"
    return f"{cause.row.title}: {now.mean(name):,.0f} tokens, from {usual.mean(name):,.0f}."


def _of_workers(cause: Cause, name: str, workers: Workers, signs: Mapping[str, list[str]]) -> str:
    """Where several have the cause, the figures are those of the one that has it worst."""
    stage = {Cause.SLOW_TRANSFER: "transfer", Cause.FRONT_END: "ttft"}.get(cause, "")
    worker, traced = max(
        workers,
        key=lambda w: (w[0].name == name, w[1].own[cause] + w[1].token[cause], w[0].grown(stage)),
    )
    usual, now, who = worker.usual, worker.now, f"{worker.role} worker {worker.name}"
    others = "" if name else " Other workers have this too."
    if cause is Cause.SLOW_STEPS:
        return slow_steps(who, traced.steps, "usually", signs.get(worker.name, ())) + others
    if cause is Cause.NO_CUDA_GRAPH:
        return no_graphs(who, now) + others
    if cause is Cause.UNEVEN_LOAD and not traced.own[cause]:
        return f"Requests wait in one DP group of {who}, while its other groups have room."
    if cause is Cause.UNEVEN_LOAD:
        return f"The {who} gets {worker.share:.0%} of the requests, from {worker.usual_share:.0%}."
    if cause is Cause.SLOW_TRANSFER:
        before, after = (latency(work.mean("transfer")) for work in (usual, now))
        return f"Sending a request's KV takes {who} {after}, from {before}.{others}"
    if cause is Cause.FRONT_END:
        before, after = (latency(max(in_front_end(w, worker.role) or 0, 0)) for w in (usual, now))
        return f"A request spends {after} in the front end of {who}, from {before}.{others}"
    if cause is Cause.DRAFTS_REJECTED:
        gains = f"{now.gain:.1f} tokens a step, from {usual.gain:.1f}"
        return f"Drafts are being rejected: {who} gains {gains}.{others}"
    share = min(now.per("retracted", "requests"), 1.0)
    return f"The KV pool of {who} is full, so it retracts {share:.0%} of its requests.{others}"
