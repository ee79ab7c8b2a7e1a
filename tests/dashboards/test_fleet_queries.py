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


@pytest.mark.parametrize(("excused", "missed"), [(0, 0.375), (30, 0)])
def test_what_failed_or_was_refused_misses_the_objectives_unless_it_is_excused(
    tmp_path, excused, missed
):
    given = series("requests_excused_total", rising(excused))
    for outcome, step in {"served": 50, "failed": 20, "refused": 10, "invalid": 40}.items():
        given |= series("request_outcomes_total", rising(step), outcome=outcome)
    gives(tmp_path, given, objectives.missed(SCOPE, "5.0", "0.2"), missed)


@pytest.mark.parametrize(("planned", "outage"), [(3, None), (2, 30), (0, 30)])
def test_only_time_without_service_that_was_not_planned_is_an_outage(tmp_path, planned, outage):
    given = series("unavailable_seconds_total", rising(3))
    given |= series("planned_unavailable_seconds_total", rising(planned))
    gives(tmp_path, given, availability.had_outage(SCOPE), outage)
