"""One screen, for reading across a room. Its 28 grid rows fill 1080p in kiosk mode.

From the top: can clients be served, how fast, why not faster and how much room is left, the GPUs.
"""

from dataclasses import replace

from grafanalib.core import Dashboard

from dashboards import availability, capacity, colours, figures, limit, outcomes
from dashboards.board import PICKED, Row, board, row
from dashboards.boards import common, machines
from dashboards.boards.common import LARGE, NO_DATA, SMALL, percentiles, whichever
from dashboards.panels import Panel, Queries, graph, stat, tiles
from dashboards.queries import MODEL, SLOW_SCRAPES, Scope, first, highest, labelled, total
from exporter.config.thresholds import Thresholds
from exporter.model import Role
from exporter.signals import causes, health, kv, palette, queues, traffic
from exporter.signals.capacity import Ceiling, first_full
from exporter.signals.declare import Metric
from exporter.signals.figures import Shape, lines_on
from exporter.signals.outcomes import LOSSES, MEANINGS, OUTCOMES, Outcome

s = replace(PICKED, window="1m", spare=SLOW_SCRAPES)
MOST_MODELS = 2
_SLOWEST = "Of several models, the two slowest are shown."


def build(t: Thresholds, s: Scope = s) -> Dashboard:
    return board(
        "wall",
        "Wall",
        "Whether clients can be served, how fast, what limits that, and how much room is left.",
        row(4, _available(s), machines.workers(s), _alerts(s)),
        *_speed(s, t),
        row(4, *_traffic(s), _errors(s)),
        row(4, _cause(s), _limit(s), *_pressure(s, t), *_room(s, t)),
        row(4, machines.busy(s), machines.gpu_health(s, t)),
        since="15m",
        refresh="5s",
        picked=s,
    )


def _available(s: Scope) -> Panel:
    return tiles(
        "Can clients be served?",
        "Available: a router answers, is ready, and has a worker of each role that can serve. "
        "Degraded: some workers or routers cannot serve, or a real share of requests is lost. "
        "Unavailable: nothing reaches any client. Without a router, unified "
        "workers speak for themselves. `sglang-exporter status` gives the whole reason.",
        {"{{deployment}} {{reason}}": availability.with_reason(s, availability.level(s))},
        unit="none",
        words={
            n: (level.capitalize(), level.row.colour) for level, n in availability.CODES.items()
        },
        empty="Not known",
        span=6,
        size=SMALL,
        explained="serving",
    )


def _cause(s: Scope) -> Panel:
    s = s.only("deployment", "model")
    usual = f"group({s.now(causes.USUAL)}) * 0 unless on () ({availability.unavailable(s)})"
    usual = labelled(usual, "cause", "none")
    return tiles(
        "Why is it slower?",
        "The first cause of the present slowdown, with its worker and its share of the change. "
        "`sglang-exporter why` gives the evidence, the other causes and what to try.",
        {"{{cause}} {{worker}}": first(f"topk(1, {s.now(causes.CAUSE_SHARE)})", usual)},
        unit="percentunit",
        decimals=0,
        colour=palette.WAIT,
        words={0: ("As usual", palette.QUIET)},
        retitled={
            "none.*": "Speed",
            **{f"{c}.*": c.row.title + " ${__field.labels.worker}" for c in causes.Cause},
        },
        empty="Not known",
        span=4,
        size=SMALL,
        explained="serving",
    )


def _alerts(s: Scope) -> Panel:
    firing = 'ALERTS{alertstate="firing", alertname=~"SGLang.*", deployment=~"$deployment|"'
    levels = (
        f'group by (alertname) ({firing}, severity="{severity}"}}) * {code}'
        for severity, code in (("critical", 2), ("warning", 1))
    )
    named = (
        f'label_replace(topk(4, {" or ".join(levels)}), "name", "$1", "alertname", "SGLang(.*)")'
    )
    faults = machines.exporter_faults(s)
    worst = first(*(f"group({seen}) * {-n}" for n, seen in enumerate(faults.values(), 1)))
    calm = labelled(f"group({s.only().now(health.BUILD)}) * 0", "name", "of ours")
    return tiles(
        "Alerts firing",
        "The four gravest. The runbook says what to do about each. This is also None if "
        "Prometheus has not been given the rules. Faults of the exporters show even then. Gone: "
        "one cannot be scraped, so its workers and GPUs are missing from every figure. Label "
        "clash: set honor_labels. Overlap: two watch one worker, so its traffic counts twice. "
        "Mismatch: SGLang's two counts of a worker's tokens disagree.",
        {"{{name}}": first(f"{named} or {labelled(worst, 'name', 'Exporter')}", calm)},
        unit="none",
        words={
            0: ("None", palette.QUIET),
            1: ("Warning", palette.WARN),
            2: ("Critical", palette.BAD),
            **{-n: words for n, words in enumerate(faults, 1)},
        },
        empty=NO_DATA,
        span=6,
        size=SMALL,
        explained="gpus",
    )


