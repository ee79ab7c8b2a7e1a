"""What is wrong with each GPU, and with its driver. Everything else takes this verdict."""

from collections.abc import Iterator
from math import inf

from exporter.model import Problem
from exporter.signals import gpu
from exporter.signals.findings import FINDINGS, gpu_name
from exporter.signals.gpu import Gpu
from exporter.snapshot import Finding

# Seconds for which a fault stands after it was last seen: an error is an instant, and throttling
# comes and goes.
ERROR_STANDS, THROTTLE_STANDS = 900.0, 60.0


class GpuFaults:
    def __init__(self) -> None:
        self._until: dict[tuple[str, str, str], float] = {}  # by card, finding and code
        self._errors: dict[tuple[str, str], float] = {}

    def of(self, host: str, card: Gpu, now: float) -> tuple[Finding, ...]:
        for name, code, stands in self._seen(card):
            self._until[card.uuid, name, code] = now + stands
        self._until = {key: until for key, until in self._until.items() if until >= now}
        labels = {"gpu": str(card.index), "uuid": card.uuid}
        faults = (
            Finding(name, "", host, gpu_name(card.index), code=code, labels=labels)
            for uuid, name, code in self._until
            if uuid == card.uuid
        )
        return tuple(sorted(faults, key=lambda fault: fault.detail))

    def _seen(self, card: Gpu) -> Iterator[tuple[str, str, float]]:
        if not card.value(gpu.UP):
            yield "gpu_lost", "", 0.0
        if card.value(gpu.REMAP_FAILED):
            yield "gpu_remap_failed", "", 0.0
        if any(card.value(gpu.THROTTLED, reason) for reason in gpu.HARMFUL_THROTTLES):
            yield "gpu_throttled", "", THROTTLE_STANDS
        for (metric, labels), count in card.points.items():
            if metric is gpu.XIDS and self._grew(card, labels[0], count, 0.0):
                yield xid_finding(labels[0]), labels[0], ERROR_STANDS
        errors = card.value(gpu.ECC_ERRORS, "uncorrected")
        if self._grew(card, "ECC", errors, inf):  # those from before we began are old news
            yield "gpu_memory_error", "", ERROR_STANDS

    def _grew(self, card: Gpu, name: str, count: object, first: float) -> bool:
        if not isinstance(count, float):
            return False
        before, self._errors[card.uuid, name] = self._errors.get((card.uuid, name), first), count
        return count > before


def xid_finding(code: str) -> str:
    return "gpu_application_xid" if code in gpu.APPLICATION_XIDS else "gpu_xid"


def driver_fault(host: str, problem: Problem | None) -> Finding | None:
    """A host without NVIDIA's library has no GPUs, which is no fault."""
    if problem is None or problem.reason == "no_library":
        return None
    row = FINDINGS["gpu_driver"]
    return Finding(row.name, "", host, row.subject, problem.detail, problem.reason)
