"""What a worker has done in some time, as sums that add up over time and over workers."""

from collections.abc import Iterable, Mapping

from exporter.model import Distribution
from exporter.signals import kv, traffic
from exporter.signals.declare import Key, Points
from exporter.speed.costs import PrefillSums
from exporter.speed.timers import Timers

# Each gives a sum under its name, and the number of its samples under that name and "_n".
_MEANS: dict[str, Key] = {
    "ttft": (traffic.TTFT, ()),
    "itl": (traffic.ITL, ()),
    "tpot": (traffic.TPOT, ()),
    "queue": (traffic.QUEUE_TIME, ()),
    "asked": (traffic.PROMPT_LENGTH, ()),
    "output": (traffic.OUTPUT_LENGTH, ()),
    "intake": (traffic.STAGE, ("request_process",)),
    "forward": (traffic.STAGE, ("prefill_forward",)),
    "transfer": (traffic.STAGE, ("prefill_transfer_kv_cache",)),
    "prepare": (traffic.STAGE, ("decode_prepare",)),
    "room": (traffic.STAGE, ("decode_bootstrap",)),
    "handoff": (traffic.STAGE, ("decode_transferred",)),
    "slot": (traffic.STAGE, ("decode_waiting",)),
}
_COUNTS: dict[str, Key] = {
    "computed": (traffic.PREFILL_TOKENS, ("computed",)),
    "cached": (traffic.PREFILL_TOKENS, ("cached",)),
    "graphed": (traffic.PASSES, ("decode", "true")),
    "ungraphed": (traffic.PASSES, ("decode", "false")),
    "retracted": (traffic.RETRACTED, ()),
    "evicted": (kv.EVICTED, ()),
}
_PREFILL = tuple(f"prefill_{name}" for name in PrefillSums._fields)


class Work(dict[str, float]):
    """The names are stored, so each must keep its meaning."""

    def __missing__(self, name: str) -> float:
        return 0.0

    def add(self, other: Mapping[str, float], times: float = 1.0) -> "Work":
        for name, value in other.items():
            self[name] += times * value
        return self

    @classmethod
    def of(cls, parts: Iterable[Mapping[str, float]]) -> "Work":
        whole = cls()
        for part in parts:
            whole.add(part)
        return whole

    def per(self, name: str, other: str) -> float:
        return self[name] / self[other] if self[other] > 0 else 0.0

    def mean(self, *names: str) -> float:
        """Of several stages, one after the other."""
        return sum(self.per(name, f"{name}_n") for name in names)

    @property
    def count(self) -> float:
        """Of requests. In a deep jam few end, and those that have begun are counted instead."""
        return self["first_n"] if self["first_n"] > 2 * self["requests"] else self["requests"]

    @property
    def step(self) -> float:
        return self.per("step_seconds", "steps")

    @property
    def batch(self) -> float:
        return self.per("batches", "steps")

    @property
    def gain(self) -> float:
        """The tokens that a step gives a request."""
        return max(self.per("step_tokens", "batches"), self.mean("accepted"), 1.0)

    @property
    def prefill(self) -> PrefillSums:
        return PrefillSums._make(map(self.__getitem__, _PREFILL))

    def add_steps(self, grown: Timers) -> None:
        """Of one poll, with what a regression of its step times on their sizes needs."""
        self["timed_polls"] += 1
        if grown.steps > 0 and grown.seconds > 0:
            batch, step = grown.requests / grown.steps, grown.seconds / grown.steps
            self.add({"step_polls": 1, "steps": grown.steps, "step_tokens": grown.tokens})
            self.add({"batches": grown.requests, "batch_batch": grown.requests * batch})
            self.add({"step_seconds": grown.seconds, "step_step": grown.seconds * step})
            self["batch_step"] += grown.seconds * batch
        if sums := PrefillSums.of(grown):
            self.add(dict(zip(_PREFILL, sums, strict=True)))


def totals_of(points: Points, steps: Work) -> Work:
    """Since the exporter began to watch the worker."""
    work = Work(steps)
    for name, key in _MEANS.items():
        if isinstance(value := points.get(key), Distribution):
            work[name], work[f"{name}_n"] = value.total, value.cumulative[-1]
    for name, key in _COUNTS.items():
        if isinstance(count := points.get(key), float):
            work[name] = count
    return work
