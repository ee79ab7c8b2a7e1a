"""One screen, for reading across a room. Its 26 grid rows fit 1080p with Grafana's controls."""

from grafanalib.core import Dashboard

from dashboards import availability, fleet, limit
from dashboards import colours as c
from dashboards.board import PICKED, Row, board, row
from dashboards.boards import common
from dashboards.boards.common import percentiles, tpot_percentiles
from dashboards.panels import Panel, Queries, graph, stat, tiles
from dashboards.queries import WORKER, first, highest, labelled, total
from dashboards.thresholds import Thresholds
from exporter import palette
from exporter.model import Role, State
from exporter.signals import gpu, health, kv, queues, traffic
from exporter.signals.declare import Metric

s = PICKED.over("1m")
NO_DATA = "No data"
# Beyond these counts a tile each is too small to read, and the healthy ones share tiles.
MOST_WORKERS, MOST_GPUS = 8, 16


def build(t: Thresholds) -> Dashboard:
    return board(
        "wall",
        "Wall",
        "Whether the deployment is well, how fast it is, and what limits it.",
        row(5, _available(), _limit(), _workers(), _exporters()),
        *_speed(t),
        _pressure(t),
        _gpus(t),
        since="15m",
        refresh="5s",
    )


def _available() -> Panel:
    colours = palette.LEVELS
    return tiles(
        "Can clients be served?",
        "Available: a router answers, is ready, and has a worker of each role that can serve. "
        "Degraded: it can serve, but some workers or routers cannot. Without a router, unified "
        "workers speak for themselves. `sglang-exporter status` gives the whole reason.",
        {"{{deployment}} {{reason}}": availability.with_reason(s, availability.level(s))},
        unit="none",
        words={n: (level.capitalize(), colours[level]) for level, n in availability.CODES.items()},
        empty="Not known",
        span=6,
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
        span=4,
    )


def _workers() -> Panel:
    states = f"({fleet.states(s)})"
    leaders = f"({states} and on ({WORKER}) {s.now(health.UP)})"  # a follower is not counted
    crowd = f"on () count({states}) > {MOST_WORKERS}"
    well = {state: fleet.STATE_CODES[state] for state in (State.SERVING, State.IDLE)}
    shared = " or ".join(
        labelled(
            f'count_values by (role) ("workers", count by (role) ({leaders} == {code})) * {code}',
            "state",
            state,
        )
        for state, code in well.items()
    )
    alone = f"{states} unless on ({WORKER}) ({fleet.in_state(s, *well)} and {crowd})"
    counted = f'label_replace(({shared}) and {crowd}, "name", "($1)", "workers", "(.*)")'
    named = f'label_join({fleet.with_port(alone)}, "name", ":", "host", "port")'
    return tiles(
        "Workers",
        "Hung: the scheduler loop is silent, or a start makes no progress. Stalled: work waits and "
        "no token moves. Down: the port is closed, or a process ended. Unreadable: it answers, "
        "but not with metrics. Silent: the loop has stopped, and it is too early to say hung. "
        "No data: its exporter is gone. `sglang-exporter status` gives the evidence. "
        f"Beyond {MOST_WORKERS} workers, serving and idle ones are counted by role.",
        {"{{role}} {{name}}": f"{counted} or {named}"},
        unit="none",
        words=c.STATES,
        empty="No worker is being watched",
        span=11,
    )


def _exporters() -> Panel:
    return tiles(
        "Exporters",
        "Gone: Prometheus cannot scrape an exporter, so its workers and GPUs are missing from "
        "every figure. Overlap: two exporters watch one worker, so its traffic counts twice. "
        "Mismatch: SGLang's two counts of a worker's tokens disagree, so figures may be wrong.",
        {
            "": first(
                f"group({fleet.lost_exporters(s.only())}) * -1",
                f"group({fleet.watched_twice(s)}) * -2",
                f"group({s.now(health.MISMATCH)} == 1) * -3",
                f"count({s.only().now(health.BUILD)})",
            )
        },
        unit="suffix: up",
        colour=c.GOOD,
        words={-1: ("Gone", c.BAD), -2: ("Overlap", c.WARN), -3: ("Mismatch", c.WARN)},
        empty=NO_DATA,
        span=3,
    )


