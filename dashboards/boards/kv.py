"""A request's path from prefill to decode, and the KV cache along it."""

from grafanalib.core import Dashboard

from dashboards import colours, figures, limit
from dashboards.board import PICKED, Row, board, row
from dashboards.boards.common import (
    BY_WORKER,
    LIMIT_ABOUT,
    LIMITS,
    NO_REQUESTS,
    NO_TRANSFERS,
    NO_WORKER,
    each_worker,
    percentiles,
)
from dashboards.fleet import of_model, with_port, with_role
from dashboards.panels import Panel, graph, timeline
from dashboards.queries import highest, ratio, total
from exporter.config.thresholds import Thresholds
from exporter.signals import health, kv, palette, queues, traffic
from exporter.signals.figures import Shape, shaped

s = PICKED
NO_HICACHE = "HiCache is off, or no worker is being read"
QUEUES = {
    "bootstrap|prealloc": palette.PALE_DECODE,
    "inflight|transfer": palette.TRANSFER,
    "grammar": palette.MUTED,
    "retracted": palette.WARN,
}


def build(t: Thresholds) -> Dashboard:
    return board(
        "kv",
        "Prefill, decode and KV cache",
        "Where requests wait, how their KV travels, and how full its pools are.",
        row(
            4,
            timeline(
                "Limit over time",
                LIMIT_ABOUT,
                {"limited by": limit.verdict(s.over("1m"))},
                unit="none",
                words=LIMITS,
                empty="No worker's queues can be seen",
            ),
        ),
        "The way to the first token",
        _stages(),
        _queues(),
        "KV transfer",
        _transfer(),
        "KV pools",
        *_pools(t),
        "Host cache and RAM",
        _host(t),
    )


def _stages() -> Row:
    stages = (figure for name, figure in shaped(Shape.STAGE).items() if name != "request_process")
    path = {figure.title: figures.line(s, figure) for figure in stages}
    shades = (
        palette.PALE_DECODE,
        palette.PALE_PREFILL,
        palette.PREFILL,
        palette.TRANSFER,
        palette.DECODE,
    )
    return row(
        9,
        graph(
            "Time to first token, by stage",
            "Mean time in each stage, in the order of the request's path from the bottom up. The "
            "band that grows is the cause. The line is the measured mean; the gap below it is "
            "tokenizing, and waiting for a busy scheduler to pick the request up.",
            {**path, "mean TTFT": s.mean(traffic.TTFT)},
            unit="s",
            named={**dict(zip(path, shades, strict=True)), "mean TTFT": palette.BRIGHT},
            stack=True,
            line="mean TTFT",
            empty=NO_REQUESTS,
            span=2,
        ),
        graph(
            "Time in the waiting queue, p90",
            "Before a request's first batch. A long wait on a role means that role is short of "
            "capacity.",
            {"{{role}}": s.quantile(0.9, traffic.QUEUE_TIME, "role")},
            unit="s",
            named=colours.ROLES,
            empty=NO_REQUESTS,
        ),
    )


def _queues() -> Row:
    def of(title: str, about: str, role: str, colour: str) -> Panel:
        return graph(
            title,
            about,
            {"{{queue}}": total(s.now(queues.QUEUED, role=role), "queue")},
            unit="short",
            named={**QUEUES, "waiting": colour},
            stack=True,
            empty=f"No {role} worker is being read",
        )

    return row(
        8,
        of(
            "Prefill queues",
            "Bootstrap: waiting for decode to answer and reserve room, so a pile here is decode's. "
            "Waiting: for prefill itself. Inflight: computed, KV not yet sent.",
            "prefill",
            palette.PREFILL,
        ),
        of(
            "Decode queues",
            "Prealloc: waiting for KV room. Transfer: waiting for prefill to compute and send, so "
            "a pile here is prefill's or the link's. Waiting: for a running slot.",
            "decode",
            palette.DECODE,
        ),
        of(
            "Unified queues",
            "Waiting: for prefill time, a running slot or KV room. Grammar: for a grammar to "
            "compile. A queue that stays high is lack of capacity.",
            "unified",
            palette.UNIFIED,
        ),
    )


def _transfer() -> Row:
    return row(
        8,
        graph(
            "Bytes sent",
            "Per second of wall time, all ranks added: the load on the link. A flat top with a "
            "growing inflight queue is the link's limit.",
            each_worker(s.per_second(kv.TRANSFER_BYTES, BY_WORKER)),
            unit="Bps",
            named=colours.ROLES,
            stack=True,
            empty=NO_TRANSFERS,
        ),
        graph(
            "Speed of one transfer",
            "SGLang's figure for one rank; it can exceed the link's. Slow is low, so the tail is "
            "p1. A tail far below the median is one bad path, or very small transfers.",
            percentiles(s, kv.TRANSFER_SPEED, 50, 10, 1),
            unit="Bps",
            named={"p50": palette.UNKNOWN, "p10": palette.MUTED, "p1": palette.BRIGHT},
            empty=NO_TRANSFERS,
        ),
        graph(
            "Duration of one transfer",
            "It adds to TTFT. A rise with prompts of the same length means a congested link, or a "
            "scheduler that is slow to see the end.",
            percentiles(s, kv.TRANSFER_DURATION, 50, 90, 99),
            unit="s",
            named=colours.PERCENTILES,
            empty=NO_TRANSFERS,
        ),
        graph(
            "Failures",
            "Bootstrap: the two workers never met. Transfer: the KV did not arrive. Both roles "
            "may count the same request, so do not add them.",
            {"{{role}} {{stage}}": s.per_second(kv.TRANSFER_FAILURES, "role, stage")},
            unit="reqps",
            named={
                "prefill bootstrap": palette.PALE_PREFILL,
                "decode bootstrap": palette.PALE_DECODE,
            }
            | {"prefill transfer": palette.PREFILL, "decode transfer": palette.DECODE},
            empty="Not disaggregated, or no worker is being read",
        ),
    )


