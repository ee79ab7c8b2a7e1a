"""What a worker's page says about the worker itself: release, model, role and ranks."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from math import inf

from exporter.model import Role, Series, Setup
from exporter.signals.declare import Release, stated_release
from exporter.signals.ranks import RankLayout, group_of, layout_of

# Any one of these families shows that the worker is at least that release, and no more than that.
MARKERS = {
    Release.V1_0_1: ("scheduler_iterations_total",),
    Release.V0_5_22: ("request_time_per_output_token_seconds",),
    Release.V0_5_20: ("scheduler_idle_seconds_total", "scheduler_process_cpu_seconds_total"),
    Release.V0_5_18: ("prefill_effective_tokens_total",),
    Release.V0_5_17: ("weight_memory_usage_gb",),
    Release.V0_5_12: ("num_prefill_bootstrap_queue_reqs",),
    Release.V0_5_11: ("page_size",),
    Release.V0_5_10: ("kv_transfer_total_mb",),
    Release.V0_5_7: ("http_requests_total", "realtime_tokens_total"),
    Release.V0_5_6: ("max_total_num_tokens",),
    Release.V0_5_5: ("mamba_usage",),
    Release.V0_5_3: ("queue_time_seconds", "per_stage_req_latency_seconds"),
    Release.V0_5_2: ("swa_token_usage",),
}
ONLY_IN_0_4_10 = ("avg_request_queue_latency", "num_prefill_infight_queue_reqs")
ENCODER_FAMILIES = ("encoder_requests_received_total", "encoder_cache_size_mb")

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
class PageFacts:
    release: Release
    model: str | None
    role: Role | None
    layout: RankLayout
    families: frozenset[str]
    # The Rust front end has a port for each DP group. Each has the whole node's page, but only its
    # own group in /v1/loads.
    loads_partial: bool = False
    repeated: bool = False  # the node's first port already gives this page

    def dead(self, role: Role) -> frozenset[str]:
        """Gauges that this worker exposes but never fills in."""
        if self.families.intersection(ONLY_IN_0_4_10):
            return _SPLIT_QUEUES
        unticked = Release.V0_5_7 <= self.release <= Release.V0_5_9 and role is Role.PREFILL
        live = "realtime_tokens_total" in self.families
        return _BATCH_GAUGES if unticked and not live else frozenset()


def survey(page: Collection[Series], setup: Setup) -> PageFacts:
    """`page` includes the figures of /v1/loads, which lists the DP groups of every node."""
    listed = {group_of(series) for series in page if series.name.startswith("loads.")}
    page = [series for series in page if not series.name.startswith("loads.")]
    families = frozenset(series.name for series in page)
    eras = [release for release, markers in MARKERS.items() if families.intersection(markers)]
    if any("cache_source" in series.labels for series in page):
        eras.append(Release.V0_5_9)
    if any(series.labels.get("engine_type", "unified") != "unified" for series in page):
        eras.append(Release.V0_5_7)
    release = max([*eras, stated_release(setup.version) or Release.V0_4_10])
    layout = replace(layout_of(page), fronted="num_requests_total" in families)
    led = {leader.dp for leader in layout.leaders}
    groups = setup.groups or len(listed) or (inf if layout.grouped else 1)
    whole = not layout.follower and (setup.nodes == 1 or groups <= max(len(layout.leaders), 1))
    return PageFacts(
        release,
        _model(page),
        _role(page, release),
        replace(layout, whole=whole),
        families,
        loads_partial=bool(listed and led - listed),
        repeated=bool(listed and led) and min(led) not in listed,
    )


def _model(page: Collection[Series]) -> str | None:
    def named(label: str) -> set[str]:
        return {series.labels.get(label, "") for series in page} - {""}

    return min(named("model_name") or named("name"), default=None)


def _role(page: Collection[Series], release: Release) -> Role | None:
    claims = {series.labels.get("engine_type") for series in page}
    if "dynamic" in claims:
        return None
    # Before 0.5.7 every worker calls itself unified, but its stages give it away.
    stages = {series.labels.get("stage") for series in page}
    if "prefill" in claims or "prefill_bootstrap" in stages:
        return Role.PREFILL
    if "decode" in claims or "decode_bootstrap" in stages:
        return Role.DECODE
    return Role.UNIFIED if "unified" in claims and release >= Release.V0_5_7 else None