def _whichever(queries: Queries) -> Queries:
    """Alternatives as one query, so that on a healthy wall no query is without an answer."""
    return {"{{name}}": " or ".join(labelled(expr, "name", name) for name, expr in queries.items())}


def _bounded(name: str, expr: str, metric: Metric) -> Queries:
    """Adds "at least" or "at most" to the name of a total while a worker's part is only a bound."""
    words = {"lower": ", at least", "upper": ", at most"}
    doubts = (
        labelled(f"group({s.now(health.INEXACT, signal=metric.name, bound=bound)})", "doubt", word)
        for bound, word in words.items()
    )
    return {
        name + "{{doubt}}": f"({expr}) * on () group_left (doubt) ({first(*doubts, 'vector(1)')})"
    }


def _whole(queries: Queries) -> Queries:
    return {name: f"round({expr})" for name, expr in queries.items()}


def _speed(t: Thresholds) -> tuple[Row, Row]:
    """Each figure of the last minute stands above its own trend."""
    prefill = {
        source: s.per_second(traffic.PREFILL_TOKENS, source=source)
        for source in ("computed", "cached")
    }
    decode = {"generated": s.per_second(traffic.GENERATED_TOKENS)}
    sent = {"sent": s.per_second(kv.TRANSFER_BYTES)}
    running = total(s.now(queues.RUNNING, role="!prefill"))
    ttft, tpot = percentiles(s, traffic.TTFT, 50, 99), _whichever(tpot_percentiles(s, 50, 99))
    sources = {"computed": c.PREFILL, "cached": c.PALE_PREFILL}
    slow_ttft, slow_tpot = [(t.ttft_seconds, c.WARN)], [(t.tpot_seconds, c.WARN)]
    tails = {".*p50": c.MUTED}
    figures = row(
        5,
        stat(
            "Prefill tokens/s",
            "Prompt tokens computed, and served from the prefix cache, over the last minute. A "
            "fall while requests wait means that prefill is stuck or slowed.",
            _whole(prefill),
            unit="short",
            named=sources,
            empty=NO_DATA,
        ),
        stat(
            "KV transfer",
            "KV bytes sent per second of wall time, and the median speed of one request on one "
            "rank by SGLang's own clock, which can exceed the link's. A low speed adds to TTFT.",
            {
                **_bounded("sent", sent["sent"], kv.TRANSFER_BYTES),
                "speed p50": s.quantile(0.5, kv.TRANSFER_SPEED),
            },
            unit="Bps",
            colour=c.TRANSFER,
            empty=NO_DATA,
        ),
        stat(
            "Decode tokens/s",
            "Output tokens over the last minute, and the requests that produce them now. A fall "
            "with as many requests running means slower steps.",
            {**_whole(decode), **_bounded("running", running, queues.RUNNING)},
            unit="short",
            named={"generated": c.DECODE, "running.*": c.PALE_DECODE},
            empty=NO_DATA,
        ),
        stat(
            "Time to first token",
            "From arrival at the worker, over the last minute. Orange is above the objective: "
            "see what limits the deployment.",
            ttft,
            unit="s",
            named=tails,
            steps=slow_ttft,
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
            "Sent",
            trend,
            sent,
            unit="Bps",
            colour=c.TRANSFER,
            stack=True,
            legend=False,
            empty="Not disaggregated, or not read",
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
        *(
            graph(
                f"{name}, p50 and p99",
                trend,
                queries,
                unit="s",
                named=c.PERCENTILES,
                steps=steps,
                legend=False,
                empty="No samples",
            )
            for name, queries, steps in (
                ("TTFT", ttft, slow_ttft),
                ("TPOT or ITL", tpot, slow_tpot),
            )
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
            _whichever(
                {
                    "for prefill": waiting("prefill", "~waiting|grammar"),
                    "for transfer": waiting("prefill", "inflight"),
                    "for decode": waiting("decode", "!transfer"),
                    "for a batch": waiting("unified", "~waiting|grammar"),
                }
            ),
            unit="short",
            named={".*prefill": c.PREFILL, ".*transfer": c.TRANSFER, ".*decode": c.DECODE},
            colour=c.UNIFIED,
            empty=NO_DATA,
            span=5,
        ),
        stat(
            "KV cache in use, fullest worker",
            "The share of the pool that requests hold; cached prefixes count as free. When it is "
            "nearly full, new requests wait and running ones are retracted.",
            _whichever({role.value: highest(s.now(kv.USAGE, role=role)) for role in Role}),
            unit="percentunit",
            decimals=0,
            named=c.ROLES,
            steps=[(t.kv_usage_ratio, c.WARN)],
            empty=NO_DATA,
            span=5,
        ),
        stat(
            "Errors in 5 minutes",
            "Seconds in which nobody could be served, when a dead router counts no errors. Then "
            "5xx answers at the router or the workers, failed KV transfers, and requests that "
            "were aborted or sent back to wait for KV room. An error inside a stream is still a "
            "200, and a client that gives up shows as an abort.",
            _whichever(
                _whole(
                    {
                        "s unavailable": highest(availability.seconds_unavailable(recent)),
                        "5xx": fleet.server_errors(recent),
                        "KV failed": fleet.transfer_failures(recent),
                        "aborted": recent.increase(traffic.ABORTED),
                        "retracted": recent.increase(traffic.RETRACTED),
                    }
                )
            ),
            unit="short",
            colour=c.MUTED,
            steps=[(1, c.WARN)],
            empty=NO_DATA,
            span=5,
        ),
    )


def _busy() -> Queries:
    lost, unmeasured = f"{s.now(gpu.UP)} - 1 < 0", f"{s.now(gpu.UP)} * -2"
    busy = fleet.per_gpu(s, first(lost, s.now(gpu.UTILIZATION), unmeasured, on=fleet.CARD))
    shared = f"{busy} >= 0 and on () count({busy}) > {MOST_GPUS}"
    # The host's name takes most of a tile, so it is shown only where there are several.
    hosts = total(s.now(gpu.UP), "host", "group")
    named = f'label_replace({hosts}, "place", "$1 ", "host", "(.*)")'
    place = first(f"{named} and on () count({hosts}) > 1", hosts, on="host")
    alone = f"({busy} unless ({shared})) * on (host) group_left (place) ({place})"
    means = f'label_join({total(shared, "role, host", "avg")}, "name", "", "host")'
    return {"{{role}} {{name}}": f'{means} or label_join({alone}, "name", "#", "place", "gpu")'}


def _gpus(t: Thresholds) -> Row:
    def each(expr: str) -> str:
        return fleet.per_gpu(s, expr)

    throttled = f"{s.now(gpu.THROTTLED, reason=fleet.HARMFUL_THROTTLES)} == 1"
    hot = fleet.hot_gpus(s, t.gpu_margin_celsius, t.gpu_temperature_celsius)
    findings = {
        ("No driver", c.BAD): f"{s.now(gpu.NVML_PROBLEM, reason='!no_library')} == 1",
        ("GPU lost", c.BAD): each(f"{s.now(gpu.UP)} == 0"),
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
            "deadlocked GPU reads 100% too, but draws little power. Lost: it no longer answers. "
            f"Beyond {MOST_GPUS} GPUs, a tile is the mean of a role on a host.",
            _busy(),
            unit="percentunit",
            decimals=0,
            colour=c.UNKNOWN,
            named=c.ROLES,
            words={-1: ("Lost", c.BAD), -2: ("n/a", c.UNKNOWN)},
            empty=common.NO_GPU,
            span=15,
        ),
        stat(
            "GPU power, of the limit",
            "Power drawn over power allowed, by role. Busy GPUs on little power are waiting, as "
            "in a deadlock, not computing.",
            {
                "{{role}}": total(
                    each(f"{s.now(gpu.POWER)} / {s.now(gpu.POWER_LIMIT)}"), "role", "avg"
                )
            },
            unit="percentunit",
            decimals=0,
            named=c.ROLES,
            empty=NO_DATA,
            span=5,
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
