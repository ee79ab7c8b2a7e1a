"""What clients get: traffic, speed, latency against its objectives, and the router's part."""

from collections.abc import Sequence

from grafanalib.core import Dashboard

from dashboards import availability, capacity, colours, figures, fleet, objectives, outcomes
from dashboards.board import PICKED, Row, board, choice, row
from dashboards.boards.common import (
    BY_WORKER,
    NO_REQUESTS,
    NO_WORKER,
    STAND_IN,
    each_worker,
    percentiles,
    tpot_percentiles,
)
from dashboards.panels import Panel, graph, heatmap, stat
from dashboards.queries import MODEL, WORKER, highest, ratio, total
from exporter.config.thresholds import TPOT_BOUNDS, Thresholds
from exporter.signals import bounds, causes, health, palette, queues, router, traffic
from exporter.signals.causes import Latency
from exporter.signals.figures import Figure
from exporter.signals.outcomes import LOSSES, LOST, MEANINGS, OPEN, OUTCOMES

s = PICKED
NO_ROUTER = "No router is being read"
CODES = {"2..": palette.GOOD, "4..": palette.WAIT, "5..": palette.BAD}


def build(t: Thresholds, more: Sequence[Figure] = ()) -> Dashboard:
    """`more` are figures for which no board has a panel of its own."""
    others: list[Row | str] = ["Other figures"] if more else []
    others += [
        row(8, *(figures.panel(s, f) for f in more[n : n + 3])) for n in range(0, len(more), 3)
    ]
    return board(
        "serving",
        "Serving",
        "Traffic, throughput and latency, by worker and at the router.",
        _summary(t),
        "Objectives and capacity",
        *_room(t),
        "Traffic",
        *_traffic(),
        "Latency",
        *_latency(t),
        "Why is it slower?",
        _slowdowns(),
        "Balance between workers",
        _side_by_side(),
        _balance(),
        "Inside a step",
        _steps(),
        "Router",
        _router(),
        *others,
        variables=[
            choice("ttft_objective", "TTFT objective (s)", bounds.TTFT, t.ttft_seconds),
            choice("tpot_objective", "TPOT objective (s)", TPOT_BOUNDS, t.tpot_seconds),
        ],
    )


def _summary(t: Thresholds) -> Row:
    whole, met = s.over("$__range"), [(t.objective_ratio, palette.GOOD)]
    return row(
        4,
        stat(
            "Requests",
            f"In the time range, by outcome: {MEANINGS}.",
            {"{{outcome}}": f"round({outcomes.count(whole, 'outcome')}) > 0"},
            unit="short",
            named=outcomes.COLOURS,
            empty="None",
        ),
        stat(
            "Failed or refused",
            "Of the requests in the time range that were neither invalid nor cancelled. An error "
            "inside a stream counts, and one that the router has retried with success does not.",
            {"": outcomes.share(whole, "", *LOSSES)},
            unit="percentunit",
            decimals=2,
            steps=[(t.error_ratio, palette.BAD)],
            empty="No samples",
        ),
        stat(
            "First token within $ttft_objective s",
            "The share of requests in the time range. Orange misses the objective.",
            {"": whole.within("$ttft_objective", traffic.TTFT)},
            unit="percentunit",
            decimals=2,
            colour=palette.WARN,
            steps=met,
            empty="No samples",
        ),
        stat(
            "Output tokens within $tpot_objective s",
            f"The share in the time range. Orange misses the objective. {STAND_IN}",
            {
                "of requests (TPOT)": whole.within("$tpot_objective", traffic.TPOT),
                "of tokens (ITL)": whole.within("$tpot_objective", traffic.ITL, "", traffic.TPOT),
            },
            unit="percentunit",
            decimals=2,
            colour=palette.WARN,
            steps=met,
            empty="No samples",
        ),
        stat(
            "Prompt tokens from cache",
            "The share in the time range. A fall with the same clients means that prefixes are "
            "evicted, or routed to workers that lack them.",
            {
                "": ratio(
                    total(whole.rate(traffic.PREFILL_TOKENS, source="cached")),
                    total(whole.rate(traffic.PREFILL_TOKENS)),
                )
            },
            unit="percentunit",
            decimals=1,
            colour=palette.PREFILL,
            empty="No samples",
        ),
    )


