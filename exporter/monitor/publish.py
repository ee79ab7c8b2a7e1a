"""Judges a poll, and puts all that is known into one immutable snapshot."""

import socket
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import psutil

from exporter import __version__
from exporter.config.target import Config
from exporter.counting.window import Window, ready_made
from exporter.health.availability import (
    Downtime,
    Entrypoint,
    of_deployment,
    router_entrypoint,
    worker_entrypoint,
)
from exporter.health.events import Changes, findings
from exporter.health.gpus import GpuFaults, kind_of
from exporter.model import Host
from exporter.monitor import discovery
from exporter.monitor.fleet import Fleet
from exporter.monitor.source import PolledSource
from exporter.monitor.worker import WorkerWatch
from exporter.signals import availability, gpu, health
from exporter.signals.availability import Level
from exporter.signals.capacity import NEEDED
from exporter.signals.declare import Group, Points, number
from exporter.signals.gpu import Gpu
from exporter.snapshot import GpuStatus, ModelStatus, Snapshot, Status
from exporter.speed.headroom import Side, headroom, sides_of
from exporter.speed.limit import limited_by
from exporter.tracking.judgement import judge_workers


@dataclass
class Past:
    """What one judgement leaves for the next."""

    downtime: Downtime
    changes: Changes = field(default_factory=Changes)
    faults: GpuFaults = field(default_factory=GpuFaults)
    owners: dict[str, list[str]] = field(default_factory=dict)  # the workers of each GPU


def publish(
    config: Config,
    fleet: Fleet,
    host: PolledSource[Host],
    gpus: PolledSource[tuple[Gpu, ...]],
    now: float,
    past: Past | None = None,
) -> Snapshot:
    past, machine = past or Past(Downtime(config.fresh)), socket.gethostname()
    known = {key: watch for key, watch in fleet.workers.items() if watch.is_known}
    watches = list(known.values())
    workers = judge_workers(
        [watch.observe(now) for watch in watches], config.limits, config.objectives
    )
    names = {key: watch.name for key, watch in fleet.workers.items()}
    routers = [watch.view(names, now) for watch in fleet.routers.values() if watch.is_known]
    by_key = dict(zip(known, workers, strict=True))
    gates = [router_entrypoint(router, by_key, config.limits) for router in routers]
    entrypoints = [
        *gates,
        *filter(None, (worker_entrypoint(worker, config.limits) for worker in workers)),
    ]
    past.downtime.add(entrypoints, now)
    deployments = {each.status.deployment for each in workers} | {d.deployment for d in entrypoints}
    awaited = {watch.deployment for watch in fleet.routers.values() if not watch.is_known}
    models, sides = _models(watches), sides_of(worker.status for worker in workers)
    cards = [_card(machine, card, watches, past, now) for card in gpus.value or ()]
    groups = (
        *(_entrypoint(entrypoint, past.downtime) for entrypoint in entrypoints),
        *(group for worker in workers for group in worker.groups),
        *(router.group for router in routers),
        *(group for group, _ in (*models, *cards)),
        *(_needed(*key, some) for key, some in sides.items()),
        Group((("host", machine),), _host_points(host, gpus)),
    )
    status = Status(
        version=__version__,
        host=machine,
        time=fleet.wall(),
        window_seconds=config.window,
        workers=tuple(worker.status for worker in workers),
        routers=tuple(
            replace(router.status, availability=entrypoint.level)
            for router, entrypoint in zip(routers, gates, strict=True)
        ),
        models=tuple(status for _, status in models),
        gpus=tuple(status for _, status in cards),
        notes=_notes(fleet, host, gpus),
        availability=tuple(
            of_deployment(
                name,
                [entrypoint for entrypoint in entrypoints if entrypoint.deployment == name],
                name in awaited,
            )
            for name in sorted(deployments)
        ),
        limited_by=limited_by(worker.status for worker in workers),
        capacity=tuple(headroom(*key, some, config.objectives) for key, some in sides.items()),
        objectives=config.objectives,
    )
    unread = {watch.name for watch in fleet.workers.values() if not watch.is_known}
    unread |= {w.router.api.address.name for w in fleet.routers.values() if not w.is_known}
    unread |= {each.name for each in config.deployments} if unread else set()
    driver = gpus.problem.detail if gpus.problem and gpus.problem.reason != "no_library" else None
    found = findings(status, workers, driver)
    found = (f for f in found if not (f.kind == "availability" and f.subject in awaited))
    events = past.changes.of(found, unread, status.time)
    traces = {w.status.key: watch.traces(now) for w, watch in zip(workers, watches, strict=True)}
    return Snapshot(groups, status, tuple(events), traces=traces)


def _entrypoint(entrypoint: Entrypoint, downtime: Downtime) -> Group:
    points: Points = {
        (availability.UNAVAILABLE_TIME, ()): downtime.seconds[downtime.key(entrypoint)]
    }
    if entrypoint.level is not Level.UNKNOWN:
        points[availability.AVAILABLE, ()] = float(entrypoint.level is not Level.UNAVAILABLE)
        points[availability.DEGRADED, ()] = float(entrypoint.level is Level.DEGRADED)
    if entrypoint.cause:
        points[availability.REASON, (entrypoint.cause,)] = 1.0
    values = (entrypoint.deployment, entrypoint.host, entrypoint.address, entrypoint.kind)
    return Group(tuple(zip(availability.ADDRESS, values, strict=True)), points)


def _needed(deployment: str, model: str, sides: Sequence[Side]) -> Group:
    needs = ((side.role, side.needed) for side in sides if side.workers)
    points: Points = {(NEEDED, (role,)): round(n, 4) for role, n in needs if n is not None}
    return Group((("deployment", deployment), ("model", model)), points)