def _pools(t: Thresholds) -> tuple[Row, Row]:
    hits = s.per_second(traffic.CACHE_HITS, "tier")
    prompts = total(s.rate(traffic.PREFILL_TOKENS))
    slots = ratio(s.now(queues.RUNNING, role="!prefill"), s.now(queues.RUNNING_LIMIT))
    full = [(t.kv_usage_ratio, palette.WARN)]
    return row(
        8,
        graph(
            "KV pool in use",
            "Held by requests, in the fullest DP group; cached prefixes count as free. Above the "
            "dashed line, expect waiting and retractions.",
            each_worker(s.now(kv.USAGE)),
            unit="percentunit",
            top=1,
            named=colours.ROLES,
            steps=full,
            empty=NO_WORKER,
        ),
        graph(
            "Running slots in use",
            "Running requests over --max-running-requests. At 100% with room in the KV pool, that "
            "flag is the limit.",
            each_worker(slots),
            unit="percentunit",
            top=1,
            named=colours.ROLES,
            empty="Needs /v1/loads",
        ),
        graph(
            "Sliding-window and mamba pools in use",
            "A hybrid model stops admitting when any of its pools is full, however empty the "
            "main one is.",
            {"{{role}} {{pool}}": highest(s.now(kv.POOL_USAGE), "role, pool")},
            unit="percentunit",
            top=1,
            named=colours.ROLES,
            steps=full,
            empty="Not a hybrid model, or no worker is being read",
        ),
    ), row(
        8,
        graph(
            "Prompt tokens from cache, by tier",
            "Shares of all prompt tokens. Hits that move from device to host mean that the GPU "
            "pool no longer holds the working set.",
            {"{{tier}}": f"({hits}) / on () group_left () ({prompts} > 0)"},
            unit="percentunit",
            named={
                "device": palette.PREFILL,
                "host": palette.PALE_PREFILL,
                "storage|unknown": palette.MUTED,
            },
            stack=True,
            empty=NO_REQUESTS,
        ),
        graph(
            "Evicted tokens/s",
            "Cached prefixes dropped from the GPU pool. It matters when cache hits fall with it.",
            {"{{role}}": s.per_second(kv.EVICTED, "role")},
            unit="short",
            named=colours.ROLES,
            empty="No worker is being read, or SGLang before 0.5.6",
        ),
        graph(
            "Retractions",
            "Running requests sent back to wait because the pool was full. Each is a long pause "
            "in someone's answer.",
            each_worker(s.per_second(traffic.RETRACTED, BY_WORKER)),
            unit="reqps",
            named=colours.ROLES,
            empty=NO_WORKER,
        ),
    )


def _host(t: Thresholds) -> Row:
    memory = {key: s.now(metric) for key, metric in health.HOST_MEMORY.items()}
    cgroup = of_model(s, ratio(s.now(health.CGROUP_USED), s.now(health.CGROUP_LIMIT)))
    return row(
        8,
        graph(
            "Host cache in use",
            "Tokens held over tokens that fit. Full is normal for a cache; it is too small only "
            "if hits fall too.",
            each_worker(ratio(s.now(kv.HOST_USED), s.now(kv.HOST_CAPACITY))),
            unit="percentunit",
            top=1,
            named=colours.ROLES,
            empty=NO_HICACHE,
        ),
        graph(
            "Tokens/s between tiers",
            "Much written to the host and little read back means that the tier costs bandwidth "
            "and saves nothing.",
            {"{{path}}": s.per_second(kv.HOST_TOKENS, "path")},
            unit="short",
            named={"host_to_gpu": palette.BRIGHT, "gpu_to_host": palette.MUTED},
            empty=NO_HICACHE,
        ),
        graph(
            "Resident memory",
            "Real RAM of each worker's processes; shared pages count once for each. The host "
            "cache is sized per rank, so this can be many times what was asked for.",
            each_worker(with_role(s, s.now(health.RESIDENT))),
            unit="bytes",
            named=colours.ROLES,
            empty="The workers' processes are not visible",
        ),
        graph(
            "RAM in use",
            "Of each host, and of each worker's cgroup limit. Near 100% the kernel kills a worker.",
            {
                "host {{host}}": highest(
                    f"1 - {memory['memory_available']} / {memory['memory_total']}", "host"
                ),
                "{{role}} {{host}}:{{port}} cgroup": with_port(with_role(s, cgroup)),
            },
            unit="percentunit",
            top=1,
            named={"host .*": palette.MUTED, **colours.ROLES},
            steps=[(t.memory_usage_ratio, palette.WARN)],
            empty="No exporter is being read",
        ),
    )
