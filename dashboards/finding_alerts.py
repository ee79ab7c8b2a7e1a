"""The alerts that the findings' rows ask for."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from dashboards import availability, findings, fleet, planned
from dashboards.queries import WORKER, Scope, highest
from exporter.config.thresholds import Thresholds
from exporter.signals import gpu, health, router
from exporter.signals.findings import FINDINGS, About, AlertRow, FindingRow, Severity
from exporter.signals.states import State

s = Scope("5m")
CARD, _ROUTER = f"{fleet.CARD}, uuid", "deployment, host, router"
SHARE = "{{ $value | humanizePercentage }}"
WHO = {
    About.WORKER: "Worker {{ $labels.worker }} on {{ $labels.host }}",
    About.ROUTER: "Router {{ $labels.router }} on {{ $labels.host }}",
    About.GPU: "GPU {{ $labels.gpu }} on {{ $labels.host }}",
    About.HOST: "{{ $labels.host }}",
    About.DEPLOYMENT: "{{ $labels.deployment }}",
    About.MODEL: "{{ $labels.model }}",
}
_LABELS = {
    About.WORKER: WORKER,
    About.ROUTER: _ROUTER,
    About.GPU: CARD,
    About.HOST: "host",
    About.DEPLOYMENT: "deployment",
    About.MODEL: "deployment, model",
}


class Alert(NamedTuple):
    name: str
    severity: Severity
    expr: str
    wait: int  # seconds for which it must hold
    summary: str
    remedy: str


def alerts_of(rows: Iterable[FindingRow], t: Thresholds) -> Iterator[Alert]:
    sharing: dict[AlertRow, list[FindingRow]] = defaultdict(list)
    for row in rows:
        if row.alert:
            sharing[row.alert].append(row)
    for alert, some in sharing.items():
        row = some[0]
        expr = _NARROWED[row.name](t) if row.name in _NARROWED else _holds(some)
        expr = _EXCUSED.get(row.name, str)(expr)
        wait = getattr(t, alert.wait) if isinstance(alert.wait, str) else alert.wait
        labels = {name: f"{{{{ $labels.{name} }}}}" for name in ("code", "reason")}
        summary = alert.summary.format(who=WHO[row.about], share=SHARE, **labels)
        yield Alert(alert.name, row.severity, expr, wait, summary, alert.remedy or row.advice)


def _holds(rows: list[FindingRow]) -> str:
    if rows[0].about is About.WORKER and (states := findings.states_of(rows[0])):
        return fleet.in_state(s, *states)
    return f"group by ({_LABELS[rows[0].about]}, code) ({findings.holding(s, *rows)})"


def _was_alive() -> str:
    """From another host, a first start looks like a dead worker: both have a closed port."""
    # Asked apart, as a node that turned out to be a follower has both, with the same labels.
    day = (
        f"{s.over('1d').during('min_over_time', metric, state=State.DOWN)} == 0"
        for metric in (health.STATE, health.FOLLOWER[health.STATE])
    )
    return f"on ({WORKER}) ({' or '.join(day)})"


def _router_down(_: Thresholds) -> str:
    states = "|".join(findings.states_of(FINDINGS["router"]))
    was_up = f"{s.over('1d').during('min_over_time', router.STATE, state=State.DOWN)} == 0"
    mute = f"{s.now(router.STATE, state=f'~{states}')} == 1"
    return f"{highest(mute, _ROUTER)} and on ({_ROUTER}) {was_up}"


def _throttled(t: Thresholds) -> str:
    share = s.over("10m").during("avg_over_time", gpu.THROTTLED, reason=fleet.HARMFUL_THROTTLES)
    return f"{highest(share, CARD)} > {t.gpu_throttled_ratio}"


def _driver(_: Thresholds) -> str:
    holds = findings.holding(s, FINDINGS["gpu_driver"])
    return f"{highest(s.now(gpu.NVML_PROBLEM), 'host, reason')} and on (host) {holds}"


# These ask more than whether the finding holds. An exporter that restarts without its storage
# forgets what had been well, and Prometheus does not.
_NARROWED: dict[str, Callable[[Thresholds], str]] = {
    "unavailable": lambda _: (
        f"({availability.lost(s)}) and on (deployment) {availability.has_served(s)}"
    ),
    "outage": lambda _: f"{fleet.in_state(s, State.DOWN)} and {_was_alive()}",
    "worker_not_seen": lambda _: f"{fleet.in_state(s, State.DOWN)} unless {_was_alive()}",
    "router": _router_down,
    "gpu_throttled": _throttled,
    "gpu_driver": _driver,
}
_EXCUSED: dict[str, Callable[[str], str]] = {
    "unavailable": planned.unless_in_deployment,
    "outage": planned.unless_of_worker,
    "unreadable": planned.unless_of_worker,
    "router": planned.unless_of_router,
    "stall": planned.unless_in_deployment,
}
