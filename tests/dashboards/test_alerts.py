"""Each alert fires on its fault, alone, and stays silent on what only resembles it."""

import json
import re
from pathlib import Path

import pytest

from dashboards import alerts
from exporter.config import thresholds
from tests.dashboards.history import EPOCH, Scene, stored
from tests.dashboards.written import PREFILL, exporter, promtool, rising, series, worker
from tests.support.pages import Server, loads

DOCUMENT = alerts.rules(thresholds.load())
RULES = {
    rule["alert"].removeprefix("SGLang"): rule
    for group in DOCUMENT["groups"]
    for rule in group["rules"]
}
RUNBOOK = Path(__file__).parents[2] / "docs" / "runbook.md"
# Samples are 30 s apart, and rules run once a minute, for 40 minutes.
HEALTHY = exporter() | worker("serving") | worker("serving", **PREFILL)
REMOTE = {"worker": "10.0.0.2:2", "host": "10.0.0.2"}


def ended(served, excused=0, **others):
    counts = {"served": served, "failed": 0, "refused": 0} | others
    each = (series("request_outcomes_total", rising(n), outcome=o) for o, n in counts.items())
    return merged(each) | series("requests_excused_total", rising(excused))


def latency(name, bound, good, every):
    return (
        series(f"{name}_seconds", rising(good), "_bucket", le=bound)
        | series(f"{name}_seconds", rising(every), "_count")
        | series("request_duration_seconds", rising(every), "_count")
    )


def loaded(demand, capacity=1, at_least=None, **labels):
    given = series("worker_demand_requests_per_second", demand, **labels)
    if capacity:
        return given | series("worker_capacity_requests_per_second", capacity, **labels)
    given |= series("worker_capacity_bound_requests_per_second", at_least, bound="lower", **labels)
    return given | series("worker_capacity_unknown", 1, reason="far", **labels)


def ram(free):
    return series("host_memory_available_bytes", free) | series("host_memory_total_bytes", 100)


def cgroup(used):
    limit = series("worker_cgroup_memory_limit_bytes", 100)
    return limit | series("worker_cgroup_memory_used_bytes", used)


def found(name, during="600+0x120", **labels):
    """The exporter's verdict on GPU 0."""
    labels = {"deployment": "", "worker": "", "router": "", "finding": name} | labels
    return series("finding_start_time_seconds", during, **labels)


def from_afar(started):
    near = series("worker_start_time_seconds", 7.25) | series("worker_resident_memory_bytes", 1)
    far = {"instance": "b", **REMOTE}
    return near | worker("serving", **far) | series("worker_start_time_seconds", started, **far)


def trusted(healthy=1, **labels):
    return series("router_worker_healthy", healthy, **labels)


def merged(parts):
    return {name: values for part in parts for name, values in part.items()}