def _room(t: Thresholds) -> tuple[Row, Row]:
    whole, budget = s.over("$__range"), max(1 - t.objective_ratio, 1e-4)
    missed = highest(objectives.missed(whole, "$ttft_objective", "$tpot_objective"))
    closed = highest(availability.seconds_unavailable(whole))
    outage = availability.had_outage(whole)
    tokens = {"input": traffic.PREFILL_TOKENS, "output": traffic.GENERATED_TOKENS}
    costs = {
        name: objectives.cost_per_million(
            whole, t.gpu_hour_price, total(whole.only("deployment").rate(metric))
        )
        for name, metric in tokens.items()
    }
    cost = stat(
        "Cost of a million tokens",
        "The whole cost of the deployment's GPUs in the time range, idle time included, over its "
        "input tokens, and again over its output tokens. Do not add the two.",
        costs,
        unit="none",
        decimals=2,
        empty="No samples",
    )
    figures = row(
        4,
        stat(
            "Met both objectives, at least",
            "The share of the requests that were seen in the time range, in the deployment that "
            "fared worst. One that failed or was refused is a miss. Orange misses the objective.",
            {"": f"1 - {missed}"},
            unit="percentunit",
            decimals=2,
            colour=palette.WARN,
            steps=[(t.objective_ratio, palette.MUTED)],
            empty="No samples",
        ),
        stat(
            "Time without service",
            "In the time range, in the deployment that fared worst. Nobody counts the calls to a "
            "closed port, so they are in no share of requests.",
            {"": closed},
            unit="s",
            decimals=0,
            colour=palette.GOOD,
            steps=[(0.5, palette.BAD)],
            empty="Not known",
        ),
        stat(
            "Error budget left",
            "Of the misses that the objective allows in the time range. Choose 30 days for the "
            "budget that the burn-rate alerts guard. After an outage it is not known.",
            {"": f"clamp_min(1 - {missed} / {budget:.4g}, 0) unless on () ({outage})"},
            unit="percentunit",
            decimals=0,
            colour=palette.BAD,
            steps=[(0.01, palette.WARN), (0.25, palette.GOOD)],
            empty="Not known",
        ),
        *([cost] if t.gpu_hour_price else []),
    )
    holds = capacity.objective_or_floor(s, "for the objectives", "for the objectives, at least")
    unknown = "Not known yet: `sglang-exporter capacity` says why"
    return figures, row(
        8,
        graph(
            "Demand and capacity",
            "Capacity is the highest steady rate for today's kind of request. Above the rate for "
            "the objectives, requests are still served, but too slowly.",
            {
                "{{model}} demand": capacity.demand(s),
                "{{model}} {{claim}}": holds,
                "{{model}} capacity": capacity.rate(s),
                "{{model}} capacity, from": capacity.bound(s, "lower"),
                "{{model}} capacity, to": capacity.bound(s, "upper"),
            },
            unit="reqps",
            named={
                ".* demand": palette.MUTED,
                ".* objectives(, at least)?": palette.WARN,
                ".* capacity": palette.BAD,
                ".* capacity, (from|to)": palette.UNKNOWN,
            },
            empty=unknown,
        ),
        graph(
            "Workers needed",
            "To meet the objectives at the demand of the moment, backlog included.",
            {"{{role}}": capacity.needed(s)},
            unit="none",
            named=colours.ROLES,
            empty=unknown,
        ),
    )


