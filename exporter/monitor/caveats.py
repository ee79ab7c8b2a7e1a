"""What a worker's figures lack, and how far they can be trusted: as series, and as hints."""

from exporter.model import Reason
from exporter.monitor.worker import WorkerWatch
from exporter.signals import health, kv, queues, traffic
from exporter.signals.declare import Points

_GIVE_KEY = "give its API key (--api-key-file; with a router, also --share-api-key true)"
_UNKNOWN_ROLE, _UNKNOWN_MODEL = ("traffic", "role_unknown"), ("traffic", "model_unknown")
_HINTS = {
    ("heartbeat", Reason.UNAUTHORIZED): f"a hang or a stall cannot be seen: {_GIVE_KEY}",
    ("live_queues", Reason.UNAUTHORIZED): f"a stall may go unseen: {_GIVE_KEY}",
    ("heartbeat", "version"): "a silent scheduler cannot be seen on this SGLang version",
    _UNKNOWN_ROLE: f"its role is unknown: say --prefill or --decode, or {_GIVE_KEY}",
    _UNKNOWN_MODEL: "its page names no model, so its traffic is not counted",
    (traffic.FINISHED.name, "not_counted"): "requests run, but its front end counts none of them",
    (queues.RUNNING.name, "pipeline"): "with pipeline stages, running requests are a lower bound",
    (kv.TRANSFER_BYTES.name, "decode_tp_unknown"): (
        "KV bytes are a lower bound: watch its decode workers here too, or give --mla-decode-tp"
    ),
    (kv.TRANSFER_BYTES.name, "attention_unknown"): (
        "KV bytes are too high if the model uses MLA: if it does, give --mla-decode-tp"
    ),
}
_OTHER_NODES = "it spans several nodes: watch each one, for the queues and KV figures of its ranks"


def caveats_of(watch: WorkerWatch, given: Points, now: float) -> tuple[Points, tuple[str, ...]]:
    """`given` are the worker's traffic series."""
    if watch.page.value is None:
        return {}, ()
    missing, inexact = _missing(watch, given, now), watch.traffic.inexact(given)
    points: Points = {(health.MISSING, pair): 1.0 for pair in missing}
    points |= {(health.INEXACT, (metric.name, *why)): 1.0 for metric, why in inexact.items()}
    hints = []
    for figure, audit in watch.traffic.audits.items():
        points[health.MISMATCH, (figure,)] = float(bool(audit.mismatch))
        if gap := audit.mismatch:
            hints.append(
                f"SGLang's two counts of {figure} tokens disagree ({gap.live:,.0f} while running, "
                f"{gap.finished:,.0f} when finished), so this worker's figures may be wrong"
            )
    doubts = [(metric.name, reason) for metric, (_, reason) in inexact.items()]
    hints += [_HINTS[pair] for pair in (*missing, *doubts) if pair in _HINTS]
    if watch.setup.groups and not (watch.follower or watch.traffic.survey.layout.whole):
        hints.append(_OTHER_NODES)
    return points, tuple(hints)


def _missing(watch: WorkerWatch, given: Points, now: float) -> list[tuple[str, str]]:
    if watch.follower:
        return []
    if watch.traffic.identity is None:
        return [_UNKNOWN_MODEL if watch.role else _UNKNOWN_ROLE]
    problem = watch.loads.problem.reason if watch.loads.problem else None
    reasons = watch.traffic.missing(given, watch.is_stale(now) or watch.is_held_up(now), problem)
    missing = [(metric.name, reason) for metric, reason in reasons.items()]
    why = "version" if problem in (None, Reason.NOT_FOUND) else problem
    if watch.silence(now) is None:
        missing.append(("heartbeat", why))
    elif problem and watch.loads.cut_off_since is None:
        missing.append(("live_queues", why))
    return missing
