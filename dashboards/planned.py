"""Keeps planned restarts from paging anybody."""

from dashboards import availability, findings
from dashboards.queries import WORKER, Scope
from exporter.signals.findings import FINDINGS

_S = Scope("5m")


def _restart(name: str = "planned_restart") -> str:
    return findings.holding(_S, FINDINGS[name])


def unless_of_worker(expr: str) -> str:
    return f"({expr}) unless on ({WORKER}) {_restart()}"


def unless_of_router(expr: str) -> str:
    return f"({expr}) unless on (deployment, host, router) {_restart('planned_router_restart')}"


def unless_in_deployment(expr: str) -> str:
    both = findings.holding(_S, FINDINGS["planned_restart"], FINDINGS["planned_router_restart"])
    return f"({expr}) unless on (deployment) {both}"


def unless_it_cost_service(expr: str, window: str) -> str:
    """For an alert that looks back over `window`. Beside other workers that serve, a planned
    restart is no excuse for failures."""
    closed = availability.was_closed(_S.over(window))
    lately = f"last_over_time({_restart()}[{window}]) and on (deployment) ({closed})"
    return f"({expr}) unless on (deployment) ({lately})"
