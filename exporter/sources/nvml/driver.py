"""Sweeps all GPUs, remembers those that vanish, and starts NVML again after it fails."""

import time
from collections import Counter
from ctypes import c_void_p, cast
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from exporter.model import ReadError
from exporter.signals import gpu
from exporter.signals.gpu import Gpu
from exporter.sources.nvml.calls import (
    NO_PERMISSION,
    Absent,
    CardLost,
    attempt,
    call,
    release,
    require,
)
from exporter.sources.nvml.card import Card, CardReading

# Each failed start can write a line to the kernel log, so attempts thin out.
MOST_SWEEPS_BETWEEN_STARTS = 12
# NVML lists the GPUs as it starts, so one that is back may show only after another start.
SWEEPS_BETWEEN_SEARCHES = 60
MOST_EVENTS_PER_SWEEP = 256


@dataclass
class _Known:
    """A GPU keeps its first index: the driver renumbers them once one is gone."""

    index: int
    uuid: str
    card: Card | None = None
    pointer: int | None = None
    info: tuple[str, ...] = ()
    xids: Counter[str] = field(default_factory=Counter)
    xid_times: dict[str, float] = field(default_factory=dict)

    def close(self) -> None:
        if self.card:
            self.card.close()
        self.card = None


class Driver:
    def __init__(self) -> None:
        self._known: dict[str, _Known] = {}
        self._unnamed: set[int] = set()  # indices of GPUs that were lost before we met them
        self._by_pointer: dict[int | None, _Known] = {}
        self._started = False
        self._version = ""
        self._events: Any = Absent.ERROR
        self._failure: ReadError | None = None
        self._pause = self._waited = self._sweeps_with_loss = 0

    def sweep(self) -> tuple[Gpu, ...]:
        if self._failure and self._waited < self._pause:
            self._waited += 1
            raise ReadError(*self._failure.problem)
        try:
            gpus = self._sweep()
        except ReadError as error:
            self._stop()
            self._pause = (
                min(2 * self._pause + 1, MOST_SWEEPS_BETWEEN_STARTS) if self._failure else 0
            )
            self._failure, self._waited = error, 0
            raise
        self._failure = None
        return gpus

    def _sweep(self) -> tuple[Gpu, ...]:
        answered = any(known.card for known in self._known.values())
        read = self._read_all()
        whole = len(read) == len(self._known) and not self._unnamed
        self._sweeps_with_loss = 0 if whole else self._sweeps_with_loss + 1
        # When all fall silent at once, only a new start tells dead cards from a dead NVML.
        if (answered and not read) or self._sweeps_with_loss >= SWEEPS_BETWEEN_SEARCHES:
            self._stop()
            read = self._read_all() | read  # the earlier readings have GPM's means
        everyone = (*self._known.values(), *(_Known(index, "unknown") for index in self._unnamed))
        gpus = (self._report(known, read.get(known.uuid)) for known in everyone)
        return tuple(sorted(gpus, key=lambda each: each.index))

    def _start(self) -> None:
        if not self._started:
            require("Init")
            self._started = True
            self._version = require("SystemGetDriverVersion")
        if self._events is Absent.ERROR:
            self._events = attempt("EventSetCreate")

    def _stop(self) -> None:
        for known in self._known.values():
            known.close()
        if not isinstance(self._events, Absent):
            release("EventSetFree", self._events)
        if self._started:
            release("Shutdown")
        self._by_pointer.clear()
        self._started, self._events, self._sweeps_with_loss = False, Absent.ERROR, 0

    def _read_all(self) -> dict[str, CardReading]:
        self._start()
        listed = require("DeviceGetCount")
        read, lost = {}, set()
        for index in range(listed):
            try:
                if (known := self._open(index)) and known.card:
                    read[known.uuid] = known.card.read(self._events)
            except CardLost:
                lost.add(index)
        if listed and not read and not lost:
            raise ReadError(*NO_PERMISSION)
        self._unnamed = (self._unnamed | lost) - {known.index for known in self._known.values()}
        for known in self._known.values():
            if known.uuid not in read:
                known.close()
        self._drain_events()
        return read

    def _open(self, index: int) -> _Known | None:
        """None for a GPU that is listed but is not ours to read, as under a device cgroup."""
        handle = call("DeviceGetHandleByIndex", index)
        uuid = handle if isinstance(handle, Absent) else call("DeviceGetUUID", handle)
        if uuid is Absent.ERROR:
            raise CardLost
        if uuid is Absent.NOT_SUPPORTED:
            return None
        if uuid not in self._known:
            taken = {known.index for known in self._known.values()}
            free = index if index not in taken else next(i for i in count() if i not in taken)
            self._known[uuid] = _Known(free, uuid)
        known, pointer = self._known[uuid], _pointer(handle)
        if known.card is None or known.pointer != pointer:
            known.close()
            known.card, known.pointer = Card(handle, self._version), pointer
        self._by_pointer[pointer] = known
        return known

    def _drain_events(self) -> None:
        for _ in range(0 if isinstance(self._events, Absent) else MOST_EVENTS_PER_SWEEP):
            event = attempt("EventSetWait_v2", self._events, 0)
            if isinstance(event, Absent):  # a timeout: there are no more
                return
            if known := self._by_pointer.get(_pointer(event.device)):
                known.xids[str(event.eventData)] += 1
                known.xid_times[str(event.eventData)] = time.time()

    def _report(self, known: _Known, reading: CardReading | None) -> Gpu:
        points, processes, identity = reading or CardReading({}, {}, None)
        points[gpu.UP, ()] = float(reading is not None)
        if identity:
            known.info = (identity[0], self._version, identity[1])
        if known.info:
            points[gpu.INFO, known.info] = 1.0
        for code, times in known.xids.items():
            points[gpu.XIDS, (code,)] = float(times)
            points[gpu.XID_TIME, (code,)] = known.xid_times[code]
        return Gpu(known.index, known.uuid, known.info[0] if known.info else "", points, processes)


def _pointer(handle: Any) -> int | None:
    return cast(handle, c_void_p).value