def _traffic() -> tuple[Row, Row]:
    every = outcomes.whole(s)
    busy = s.rate(traffic.PREFILL_BUSY)
    computed = s.rate(traffic.PREFILL_TOKENS, source="computed")
    # Busy time comes from /v1/loads alone, as the limit does, and stands still while that fails.
    known = f"on ({WORKER}) {s.now(queues.RUNNING_LIMIT)}"
    while_busy = ratio(total(computed, BY_WORKER), total(busy, BY_WORKER))
    return row(
        8,
        graph(
            "Requests, by outcome",
            f"Those that ended each second: {MEANINGS}.",
            {"{{outcome}}": every.per_second(OUTCOMES, "outcome")},
            unit="reqps",
            named=outcomes.COLOURS,
            stack=True,
            empty=NO_WORKER,
        ),
        graph(
            "Where requests are lost",
            "Those that failed or were refused each second. The place `worker` means one that "
            "died, hung or stalled.",
            {"{{place}}": every.per_second(LOST, "place")},
            unit="reqps",
            stack=True,
            empty=NO_WORKER,
        ),
        graph(
            "Open requests",
            "They have arrived and have no outcome yet. If they climb while none is running or "
            "queued, they are stuck in a router, a front end or a detokenizer.",
            {"open": total(every.now(OPEN))},
            unit="short",
            colour=palette.MUTED,
            empty="No worker is being read, or SGLang before 0.5.7",
        ),
        graph(
            "Mean request size, tokens",
            "Of ended requests. Longer prompts raise TTFT, and longer answers fill the KV pool, "
            "with no change in the number of requests.",
            {"prompt": s.mean(traffic.PROMPT_LENGTH), "output": s.mean(traffic.OUTPUT_LENGTH)},
            unit="short",
            named={"prompt": palette.PREFILL, "output": palette.DECODE},
            empty=NO_REQUESTS,
        ),
    ), row(
        8,
        graph(
            "Prefill tokens/s",
            "Per second of wall time. Only computed tokens cost GPU time: a flat top on them, "
            "with requests waiting, is prefill's capacity.",
            {"{{source}}": s.per_second(traffic.PREFILL_TOKENS, "source")},
            unit="short",
            named={"computed": palette.PREFILL, "cached": palette.PALE_PREFILL},
            stack=True,
            empty=NO_WORKER,
        ),
        graph(
            "Prefill tokens/s while busy",
            "Computed tokens over the time spent in prefill steps: the speed, whatever the load. "
            "A worker below its peers has slowed GPUs, or smaller batches.",
            each_worker(while_busy),
            unit="short",
            named=colours.ROLES,
            empty="Idle, or needs /v1/loads of SGLang 1.0.1",
        ),
        graph(
            "Prefill time busy",
            "The share of time in prefill steps. Near 100%, more prompts can only be batched or "
            "queued.",
            each_worker(f"{total(busy, BY_WORKER)} and {known}"),
            unit="percentunit",
            named=colours.ROLES,
            empty="Needs /v1/loads of SGLang 1.0.1",
        ),
        graph(
            "Decode tokens/s",
            "Output tokens, counted while requests run. A flat top with requests waiting is "
            "decode's capacity.",
            {"generated": s.per_second(traffic.GENERATED_TOKENS)},
            unit="short",
            colour=palette.DECODE,
            stack=True,
            empty=NO_WORKER,
        ),
    )


