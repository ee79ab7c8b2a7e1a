"""What a worker's figures lack, and how far they can be trusted: as series, and as hints."""

from exporter.health.liveness import Liveness
from exporter.health.state import CLOSED
from exporter.model import Reason, Role
from exporter.signals import health, kv, outcomes, queues, traffic
from exporter.signals.declare import Points, Release
from exporter.tracking.knowledge import Knowledge

_GIVE_KEY = "give its API key (--api-key-file; with a router, also --share-api-key true)"
_UNKNOWN_ROLE, _UNKNOWN_MODEL = ("traffic", "role_unknown"), ("traffic", "model_unknown")
_REPEATED = ("traffic", "repeated")
_HINTS = {
    _REPEATED: "it repeats the page of this server's first port: watch that port for the traffic",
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
_NEVER_ANSWERED = (
    "it has never answered: check the address, and that SGLang listens on it (--host and --port)"
)
_NO_CALLS = "this SGLang does not count its calls, so invalid, refused and open ones cannot be seen"
_OTHER_NODES = "it spans several nodes: watch each one, for the queues and KV figures of its ranks"


def caveats_of(worker: Knowledge, loop: Liveness, given: Points) -> tuple[Points, tuple[str, ...]]:
    """`given` are the worker's traffic series."""
    if worker.answers.page.value is None:
        never = worker.clocks.opened_at is None and worker.usage.last is None
        return {}, (_NEVER_ANSWERED,) if never and worker.answers.page.failed(*CLOSED) else ()
    missing, inexact = _missing(worker, loop, given), worker.traffic.inexact(given)
    points: Points = {(health.MISSING, pair): 1.0 for pair in missing}
    points |= {(health.INEXACT, (metric.name, *why)): 1.0 for metric, why in inexact.items()}
    hints = []
    for figure, audit in worker.traffic.audits.items():
        points[health.MISMATCH, (figure,)] = float(bool(audit.mismatch))
        if gap := audit.mismatch:
            hints.append(
                f"SGLang's two counts of {figure} tokens disagree ({gap.live:,.0f} while running, "
                f"{gap.finished:,.0f} when finished), so this worker's figures may be wrong"
            )
    doubts = [(metric.name, reason) for metric, (_, reason) in inexact.items()]
    hints += [_HINTS[pair] for pair in (*missing, *doubts) if pair in _HINTS]
    if not (worker.traffic.counts_calls or worker.traffic.survey.release >= Release.V0_5_7):
        hints.append(_NO_CALLS)
    if worker.setup.groups and not (worker.follower or worker.traffic.survey.layout.whole):
        hints.append(_OTHER_NODES)
    return points, tuple(hints)


def _missing(worker: Knowledge, loop: Liveness, given: Points) -> list[tuple[str, str]]:
    if worker.follower:
        return []
    if worker.traffic.survey.repeated:
        return [_REPEATED]
    if worker.traffic.identity is None:
        return [_UNKNOWN_MODEL if worker.role else _UNKNOWN_ROLE]
    loads = worker.answers.loads
    problem = loads.problem.reason if loads.problem else None
    reasons = worker.traffic.missing(given, loop.stale or loop.held_up, problem)
    missing = [(metric.name, reason) for metric, reason in reasons.items()]
    if worker.role is not Role.PREFILL and not worker.traffic.counts_calls:
        missing.append((outcomes.OPEN.name, "version"))
    why = "version" if problem in (None, Reason.NOT_FOUND) else problem
    if loop.silence is None:
        missing.append(("heartbeat", why))
    elif problem and loads.took < worker.timing.fresh:
        missing.append(("live_queues", why))
    return missing
