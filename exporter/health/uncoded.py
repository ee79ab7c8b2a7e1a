"""Opens events and spans that were stored without their findings, as in version 0.1.0.

Their sentences are all that tells some findings apart. This is the only place that reads one, and
the words here are those that were stored: they must not follow a change of wording elsewhere.
"""

from exporter.health.gpus import xid_finding
from exporter.snapshot import Event, Finding

_NOT_SEEN = "it was not seen running before"
_IF_FIRST = {"outage": "worker_not_seen", "router": "router_not_seen"}
_OF_STATES = {
    ("worker", "down"): "outage",
    ("worker", "hung"): "hang",
    ("worker", "stalled"): "stall",
    ("worker", "unreadable"): "unreadable",
    ("worker", "paused"): "pause",
    ("worker", "starting"): "start",
    ("router", "down"): "router",
    ("router", "hung"): "router",
    ("availability", "unavailable"): "unavailable",
}
_OF_GPUS = {
    "lost": "gpu_lost",
    "slowed by heat or its power supply": "gpu_throttled",
    "an uncorrected memory error": "gpu_memory_error",
    "a memory row could not be replaced": "gpu_remap_failed",
}


def finding_of_span(kind: str, detail: str) -> str:
    if kind == "gpu":
        return _of_gpu(detail.partition(", ")[0])[0]
    if kind == "unavailable" and "paused" in detail:
        return "service_paused"
    return _IF_FIRST[kind] if detail == _NOT_SEEN else kind


def findings_of_event(event: Event) -> tuple[Finding, ...]:
    place = event.deployment, event.host, event.subject
    if event.kind == "gpu" and event.after not in ("healthy", "gone"):
        known = (event.before or "").split(", ")
        faults = [event.after] if event.subject == "driver" else event.after.split(", ")
        return tuple(
            Finding(name, *place, code=code, began=0.0 if fault in known else event.began)
            for fault in faults
            for name, code in [_of_gpu(fault)]
        )
    if not (name := _OF_STATES.get((event.kind, event.after))):
        return ()
    if event.kind == "availability":
        name, place = finding_of_span(name, event.evidence), (event.deployment, "", "")
    elif event.before is None and event.after == "down":
        name = _IF_FIRST[name]
    return (Finding(name, *place, event.evidence, began=event.began),)


def _of_gpu(fault: str) -> tuple[str, str]:
    """Its name and its code."""
    if fault.startswith("Xid "):
        code = fault.removeprefix("Xid ")
        return xid_finding(code), code
    return (_OF_GPUS[fault], "") if fault in _OF_GPUS else ("gpu_driver", fault)
