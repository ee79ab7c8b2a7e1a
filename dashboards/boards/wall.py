"""One screen, for reading across a room. Its 25 grid rows fit 1080p with Grafana's controls."""

from grafanalib.core import Dashboard

from dashboards import colours as c
from dashboards import fleet, limit
from dashboards.board import PICKED, Row, board, row
from dashboards.boards import common
from dashboards.boards.common import percentiles, tpot_percentiles
from dashboards.panels import Panel, bars, graph, stat, tiles
from dashboards.queries import WORKER, first, highest, total
from dashboards.thresholds import Thresholds
from exporter.signals import gpu, health, kv, queues, traffic

s = PICKED.over("1m")
NO_DATA = "No data"
BIG = 56


def build(t: Thresholds) -> Dashboard:
    return board(
        "wall",
        "Wall",
        "Whether the deployment is well, how fast it is, and what limits it.",
        row(5, _limit(), _workers(), _exporters()),
        *_speed(t),
        _pressure(t),
        _gpus(t),
        since="15m",
        refresh="5s",
    )


def _limit() -> Panel:
    queries = {"": limit.verdict(s)}
    return tiles(
        "Limited by",
        common.LIMIT_ABOUT,
        queries,
        unit="none",
        words=common.LIMITS,
        empty=NO_DATA,
        span=5,
    )


def _workers() -> Panel:
    states = first(fleet.with_role(s, fleet.state_code(s)), fleet.lost_workers(s), on=WORKER)
    return tiles(
        "Workers",
        "Hung: the scheduler loop is silent, or a start makes no progress. Stalled: work waits and "
        "no token moves. Down: the port is closed. Unreadable: it answers, but not with metrics. "
        "No data: its exporter is gone. `sglang-exporter status` gives the evidence.",
        {common.EACH_WORKER: fleet.with_port(states)},
        unit="none",
        words=c.STATES,
        empty="No worker is being watched",
        span=16,
    )


def _exporters() -> Panel:
    return tiles(
        "Exporters",
        "Gone: Prometheus cannot scrape an exporter, so its workers and GPUs are missing from "
        "every figure. Overlap: two exporters watch one worker, so its traffic counts twice.",
        {
            "": first(
                f"group({fleet.lost_exporters(s.only())}) * -1",
                f"group({fleet.watched_twice(s)}) * -2",
                f"count({s.only().now(health.BUILD)})",
            )
        },
        unit="suffix: up",
        colour=c.GOOD,
        words={-1: ("Gone", c.BAD), -2: ("Overlap", c.WARN)},
        empty=NO_DATA,
        span=3,
    )


def _speed(t: Thresholds) -> tuple[Row, Row]:
    """Each figure of the last minute stands above its own trend."""
    prefill = {
        source: s.per_second(traffic.PREFILL_TOKENS, source=source)
        for source in ("computed", "cached")
    }
    decode = {"generated": s.per_second(traffic.GENERATED_TOKENS)}
    sent = {"sent": s.per_second(kv.TRANSFER_BYTES)}
    ttft, tpot = percentiles(s, traffic.TTFT, 50, 99), tpot_percentiles(s, 50, 99)
    sources = {"computed": c.PREFILL, "cached": c.PALE_PREFILL}
    slow_ttft, slow_tpot = [(t.ttft_seconds, c.WARN)], [(t.tpot_seconds, c.WARN)]
    tails = {".*p50": c.MUTED}
    figures = row(
        4,
        stat(
            "Prefill tokens/s",
            "Prompt tokens computed, and served from the prefix cache, over the last minute. A "
            "fall while requests wait means that prefill is stuck or slowed.",
            prefill,
            unit="short",
            named=sources,
            size=BIG,
            empty=NO_DATA,
        ),
        stat(
            "Decode tokens/s",
            "Output tokens over the last minute, and the requests that produce them now. A fall "
            "with as many requests running means slower steps.",
            {**decode, "requests running": total(s.now(queues.RUNNING, role="!prefill"))},
            unit="short",
            named={"generated": c.DECODE, "requests running": c.PALE_DECODE},
            size=BIG,
            empty=NO_DATA,
        ),
        stat(
            "KV transfer",
            "KV bytes sent per second of wall time, and the median speed of one request on one "
            "rank by SGLang's own clock, which can exceed the link's. A low speed adds to TTFT.",
            {**sent, "speed p50": s.quantile(0.5, kv.TRANSFER_SPEED)},
            unit="Bps",
            decimals=0,
            colour=c.TRANSFER,
            size=BIG,
            empty="No transfers",
        ),
        stat(
            "Time to first token",
            "From arrival at the worker, over the last minute. Orange is above the objective: "
            "see what limits the deployment.",
            ttft,
            unit="s",
            named=tails,
            steps=slow_ttft,
            size=BIG,
            empty="No samples",
        ),
        stat(
            "Time per output token",
            "Each request's mean, over the last minute. Orange is above the objective: batches "
            f"are too large, or GPUs are slowed. {common.STAND_IN}",
            tpot,
            unit="s",
            named=tails,
            steps=slow_tpot,
            size=BIG,
            empty="No samples",
        ),
    )
    trend = "The trend of the figure above. A gap means no samples, or no worker being read."
    trends = row(
        5,
        graph(
            "Computed and cached",
            trend,
            prefill,
            unit="short",
            named=sources,
            stack=True,
            legend=False,
            empty=NO_DATA,
        ),
        graph(
            "Generated",
            trend,
            decode,
            unit="short",
            colour=c.DECODE,
            stack=True,
            legend=False,
            empty=NO_DATA,
        ),
        graph(
            "Sent",
            trend,
            sent,
            unit="Bps",
            colour=c.TRANSFER,
            stack=True,
            legend=False,
            empty="Not disaggregated, or not read",
        ),
        *(
            graph(
                f"{name} p50 and p99",
                trend,
                queries,
                unit="s",
                named=c.PERCENTILES,
                steps=steps,
                legend=False,
                empty="No samples",
            )
            for name, queries, steps in (("TTFT", ttft, slow_ttft), ("TPOT", tpot, slow_tpot))
        ),
    )
    return figures, trends


