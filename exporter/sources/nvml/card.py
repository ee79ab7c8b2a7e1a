"""Reads the declared fields of one GPU."""

from math import isfinite
from typing import Any

import pynvml

from exporter.signals import gpu
from exporter.signals.declare import Points
from exporter.signals.gpu import FIELD, FIELDS, GPM, Field
from exporter.sources.nvml.calls import Absent, CardLost, absent, call

# Support can change, as when MIG is switched off.
SWEEPS_BETWEEN_SECOND_CHANCES = 720
_ALL_LINKS = 0xFFFFFFFF
_VALUE_TYPES = ("dVal", "uiVal", "ulVal", "ullVal", "sllVal", "siVal", "usVal")
_GPM_IDS = [field.args[0] for field in FIELDS if field.call == GPM]

Query = tuple[str, tuple[str, ...]]


class Card:
    """Lives as long as the handle is good."""

    def __init__(self, handle: Any) -> None:
        self._handle = handle
        self._settled: dict[Query, Any] = {}
        self._sweeps = 0
        self._samples: list[Any] = []  # GPM gives the mean between two samples
        self._sampled = False
        name, bus = call("DeviceGetName", handle), call("DeviceGetPciInfo", handle)
        self.name = "" if isinstance(name, Absent) else name
        self.bus = "" if isinstance(bus, Absent) else bus.busId
        support = call("GpmQueryDeviceSupport", handle)
        if not isinstance(support, Absent) and support.isSupportedDevice:
            self._samples = [call("GpmSampleAlloc"), call("GpmSampleAlloc")]

    def close(self) -> None:
        while self._samples:
            if not isinstance(sample := self._samples.pop(), Absent):
                call("GpmSampleFree", sample)

    def read(self) -> Points:
        self._sweeps += 1
        if self._sweeps % SWEEPS_BETWEEN_SECOND_CHANCES == 0:
            self._settled.clear()
        answers = self._settled | self._gpm()
        points: Points = {}
        missing = {}
        for field in FIELDS:
            if field.key in points or (field.unless_gpm and self._has_means(answers, field)):
                continue
            query = (field.call, field.args)
            if query not in answers:
                answer = answers[query] = self._ask(field)
                if answer is Absent.NOT_SUPPORTED or (field.fixed and answer is not Absent.ERROR):
                    self._settled[query] = answer
            value = _value(field, answers[query])
            if isinstance(value, float):
                points[field.key] = value
            elif value is not None:
                missing[field.metric] = value
        fresh = [answer for query, answer in answers.items() if query not in self._settled]
        if Absent.ERROR in fresh and all(isinstance(answer, Absent) for answer in fresh):
            raise CardLost
        given = {metric for metric, _ in points}
        return points | {
            (gpu.UNAVAILABLE, (metric.name, reason)): 1.0
            for metric, reason in missing.items()
            if metric not in given
        }

    def processes(self) -> dict[int, float | None] | None:
        query: Query = ("GetComputeRunningProcesses", ())
        found = self._settled.get(query) or call(f"Device{query[0]}", self._handle)
        if found is Absent.NOT_SUPPORTED:
            self._settled[query] = found
        return None if isinstance(found, Absent) else {p.pid: p.usedGpuMemory for p in found}

    @staticmethod
    def _has_means(answers: dict[Query, Any], sample: Field) -> bool:
        means = (f for f in FIELDS if f.call == GPM and f.metric is sample.metric)
        return not any(isinstance(answers[GPM, field.args], Absent) for field in means)

    def _ask(self, field: Field) -> Any:
        args = [getattr(pynvml, name) for name in field.args]
        if field.call != FIELD:
            return call(f"Device{field.call}", self._handle, *args)
        scope = _ALL_LINKS if field.metric is gpu.NVLINK_TRAFFIC else 0
        values = call("DeviceGetFieldValues", self._handle, [(args[0], scope)])
        if isinstance(values, Absent):
            return values
        if values[0].nvmlReturn:  # the call succeeds as a whole even when the field does not
            return absent(values[0].nvmlReturn)
        return getattr(values[0].value, _VALUE_TYPES[values[0].valueType])

    def _gpm(self) -> dict[Query, Any]:
        """None for each figure while there is only one sample."""
        means = self._means()
        each = means if isinstance(means, list) else [means] * len(_GPM_IDS)
        return {(GPM, (name,)): value for name, value in zip(_GPM_IDS, each, strict=True)}

    def _means(self) -> list[Any] | Absent | None:
        if not self._samples or any(isinstance(sample, Absent) for sample in self._samples):
            return Absent.NOT_SUPPORTED
        older, newer = self._samples
        result = call("GpmSampleGet", self._handle, newer)
        had_one, self._sampled = self._sampled, not isinstance(result, Absent)
        self._samples.reverse()
        if self._sampled and not had_one:
            return None
        if self._sampled:
            request = pynvml.c_nvmlGpmMetricsGet_t(
                pynvml.NVML_GPM_METRICS_GET_VERSION, len(_GPM_IDS), older, newer
            )
            for slot, name in zip(request.metrics, _GPM_IDS, strict=False):
                slot.metricId = getattr(pynvml, name)
            result = call("GpmMetricsGet", request)
        if result is Absent.NOT_SUPPORTED:
            self.close()
        if isinstance(result, Absent):
            return result
        slots = result.metrics[: len(_GPM_IDS)]
        return [absent(slot.nvmlReturn) if slot.nvmlReturn else slot.value for slot in slots]


def _value(field: Field, answer: Any) -> float | Absent | None:
    if answer is None or isinstance(answer, Absent):
        return answer
    if isinstance(field.part, str):
        answer = getattr(answer, field.part)
    elif field.part is not None:
        answer = answer[field.part]
    if field.mask:
        answer = bool(answer & getattr(pynvml, field.mask))
    if field.positive and not answer:
        return Absent.NOT_SUPPORTED
    return round(float(answer) * field.scale, 9) if isfinite(answer) else Absent.ERROR
