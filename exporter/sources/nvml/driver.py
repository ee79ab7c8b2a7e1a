"""Sweeps all GPUs, remembers those that vanish, and starts NVML again after it fails."""

import time
from collections import Counter
from contextlib import suppress
from ctypes import c_void_p, cast
from dataclasses import dataclass, field
from typing import Any

import pynvml

from exporter.model import ReadError
from exporter.signals import gpu
from exporter.signals.declare import Points
from exporter.signals.gpu import Gpu
from exporter.sources.nvml.calls import Absent, CardLost, call, driver_error, require
from exporter.sources.nvml.card import Card

# Each failed start can write a line to the kernel log, so attempts thin out.
MOST_SWEEPS_BETWEEN_STARTS = 12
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


class Driver:
    def __init__(self) -> None:
        self._known: dict[str, _Known] = {}
        self._started = False
        self._version = ""
        self._events: Any = Absent.ERROR
        self._failure: ReadError | None = None
        self._pause = self._waited = 0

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

    def _start(self) -> None:
        require("Init")
        self._started = True
        self._version = require("SystemGetDriverVersion")
        self._events = call("EventSetCreate")

    def _stop(self) -> None:
        for known in self._known.values():
            with suppress(ReadError, CardLost):
                _close(known)
        if self._started:
            with suppress(ReadError, CardLost):
                if not isinstance(self._events, Absent):
                    call("EventSetFree", self._events)
            with suppress(ReadError, CardLost):
                call("Shutdown")
        self._started = False

    def _sweep(self) -> tuple[Gpu, ...]:
        if not self._started:
            self._start()
        count = require("DeviceGetCount")
        self._drain_events()
        read: dict[str, tuple[Points, dict[int, float | None] | None]] = {}
        lost, mute = [], 0
        for index in range(count):
            try:
                if known := self._open(index):
                    assert known.card
                    read[known.uuid] = known.card.read(), known.card.processes()
                    continue
                mute += 1
            except CardLost:
                pass
            lost.append(index)
        if count and mute == count:
            raise driver_error()
        gpus = [self._report(known, read.get(uuid)) for uuid, known in self._known.items()]
        indices = {known.index for known in self._known.values()}
        unnamed = (_Known(index, "unknown") for index in lost if index not in indices)
        gpus += [self._report(known, None) for known in unnamed]
        return tuple(sorted(gpus, key=lambda each: each.index))

    def _open(self, index: int) -> _Known | None:
        handle = call("DeviceGetHandleByIndex", index)
        uuid = handle if isinstance(handle, Absent) else call("DeviceGetUUID", handle)
        if isinstance(uuid, Absent):
            return None
        known = self._known.setdefault(uuid, _Known(index, uuid))
        if known.card is None or known.pointer != _pointer(handle):
            _close(known)
            known.card, known.pointer = Card(handle), _pointer(handle)
            known.info = (known.card.name, self._version, known.card.bus)
            if not isinstance(self._events, Absent):
                call(
                    "DeviceRegisterEvents",
                    handle,
                    pynvml.nvmlEventTypeXidCriticalError,
                    self._events,
                )
        return known

    def _drain_events(self) -> None:
        for _ in range(0 if isinstance(self._events, Absent) else MOST_EVENTS_PER_SWEEP):
            try:
                event = call("EventSetWait_v2", self._events, 0)
            except CardLost:
                return
            if isinstance(event, Absent):  # a timeout: there are no more
                return
            for known in self._known.values():
                if known.pointer == _pointer(event.device):
                    known.xids[str(event.eventData)] += 1
                    known.xid_times[str(event.eventData)] = time.time()

    @staticmethod
    def _report(known: _Known, read: tuple[Points, dict[int, float | None] | None] | None) -> Gpu:
        points, processes = read or ({}, None)
        if read is None:
            _close(known)
        points[gpu.UP, ()] = float(read is not None)
        if known.info:
            points[gpu.INFO, known.info] = 1.0
        for code, count in known.xids.items():
            points[gpu.XIDS, (code,)] = float(count)
            points[gpu.XID_TIME, (code,)] = known.xid_times[code]
        if processes is not None:
            points[gpu.PROCESSES, ()] = float(len(processes))
            for pid, used in processes.items():
                if used is not None:
                    points[gpu.PROCESS_MEMORY, (str(pid),)] = float(used)
        name = known.info[0] if known.info else ""
        return Gpu(known.index, known.uuid, name, points, processes or {})


def _close(known: _Known) -> None:
    card, known.card = known.card, None
    if card:
        card.close()


def _pointer(handle: Any) -> int | None:
    return cast(handle, c_void_p).value
