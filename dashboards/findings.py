"""Where the exporters' findings hold. They have judged, so these queries only select."""

from dashboards.queries import Scope
from exporter.signals import gpu
from exporter.signals.findings import FINDING, FINDINGS, FindingRow, Origin, Severity
from exporter.signals.states import State


def holding(s: Scope, *rows: FindingRow) -> str:
    """When each began. A finding that has no deployment or no worker concerns them all."""
    chosen = {name: f"~{want}|" for name, want in s.only("deployment", "worker").match.items()}
    named = {"finding": "~" + "|".join(row.name for row in rows)} if rows else {}
    return s.only("host").now(FINDING, **chosen, **named)


def rows_from(origin: Origin) -> list[FindingRow]:
    return [row for row in FINDINGS.values() if row.origin is origin]


def states_of(row: FindingRow) -> list[State]:
    """Those in which a worker or a router has this finding."""
    return [state for state in State if row.name in (state.row.finding, state.row.router_finding)]


def grave_states() -> list[State]:
    return [state for state in State if state.row.severity is Severity.CRITICAL]


def gpu_faults(s: Scope) -> dict[tuple[str, str], str]:
    """By their words and colour, the gravest first."""
    return {
        (row.tile, row.severity.colour): s.now(gpu.FAULT, fault=row.gpu_fault)
        for row in FINDINGS.values()
        if row.gpu_fault
    }