LEADER = worker("serving", host="b")
FAILING = series("kv_transfer_failures_total", rising(1), stage="transfer")
LOST = "1+0x9 0+0x110"
PLANNED = series("finding_start_time_seconds", "0+0x120", finding="planned_restart")
THREE_RESTARTS = "0+0x9 1+0x9 2+0x9 3+0x90"
DIES = (("serving", 4), "down")
# The alerts that fire, and what differs from a healthy deployment.
FAULTS = [
    ("Unavailable", series("available", LOST)),
    ("Unavailable", series("available", LOST, kind="worker")),
    ("Unavailable", series("available", LOST) | series("available", 1, kind="worker", address="w")),
    (
        "Unavailable",  # one worker is paused, but the other has died
        series("available", LOST, kind="worker")
        | series("available", LOST, kind="worker", address="w")
        | series("unavailable_reason_info", 1, kind="worker", reason="worker paused")
        | series("unavailable_reason_info", 1, kind="worker", address="w", reason="worker down"),
    ),
    ("RouterDown", series("router_state", "0+0x9 1+0x110", state="down")),
    ("WorkerWaiting", worker("paused") | series("worker_progress_age_seconds", rising(30))),
    ("WorkerWaiting", worker("starting") | series("worker_progress_age_seconds", rising(30))),
    ("WorkerHung", worker(("serving", 4), "hung")),
    ("WorkerHung", worker(("starting", 20), "hung", kind="follower", host="b")),
    ("WorkerStalled", worker("stalled")),
    ("WorkerDown", worker(*DIES)),
    ("WorkerDown", worker(("starting", 4), "down")),
    (
        "WorkerDown",
        dict.fromkeys(worker("idle"), "0 stale") | worker(*DIES, kind="follower") | LEADER,
    ),
    ("WorkerNotSeen", worker("down", **REMOTE)),
    ("WorkerRestartLoop", series("worker_restarts_total", THREE_RESTARTS)),
    (
        "WorkerRestartLoop",
        series("worker_restarts_total", THREE_RESTARTS)
        | series("worker_planned_restarts_total", 4),
    ),
    ("WorkerHung", worker(("starting", 20), "hung") | PLANNED),
    ("WorkerDown", worker(*DIES, **PREFILL) | PLANNED),  # another worker's plan
    ("ErrorRate", ended(96, failed=4) | PLANNED | series("available", 1)),  # others could serve
    ("RoleMissing", dict.fromkeys(worker("serving"), "stale")),
    ("RouterTrustsDeadWorker WorkerDown", worker(*DIES) | trusted()),
    ("RouterTrustsDeadWorker WorkerHung", worker("hung", **REMOTE) | trusted(worker="10.0.0.2:2")),
    ("ErrorRate", ended(96, failed=4)),
    ("RequestsRefused", ended(96, refused=4)),
    ("ErrorBudgetFastBurn RequestsRefused", ended(80, refused=20)),
    ("TransferFailures", FAILING),
    ("TTFTObjectiveMissed", latency("ttft", "5.0", 90, 100)),
    ("TPOTObjectiveMissed", latency("tpot", "0.2", 90, 100)),
    ("TPOTObjectiveMissed", latency("itl", "0.2", 90, 100)),
    ("KVCachePressure", series("kv_cache_usage_ratio", 0.95)),
    ("KVCachePressure", series("kv_pool_usage_ratio", 0.95, pool="mamba")),
    ("HostMemoryPressure", ram(2)),
    ("WorkerMemoryPressure", cgroup(98)),
    ("WorkerSlow", series("finding_start_time_seconds", "0+0x120", finding="slow_worker")),
    ("LaunchSlower", series("finding_start_time_seconds", "0+0x120", finding="slower_launch")),
    ("GPULost", found("gpu_lost")),
    (
        "GPUDriverUnreadable",
        series("nvml_problem", 1, reason="version_mismatch") | found("gpu_driver"),
    ),
    ("GPUXid", found("gpu_xid", code="79")),
    ("GPUApplicationXid", found("gpu_application_xid", code="31")),
    ("GPUMemoryErrors", found("gpu_memory_error")),
    ("GPUMemoryErrors", found("gpu_remap_failed")),
    ("GPUHot", series("gpu_temperature_celsius", 70) | series("gpu_temperature_margin_celsius", 2)),
    ("GPUHot", series("gpu_temperature_celsius", 88)),
    ("GPUThrottled", series("gpu_throttled", 1, reason="hardware_thermal")),
    ("LittleHeadroom", loaded(0.9)),
    ("LittleHeadroom", loaded(0.9) | loaded(0.9, None, 2, **PREFILL)),
    ("ErrorBudgetFastBurn TTFTObjectiveMissed", ended(100) | latency("ttft", "5.0", 80, 100)),
    ("ErrorBudgetFastBurn ErrorRate", ended(80, failed=20)),
    ("ExporterGone", exporter(lasts=10)),
    ("NoExporter", dict.fromkeys(HEALTHY, "stale")),
    ("WorkerUnreadable", worker("unreadable")),
    ("WorkerWatchedTwice", worker("serving", instance="b")),
    ("WorkerWatchedTwice", from_afar(7.25)),
    ("LabelClash", {'sglx_worker_state_code{job="j",role="gpu",exported_role="decode"}': "2+0x99"}),
    (
        "RouterTrustsDeadWorker",
        series("worker_state_code", 6, address="10.0.0.2:2") | trusted(worker="10.0.0.2:2"),
    ),
    ("CountsDisagree", series("worker_audit_mismatch", 1, figure="computed")),
]
# The alert that must stay silent, and what resembles its fault. Nothing else may fire either.
LOOKALIKES = [
    ("Unavailable", series("available", "0+0x60 1+0x60")),  # a first start
    ("Unavailable", series("available", LOST) | worker(*DIES) | trusted() | PLANNED),
    ("WorkerStalled", worker(*DIES) | worker("stalled", **PREFILL) | PLANNED),
    ("ErrorRate", series("available", LOST) | ended(0, failed=100) | FAILING | PLANNED),
    (
        "WorkerRestartLoop",
        series("worker_restarts_total", THREE_RESTARTS)
        | series("worker_planned_restarts_total", THREE_RESTARTS),
    ),
    ("Unavailable", series("available", LOST) | series("available", 1, address="another")),
    (
        "Unavailable",
        series("available", LOST) | series("unavailable_reason_info", 1, reason="paused"),
    ),
    ("RouterDown", series("router_state", "0+0x9 1 1 0+0x99", state="down")),
    ("WorkerWaiting", worker("idle") | series("worker_progress_age_seconds", rising(30))),
    ("WorkerHung", worker(("starting", 70), "idle")),
    ("WorkerStalled", worker(("serving", 4), ("stalled", 2), "serving")),
    ("WorkerDown", worker(("serving", 4), ("down", 3), ("starting", 60), "serving")),
    ("WorkerNotSeen", worker(("down", 50), ("starting", 4), "serving", **REMOTE)),
    ("WorkerRestartLoop", series("worker_restarts_total", "5+0x9 6+0x9 7+0x99")),
    ("RoleMissing", dict.fromkeys(worker("serving"), "stale") | worker("starting", role="")),
    ("RouterTrustsDeadWorker", worker(("down", 20), "serving", host="b") | trusted()),
    ("RouterTrustsDeadWorker", worker(("down", 20), "serving") | trusted("0+0x20 1+0x99")),
    ("ErrorRate", ended(99, failed=1)),
    ("ErrorRate", ended(50, invalid=25, cancelled=25)),
    ("RequestsRefused", ended(99, refused=1)),
    ("TransferFailures", series("kv_transfer_failures_total", "0+0x9 2+0x99", stage="transfer")),
    ("TransferFailures", FAILING | series("requests_finished_total", rising(100))),
    ("TTFTObjectiveMissed", latency("ttft", "5.0", 995, 1000)),
    ("TTFTObjectiveMissed", latency("ttft", "5.0", 0, 0.5)),
    ("TPOTObjectiveMissed", latency("itl", "0.2", 90, 100) | latency("tpot", "0.2", 100, 100)),
    ("KVCachePressure", series("kv_cache_usage_ratio", "0.5+0x9 1+0x12 0.5+0x99")),
    ("HostMemoryPressure", ram(10)),
    ("WorkerMemoryPressure", cgroup(90)),
    ("WorkerSlow", series("finding_start_time_seconds", "0+0x120", finding="slowdown")),
    ("LaunchSlower", series("finding_start_time_seconds", "0+0x120", finding="slowdown")),
    ("GPULost", found("gpu_lost", "_x10 300 stale")),
    ("GPUDriverUnreadable", series("nvml_problem", 1, reason="no_library")),
    ("GPUXid", series("gpu_xid_events_total", 1, code="79")),
    ("GPUApplicationXid", series("gpu_xid_events_total", 1, code="31")),
    ("GPUMemoryErrors", series("gpu_ecc_errors_total", rising(1), type="corrected")),
    ("GPUThrottled", series("gpu_throttled", 1, reason="power_cap")),
    ("ExporterGone", dict.fromkeys(exporter(host="b"), "1+0x9 stale")),  # taken out of service
    ("NoExporter", dict.fromkeys(exporter(), "1+0x9 stale _ 1+0x99")),
    ("WorkerUnreadable", worker(("serving", 4), ("unreadable", 4), "serving")),
    ("WorkerWatchedTwice", worker("serving", host="b", instance="b")),
    ("WorkerWatchedTwice", from_afar(7.5)),
    ("CountsDisagree", series("worker_audit_mismatch", "0+0x9 1 1 0+0x99", figure="computed")),
    ("GPUHot", series("gpu_temperature_celsius", 88) | series("gpu_temperature_margin_celsius", 9)),
    (
        "LabelClash",
        {'sglx_router_up{job="j",endpoint="web",exported_endpoint="metrics"}': "1+0x99"},
    ),
    ("LittleHeadroom", loaded(0.8)),
    ("LittleHeadroom", loaded(0.9) | loaded(0.9, None, 0.5, **PREFILL)),  # which may be lower
    ("ErrorBudgetFastBurn", ended(0.2) | latency("ttft", "5.0", 0, 0.2)),  # few requests
    ("ErrorBudgetSlowBurn", ended(100) | latency("ttft", "5.0", 99.5, 100)),
]


