"""What a worker's page says about the worker itself: release, model, role and ranks."""

from collections.abc import Collection
from dataclasses import dataclass

from exporter.model import Role, Series
from exporter.signals.declare import Era
from exporter.signals.ranks import Layout, layout_of

# Any one of these families shows that the worker is at least that release.
MARKERS = {
    Era.V1_0_1: ("scheduler_iterations_total",),
    Era.V0_5_23: (
        "scheduler_idle_seconds_total",
        "prefill_effective_tokens_total",
        "weight_memory_usage_gb",
        "request_time_per_output_token_seconds",
    ),
    Era.V0_5_12: ("page_size", "num_prefill_bootstrap_queue_reqs", "kv_transfer_total_mb"),
    Era.V0_5_9: ("http_requests_total", "realtime_tokens_total", "max_total_num_tokens"),
    Era.V0_5_5: ("swa_token_usage", "queue_time_seconds", "per_stage_req_latency_seconds"),
}
ONLY_IN_0_4_10 = ("avg_request_queue_latency", "num_prefill_infight_queue_reqs")

_SPLIT_QUEUES = frozenset(
    f"num_{name}_queue_reqs"
    for name in ("prefill_prealloc", "prefill_inflight", "decode_prealloc", "decode_transfer")
)
_BATCH_GAUGES = _SPLIT_QUEUES | {
    "num_running_reqs",
    "num_queue_reqs",
    "num_grammar_queue_reqs",
    "token_usage",
    "num_used_tokens",
    "swa_token_usage",
    "mamba_usage",
}


@dataclass(frozen=True)
class Survey:
    era: Era
    model: str | None
    role: Role | None
    layout: Layout
    families: frozenset[str]

    def dead(self, role: Role) -> frozenset[str]:
        """Gauges that this worker exposes but never fills in."""
        if self.families.intersection(ONLY_IN_0_4_10):
            return _SPLIT_QUEUES
        unticked = self.era is Era.V0_5_9 and "realtime_tokens_total" not in self.families
        return _BATCH_GAUGES if unticked and role is Role.PREFILL else frozenset()


def survey(page: Collection[Series]) -> Survey:
    page = [series for series in page if not series.name.startswith("loads.")]
    families = frozenset(series.name for series in page)
    eras = (era for era, markers in MARKERS.items() if families.intersection(markers))
    era = max(eras, default=Era.V0_4_10)
    models = {series.labels.get("model_name", "") for series in page} - {""}
    return Survey(era, min(models, default=None), _role(page, era), layout_of(page), families)


def _role(page: Collection[Series], era: Era) -> Role | None:
    claims = {series.labels.get("engine_type") for series in page}
    if "dynamic" in claims:
        return None
    # Before 0.5.9 every worker calls itself unified, but its stages give it away.
    stages = {series.labels.get("stage") for series in page}
    if "prefill" in claims or "prefill_bootstrap" in stages:
        return Role.PREFILL
    if "decode" in claims or "decode_bootstrap" in stages:
        return Role.DECODE
    return Role.UNIFIED if "unified" in claims and era >= Era.V0_5_9 else None
