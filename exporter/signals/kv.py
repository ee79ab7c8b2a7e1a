"""The KV cache: its pools, its host tier, and its transfer from prefill to decode."""

from dataclasses import replace

from exporter.signals import bounds
from exporter.signals.declare import (
    ONLY_PREFILL,
    SPLIT,
    TRAFFIC,
    Kind,
    Merge,
    Metric,
    Ranks,
    Read,
    Release,
    Signal,
    Take,
)
from exporter.signals.traffic import ESTIMATED

MIB, GIB = 2**20, 2**30
POOLS = ("swa", "mamba")  # that a hybrid model has beside the main one

USAGE = Metric(
    "sglx_kv_cache_usage_ratio",
    Kind.GAUGE,
    "Share of the KV pool that requests hold, in the fullest DP group and the fullest pool of a "
    "hybrid model. Cached prefixes count as free.",
    TRAFFIC,
)
USED = Metric(
    "sglx_kv_cache_used_tokens", Kind.GAUGE, "Tokens of the KV pool that requests hold.", TRAFFIC
)
CAPACITY = Metric(
    "sglx_kv_cache_capacity_tokens", Kind.GAUGE, "Tokens that fit in the KV pool.", TRAFFIC
)
POOL_USAGE = Metric(
    "sglx_kv_pool_usage_ratio",
    Kind.GAUGE,
    "Share held of a hybrid model's sliding-window or mamba pool, in the fullest DP group.",
    TRAFFIC,
    ("pool",),
    note="Before 0.5.12 an empty pool cannot be told from a missing one, and is absent.",
)
POOL_CAPACITY = Metric(
    "sglx_kv_pool_capacity_slots",
    Kind.GAUGE,
    "Size of a hybrid model's pool: tokens for sliding-window, states for mamba.",
    TRAFFIC,
    ("pool",),
)
EVICTED = Metric(
    "sglx_kv_cache_evicted_tokens_total",
    Kind.COUNTER,
    "Cached tokens evicted from the GPU pool.",
    TRAFFIC,
)
HOST_USED = Metric(
    "sglx_hicache_host_used_tokens",
    Kind.GAUGE,
    "Tokens held in the host cache. Nearly full is normal for a cache.",
    TRAFFIC,
)
HOST_CAPACITY = Metric(
    "sglx_hicache_host_capacity_tokens", Kind.GAUGE, "Tokens that fit in the host cache.", TRAFFIC
)
HOST_TOKENS = Metric(
    "sglx_hicache_moved_tokens_total",
    Kind.COUNTER,
    "Tokens moved between cache tiers.",
    TRAFFIC,
    ("path",),
)
HOST_BYTES = Metric(
    "sglx_hicache_moved_bytes_total",
    Kind.COUNTER,
    "Bytes moved between GPU and host cache, all ranks added.",
    TRAFFIC,
    ("path",),
)
TRANSFER_BYTES = Metric(
    "sglx_kv_transfer_bytes_total",
    Kind.COUNTER,
    "KV bytes that crossed the link to decode workers.",
    TRAFFIC,
    note="SGLang computes it from page counts when a transfer succeeds. Cached prefixes are sent "
    "too. For MLA models see [Deployments](deployments.md#kv-bytes-of-mla-models).",
)
TRANSFER_DURATION = Metric(
    "sglx_kv_transfer_duration_seconds",
    Kind.HISTOGRAM,
    "Duration of each request's KV transfer, on the leading rank." + ESTIMATED,
    TRAFFIC,
    bounds=bounds.TRANSFER_SECONDS,
    note="Mooncake times from the end of prefill, when earlier chunks have already gone. NIXL "
    "times from the first chunk, so later chunks' compute is in it.",
)
TRANSFER_SPEED = Metric(
    "sglx_kv_transfer_speed_bytes_per_second",
    Kind.HISTOGRAM,
    "SGLang's speed figure for each request, for one rank. It can exceed the link's." + ESTIMATED,
    TRAFFIC,
    bounds=tuple(bound * GIB for bound in bounds.TRANSFER_GIB_PER_SECOND),
    note="With chunked prefill it reads high on Mooncake and low on NIXL. For the load on the "
    "link, take the rate of `sglx_kv_transfer_bytes_total`.",
)
TRANSFER_FAILURES = Metric(
    "sglx_kv_transfer_failures_total",
    Kind.COUNTER,
    "Requests that failed in the handshake or the transfer. Both roles may count the same one.",
    TRAFFIC,
    ("stage",),
)


