"""Reads the declared fields of one GPU."""

import re
from collections.abc import Callable, Hashable
from math import isfinite
from typing import Any, NamedTuple

import pynvml

from exporter.signals import gpu
from exporter.signals.declare import Key, Points
from exporter.signals.gpu import FIELD, FIELDS, GPM, Field
from exporter.sources.nvml.calls import Absent, CardLost, absent, call
from exporter.sources.nvml.gpm import Means

# Support can change, as when MIG is switched off.
SWEEPS_BETWEEN_SECOND_CHANCES = 720
# Before 535.104, the entries of the process list are longer than the bindings expect. Only the
# first is read right, and there is no error.
_GARBLING_DRIVERS = re.compile(r"535\.(\d\d|10[0-3])\b")
_VALUE_TYPES = dict(enumerate(("dVal", "uiVal", "ulVal", "ullVal", "sllVal", "siVal", "usVal")))


class CardReading(NamedTuple):
    points: Points
    processes: dict[int, float | None]
    identity: tuple[str, str] | None  # name and bus


class Card:
    """Lives as long as the handle is good."""

    def __init__(self, handle: Any, driver: str) -> None:
        self._handle = handle
        self._garbles_processes = bool(_GARBLING_DRIVERS.match(driver))
        self._means = Means(handle, [field.args[0] for field in FIELDS if field.call == GPM])
        self._answers: dict[Hashable, Any] = {}  # of this sweep
        self._fixed: dict[Hashable, Any] = {}
        self._unsupported: dict[Hashable, Absent] = {}
        self._sweeps = 0

    def close(self) -> None:
        self._means.close()

    def read(self, events: Any) -> CardReading:
        """Also has the card's Xids sent to `events`."""
        self._sweeps += 1
        if self._sweeps % SWEEPS_BETWEEN_SECOND_CHANCES == 0:
            self._unsupported.clear()
        self._answers = self._fixed | self._unsupported
        points, missing = self._fields()
        live = any(field.key in points for field in FIELDS if not field.fixed)
        if Absent.ERROR in missing.values() and not live:  # a lost card often says "unknown error"
            raise CardLost
        if failure := self._listen(events):
            missing[gpu.XIDS, ()] = failure
        processes = self._processes()
        if isinstance(processes, Absent):
            missing[gpu.PROCESSES, ()] = missing[gpu.PROCESS_MEMORY, ()] = processes
            processes = {}
        else:
            listed = self._device("GetComputeRunningProcesses")
            points[gpu.PROCESSES, ()] = float(len(listed if self._garbles_processes else processes))
        for pid, used in processes.items():
            if used is None:
                missing[gpu.PROCESS_MEMORY, ()] = Absent.NOT_SUPPORTED
            else:
                points[gpu.PROCESS_MEMORY, (str(pid),)] = used
        return CardReading(points | _excuses(points, missing), processes, self._identity())

    def _ask(self, query: Hashable, ask: Callable[[], Any], fixed: bool = False) -> Any:
        """At most once a sweep. Only an error is always worth asking about again."""
        if query not in self._answers:
            answer = self._answers[query] = ask()
            if answer is Absent.NOT_SUPPORTED:
                self._unsupported[query] = answer
            elif fixed and answer is not Absent.ERROR:
                self._fixed[query] = answer
        return self._answers[query]

    def _device(self, name: str, *args: Any, fixed: bool = False) -> Any:
        return self._ask(name, lambda: call(f"Device{name}", self._handle, *args), fixed)

    def _fields(self) -> tuple[Points, dict[Key, Absent]]:
        points: Points = {}
        missing: dict[Key, Absent] = {}
        for field in FIELDS:
            needless = field.instead_of and (field.metric, field.instead_of) not in missing
            if field.key in points or needless:
                continue
            value = _value(field, self._answer(field))
            if isinstance(value, float):
                points[field.key] = value
            elif value and missing.get(field.key) is not Absent.ERROR:
                missing[field.key] = value
        return points, missing

    def _answer(self, field: Field) -> Any:
        if field.call != GPM:
            return self._ask((field.call, field.args), lambda: self._fetch(field), field.fixed)
        means = self._ask(GPM, self._means.read)
        return means if isinstance(means, Absent) else means[field.args[0]]

    def _fetch(self, field: Field) -> Any:
        args = [getattr(pynvml, name) for name in field.args]
        if field.call == FIELD:
            answer = _field_value(self._handle, args[0], field.scope)
        else:
            answer = call(f"Device{field.call}", self._handle, *args)
        unreal = field.real and not isinstance(answer, Absent) and not field.real(answer)
        return Absent.NOT_SUPPORTED if unreal else answer

    def _listen(self, events: Any) -> Absent | None:
        if isinstance(events, Absent):
            return events
        result = self._device(
            "RegisterEvents", pynvml.nvmlEventTypeXidCriticalError, events, fixed=True
        )
        return result if isinstance(result, Absent) else None

    def _processes(self) -> dict[int, float | None] | Absent:
        if isinstance(found := self._device("GetComputeRunningProcesses"), Absent):
            return found
        held: dict[int, float | None] = {}
        # A process is listed once for each MIG instance that it uses.
        for process in found[:1] if self._garbles_processes else found:
            before, used = held.get(process.pid, 0.0), process.usedGpuMemory
            held[process.pid] = None if before is None or used is None else before + used
        return held

    def _identity(self) -> tuple[str, str] | None:
        name, pci = self._device("GetName", fixed=True), self._device("GetPciInfo", fixed=True)
        if name is Absent.ERROR or pci is Absent.ERROR:
            return None
        bus = "" if isinstance(pci, Absent) else pci.busId
        return "" if isinstance(name, Absent) else name, bus


def _field_value(handle: Any, field_id: int, scope: int) -> Any:
    if isinstance(values := call("DeviceGetFieldValues", handle, [(field_id, scope)]), Absent):
        return values
    if values[0].nvmlReturn:  # the call succeeds as a whole even when the field does not
        return absent(values[0].nvmlReturn)
    member = _VALUE_TYPES.get(values[0].valueType)
    return getattr(values[0].value, member) if member else Absent.NOT_SUPPORTED


def _value(field: Field, answer: Any) -> float | Absent | None:
    if answer is None or isinstance(answer, Absent):
        return answer
    if isinstance(field.part, str):
        answer = getattr(answer, field.part)
    elif field.part is not None:
        answer = answer[field.part]
    if field.mask:
        answer = bool(answer & getattr(pynvml, field.mask))
    return round(float(answer) * field.scale, 9) if isfinite(answer) else Absent.ERROR


def _excuses(points: Points, missing: dict[Key, Absent]) -> Points:
    """One reason for each metric that has no series at all."""
    given = {metric for metric, _ in points}
    failed = {metric for (metric, _), reason in missing.items() if reason is Absent.ERROR}
    return {
        (gpu.UNAVAILABLE, (metric.name, Absent.ERROR if metric in failed else reason)): 1.0
        for (metric, _), reason in missing.items()
        if metric not in given
    }