def _latency(t: Thresholds) -> tuple[Row, Row, Row]:
    return (
        row(
            8,
            graph(
                "Time to first token",
                "From arrival at the worker, without the router's time. When it rises, the KV "
                "board shows which stage grew.",
                percentiles(s, traffic.TTFT, 50, 90, 99),
                unit="s",
                named=colours.PERCENTILES,
                empty=NO_REQUESTS,
            ),
            graph(
                "Time per output token",
                f"Each request's mean. It rises with batch size and context length. {STAND_IN}",
                tpot_percentiles(s, 50, 90, 99),
                unit="s",
                named=colours.PERCENTILES,
                empty=NO_REQUESTS,
            ),
            graph(
                "Request duration",
                "From arrival to the last token. A rise with steady TTFT and TPOT only means "
                "longer answers.",
                percentiles(s, traffic.DURATION, 50, 90, 99),
                unit="s",
                named=colours.PERCENTILES,
                empty=NO_REQUESTS,
            ),
        ),
        row(
            8,
            heatmap(
                "Time to first token, distribution",
                "Requests a second in each bucket. Two bands are two kinds of request, such as "
                "cached and not, or one slow worker.",
                s.buckets(traffic.TTFT),
                unit="s",
                empty=NO_REQUESTS,
            ),
            heatmap(
                "Inter-token latency, distribution",
                "Tokens a second in each bucket. A faint band high up is pauses that readers "
                "see, and that a request's mean hides.",
                s.buckets(traffic.ITL),
                unit="s",
                empty=NO_REQUESTS,
            ),
        ),
        row(
            7,
            graph(
                "Share of first tokens within $ttft_objective s",
                "Below the dashed line, the objective is being missed.",
                {"requests": s.within("$ttft_objective", traffic.TTFT)},
                unit="percentunit",
                top=1,
                colour=palette.MUTED,
                bottom=0.9,
                steps=[(t.objective_ratio, palette.WARN)],
                empty=NO_REQUESTS,
            ),
            graph(
                "Share of output tokens within $tpot_objective s",
                f"Below the dashed line, the objective is being missed. {STAND_IN}",
                {
                    "requests (TPOT)": s.within("$tpot_objective", traffic.TPOT),
                    "tokens (ITL)": s.within("$tpot_objective", traffic.ITL, "", traffic.TPOT),
                },
                unit="percentunit",
                top=1,
                named={"requests.*": palette.MUTED, "tokens.*": palette.PALE_DECODE},
                bottom=0.9,
                steps=[(t.objective_ratio, palette.WARN)],
                empty=NO_REQUESTS,
            ),
        ),
    )


def _slowdowns() -> Row:
    def added(name: Latency, title: str) -> Panel:
        seconds = s.only("deployment", "model").now(causes.CAUSE_SECONDS, latency=name)
        return graph(
            f"What adds to {title}",
            "Each cause's part in the rise of the mean above the usual. The parts add up.",
            {"{{cause}} {{worker}}": highest(seconds, "cause, worker")},
            unit="s",
            stack=True,
            empty="No slowdown",
        )

    return row(8, added(Latency.TTFT, "TTFT"), added(Latency.TPOT, "TPOT"))


def _side_by_side() -> Row:
    ended = " or ".join(
        s.rate(metric, "_count", role=role)
        for metric, role in (
            (traffic.PROMPT_LENGTH, "prefill"),
            (traffic.OUTPUT_LENGTH, "!prefill"),
        )
    )
    own, of_role = (total(ended, by) for by in (f"{BY_WORKER}, model", f"{MODEL}, role"))
    hits, prompts = (
        total(s.rate(traffic.PREFILL_TOKENS, source=source), BY_WORKER)
        for source in ("cached", "~.+")
    )
    roles = highest(s.now(health.INFO), BY_WORKER)
    steps = f"{highest(s.now(causes.STEP_RATIO), WORKER)} * on ({WORKER}) group_left (role) {roles}"
    return row(
        8,
        graph(
            "Share of its role's requests",
            "Workers that are alike should have equal shares.",
            each_worker(f"{own} / on ({MODEL}, role) group_left () ({of_role} > 0)"),
            unit="percentunit",
            named=colours.ROLES,
            empty=NO_REQUESTS,
        ),
        graph(
            "Prompt tokens from cache, by worker",
            "One below its peers gets prompts whose prefixes it lacks, or evicts them.",
            each_worker(ratio(hits, prompts)),
            unit="percentunit",
            named=colours.ROLES,
            empty=NO_REQUESTS,
        ),
        graph(
            "Step time, in times the expected",
            causes.STEP_RATIO.help + " Above the dashed line, the worker is called slow.",
            each_worker(steps),
            unit="none",
            named=colours.ROLES,
            steps=[(causes.SLOWER, palette.WARN)],
            empty="Too few steps, or SGLang before 0.5.18",
        ),
    )


