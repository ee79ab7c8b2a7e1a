"""How each subject stands at one poll, and which findings hold of it."""

import json
from collections.abc import Iterator, Mapping, Sequence

from exporter.health.availability import Service
from exporter.health.events import HEALTHY, Condition
from exporter.health.peers import Judged
from exporter.signals.availability import Level
from exporter.signals.findings import FINDINGS, gpu_name
from exporter.signals.states import State
from exporter.snapshot import Finding, Status


def conditions(
    status: Status,
    workers: Sequence[Judged],
    services: Sequence[Service],
    gpu_faults: Mapping[int, tuple[Finding, ...]],
    driver: Finding | None,
    plans: Sequence[tuple[Finding, float]],
    own_checks: Sequence[tuple[Finding, float]],
) -> Iterator[Condition]:
    """Causes come before their effects. `own_checks` has the findings that no state and no GPU
    shows, each with the seconds for which it has held."""
    yield from _of_gpus(status, gpu_faults, driver)
    yield from (Condition.of(*pair) for pair in plans)
    planned = {finding.place for finding, _ in plans}
    for worker in workers:
        yield from _of_worker(worker, worker.status.key in planned)
    for router in status.routers:
        place = router.deployment, router.host, router.router
        if state := router.state:
            yield Condition(
                "router",
                *place,
                state,
                router.reason,
                state.row.severity,
                _findings(state.row.router_finding, place, router.reason),
                if_first="router_not_seen" if state is State.DOWN else "",
                planned=place in planned and state is State.DOWN,
            )
    once = {(finding.name, finding.place): (finding, lasted) for finding, lasted in own_checks}
    yield from (Condition.of(*pair) for pair in once.values())
    for service in services:
        each = service.status
        name = "service_paused" if service.paused else "unavailable"
        yield Condition(
            "availability",
            each.deployment,
            status.host,
            each.deployment,
            each.level,
            each.reason,
            each.level.row.severity,
            _findings(name, (each.deployment, "", ""), each.reason)
            if each.level is Level.UNAVAILABLE
            else (),
            planned=each.level is not Level.AVAILABLE
            and any(p[0] == each.deployment for p in planned),
        )


def _findings(name: str, place: tuple[str, str, str], evidence: str) -> tuple[Finding, ...]:
    return (Finding(name, *place, evidence),) if name else ()


def _of_gpus(
    status: Status, faults: Mapping[int, tuple[Finding, ...]], driver: Finding | None
) -> Iterator[Condition]:
    place = "", status.host, FINDINGS["gpu_driver"].subject
    if driver:
        yield Condition("gpu", *place, driver.evidence, findings=(driver,))
    else:
        yield Condition("gpu", *place, HEALTHY)
    for card in status.gpus:
        users = f"it runs {', '.join(card.workers)}" if card.workers else ""
        place, value = ("", status.host, gpu_name(card.index)), ", ".join(card.faults) or HEALTHY
        yield Condition("gpu", *place, value, users, findings=faults[card.index])


def _of_worker(worker: Judged, planned: bool) -> Iterator[Condition]:
    each, state = worker.status, worker.status.state
    settings = dict(each.settings, version=each.version, model=each.model)
    yield Condition("restart", *each.key, str(worker.restarts), unwell=not state.is_well)
    yield Condition("settings", *each.key, json.dumps(settings) if each.settings else None)
    yield Condition(
        "worker",
        *each.key,
        state,
        each.reason,
        state.row.severity,
        _findings(state.row.finding, each.key, worker.verdict.sentence),
        worker.verdict.lasted,
        if_first="worker_not_seen" if state is State.DOWN else "",
        planned=planned and state is State.DOWN,
    )
