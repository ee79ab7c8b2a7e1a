"""What is wrong with each GPU."""

from collections.abc import Iterator
from math import inf

from exporter.signals import gpu
from exporter.signals.gpu import Gpu

# Seconds for which a fault stands after it was last seen: an error is an instant, and throttling
# comes and goes.
ERROR_STANDS, THROTTLE_STANDS = 900.0, 60.0
LOST, THROTTLED = "lost", "slowed by heat or its power supply"
_ECC, _ROW = "an uncorrected memory error", "a memory row could not be replaced"


def kind_of(fault: str) -> str:
    """The `fault` of sglx_gpu_fault_info."""
    xid = "application_xid" if fault.removeprefix("Xid ") in gpu.APPLICATION_XIDS else "xid"
    return {LOST: "lost", THROTTLED: "throttled", _ECC: "memory", _ROW: "memory"}.get(fault, xid)


def is_instant(fault: str) -> bool:
    return fault == _ECC or fault.startswith("Xid")


class GpuFaults:
    def __init__(self) -> None:
        self._until: dict[tuple[str, str], float] = {}
        self._errors: dict[tuple[str, str], float] = {}

    def of(self, card: Gpu, now: float) -> tuple[str, ...]:
        for fault, stands in self._seen(card):
            self._until[card.uuid, fault] = now + stands
        self._until = {key: until for key, until in self._until.items() if until >= now}
        return tuple(sorted(fault for uuid, fault in self._until if uuid == card.uuid))

    def _seen(self, card: Gpu) -> Iterator[tuple[str, float]]:
        if not card.value(gpu.UP):
            yield LOST, 0.0
        if card.value(gpu.REMAP_FAILED):
            yield _ROW, 0.0
        if any(card.value(gpu.THROTTLED, reason) for reason in gpu.HARMFUL_THROTTLES):
            yield THROTTLED, THROTTLE_STANDS
        for (metric, labels), count in card.points.items():
            if metric is gpu.XIDS and self._grew(card, f"Xid {labels[0]}", count, 0.0):
                yield f"Xid {labels[0]}", ERROR_STANDS
        errors = card.value(gpu.ECC_ERRORS, "uncorrected")
        if self._grew(card, "ECC", errors, inf):  # those from before we began are old news
            yield _ECC, ERROR_STANDS

    def _grew(self, card: Gpu, name: str, count: object, first: float) -> bool:
        if not isinstance(count, float):
            return False
        before, self._errors[card.uuid, name] = self._errors.get((card.uuid, name), first), count
        return count > before
