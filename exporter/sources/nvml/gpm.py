"""GPU performance monitoring, which gives the mean of each figure between two samples."""

from collections.abc import Sequence
from typing import Any

import pynvml

from exporter.sources.nvml.calls import Absent, absent, call, release


class Means:
    def __init__(self, handle: Any, names: Sequence[str]) -> None:
        self._handle, self._names = handle, names
        self._samples: list[Any] = []
        self._primed = False

    def close(self) -> None:
        while self._samples:
            release("GpmSampleFree", self._samples.pop())

    def read(self) -> dict[str, Any] | Absent:
        """The means since the last read; each is None while there is only one sample."""
        primed, self._primed = self._primed, False
        if failure := self._sample():
            return failure
        self._primed = True
        if not primed:
            return dict.fromkeys(self._names)
        request = pynvml.c_nvmlGpmMetricsGet_t(
            pynvml.NVML_GPM_METRICS_GET_VERSION, len(self._names), *self._samples
        )
        slots = dict(zip(self._names, request.metrics, strict=False))
        for name, slot in slots.items():
            slot.metricId = getattr(pynvml, name)
        if isinstance(result := call("GpmMetricsGet", request), Absent):
            return result
        return {
            name: absent(s.nvmlReturn) if s.nvmlReturn else s.value for name, s in slots.items()
        }

    def _sample(self) -> Absent | None:
        """Overwrites the older sample, and leaves it last."""
        if not self._samples:
            if isinstance(support := call("GpmQueryDeviceSupport", self._handle), Absent):
                return support
            if not support.isSupportedDevice:
                return Absent.NOT_SUPPORTED
        while len(self._samples) < 2:
            if isinstance(sample := call("GpmSampleAlloc"), Absent):
                return sample
            self._samples.append(sample)
        self._samples.reverse()
        result = call("GpmSampleGet", self._handle, self._samples[-1])
        return result if isinstance(result, Absent) else None
