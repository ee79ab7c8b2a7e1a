"""Figures that are made from several exporters, which can disagree."""

import pytest

from dashboards import availability, capacity, objectives
from dashboards.queries import Scope
from tests.dashboards.written import promtool, rising, series

SCOPE = Scope("5m")


def gives(folder, given, expr, value):
    expected = [] if value is None else [{"labels": "{}", "value": value}]
    test = {"expr": f"round(sum({expr}), 0.125)", "eval_time": "20m", "exp_samples": expected}
    promtool(folder, given, "30s", promql_expr_test=[test])


@pytest.mark.parametrize(
    ("address", "level"),
    [("127.0.0.1:9", "unavailable"), ("127.0.0.1:8", "degraded")],
    ids=["the same router", "another router"],
)
def test_the_exporter_that_knows_of_a_fault_is_right(tmp_path, address, level):
    given = series("available", 1) | series("available", 0, instance="b", address=address)
    gives(tmp_path, given, availability.level(SCOPE), availability.CODES[level])


@pytest.mark.parametrize(
    ("reason", "needed"), [("not_serving", 0.75), ("few_requests", 0.75), ("version", None)]
)
def test_workers_needed_is_absent_while_a_worker_cannot_be_modelled(tmp_path, reason, needed):
    given = series("workers_needed", 0.75)
    given |= series("worker_capacity_unknown", 1, instance="b", reason=reason)
    gives(tmp_path, given, capacity.needed(SCOPE), needed)


@pytest.mark.parametrize("closed", [0, 15])
def test_refusals_miss_the_objectives_once_and_probes_never(tmp_path, closed):
    """Of 80 requests, 20 fail and 10 are refused. Time without service adds no request."""
    given = series("router_requests_total", rising(80)) | series(
        "router_refusals_total", rising(10)
    )
    given |= series("unavailable_seconds_total", rising(closed))
    for code, step in (("500", 10), ("502", 10), ("503", 40), ("429", 10)):
        given |= series("router_responses_total", rising(step), code=code)
    gives(tmp_path, given, objectives.missed(SCOPE, "5.0", "0.2"), 0.375)
