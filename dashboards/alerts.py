"""The alert rules. `critical` is meant to wake someone; `warning` can wait for the morning."""

from collections.abc import Iterator
from typing import Any

from dashboards import capacity, fleet, objectives, outcomes, planned
from dashboards.finding_alerts import CARD, SHARE, WHO, Alert, alerts_of
from dashboards.queries import MODEL, WORKER, Scope, check, highest, le, ratio, total
from exporter.config.thresholds import Thresholds
from exporter.signals import health, kv, traffic
from exporter.signals.declare import Metric
from exporter.signals.findings import FINDINGS, About, Origin, Severity
from exporter.signals.outcomes import Outcome
from exporter.signals.states import State

s = Scope("5m")
CRITICAL, WARNING = Severity.CRITICAL, Severity.WARNING
_WORKER, _GPU = WHO[About.WORKER], WHO[About.GPU]
_MODEL = "{{ $labels.model }}"
# Every exporter serves the manual. This asks for the address of one that answers.
RUNBOOK = (
    f'http://{{{{ with query "topk(1, {health.BUILD.name})" }}}}'
    '{{ . | first | label "instance" }}{{ else }}127.0.0.1:10930{{ end }}/docs/runbook.md'
)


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
        "labels": {"severity": alert.severity.value},
        "annotations": {
            "summary": alert.summary,
            "description": alert.remedy,
            "runbook": f"docs/runbook.md#{name.lower()}",
            "runbook_url": f"{runbook}#{name.lower()}",
        },
    }


def _workers(t: Thresholds) -> Iterator[Alert]:
    yield from alerts_of((row for row in FINDINGS.values() if row.origin is not Origin.GPU), t)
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
    # increase() extrapolates, and would make three restarts of two.
    every, meant = (
        highest(f"{s.now(count)} - min_over_time({s.now(count)}[30m])", WORKER)
        for count in (health.RESTARTS, health.PLANNED_RESTARTS)
    )
    yield Alert(
        "WorkerRestartLoop",
        CRITICAL,
        f"({every} - {meant} or {every}) >= {t.restarts}",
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
        planned.unless_of_worker(fleet.trusted_but_dead(s)),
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

    def losing(outcome: Outcome) -> str:
        share = f"{outcomes.share(s, 'deployment', outcome)} > {t.error_ratio}"
        enough = f"{outcomes.judged(longer, 'deployment')} >= {t.min_requests}"
        return planned.unless_it_cost_service(f"{share} and {enough}", s.window)

    yield Alert(
        "ErrorRate",
        CRITICAL,
        losing(Outcome.FAILED),
        300,
        f"{SHARE} of requests to {{{{ $labels.deployment }}}} fail.",
        "The Serving board, and `sglang-exporter status`, say where they are lost.",
    )
    yield Alert(
        "RequestsRefused",
        WARNING,
        losing(Outcome.REFUSED),
        300,
        f"{SHARE} of requests to {{{{ $labels.deployment }}}} are turned away for lack of room.",
        "The Serving board says whether by a worker's queue or by the router's limit.",
    )
    # A client that leaves during the handshake can count as a failure, so a few are normal.
    failures = fleet.transfer_failures(s, MODEL)
    ended = total(s.during("increase", traffic.FINISHED), MODEL)
    yield Alert(
        "TransferFailures",
        CRITICAL,
        planned.unless_it_cost_service(
            f"round({failures}) >= {t.transfer_failures}"
            f" unless {failures} < {t.error_ratio} * {ended}",
            s.window,
        ),
        300,
        "{{ $value }} KV transfers of {{ $labels.model }} failed in 5 minutes.",
        "Check that both roles are up, then the bootstrap port and the link between them.",
    )
    yield Alert(
        "TTFTObjectiveMissed",
        WARNING,
        f"{missed(t.ttft_seconds, traffic.TTFT)} and {enough(traffic.TTFT)}",
        600,
        f"Only {SHARE} of {_MODEL}'s first tokens come within {t.ttft_seconds:g} s.",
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
        f"Only {SHARE} of {_MODEL}'s output keeps within {t.tpot_seconds:g} s a token.",
        "Look for large batches, retractions and throttled GPUs. Without TPOT, ITL stands in.",
    )
    pools = " or ".join(s.during("avg_over_time", pool) for pool in (kv.USAGE, kv.POOL_USAGE))
    yield Alert(
        "KVCachePressure",
        WARNING,
        f"{highest(pools, WORKER)} > {t.kv_usage_ratio}",
        600,
        f"{_WORKER} has {SHARE} of a KV pool in use.",
        "Add workers of this role, enlarge the pool, or run fewer requests at once.",
    )
    free, whole = (s.now(health.HOST_MEMORY[f"memory_{key}"]) for key in ("available", "total"))
    yield Alert(
        "HostMemoryPressure",
        WARNING,
        f"{highest(f'1 - {free} / {whole}', 'host')} > {t.memory_usage_ratio}",
        300,
        f"{SHARE} of the RAM of {{{{ $labels.host }}}} is in use.",
        "Shrink the host cache, which is sized per rank, before the kernel kills a worker.",
    )
    cgroup = ratio(s.now(health.CGROUP_USED), s.now(health.CGROUP_LIMIT))
    yield Alert(
        "WorkerMemoryPressure",
        WARNING,
        f"{highest(cgroup, WORKER)} > {t.memory_usage_ratio}",
        300,
        f"{_WORKER} uses {SHARE} of its cgroup's memory limit.",
        "Raise the limit or shrink the host cache, before the kernel kills the worker.",
    )


def _room(t: Thresholds) -> Iterator[Alert]:
    budget = max(1 - t.objective_ratio, 1e-4)

    def burning(rate: float, *windows: str) -> str:
        goals = le(t.ttft_seconds), le(t.tpot_seconds)
        misses = (f"{objectives.missed(s.over(w), *goals)} > {rate * budget:.4g}" for w in windows)
        # With fewer requests, one or two slow ones would do.
        least = max(t.min_requests, round(3 / (rate * budget)))
        ended = outcomes.judged(s.over(windows[0]), "deployment")
        burns = f"{' and '.join(misses)} and {ended} >= {least}"
        return f"({planned.unless_it_cost_service(burns, windows[-1])})"

    for name, severity, burns, wait in (
        ("ErrorBudgetFastBurn", CRITICAL, objectives.FAST_BURNS, 300),
        ("ErrorBudgetSlowBurn", WARNING, objectives.SLOW_BURNS, 3600),
    ):
        yield Alert(
            name,
            severity,
            " or ".join(burning(*each) for each in burns),
            wait,
            f"Up to {SHARE} of the requests to {{{{ $labels.deployment }}}} are slow or fail.",
            "The Serving board shows which objective is missed. Then see what limits it.",
        )
    yield Alert(
        "LittleHeadroom",
        WARNING,
        f"avg_over_time(({capacity.used(s)})[10m:30s]) > {t.capacity_ratio}",
        300,
        f"{_MODEL} runs at {SHARE} of its capacity.",
        "`sglang-exporter capacity` says which role needs another worker, or which flag helps.",
    )


def _gpus(t: Thresholds) -> Iterator[Alert]:
    yield from alerts_of((row for row in FINDINGS.values() if row.origin is Origin.GPU), t)
    yield Alert(
        "GPUHot",
        WARNING,
        highest(fleet.hot_gpus(s, t.gpu_margin_celsius, t.gpu_temperature_celsius), CARD),
        600,
        f"{_GPU} is close to the temperature at which it slows down.",
        "Check airflow and fans before it slows every GPU of its worker.",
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