def expect(folder, changes, names, **more):
    """Exactly these alerts fire at some time."""
    (folder / "rules.yml").write_text(json.dumps(DOCUMENT))
    fired = {
        "expr": 'group by (alertname) (last_over_time(ALERTS{alertstate="firing"}[1h]))',
        "eval_time": "40m",
        "exp_samples": [{"labels": f'{{alertname="SGLang{name}"}}', "value": 1} for name in names],
    }
    promtool(folder, HEALTHY | changes, "30s", ["rules.yml"], promql_expr_test=[fired], **more)


@pytest.mark.parametrize(("names", "fault"), FAULTS, ids=[names for names, _ in FAULTS])
def test_a_fault_fires_its_alert_and_no_other(tmp_path, names, fault):
    expect(tmp_path, fault, names.split())


@pytest.mark.parametrize("changes", [c for _, c in LOOKALIKES], ids=[n for n, _ in LOOKALIKES])
def test_a_lookalike_fires_nothing(tmp_path, changes):
    expect(tmp_path, changes, [])


@pytest.mark.parametrize(("good", "fires"), [(98, True), (99.5, False)])
def test_a_slow_burn_takes_an_hour_to_tell(tmp_path, good, fires):
    (tmp_path / "rules.yml").write_text(json.dumps(DOCUMENT))
    firing = 'count(ALERTS{alertstate="firing", alertname=~".*Burn"})'
    tests = [{"expr": firing, "eval_time": "50m", "exp_samples": []}]
    tests += [
        {"expr": firing, "eval_time": "100m", "exp_samples": [{"labels": "{}", "value": 1}] * fires}
    ]
    given = HEALTHY | ended(100) | latency("ttft", "5.0", good, 100)
    promtool(tmp_path, given, "1m", ["rules.yml"], promql_expr_test=tests)


