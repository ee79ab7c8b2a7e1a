"""What a snapshot says of this host: its GPUs, its memory, and what could not be read."""

import time
from collections.abc import Sequence
from typing import NamedTuple

import psutil

from exporter import __version__
from exporter.health.gpus import GpuFaults
from exporter.health.peers import Judged
from exporter.model import Host
from exporter.monitor import discovery
from exporter.monitor.fleet import Fleet
from exporter.monitor.source import PolledSource
from exporter.signals import gpu, health
from exporter.signals.declare import Group, Points, number
from exporter.signals.gpu import Gpu
from exporter.snapshot import Finding, GpuStatus, WorkerStatus

STARVED = 0.25


class JudgedGpu(NamedTuple):
    status: GpuStatus
    group: Group
    faults: tuple[Finding, ...]


class Gpus:
    def __init__(self) -> None:
        self._faults = GpuFaults()
        self._owners: dict[str, list[str]] = {}  # the workers of each GPU

    def judge(self, machine: str, card: Gpu, workers: Sequence[Judged], now: float) -> JudgedGpu:
        users = [
            w.status for w in workers if any(c.uuid == card.uuid for c in w.evidence.gpus.cards)
        ]
        # It keeps its role while its worker is down or starting.
        earlier = self._owners.get(card.uuid, ())
        owners = users or [w.status for w in workers if w.status.worker in earlier]
        self._owners[card.uuid] = [each.worker for each in owners]
        faults, tie = self._faults.of(machine, card, now), _tie(owners)
        ties: Points = {
            (gpu.WORKER_INFO, (w.deployment, w.worker, w.role or "")): 1.0 for w in users
        }
        ties[gpu.ROLE_INFO, tie] = 1.0
        ties |= {(gpu.FAULT, (fault.row.gpu_fault,)): 1.0 for fault in faults}
        status = GpuStatus(
            index=card.index,
            name=card.name,
            up=bool(card.value(gpu.UP)),
            workers=tuple(f"{each.role or 'worker'} {each.worker}" for each in users),
            utilization=card.value(gpu.UTILIZATION),
            memory_used_bytes=card.value(gpu.MEMORY_USED),
            memory_total_bytes=card.value(gpu.MEMORY_TOTAL),
            power_watts=card.value(gpu.POWER),
            temperature_celsius=card.value(gpu.TEMPERATURE),
            faults=tuple(fault.detail for fault in faults),
            role=tie[0] if owners else None,
        )
        labels = (("host", machine), ("gpu", str(card.index)), ("uuid", card.uuid))
        return JudgedGpu(status, Group(labels, card.points | ties), faults)


def _tie(owners: Sequence[WorkerStatus]) -> tuple[str, ...]:
    """The labels of sglx_gpu_role_info. What its owners do not have in common is left out."""
    if not owners:
        return "unassigned", "", "", ""
    facts = ((w.role or "worker", w.deployment, w.model or "", w.worker) for w in owners)
    role, *rest = (some[0] if len(set(some)) == 1 else "" for some in zip(*facts, strict=True))
    return role or "shared", *rest


def host_points(host: PolledSource[Host], gpus: PolledSource[tuple[Gpu, ...]]) -> Points:
    points: Points = {
        (health.BUILD, (__version__,)): 1.0,
        (health.OWN_CPU, ()): time.process_time(),
        (health.OWN_MEMORY, ()): float(psutil.Process().memory_info().rss),
    }
    for key, value in (host.value.memory if host.value else {}).items():
        points[health.HOST_MEMORY[key], ()] = float(value)
    if host.value and host.value.oom_kills is not None:
        points[health.OOM_KILLS, ()] = host.value.oom_kills
    if host.value and host.value.cpu_pressure:
        points[health.CPU_PRESSURE, ()] = host.value.cpu_pressure.seconds
    if gpus.problem:
        points |= {(gpu.NVML_UP, ()): 0.0, (gpu.NVML_PROBLEM, (gpus.problem.reason,)): 1.0}
    elif gpus.value is not None:
        points |= {(gpu.NVML_UP, ()): 1.0, (gpu.NVML_DURATION, ()): gpus.took}
    return points


def notes_of(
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
    if (pressure := host.value and host.value.cpu_pressure) and pressure.share >= STARVED:
        notes.append(
            f"This host is short of CPU: processes waited for one {pressure.share:.0%} of the last "
            "minute. That also slows SGLang's schedulers and tokenizer."
        )
    if host.problem:
        notes.append(f"Process evidence is not being renewed: {host.problem.detail}.")
    if gpus.problem:
        notes.append(f"No GPU metrics: {gpus.problem.detail}.")
    return tuple(notes)


def signs_on_host(worker: WorkerStatus, cards: Sequence[JudgedGpu], host: Host | None) -> list[str]:
    """What could slow a worker, of all that this host shows."""
    signs = []
    for status, group, faults in (card for card in cards if card.status.index in worker.gpus):
        signs += [
            f"GPU {status.index} is {each.detail}"
            for each in faults
            if each.name == "gpu_throttled"
        ]
        lanes, most = (number(group.points, each) for each in (gpu.PCIE_WIDTH, gpu.PCIE_MAX_WIDTH))
        if lanes and most and lanes < most:
            signs.append(f"GPU {status.index} has only {lanes:.0f} of its {most:.0f} PCIe lanes")
    if worker.pid and host and host.cpu_pressure and host.cpu_pressure.share >= STARVED:
        signs.append(f"processes wait for a CPU {host.cpu_pressure.share:.0%} of the time")
    return signs