def _feature(family: str, since: Release) -> Read:
    return Read(family, since=since, optional=True)


def _pool(pool: str, usage: str, since: Release) -> tuple[Signal, ...]:
    used, evictable, free = (
        _feature(f"{pool}_{part}_tokens", Release.V0_5_12)
        for part in ("used", "evictable", "available")
    )
    size = replace(used, plus=replace(evictable, plus=free))
    share = _feature(usage, since)
    exists = replace(share, plus=size)
    return (
        Signal(POOL_USAGE, (pool,), (share,), merge=Merge.MAX, only_if=exists),
        Signal(POOL_CAPACITY, (pool,), (size,), only_if=size),
    )


def _moved(metric: Metric, path: str, family: str, since: Release) -> Signal:
    # Side pools hold the same tokens again, but bytes of their own.
    if metric is HOST_BYTES:
        read = Read(family, Ranks.ALL, since=since, optional=True)
    else:
        read = Read(family, where={"pool": "kv|"}, since=since, optional=True)
    return Signal(metric, (path,), (read,))


def _transfer(metric: Metric, family: str, ranks: Ranks, scale: float, take: Take) -> Signal:
    # Before 0.5.10 these names are gauges that always read 0; only histograms are taken.
    read = Read(family, ranks, scale=scale, since=Release.V0_5_10, take=take)
    return Signal(metric, (), (read,), ONLY_PREFILL)


def _failures(stage: str) -> Signal:
    read = Read(f"num_{stage}_failed_reqs_total", since=Release.V0_5_5)
    return Signal(TRANSFER_FAILURES, (stage,), (read,), SPLIT)


def _fresh(path: str, gauge: str, since: Release = Release.V0_4_10) -> tuple[Read, Read]:
    return Read(f"loads.{path}", since=Release.V0_5_8), Read(gauge, since=since)


_host_size = _feature("hicache_host_total_tokens", Release.V0_5_10)

SIGNALS = (
    Signal(USAGE, (), _fresh("token_usage", "token_usage"), merge=Merge.MAX),
    Signal(USED, (), _fresh("num_used_tokens", "num_used_tokens")),
    Signal(CAPACITY, (), _fresh("max_total_num_tokens", "max_total_num_tokens", Release.V0_5_6)),
    *_pool("swa", "swa_token_usage", Release.V0_5_2),
    *_pool("mamba", "mamba_usage", Release.V0_5_5),
    Signal(EVICTED, (), (Read("evicted_tokens_total", since=Release.V0_5_6),)),
    Signal(
        HOST_USED, (), (_feature("hicache_host_used_tokens", Release.V0_5_10),), only_if=_host_size
    ),
    Signal(HOST_CAPACITY, (), (_host_size,), only_if=_host_size),
    _moved(HOST_TOKENS, "host_to_gpu", "load_back_tokens_total", Release.V0_5_6),
    _moved(HOST_TOKENS, "gpu_to_host", "hicache_backup_tokens_total", Release.V0_5_18),
    _moved(HOST_TOKENS, "storage_to_host", "prefetched_tokens_total", Release.V0_5_2),
    _moved(HOST_TOKENS, "host_to_storage", "backuped_tokens_total", Release.V0_5_2),
    _moved(HOST_BYTES, "host_to_gpu", "load_back_bytes_total", Release.V0_5_18),
    _moved(HOST_BYTES, "gpu_to_host", "hicache_backup_bytes_total", Release.V0_5_18),
    _transfer(TRANSFER_BYTES, "kv_transfer_total_mb", Ranks.ALL, MIB, Take.SUM),
    _transfer(TRANSFER_DURATION, "kv_transfer_latency_ms", Ranks.LEADERS, 1e-3, Take.WHOLE),
    _transfer(TRANSFER_SPEED, "kv_transfer_speed_gb_s", Ranks.LEADERS, GIB, Take.WHOLE),
    _failures("bootstrap"),
    _failures("transfer"),
)