def _limit(s: Scope) -> Panel:
    return tiles(
        "Limited by",
        common.LIMIT_ABOUT,
        {"": limit.verdict(s)},
        unit="none",
        words=common.LIMITS,
        empty=NO_DATA,
        span=4,
        size=SMALL,
        explained="kv",
    )


def _bounded(s: Scope, name: str, expr: str, metric: Metric) -> Queries:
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


def _of_each_model(s: Scope, queries: Queries, most: int = 0) -> Queries:
    """Latencies of different models are never pooled. A name is shown only if there are several.
    `most` keeps only the slowest."""
    models = total(s.now(health.INFO, model="~.+"), "model", "group")
    named = f'label_replace({models}, "whose", "$1 ", "model", "(.*)")'
    names = first(f"{named} and on () count({models}) > 1", models, on="model")
    shown = {name: f"topk({most}, {expr})" if most else expr for name, expr in queries.items()}
    return {
        "{{whose}}" + name: f"({expr}) * on (model) group_left (whose) ({names})"
        for name, expr in shown.items()
    }


def _speed(s: Scope, t: Thresholds) -> tuple[Row, Row]:
    """The four main figures, each above its own trend."""
    # Histograms have many series, so they are read over one window that suits any scrape interval.
    spread = s.over(SLOW_SCRAPES)
    sources = {"computed": palette.PREFILL, "cached": palette.PALE_PREFILL}
    prefill = {name: s.per_second(traffic.PREFILL_TOKENS, source=name) for name in sources}
    speed = {"speed p50": spread.quantile(0.5, kv.TRANSFER_SPEED)}
    slow_ttft, slow_tpot = [(t.ttft_seconds, palette.WARN)], [(t.tpot_seconds, palette.WARN)]
    stats = (
        stat(
            "Prefill tokens/s",
            "Prompt tokens computed, and served from the prefix cache, over the last minute. A "
            "fall while requests wait means that prefill is stuck or slowed.",
            _whole(prefill),
            unit="short",
            named=sources,
            empty=NO_DATA,
            size=LARGE,
            explained="serving",
        ),
        stat(
            "Time to first token",
            "From arrival at the worker, over the last two minutes. Green is within the "
            f"objective. If it is orange, see what limits the deployment. {_SLOWEST}",
            _of_each_model(s, percentiles(spread, traffic.TTFT, 50, 99, by="model"), MOST_MODELS),
            unit="s",
            colour=palette.BRIGHT_GOOD,
            steps=slow_ttft,
            empty="No samples",
            size=LARGE,
            explained="kv",
        ),
        stat(
            "Time per output token",
            "Each request's mean, over the last two minutes. Green is within the objective. If it "
            f"is orange, batches are too large, or GPUs are slowed. {_SLOWEST} {common.STAND_IN}",
            _of_each_model(s, {**_tpot(spread, 50), **_tpot(spread, 99)}, MOST_MODELS),
            unit="s",
            colour=palette.BRIGHT_GOOD,
            steps=slow_tpot,
            empty="No samples",
            size=LARGE,
            explained="serving",
        ),
        stat(
            "KV transfer",
            "The median speed of one request on one rank by SGLang's own clock, which can exceed "
            "the link's, and the KV bytes sent per second of wall time. A low speed adds to TTFT.",
            {**speed, **_bounded(s, "sent", s.per_second(kv.TRANSFER_BYTES), kv.TRANSFER_BYTES)},
            unit="Bps",
            colour=palette.TRANSFER,
            empty=NO_DATA,
            size=LARGE,
            explained="kv",
        ),
    )
    about = "The trend of the figure above. A gap means no samples, or no worker being read."

    def tail(title: str, queries: Queries, objective: list[tuple[float, str]]) -> Panel:
        return graph(
            title,
            about,
            _of_each_model(s, queries),
            unit="s",
            named={"(ITL )?p99": palette.BRIGHT},
            steps=objective,
            empty="No samples",
            every="30s",
        )

    trends = (
        graph(
            "Computed and cached",
            about,
            prefill,
            unit="short",
            named=sources,
            stack=True,
            empty=NO_DATA,
            every="15s",
        ),
        tail("TTFT p99", percentiles(spread, traffic.TTFT, 99, by="model"), slow_ttft),
        tail("TPOT p99", _tpot(spread, 99), slow_tpot),
        graph(
            "KV transfer speed",
            about,
            speed,
            unit="Bps",
            colour=palette.TRANSFER,
            empty="Not disaggregated, or no transfers",
            every="30s",
        ),
    )
    return row(4, *stats), row(8, *trends)


def _tpot(s: Scope, point: int) -> Queries:
    stand_in = s.quantile(point / 100, traffic.ITL, "model", unless=traffic.TPOT)
    either = (
        f"{s.quantile(point / 100, traffic.TPOT, 'model')} or {labelled(stand_in, 'basis', 'ITL ')}"
    )
    return {f"{{{{basis}}}}p{point}": either}