def _pressure(t: Thresholds) -> Row:
    def waiting(role: str, queue: str) -> str:
        return total(s.now(queues.QUEUED, role=role, queue=queue))

    recent = s.over("5m")
    return row(
        5,
        stat(
            "Requests waiting",
            "For prefill: in its waiting queue. For transfer: computed, KV not yet sent. For "
            "decode: without KV room or a running slot. A number that stays high marks a jam.",
            {
                "for prefill": waiting("prefill", "~waiting|grammar"),
                "for transfer": waiting("prefill", "inflight"),
                "for decode": waiting("decode", "!transfer"),
                "for a batch": waiting("unified", "~waiting|grammar"),
            },
            unit="short",
            named={".*prefill": c.PREFILL, ".*transfer": c.TRANSFER, ".*decode": c.DECODE},
            colour=c.UNIFIED,
            size=BIG,
            empty=NO_DATA,
            span=5,
        ),
        stat(
            "KV cache in use, fullest worker",
            "The share of the pool that requests hold; cached prefixes count as free. When it is "
            "nearly full, new requests wait and running ones are retracted.",
            {"{{role}}": highest(s.now(kv.USAGE), "role")},
            unit="percentunit",
            decimals=0,
            named=c.ROLES,
            steps=[(t.kv_usage_ratio, c.WARN)],
            size=BIG,
            empty=NO_DATA,
            span=5,
        ),
        stat(
            "Errors in 5 minutes",
            "5xx answers at the router or the workers, failed KV transfers, and requests that "
            "were aborted or sent back to wait for KV room. An error inside a stream is still a "
            "200, and a client that gives up shows as an abort.",
            {
                "5xx": f"round({fleet.server_errors(recent, function='increase')})",
                "transfers": f"round({fleet.transfer_failures(recent)})",
                "aborted": f"round({recent.increase(traffic.ABORTED)})",
                "retracted": f"round({recent.increase(traffic.RETRACTED)})",
            },
            unit="short",
            colour=c.MUTED,
            steps=[(1, c.WARN)],
            size=BIG,
            empty=NO_DATA,
            span=5,
        ),
    )


def _gpus(t: Thresholds) -> Row:
    def each(expr: str) -> str:
        return fleet.per_gpu(s, expr)

    lost, idle = f"{s.now(gpu.UP)} == 0", f"{s.now(gpu.UP)} * -2"
    busy = first(f"({lost}) - 1", s.now(gpu.UTILIZATION), idle, on=fleet.CARD)
    throttled = f"{s.now(gpu.THROTTLED, reason=fleet.HARMFUL_THROTTLES)} == 1"
    hot = f"{s.now(gpu.TEMPERATURE)} >= {t.gpu_temperature_celsius}"
    findings = {
        ("No driver", c.BAD): f"{s.now(gpu.NVML_PROBLEM, reason='!no_library')} == 1",
        ("GPU lost", c.BAD): each(lost),
        ("ECC error", c.BAD): each(fleet.memory_faults(s.over("15m"))),
        ("Xid error", c.BAD): each(fleet.recent_xids(s, 900, f"!{fleet.APPLICATION_XIDS}")),
        ("Xid error", c.WARN): each(fleet.recent_xids(s, 900, f"~{fleet.APPLICATION_XIDS}")),
        ("Throttled", c.WARN): each(throttled),
        ("Hot", c.WARN): each(hot),
        ("No data", c.UNKNOWN): fleet.lost_exporters(s),
        ("Healthy", c.GOOD): each(s.now(gpu.UP)),
    }
    return row(
        6,
        tiles(
            "GPUs busy",
            "The share of time in which a kernel ran, in the colour of the GPU's role. A "
            "deadlocked GPU reads 100% too, but draws little power. Lost: it no longer answers.",
            {"{{role}} {{host}} #{{gpu}}": each(busy)},
            unit="percentunit",
            decimals=0,
            colour=c.UNKNOWN,
            named=c.ROLES,
            words={-1: ("Lost", c.BAD), -2: ("n/a", c.UNKNOWN)},
            empty=common.NO_GPU,
            span=14,
        ),
        bars(
            "GPU power, of the limit",
            "Power drawn over power allowed, by role. Busy GPUs on little power are waiting, as "
            "in a deadlock, not computing.",
            {
                "{{role}}": f"{total(each(s.now(gpu.POWER)), 'role')}"
                f" / {total(each(s.now(gpu.POWER_LIMIT)), 'role')}"
            },
            unit="percentunit",
            decimals=0,
            top=1,
            named=c.ROLES,
            empty=NO_DATA,
            span=6,
        ),
        tiles(
            "GPU health",
            "The worst finding on any GPU: an unreadable driver, a lost card, an uncorrected "
            "memory error or an Xid in the last 15 minutes, slowed clocks, or heat.",
            {"": first(*(f"group({seen}) * {n}" for n, seen in enumerate(findings.values())))},
            unit="none",
            words=dict(enumerate(findings)),
            empty=NO_DATA,
            span=4,
        ),
    )