def test_every_alert_has_both_cases_and_a_runbook_entry():
    assert {names.split()[0] for names, _ in FAULTS} | {"ErrorBudgetSlowBurn"} == RULES.keys()
    assert {name for name, _ in LOOKALIKES} == RULES.keys()
    assert sorted(re.findall(r"^### SGLang(\w+)$", RUNBOOK.read_text(), re.M)) == sorted(RULES)


def test_a_summary_names_the_thing_and_the_figure(tmp_path):
    summary = "Worker 127.0.0.1:2 on a has 95% of a KV pool in use."
    labels = {"deployment": "prod", "host": "a", "worker": "127.0.0.1:2", "severity": "warning"}
    notes = RULES["KVCachePressure"]["annotations"] | {"summary": summary}
    notes["runbook_url"] = "http://a/docs/runbook.md#sglangkvcachepressure"
    alert = {"exp_labels": labels, "exp_annotations": notes}
    test = {"alertname": "SGLangKVCachePressure", "eval_time": "20m", "exp_alerts": [alert]}
    fault = series("kv_cache_usage_ratio", 0.95)
    expect(tmp_path, fault, ["KVCachePressure"], alert_rule_test=[test])


@pytest.mark.parametrize(
    ("scene", "conditions"),
    [
        (
            "life",
            "Unavailable WorkerHung WorkerDown RouterTrustsDeadWorker TransferFailures ErrorRate",
        ),
        ("split", ""),
        ("unified", ""),
        ("old", ""),
        ("faulty", "GPULost GPUXid GPUMemoryErrors GPUHot GPUThrottled TransferFailures ErrorRate"),
        ("gone", "ExporterGone"),
    ],
)
def test_conditions_hold_on_real_output_only_where_the_fault_is(history, scenes, scene, conditions):
    span = getattr(scenes, scene)
    held = {n for n, rule in RULES.items() if history.series(rule["expr"], span.start, span.end)}
    # The windows of the burn rates reach back into other scenes.
    assert {name for name in held if "Burn" not in name} == set(conditions.split())