def _balance() -> Row:
    return row(
        8,
        graph(
            "Computed tokens/s by worker",
            "One worker far above its peers attracts a popular prefix; one at 0 gets no traffic.",
            each_worker(s.per_second(traffic.PREFILL_TOKENS, BY_WORKER, source="computed")),
            unit="short",
            named=colours.ROLES,
            empty=NO_WORKER,
        ),
        graph(
            "Output tokens/s by worker",
            "A worker below its peers, with as many requests running, is slow.",
            each_worker(s.per_second(traffic.GENERATED_TOKENS, BY_WORKER)),
            unit="short",
            named=colours.ROLES,
            empty=NO_WORKER,
        ),
        graph(
            "Running requests by worker",
            "Lines far apart mean that the router spreads the load badly.",
            each_worker(s.now(queues.RUNNING, role="!prefill")),
            unit="short",
            named=colours.ROLES,
            empty=NO_WORKER,
        ),
        graph(
            "TTFT p90 by worker",
            "Measured where the first token leaves. One line apart is that worker; all lines "
            "rising together is prefill.",
            each_worker(s.quantile(0.9, traffic.TTFT, BY_WORKER)),
            unit="s",
            named=colours.ROLES,
            empty=NO_REQUESTS,
        ),
    )


def _steps() -> Row:
    graphed = s.per_second(traffic.PASSES, "phase", cuda_graph="true")
    return row(
        7,
        graph(
            "Speculative decoding: tokens per verification",
            "Near 1, the draft is nearly always rejected and only costs time.",
            each_worker(s.now(traffic.ACCEPT_LENGTH)),
            unit="none",
            named=colours.ROLES,
            empty="Speculative decoding is off, or idle",
        ),
        graph(
            "Passes run by a CUDA graph",
            "A fall in decode means batches larger than the largest graph captured, and slower "
            "steps.",
            {"{{phase}}": ratio(graphed, total(s.rate(traffic.PASSES), "phase"))},
            unit="percentunit",
            top=1,
            named=colours.ROLES,
            empty="Idle, or SGLang before 0.5.7",
        ),
        graph(
            "Expert balance",
            "Mean expert load over the highest. Far below 100%, every rank waits for the busiest.",
            each_worker(s.mean(traffic.EXPERT_BALANCE, BY_WORKER)),
            unit="percentunit",
            top=1,
            named=colours.ROLES,
            empty="No experts, or their balance is not recorded",
        ),
    )


def _router() -> Row:
    routers = s.only("deployment")

    def count(expr: str) -> str:
        return total(highest(f"{expr} == bool 1", WORKER))

    return row(
        7,
        graph(
            "Router requests",
            "Retries mean that workers fail or refuse; requests given up reach clients as errors.",
            {
                "requests": fleet.routed(s, router.REQUESTS),
                "retries": fleet.routed(s, router.RETRIES),
                "given up": fleet.routed(s, router.EXHAUSTED),
            },
            unit="reqps",
            named={"requests": palette.MUTED, "retries": palette.WAIT, "given up": palette.BAD},
            empty=NO_ROUTER,
        ),
        graph(
            "Router responses",
            "By status. Most routers count health checks and polls too. 503 means that no worker "
            "was available, and 429 that the router's own queue was full.",
            {"{{code}}": fleet.routed(s, router.RESPONSES, "code")},
            unit="reqps",
            named=CODES,
            stack=True,
            empty=NO_ROUTER,
        ),
        graph(
            "Workers, as the router sees them",
            "Trusted but dead: the router still sends requests to a worker that is down or hung, "
            "and those requests time out.",
            {
                "trusted": count(routers.now(router.HEALTHY)),
                "breaker open": count(routers.now(router.BREAKER)),
                "trusted but dead": f"count({fleet.trusted_but_dead(s)})",
            },
            unit="short",
            decimals=0,
            named={
                "trusted": palette.MUTED,
                "breaker open": palette.WARN,
                "trusted but dead": palette.BAD,
            },
            empty=NO_ROUTER,
        ),
    )