def _models(watches: Sequence[WorkerWatch]) -> list[tuple[Group, ModelStatus]]:
    windows: dict[tuple[str, str], list[Window]] = defaultdict(list)
    for watch in watches:
        if watch.traffic.identity and watch.page.value is not None:
            windows[watch.deployment, watch.traffic.identity[0]].append(watch.traffic.window)
    return [_model(*key, ready_made(some)) for key, some in windows.items()]


def _model(deployment: str, model: str, points: Points) -> tuple[Group, ModelStatus]:
    figure = partial(number, points)
    bases = (b for b in ("request", "token") if (health.TPOT_PERCENTILE, ("50", b)) in points)
    basis = next(bases, None)
    status = ModelStatus(
        deployment,
        model,
        prefill_computed_per_second=figure(health.PREFILL_THROUGHPUT, "computed"),
        prefill_cached_per_second=figure(health.PREFILL_THROUGHPUT, "cached"),
        decode_per_second=figure(health.DECODE_THROUGHPUT),
        kv_transfer_bytes_per_second=figure(health.TRANSFER_THROUGHPUT),
        ttft_p50=figure(health.TTFT_PERCENTILE, "50"),
        ttft_p99=figure(health.TTFT_PERCENTILE, "99"),
        tpot_p50=figure(health.TPOT_PERCENTILE, "50", basis or ""),
        tpot_p99=figure(health.TPOT_PERCENTILE, "99", basis or ""),
        tpot_basis=basis,
    )
    return Group((("deployment", deployment), ("model", model)), points), status


def _card(
    machine: str, card: Gpu, watches: Sequence[WorkerWatch], past: Past, now: float
) -> tuple[Group, GpuStatus]:
    users = [w for w in watches if any(c.uuid == card.uuid for c in w.usage.gpus.cards)]
    ties: Points = {(gpu.WORKER_INFO, (w.deployment, w.name, w.role or "")): 1.0 for w in users}
    # It keeps its role while its worker is down or starting.
    owners = users or [w for w in watches if w.name in past.owners.get(card.uuid, ())]
    past.owners[card.uuid] = [watch.name for watch in owners]
    facts = ((w.role or "worker", w.deployment, w.model or "", w.name) for w in owners)
    values = [set(some) for some in zip(*facts, strict=True)] or [{"unassigned"}, {""}, {""}, {""}]
    role = min(values[0]) if len(values[0]) == 1 else "shared"
    ties[gpu.ROLE_INFO, (role, *(min(some) * (len(some) == 1) for some in values[1:]))] = 1.0
    faults = past.faults.of(card, now)
    ties |= {(gpu.FAULT, (kind_of(fault),)): 1.0 for fault in faults}
    status = GpuStatus(
        index=card.index,
        name=card.name,
        up=bool(card.value(gpu.UP)),
        workers=tuple(f"{watch.role or 'worker'} {watch.name}" for watch in users),
        utilization=card.value(gpu.UTILIZATION),
        memory_used_bytes=card.value(gpu.MEMORY_USED),
        memory_total_bytes=card.value(gpu.MEMORY_TOTAL),
        power_watts=card.value(gpu.POWER),
        temperature_celsius=card.value(gpu.TEMPERATURE),
        faults=faults,
        role=role if owners else None,
    )
    labels = (("host", machine), ("gpu", str(card.index)), ("uuid", card.uuid))
    return Group(labels, card.points | ties), status


def _host_points(host: PolledSource[Host], gpus: PolledSource[tuple[Gpu, ...]]) -> Points:
    points: Points = {
        (health.BUILD, (__version__,)): 1.0,
        (health.OWN_CPU, ()): time.process_time(),
        (health.OWN_MEMORY, ()): float(psutil.Process().memory_info().rss),
    }
    for key, value in (host.value.memory if host.value else {}).items():
        points[health.HOST_MEMORY[key], ()] = float(value)
    if host.value and host.value.oom_kills is not None:
        points[health.OOM_KILLS, ()] = host.value.oom_kills
    if gpus.problem:
        points |= {(gpu.NVML_UP, ()): 0.0, (gpu.NVML_PROBLEM, (gpus.problem.reason,)): 1.0}
    elif gpus.value is not None:
        points |= {(gpu.NVML_UP, ()): 1.0, (gpu.NVML_DURATION, ()): gpus.took}
    return points


def _notes(
    fleet: Fleet, host: PolledSource[Host], gpus: PolledSource[tuple[Gpu, ...]]
) -> tuple[str, ...]:
    notes = [
        f"Router with PID {pid}: {search.problem.detail}."
        for (pid, _), search in fleet.searches.items()
        if search.problem
    ]
    found = host.value.servers if fleet.finder and host.value else None
    notes += [
        f"The encoder-only server at {discovery.name_of(server)} makes no tokens and is not "
        "watched. Let Prometheus scrape its own /metrics."
        for server in found or ()
        if server.encoder
    ]
    if strays := host.value.strays if host.value else ():
        notes.append(
            f"SGLang schedulers or front ends that belong to no server run on this host (PID "
            f"{', '.join(map(str, strays))}). If their launcher has ended, they are leftovers that "
            "hold GPU memory or its port: stop them."
        )
    elif found == () and not (fleet.workers or fleet.routers):
        notes.append(discovery.NOTHING_FOUND)
    if host.problem:
        notes.append(f"Process evidence is not being renewed: {host.problem.detail}.")
    if gpus.problem:
        notes.append(f"No GPU metrics: {gpus.problem.detail}.")
    return tuple(notes)
