"""What no recording has: a host with eight RTX PRO 6000 cards, and SGLang's GPU-only features."""

import math
import re

from exporter.model import Host, Io, Pressure, Scheduler, Server, Tree
from exporter.signals import gpu
from exporter.signals.gpu import Gpu

GIB = 2**30
WATTS = {"prefill": 540, "decode": 410, "unified": 470}
IDLE_WATTS = 75
THROTTLES = ("power_cap", "hardware_slowdown", "software_thermal")


class Machine:
    """The workers share the cards equally. With `faults`, cards 1, 2, 5 and 6 go bad."""

    def __init__(self, ports, faults=False):
        self.ports, self.faults = ports, faults
        self.roles = [sorted(ports, reverse=True)[n * len(ports) // 8] for n in range(8)]
        self.joules = [0.0] * 8

    def host(self, now, launched):
        """`launched` has the start time of each role's process that is alive."""
        servers = tuple(self._server(role, at, now) for role, at in launched.items())
        memory = {"memory_total": 1024 * GIB, "memory_available": 610 * GIB}
        return Host(
            servers,
            memory | {"swap_total": 8 * GIB, "swap_used": 0},
            cpu_pressure=Pressure(0.02 * (now % 10**6), 0.02),
        )

    def gpus(self, now, step, launched, busy):
        return tuple(self._card(n, now, step, launched, busy) for n in range(8))

    def _server(self, role, at, now):
        cards = [n for n, owner in enumerate(self.roles) if owner == role]
        ranks = tuple(Scheduler(500 + n, f"TP{n - cards[0]}", now - at, False) for n in cards)
        loaded = min(now - at, 300) * GIB / 2
        tree = Tree(
            frozenset(rank.pid for rank in ranks),
            ranks,
            resident=20 * GIB + loaded,
            mapped=0,
            io=Io(loaded, 0, loaded),
            helper_cpu_seconds=0,
            cgroup_used=20 * GIB + loaded,
            cgroup_limit=400 * GIB,
        )
        pid = 100 + cards[0]
        return Server(pid, at, (pid, int(at)), False, "127.0.0.1", self.ports[role], tree=tree)

    def _card(self, n, now, step, launched, busy):
        role, fault = self.roles[n], n if self.faults else None
        name, uuid = "NVIDIA RTX PRO 6000 Blackwell Server Edition", f"GPU-{n:08}"
        points = {(gpu.INFO, (name, "580.95.05", f"0000:{n + 1:02X}:00.0")): 1.0}
        if fault == 6:
            return Gpu(n, uuid, name, points | {(gpu.UP, ()): 0.0}, {})
        alive = role in launched
        load = (0.9 + 0.06 * math.sin(now / 23 + n) + 0.03 * math.sin(now / 7)) * (busy and alive)
        watts = IDLE_WATTS + load * (WATTS[role] - IDLE_WATTS)
        self.joules[n] += watts * step
        age = now % 7200
        values = {
            (gpu.UP,): 1,
            (gpu.UTILIZATION,): load,
            (gpu.SM_ACTIVITY,): load * 0.8,
            (gpu.TENSOR_ACTIVITY,): load * (0.6 if role == "prefill" else 0.15),
            (gpu.BANDWIDTH_ACTIVITY,): load * (0.3 if role == "prefill" else 0.8),
            (gpu.MEMORY_USED,): 86 * GIB * alive,
            (gpu.MEMORY_TOTAL,): 95.6 * GIB,
            (gpu.PROCESSES,): alive,
            (gpu.POWER,): watts,
            (gpu.POWER_LIMIT,): 600,
            (gpu.ENERGY,): self.joules[n],
            (gpu.TEMPERATURE,): 92 if fault == 1 else round(34 + n % 3 + watts / 13),
            (gpu.SLOWDOWN_TEMPERATURE,): 95,
            (gpu.CLOCK, "sm"): 1.4e9 if fault == 1 else 2.43e9 - watts * 2e5,
            (gpu.MAX_CLOCK, "sm"): 2.43e9,
            **{(gpu.THROTTLED, why): fault == 1 and "thermal" in why for why in THROTTLES},
            (gpu.THROTTLED_TIME, "thermal"): age * (fault == 1),
            (gpu.THROTTLED_TIME, "power"): age * 0.05 * (role == "prefill"),
            (gpu.PCIE_GENERATION,): 5,
            (gpu.PCIE_MAX_GENERATION,): 5,
            (gpu.PCIE_WIDTH,): 8 if fault == 2 else 16,
            (gpu.PCIE_MAX_WIDTH,): 16,
            (gpu.PCIE_REPLAYS,): age * (fault == 2),
            (gpu.PCIE_TRAFFIC, "receive", "mean"): load * 6e9,
            (gpu.PCIE_TRAFFIC, "transmit", "mean"): load * 5e9,
            (gpu.ECC_ERRORS, "corrected"): age // 20 * (fault == 5),
            (gpu.ECC_ERRORS, "uncorrected"): age // 60 * (fault == 5),
            (gpu.REMAP_PENDING,): fault == 5,
            (gpu.REMAP_FAILED,): 0,
        }
        if fault == 5:
            values |= {(gpu.XIDS, "48"): 1, (gpu.XID_TIME, "48"): now - 30}
        if fault == 2:  # these cards have no NVLink, but its panel needs a reading too
            values[gpu.NVLINK_TRAFFIC, "transmit"] = age * 1e9
        points |= {(key[0], key[1:]): float(value) for key, value in values.items()}
        return Gpu(n, uuid, name, points, {500 + n: 86.0 * GIB} if alive else {})


def with_features(page, t):
    """A worker's page with HiCache, speculation, experts, hybrid pools and failed transfers."""
    found = re.search(r"^sglang:num_running_reqs\{(.*)\} ", page, re.M)
    if not found:
        return page
    gauges = {
        "spec_accept_length": 2.8 + 0.3 * math.sin(t / 9),
        "hicache_host_used_tokens": 600_000 + 1000 * t,
        "hicache_host_total_tokens": 1_000_000,
        "swa_token_usage": 0.3,
        "swa_used_tokens": 3000,
        "swa_available_tokens": 7000,
    }
    rates = {
        "load_back_tokens_total": 90,
        "load_back_bytes_total": 90 * 4096,
        "hicache_backup_tokens_total": 300,
        "hicache_backup_bytes_total": 300 * 4096,
        "num_transfer_failed_reqs_total": 0.1,
    }
    rows = [(name, "gauge", "", value) for name, value in gauges.items()]
    rows += [(name, "counter", "", int(rate * t)) for name, rate in rates.items()]
    rows += [
        ("eplb_balancedness", "summary", *part) for part in (("_sum", 8 * t), ("_count", 10 * t))
    ]
    names = "|".join(name for name, *_ in rows)
    lines = [line for line in page.splitlines() if not re.search(f"sglang:({names})\\b", line)]
    for name, kind, part, value in rows:
        lines += [f"# TYPE sglang:{name} {kind}"] * (part != "_count")
        lines.append(f"sglang:{name}{part}{{{found[1]}}} {value}")
    return "\n".join(lines) + "\n"
