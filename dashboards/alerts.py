"""The alert rules. `critical` is meant to wake someone; `warning` can wait for the morning."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from dashboards import availability, capacity, fleet, objectives
from dashboards.queries import MODEL, WORKER, Scope, check, highest, le, ratio, total
from exporter.config.thresholds import Thresholds
from exporter.model import State
from exporter.signals import availability as served
from exporter.signals import gpu, health, kv, router, traffic
from exporter.signals.declare import Metric

s = Scope("5m")
CRITICAL, WARNING = "critical", "warning"
_WORKER = "Worker {{ $labels.worker }} on {{ $labels.host }}"
_GPU = "GPU {{ $labels.gpu }} on {{ $labels.host }}"
_MODEL = "{{ $labels.model }}"
_ROUTER = "deployment, host, router"
_SHARE = "{{ $value | humanizePercentage }}"
_CARD = f"{fleet.CARD}, uuid"
# Every exporter serves the manual. This asks for the address of one that answers.
RUNBOOK = (
    f'http://{{{{ with query "topk(1, {health.BUILD.name})" }}}}'
    '{{ . | first | label "instance" }}{{ else }}127.0.0.1:10930{{ end }}/docs/runbook.md'
)


class Alert(NamedTuple):
    name: str
    severity: str
    expr: str
    wait: int  # seconds for which it must hold
    summary: str
    remedy: str


def rules(t: Thresholds, runbook: str = RUNBOOK) -> dict[str, Any]:
    groups = {
        "workers": _workers,
        "serving": _serving,
        "gpus": _gpus,
        "watching": _watching,
        "room": _room,
    }
    return {
        "groups": [
            {"name": f"sglang-{name}", "rules": [_rule(alert, runbook) for alert in alerts(t)]}
            for name, alerts in groups.items()
        ]
    }


def _rule(alert: Alert, runbook: str) -> dict[str, Any]:
    check(alert.expr, alert.summary)
    name, minutes = f"SGLang{alert.name}", alert.wait / 60
    wait = f"{minutes:.0f}m" if minutes.is_integer() else f"{alert.wait}s"
    return {
        "alert": name,
        "expr": alert.expr,
        **({"for": wait} if alert.wait else {}),
        "labels": {"severity": alert.severity},
        "annotations": {
            "summary": alert.summary,
            "description": alert.remedy,
            "runbook": f"docs/runbook.md#{name.lower()}",
            "runbook_url": f"{runbook}#{name.lower()}",
        },
    }


def _workers(t: Thresholds) -> Iterator[Alert]:
    # A first start, however long, and a pause are not outages.
    has_served = f"{s.over('1d').during('max_over_time', served.AVAILABLE)} == 1"
    paused = s.now(served.REASON, reason="~.*paused")
    closed = f"({availability.unavailable(s)}) and on (deployment) {has_served}"
    yield Alert(
        "Unavailable",
        CRITICAL,
        f"{closed} unless on (deployment) {paused}",
        60,
        "Clients of {{ $labels.deployment }} cannot be served.",
        "`sglang-exporter status` on the router's host gives the reason.",
    )
    mute = f"{s.now(router.STATE, state='~down|hung')} == 1"
    was_up = f"{s.over('1d').during('min_over_time', router.STATE, state=State.DOWN)} == 0"
    yield Alert(
        "RouterDown",
        WARNING,
        f"{highest(mute, _ROUTER)} and on ({_ROUTER}) {was_up}",
        t.down_seconds,
        "Router {{ $labels.router }} on {{ $labels.host }} does not answer.",
        "Read the end of its log, then start it again.",
    )
    # The exporter has already waited before it says hung or stalled.
    yield Alert(
        "WorkerHung",
        CRITICAL,
        fleet.in_state(s, State.HUNG),
        60,
        f"{_WORKER} is hung.",
        "Save the output of `sglang-exporter stacks` on that host, then restart the worker.",
    )
    yield Alert(
        "WorkerStalled",
        CRITICAL,
        fleet.in_state(s, State.STALLED),
        60,
        f"{_WORKER} has work waiting and moves no token.",
        "`sglang-exporter status` says what its requests wait for. Check the other role first.",
    )
    # The exporter cannot call these hung: the wait may be deliberate, or its evidence is hidden.
    waiting = fleet.in_state(s, State.PAUSED, State.SILENT, State.STARTING)
    unmoving = f"{s.now(health.PROGRESS_AGE)} > {t.start_seconds}"
    yield Alert(
        "WorkerWaiting",
        WARNING,
        f"{waiting} and on ({WORKER}) {unmoving}",
        300,
        f"{_WORKER} has made no progress for a long time.",
        "`sglang-exporter status` says what it waits for. Continue it, or restart it.",
    )
    # From another host, a first start looks like a dead worker: both have a closed port.
    down = fleet.in_state(s, State.DOWN)
    # Asked apart, as a node that turned out to be a follower has both, with the same labels.
    day = (
        f"{s.over('1d').during('min_over_time', metric, state=State.DOWN)} == 0"
        for metric in (health.STATE, health.FOLLOWER[health.STATE])
    )
    was_alive = f"on ({WORKER}) ({' or '.join(day)})"
    yield Alert(
        "WorkerDown",
        CRITICAL,
        f"{down} and {was_alive}",
        t.down_seconds,
        f"{_WORKER} is down.",
        "Read the end of its log and the kernel's, then start it again.",
    )
    yield Alert(
        "WorkerNotSeen",
        WARNING,
        f"{down} unless {was_alive}",
        t.start_seconds,
        f"{_WORKER} is configured, but has not been seen alive.",
        "Start it, or correct its address, or take it out of the exporter's configuration.",
    )
    # increase() extrapolates, and would make three restarts of two.
    before = f"min_over_time({s.now(health.RESTARTS)}[30m])"
    yield Alert(
        "WorkerRestartLoop",
        CRITICAL,
        f"{highest(f'{s.now(health.RESTARTS)} - {before}', WORKER)} >= {t.restarts}",
        0,
        f"{_WORKER} restarted {{{{ $value }}}} times in 30 minutes.",
        "Read the log of the run before this one. Check that no probe kills a slow start.",
    )
    yield Alert(
        "RoleMissing",
        WARNING,
        f"{fleet.lone_role(s)} unless on (deployment) {fleet.in_state(s, State.STARTING)}",
        t.start_seconds,
        "Deployment {{ $labels.deployment }} has only {{ $labels.role }} workers.",
        "Start the other role, or give its exporter the same --deployment.",
    )
    yield Alert(
        "RouterTrustsDeadWorker",
        CRITICAL,
        fleet.trusted_but_dead(s),
        60,
        f"{_WORKER} is down or hung, and the router still sends it requests.",
        "Remove the worker from the router, or restart it.",
    )


def _serving(t: Thresholds) -> Iterator[Alert]:
    longer = s.over("10m")

    def enough(metric: Metric) -> str:
        return f"{total(longer.during('increase', metric, '_count'), MODEL)} >= {t.min_requests}"

    def missed(seconds: float, metric: Metric, unless: Metric | None = None) -> str:
        # The shorter window ends the alert soon after the cause, and keeps one burst from it.
        slow, fast = (w.within(le(seconds), metric, MODEL, unless) for w in (longer, s.over("2m")))
        return f"({slow}) < {t.objective_ratio} and ({fast}) < {t.objective_ratio}"

    yield Alert(
        "ErrorRate",
        CRITICAL,
        f"{fleet.error_ratio(s, 'deployment')} > {t.error_ratio}"
        f" and {fleet.requests(longer, 'deployment')} >= {t.min_requests}",
        300,
        f"{_SHARE} of requests to {{{{ $labels.deployment }}}} fail.",
        "Look for a faulty worker, then at the router's responses on the Serving board.",
    )
    # A client that leaves during the handshake can count as a failure, so a few are normal.
    failures = fleet.transfer_failures(s, MODEL)
    ended = total(s.during("increase", traffic.FINISHED), MODEL)
    yield Alert(
        "TransferFailures",
        CRITICAL,
        f"round({failures}) >= {t.transfer_failures} unless {failures} < {t.error_ratio} * {ended}",
        300,
        "{{ $value }} KV transfers of {{ $labels.model }} failed in 5 minutes.",
        "Check that both roles are up, then the bootstrap port and the link between them.",
    )
    yield Alert(
        "TTFTObjectiveMissed",
        WARNING,
        f"{missed(t.ttft_seconds, traffic.TTFT)} and {enough(traffic.TTFT)}",
        600,
        f"Only {_SHARE} of {_MODEL}'s first tokens come within {t.ttft_seconds:g} s.",
        "See what limits the deployment, and which stage grew, on the KV board.",
    )
    tpot, itl = (
        missed(t.tpot_seconds, traffic.TPOT),
        missed(t.tpot_seconds, traffic.ITL, traffic.TPOT),
    )
    yield Alert(
        "TPOTObjectiveMissed",
        WARNING,
        f"(({tpot}) or ({itl})) and {enough(traffic.DURATION)}",
        600,
        f"Only {_SHARE} of {_MODEL}'s output keeps within {t.tpot_seconds:g} s a token.",
        "Look for large batches, retractions and throttled GPUs. Without TPOT, ITL stands in.",
    )
    pools = " or ".join(s.during("avg_over_time", pool) for pool in (kv.USAGE, kv.POOL_USAGE))
    yield Alert(
        "KVCachePressure",
        WARNING,
        f"{highest(pools, WORKER)} > {t.kv_usage_ratio}",
        600,
        f"{_WORKER} has {_SHARE} of a KV pool in use.",
        "Add workers of this role, enlarge the pool, or run fewer requests at once.",
    )
    free, whole = (s.now(health.HOST_MEMORY[f"memory_{key}"]) for key in ("available", "total"))
    yield Alert(
        "HostMemoryPressure",
        WARNING,
        f"{highest(f'1 - {free} / {whole}', 'host')} > {t.memory_usage_ratio}",
        300,
        f"{_SHARE} of the RAM of {{{{ $labels.host }}}} is in use.",
        "Shrink the host cache, which is sized per rank, before the kernel kills a worker.",
    )
    cgroup = ratio(s.now(health.CGROUP_USED), s.now(health.CGROUP_LIMIT))
    yield Alert(
        "WorkerMemoryPressure",
        WARNING,
        f"{highest(cgroup, WORKER)} > {t.memory_usage_ratio}",
        300,
        f"{_WORKER} uses {_SHARE} of its cgroup's memory limit.",
        "Raise the limit or shrink the host cache, before the kernel kills the worker.",
    )


def _room(t: Thresholds) -> Iterator[Alert]:
    budget = max(1 - t.objective_ratio, 1e-4)

    def burning(rate: float, *windows: str) -> str:
        goals = le(t.ttft_seconds), le(t.tpot_seconds)
        misses = (
            f"{objectives.missed(s.over(w), *goals, True)} > {rate * budget:.4g}" for w in windows
        )
        # With fewer requests, one or two slow ones would do.
        least = max(t.min_requests, round(3 / (rate * budget)))
        ended = total(s.over(windows[0]).during("increase", traffic.FINISHED), "deployment")
        return f"({' and '.join(misses)} and {ended} >= {least})"

    for name, severity, burns, wait in (
        ("ErrorBudgetFastBurn", CRITICAL, objectives.FAST_BURNS, 300),
        ("ErrorBudgetSlowBurn", WARNING, objectives.SLOW_BURNS, 3600),
    ):
        yield Alert(
            name,
            severity,
            " or ".join(burning(*each) for each in burns),
            wait,
            f"Up to {_SHARE} of the requests to {{{{ $labels.deployment }}}} are slow or fail.",
            "The Serving board shows which objective is missed. Then see what limits it.",
        )
    yield Alert(
        "LittleHeadroom",
        WARNING,
        f"avg_over_time(({capacity.used(s)})[10m:30s]) > {t.capacity_ratio}",
        300,
        f"{_MODEL} runs at {_SHARE} of its capacity.",
        "`sglang-exporter capacity` says which role needs another worker, or which flag helps.",
    )


def _gpus(t: Thresholds) -> Iterator[Alert]:
    yield Alert(
        "GPULost",
        CRITICAL,
        f"{highest(s.now(gpu.UP), _CARD)} == 0",
        60,
        f"{_GPU} no longer answers.",
        "Take the host out of service, read the kernel log, and power it off and on.",
    )
    yield Alert(
        "GPUDriverUnreadable",
        WARNING,
        highest(s.now(gpu.NVML_PROBLEM, reason="!no_library"), "host, reason"),
        300,
        "The NVIDIA driver on {{ $labels.host }} cannot be read: {{ $labels.reason }}.",
        "Run nvidia-smi there. Until it is mended, no other GPU alert can fire for this host.",
    )
    for name, severity, codes, remedy in (
        ("GPUXid", CRITICAL, "!", "Look the code up in the runbook: most need a GPU reset."),
        ("GPUApplicationXid", WARNING, "~", "A kernel faulted. Read the worker's log."),
    ):
        seen = fleet.recent_xids(s, 900, codes + fleet.APPLICATION_XIDS)
        summary = f"{_GPU} reported Xid {{{{ $labels.code }}}}."
        yield Alert(name, severity, highest(seen, f"{_CARD}, code"), 0, summary, remedy)
    yield Alert(
        "GPUMemoryErrors",
        CRITICAL,
        fleet.memory_faults(s.over("15m")),
        0,
        f"{_GPU} has uncorrected memory errors.",
        "Stop its worker and the exporter, and reset the GPU. If a row is lost, replace the card.",
    )
    yield Alert(
        "GPUHot",
        WARNING,
        highest(fleet.hot_gpus(s, t.gpu_margin_celsius, t.gpu_temperature_celsius), _CARD),
        600,
        f"{_GPU} is close to the temperature at which it slows down.",
        "Check airflow and fans before it slows every GPU of its worker.",
    )
    slowed = s.over("10m").during("avg_over_time", gpu.THROTTLED, reason=fleet.HARMFUL_THROTTLES)
    yield Alert(
        "GPUThrottled",
        WARNING,
        f"{highest(slowed, _CARD)} > {t.gpu_throttled_ratio}",
        300,
        f"{_GPU} is slowed by heat or by its power supply {_SHARE} of the time.",
        "Check airflow, fans and power cables. It slows every GPU of its worker.",
    )


def _watching(t: Thresholds) -> Iterator[Alert]:
    yield Alert(
        "ExporterGone",
        CRITICAL,
        fleet.lost_exporters(s),
        t.down_seconds,
        "The exporter on {{ $labels.host }} does not answer.",
        "Check the host, then the exporter. No alert can fire for its workers or GPUs.",
    )
    yield Alert(
        "NoExporter",
        CRITICAL,
        f"absent({s.now(health.BUILD)}) unless on () ({fleet.lost_exporters(s)})",
        t.down_seconds,
        "Prometheus has no data from any sglang-exporter.",
        "Check Prometheus's targets. No other SGLang alert can fire.",
    )
    yield Alert(
        "WorkerUnreadable",
        WARNING,
        fleet.in_state(s, State.UNREADABLE),
        300,
        f"{_WORKER} gives no metrics.",
        "`sglang-exporter status` gives the reason. Its traffic is missing from every figure.",
    )
    yield Alert(
        "WorkerWatchedTwice",
        WARNING,
        fleet.watched_twice(s),
        300,
        f"{_WORKER} is reported {{{{ $value }}}} times, so its traffic is overcounted.",
        "Let one exporter watch it, and one Prometheus job scrape that exporter.",
    )
    yield Alert(
        "LabelClash",
        WARNING,
        fleet.renamed_labels(),
        0,
        "A target label of job {{ $labels.job }} has replaced our label {{ $labels.label }}.",
        "Set honor_labels: true on that job, or honorLabels on its PodMonitor. Until then, boards, "
        "alerts and reports can be wrong.",
    )
    yield Alert(
        "CountsDisagree",
        WARNING,
        highest(f"{s.now(health.MISMATCH)} == 1", f"{WORKER}, figure"),
        120,
        f"{_WORKER} has two counts of {{{{ $labels.figure }}}} tokens that disagree.",
        "Its figures may be wrong. Run `sglang-exporter record` under load, and report a bug.",
    )