def test_a_real_start_meets_no_alerts_condition(history, scenes):
    for name, rule in RULES.items():
        assert not history.series(rule["expr"], scenes.life.start, scenes.life.at(90)), name


def test_stricter_thresholds_find_the_real_latencies_and_pools(history, scenes, tmp_path):
    strict = {"ttft_seconds": 0.5, "tpot_seconds": 0.02, "kv_usage_ratio": 0.02}
    (tmp_path / "own.yml").write_text(json.dumps(strict | {"memory_usage_ratio": 0.1}))
    (_, serving, *_) = alerts.rules(thresholds.load(tmp_path / "own.yml"))["groups"]
    for rule in serving["rules"][3:]:
        assert history.query(rule["expr"], scenes.split.at(170)), rule["alert"]


async def test_rare_failures_meet_their_conditions_in_the_exporters_output(rig, stub, tmp_path):
    """The failures that no capture holds, as made-up pages through the real exporter."""
    page, scene = Server("prefill"), Scene(EPOCH)
    page.add("num_requests_total", 5)
    stuck = await stub({"/metrics": page, "/v1/loads": loads("prefill", bootstrap=4)})
    crashing, keyless = await stub(), await stub({"/metrics": 401})
    await (closed := await stub()).stop()
    flags = [f"--worker={each.address}" for each in (stuck, crashing, keyless, closed)]
    exporters = {"a:1": rig(*flags), "b:1": rig(flags[0])}
    for n in range(40):
        failing = crashing.routes["/metrics"] = Server("unified")
        failing.add("num_requests_total", 1 + 50 * (n % 4))
        failing.add("http_requests_total", 50 * (n % 4), endpoint="/generate")
        failing.add("http_responses_total", 50 * (n % 4), endpoint="/generate", status_code=500)
        for instance, watching in exporters.items():
            scene.scrapes.append((EPOCH + 5 * n, instance, (await watching.poll()).text))
    with stored(tmp_path, [scene]) as history:
        held = {n for n, rule in RULES.items() if history.query(rule["expr"], scene.end)}
        silent = {n for n, rule in RULES.items() if history.query(rule["expr"], EPOCH - 3600)}
    expected = "WorkerStalled WorkerRestartLoop ErrorRate WorkerUnreadable WorkerWatchedTwice"
    burns = {"ErrorBudgetFastBurn", "ErrorBudgetSlowBurn"}
    assert held == {*expected.split(), "RoleMissing", "WorkerNotSeen", *burns}
    assert silent == {"NoExporter"}