def _traffic(s: Scope) -> tuple[Panel, Panel, Panel]:
    served = {"served": outcomes.whole(s).per_second(OUTCOMES, outcome=Outcome.SERVED)}
    running = total(s.now(queues.RUNNING, role="!prefill"))
    whole = percentiles(s.over(SLOW_SCRAPES), traffic.DURATION, 50, 99, by="model")
    return (
        stat(
            "Requests/s",
            "Requests that whole deployments served over the last minute, and those running now.",
            {**served, **_bounded(s, "running", running, queues.RUNNING)},
            unit="short",
            named={"served": palette.UNIFIED, "running.*": palette.MUTED},
            empty=NO_DATA,
            span=4,
            size=SMALL,
            explained="serving",
        ),
        stat(
            "Decode tokens/s",
            "Output tokens over the last minute. A fall with as many requests running means "
            "slower steps.",
            _whole({"generated": s.per_second(traffic.GENERATED_TOKENS)}),
            unit="short",
            colour=palette.DECODE,
            empty=NO_DATA,
            span=4,
            size=SMALL,
            explained="serving",
        ),
        stat(
            "Whole request",
            "From arrival at the worker to the end, over the last two minutes. Requests that are "
            f"not streamed have only this latency. {_SLOWEST}",
            _of_each_model(s, whole, MOST_MODELS),
            unit="s",
            colour=palette.BRIGHT,
            empty="No samples",
            span=8,
            size=SMALL,
            explained="serving",
        ),
    )


def _pressure(s: Scope, t: Thresholds) -> tuple[Panel, Panel]:
    waiting = (line for line in lines_on("queues") if line.figure.shape is Shape.PEAK)
    queued = {line.label.removeprefix("for "): figures.line(s, line.figure) for line in waiting}
    return stat(
        "Requests waiting for",
        "Prefill: in its waiting queue. Transfer: computed, KV not yet sent. Decode: without KV "
        "room or a running slot. Room: at prefill, until decode answers with room, so these can "
        "count under decode too. A number that stays high marks a jam.",
        whichever(queued),
        unit="short",
        named={
            "prefill": palette.PREFILL,
            "transfer": palette.TRANSFER,
            "decode": palette.DECODE,
            "room": palette.PALE_DECODE,
        },
        colour=palette.UNIFIED,
        empty=NO_DATA,
        span=4,
        size=SMALL,
        explained="kv",
    ), stat(
        "KV cache in use, fullest worker",
        "The share of the fullest pool that requests hold; cached prefixes count as free. When "
        "it is nearly full, new requests wait and running ones are retracted.",
        whichever({role.value: highest(s.now(kv.USAGE, role=role)) for role in Role}),
        unit="percentunit",
        decimals=0,
        named=colours.ROLES,
        steps=[(t.kv_usage_ratio, palette.WARN)],
        empty=NO_DATA,
        span=4,
        size=SMALL,
        explained="kv",
    )


def _room(s: Scope, t: Thresholds) -> tuple[Panel, Panel]:
    fullest = f"topk(1, {capacity.used(s)})"
    ceiling = f"on ({MODEL}) group_left (role, ceiling) {capacity.ceiling(s)}"
    why = " `sglang-exporter capacity` says more, or why it is not known."
    # Rates of different models do not add up, so the tile is of the model with the least room.
    tightest = f"on ({MODEL}) {capacity.tightest(s)}"
    rates = {
        "{{name}}": capacity.named_demand(s, "now", "slow at"),
        "{{claim}}": capacity.objective_or_floor(s, "good to", "at least"),
        "full at": capacity.rate(s),
    }
    return (
        stat(
            "Capacity, requests/s",
            "For today's kind of request: the demand, the rate up to which the TTFT and TPOT "
            f"objectives hold, and the highest steady rate. Of the model with the least room.{why}",
            {legend: f"({expr}) and {tightest}" for legend, expr in rates.items()},
            unit="short",
            decimals=1,
            named={"now|full at": palette.MUTED, "slow at": palette.WARN},
            empty="Not known",
            span=4,
            size=SMALL,
            explained="serving",
        ),
        tiles(
            "Capacity in use",
            f"Demand over the estimated capacity, and what runs out first.{why}",
            {"{{role}} {{ceiling}}": f"{fullest} * {ceiling}"},
            unit="percentunit",
            decimals=0,
            colour=palette.GOOD,
            steps=[(t.capacity_ratio, palette.WARN), (1, palette.BAD)],
            renamed={
                f"{role} {each}": first_full(role, each)[:-1] for role in Role for each in Ceiling
            },
            empty="Not known",
            span=4,
            size=SMALL,
            explained="serving",
        ),
    )


def _errors(s: Scope) -> Panel:
    recent = s.over("5m")
    counts = {
        outcome.value: outcomes.whole(recent).increase(OUTCOMES, outcome=outcome)
        for outcome in (*LOSSES, Outcome.INVALID, Outcome.CANCELLED)
    }
    closed = highest(availability.seconds_unavailable(recent))
    return stat(
        "Not served in 5 minutes",
        "Seconds in which nobody could be served, when a closed port counts no requests. Then the "
        f"requests by outcome: {MEANINGS}.",
        _whole({"down, s": closed, **counts}),
        unit="short",
        colour=palette.MUTED,
        steps=[(1, palette.WARN)],
        unjudged="invalid|cancelled",
        empty=NO_DATA,
        span=8,
        size=SMALL,
        explained="serving",
    )
