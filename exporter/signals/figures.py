"""The figures that the history keeps and the report gives, and the series behind each.

The names are stored in the history, so a name must keep its meaning.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from exporter.signals import gpu, health, kv, queues, traffic
from exporter.signals.declare import Metric

# Along a request's path. Decode's own stages run beside these, so they are not added.
STAGES = {
    "request_process": "Intake",
    "prefill_bootstrap": "Waiting for decode to reserve room",
    "queue": "Waiting for prefill",
    "prefill_forward": "Prefill compute",
    "prefill_transfer_kv_cache": "KV transfer",
    "decode_waiting": "Waiting for a decode slot",
}


@dataclass(frozen=True, eq=False)
class Figure:
    metric: Metric
    part: str = ""  # of a histogram or a summary: "_sum", "_count" or "_bucket"
    where: Mapping[str, str] = field(default_factory=dict)  # patterns that labels must match
    highest: bool = False  # of a gauge: workers are compared, and not added

    def matches(self, labels: Mapping[str, str]) -> bool:
        return all(re.fullmatch(want, labels.get(name, "")) for name, want in self.where.items())


def _mean(name: str, metric: Metric, **where: str) -> dict[str, Figure]:
    return {f"{name}{part}": Figure(metric, part, where) for part in ("_sum", "_count")}


def _stage(stage: str) -> dict[str, Figure]:
    if stage == "queue":
        return _mean(stage, traffic.QUEUE_TIME, role="prefill|unified")
    return _mean(stage, traffic.STAGE, stage=stage)


# Counters whose rate and busiest minute are shown.
FLOWS = {
    "requests": Figure(traffic.FINISHED),
    "computed": Figure(traffic.PREFILL_TOKENS, where={"source": "computed"}),
    "cached": Figure(traffic.PREFILL_TOKENS, where={"source": "cached"}),
    "generated": Figure(traffic.GENERATED_TOKENS),
    "kv_bytes": Figure(kv.TRANSFER_BYTES),
}
SUMS = {
    **FLOWS,
    "worker_errors": Figure(traffic.RESPONSES, where={"code": "5.."}),
    "aborted": Figure(traffic.ABORTED),
    "retracted": Figure(traffic.RETRACTED),
    "prefill_failures": Figure(kv.TRANSFER_FAILURES, where={"role": "prefill"}),
    "decode_failures": Figure(kv.TRANSFER_FAILURES, where={"role": "decode"}),
    "restarts": Figure(health.RESTARTS),
    "duration_sum": Figure(traffic.DURATION, "_sum"),
    **_mean("prompt", traffic.PROMPT_LENGTH),
    **_mean("output", traffic.OUTPUT_LENGTH),
    **{name: figure for stage in STAGES for name, figure in _stage(stage).items()},
}
SPREADS = {
    "ttft": Figure(traffic.TTFT, "_bucket"),
    "tpot": Figure(traffic.TPOT, "_bucket"),
    "itl": Figure(traffic.ITL, "_bucket"),  # only of the workers that have no TPOT
    "kv_duration": Figure(kv.TRANSFER_DURATION, "_bucket"),
    "kv_speed": Figure(kv.TRANSFER_SPEED, "_bucket"),
}


def _waiting(role: str, queue: str) -> Figure:
    return Figure(queues.QUEUED, where={"role": role, "queue": queue})


LEVELS = {
    "running": Figure(queues.RUNNING, where={"role": "decode|unified"}),
    "waiting_prefill": _waiting("prefill", "waiting|grammar"),
    "waiting_transfer": _waiting("prefill", "inflight"),
    "waiting_decode": _waiting("decode", "prealloc|waiting|grammar|retracted"),
    "waiting_unified": _waiting("unified", "waiting|grammar"),
    **{
        f"kv_{role}": Figure(kv.USAGE, where={"role": role}, highest=True)
        for role in ("prefill", "decode", "unified")
    },
}
# Of one model. Each `ceiling.ROLE.CEILING` among the sums is the time for which that one held.
CAPACITIES = ("capacity", "capacity_low", "capacity_high", "objective_rate")
GPU_SECONDS = "gpu_seconds"
GPU_LEVELS = {
    "gpu_busy": gpu.UTILIZATION,
    "gpu_watts": gpu.POWER,
    "gpu_celsius": gpu.TEMPERATURE,
    "gpu_bytes": gpu.MEMORY_USED,
}
