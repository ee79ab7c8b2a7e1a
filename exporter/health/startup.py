"""Whether a server that is not serving yet still makes progress, and at what.

CPU time and system calls prove nothing: a hung server spins, and writes single bytes as it does.
"""

from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from exporter.model import COMPILERS, Io, Tree
from exporter.signals import gpu
from exporter.signals.gpu import Gpu
from exporter.words import size

MIB = 2**20
# Progress is this much within this time. Less is a log file or a leak.
ENOUGH_BYTES = 8 * MIB
ENOUGH_HELPER_SECONDS = 0.5
ENOUGH_HELPER_SHARE = 0.1
HORIZON = 60.0
# Memory must pass its earlier peak, unless this much was released: a spinning loop churns a little.
RELEASE = 1024 * MIB
BUSY_BUS = 100e6  # bytes a second; an idle H100 shows about 1e6


class Activity(StrEnum):
    """What shows a start's progress. The values are stored."""

    NONE = "none"
    LOADING = "loading"
    COMPILING = "compiling"
    WEIGHTS = "weights"
    HOST_MEMORY = "host_memory"
    DOWNLOAD = "download"
    GPU_MEMORY = "gpu_memory"
    COPYING = "copying"
    RECEIVING = "receiving"


_WORDS = {
    Activity.NONE: "getting going",
    Activity.LOADING: "loading SGLang itself",
    Activity.COMPILING: "compiling",
    Activity.WEIGHTS: "reading weights",
    Activity.HOST_MEMORY: "filling host memory",
    Activity.DOWNLOAD: "writing files, as in a download",
    Activity.GPU_MEMORY: "filling GPU memory",
    Activity.COPYING: "copying to the GPUs",
    Activity.RECEIVING: "receiving data, as from object storage",
}


def _said(activity: Activity, detail: str) -> str:
    return f"{_WORDS[activity]} ({detail})" if detail else _WORDS[activity]


class GpuUse(NamedTuple):
    cards: tuple[Gpu, ...] = ()
    memory: float | None = None

    @property
    def bus(self) -> float:
        return max((_bus(card) or 0.0 for card in self.cards), default=0.0)

    @property
    def spinning(self) -> int:
        """GPUs that look like an NCCL deadlock: always in a kernel, doing nothing."""
        return sum(map(_spins, self.cards))


def _bus(card: Gpu) -> float | None:
    readings = (value for (metric, _), value in card.points.items() if metric is gpu.PCIE_TRAFFIC)
    return max((value for value in readings if isinstance(value, float)), default=None)


def _spins(card: Gpu) -> bool:
    bus = _bus(card)
    if (card.value(gpu.UTILIZATION) or 0) < 0.95 or bus is None or bus >= BUSY_BUS:
        return False
    power, limit = card.value(gpu.POWER), card.value(gpu.POWER_LIMIT)
    return power is not None and limit is not None and power < 0.5 * limit


@dataclass(frozen=True)
class Mark:
    at: float
    tree: Tree
    gpu_memory: float | None


class StartActivity:
    def __init__(self, now: float) -> None:
        self.progress_at = now
        self.activity, self.words = Activity.NONE, _WORDS[Activity.NONE]
        self.mark: Mark | None = None  # what progress is measured from
        self.peak = 0.0

    def observe(self, tree: Tree, gpus: GpuUse, port_open: bool, now: float) -> None:
        own = tree.resident - tree.mapped
        if own < self.peak - RELEASE:
            self.peak = own
        activity = self._activity(self.mark, tree, gpus, port_open, now) if self.mark else None
        if activity:
            self.progress_at, self.activity, self.words = now, activity[0], _said(*activity)
        # Files are mapped and released in turn, so their growth counts from the last low.
        if (
            activity
            or self.mark is None
            or now - self.mark.at >= HORIZON
            or tree.mapped < self.mark.tree.mapped - ENOUGH_BYTES
        ):
            self.mark, self.peak = Mark(now, tree, gpus.memory), max(self.peak, own)

    def _activity(
        self, mark: Mark, tree: Tree, gpus: GpuUse, port_open: bool, now: float
    ) -> tuple[Activity, str] | None:
        """With a detail for its words."""
        seconds = max(now - mark.at, 1e-3)
        helping = tree.helper_cpu_seconds - mark.tree.helper_cpu_seconds
        if helping >= max(ENOUGH_HELPER_SECONDS, ENOUGH_HELPER_SHARE * seconds):
            return Activity.COMPILING, ", ".join(tree.helpers)
        # Once the port is open, our own polls make the server read its metric files.
        io = Io(0, 0, 0)
        if tree.io and mark.tree.io and not port_open:
            io = Io(*(new - old for new, old in zip(tree.io, mark.tree.io, strict=True)))
        held = (
            None
            if mark.gpu_memory is None or gpus.memory is None
            else gpus.memory - mark.gpu_memory
        )
        read = max(io.read, io.fetched, tree.mapped - mark.tree.mapped)
        filled = tree.resident - tree.mapped - self.peak
        if not tree.schedulers and max(read, filled) >= ENOUGH_BYTES:
            return Activity.LOADING, ""
        amounts = {
            Activity.WEIGHTS: read,
            # What is read usually lands in memory too, so filling is named only if it outruns that.
            Activity.HOST_MEMORY: filled if read < max(filled / 2, ENOUGH_BYTES) else 0.0,
            Activity.DOWNLOAD: io.written,
            Activity.GPU_MEMORY: abs(held or 0.0) if read < ENOUGH_BYTES else 0.0,
        }
        name = max(amounts, key=amounts.__getitem__)
        if amounts[name] >= ENOUGH_BYTES:
            return name, f"{size(amounts[name] / seconds)}/s"
        if (received := tree.received - mark.tree.received) >= ENOUGH_BYTES:
            return Activity.RECEIVING, f"{size(received / seconds)}/s"
        return (Activity.COPYING, "") if gpus.bus >= BUSY_BUS else None


def side_work(old: Tree, new: Tree, gpus: GpuUse, seconds: float) -> str | None:
    """What can keep a serving scheduler from its loop. Memory is no sign: queues fill it too."""
    compilers = [name for name in new.helpers if COMPILERS.fullmatch(name)]
    if compilers and new.helper_cpu_seconds > old.helper_cpu_seconds:
        return f"compiling a kernel ({', '.join(compilers)})"
    read = max(new.scheduler_read - old.scheduler_read, new.mapped - old.mapped)
    if seconds > 0 and read / seconds >= ENOUGH_BYTES:
        return _said(Activity.WEIGHTS, f"{size(read / seconds)}/s")
    return _WORDS[Activity.COPYING] if gpus.bus >= BUSY_BUS else None
