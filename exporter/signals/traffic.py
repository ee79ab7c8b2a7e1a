"""What a worker serves: tokens, requests and their latencies."""

from exporter.model import Role
from exporter.signals import bounds
from exporter.signals.counts import COUNTS
from exporter.signals.declare import (
    DECODE,
    ONLY_DECODE,
    ONLY_PREFILL,
    PREFILL,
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

FRONT = Ranks.FRONT
STREAMED = {"is_streaming": "true|"}
GENERATING = (
    r"/(generate|encode|classify|invocations|vertex_generate|api/(chat|generate)"
    r"|v1/(chat/completions|completions|embeddings|responses|messages|rerank|score|classify"
    r"|audio/transcriptions))"
)
ESTIMATED = " Sum, count and SGLang's own bounds are measured; finer buckets are estimated."

PREFILL_TOKENS = Metric(
    "sglx_prefill_tokens_total",
    Kind.COUNTER,
    "Prompt tokens, by whether they were computed or served from the prefix cache.",
    TRAFFIC,
    ("source",),
    note="It moves as batches run, and [settles](deployments.md#how-token-totals-settle) on "
    "SGLang's count of finished requests. A prompt that is computed again after a retraction "
    "counts once. Before 0.5.7, and on a prefill worker up to 0.5.9, it moves only when a request "
    "ends, and then includes prompts that failed before they were computed.",
)
CACHE_HITS = Metric(
    "sglx_prefill_cache_hit_tokens_total",
    Kind.COUNTER,
    "Prompt tokens served from the prefix cache, by the tier that held them.",
    TRAFFIC,
    ("tier",),
    note="Before 0.5.18, and where DP groups run on other nodes, it moves when "
    "a request ends. Before 0.5.9 the tier is `unknown`.",
)
PREFILL_BUSY = Metric(
    "sglx_prefill_busy_seconds_total",
    Kind.COUNTER,
    "Time spent in prefill steps, as a mean over DP groups: its rate is the share of time busy.",
    TRAFFIC,
    note="Computed tokens over busy seconds is the speed while busy. Before 0.5.23 SGLang leaves "
    "some steps out, and 0.5.17 counts some twice.",
)
GENERATED_TOKENS = Metric(
    "sglx_generated_tokens_total",
    Kind.COUNTER,
    "Output tokens, first tokens included, counted while requests run.",
    TRAFFIC,
    note="It [settles](deployments.md#how-token-totals-settle) on SGLang's count of finished "
    "requests. Aborted requests run on briefly, so their clients see fewer.",
)
FINISHED = Metric(
    "sglx_requests_finished_total", Kind.COUNTER, "Requests ended, aborted ones included.", TRAFFIC
)
ABORTED = Metric(
    "sglx_requests_aborted_total",
    Kind.COUNTER,
    "Requests aborted by a disconnect or the abort API.",
    TRAFFIC,
    note="SGLang leaves out aborts that start in the scheduler, and counts abort-all as one.",
)
RETRACTED = Metric(
    "sglx_requests_retracted_total",
    Kind.COUNTER,
    "Running requests sent back to wait because the KV pool was full.",
    TRAFFIC,
)
RESPONSES = Metric(
    "sglx_responses_total",
    Kind.COUNTER,
    "HTTP responses of the worker to inference requests, by status code.",
    TRAFFIC,
    ("code",),
    note="An error inside a stream is still a 200.",
)
PROMPT_LENGTH = Metric(
    "sglx_prompt_length_tokens", Kind.SUMMARY, "Prompt length of ended requests.", TRAFFIC
)
OUTPUT_LENGTH = Metric(
    "sglx_output_length_tokens", Kind.SUMMARY, "Output length of ended requests.", TRAFFIC
)
TTFT = Metric(
    "sglx_ttft_seconds",
    Kind.HISTOGRAM,
    "Time from a request's arrival at the worker to its first token." + ESTIMATED,
    TRAFFIC,
    bounds=bounds.TTFT,
    note="Router and network time are not in it. Streamed requests only from 0.5.17; earlier "
    "releases mix in the others, whose figure is the time to token 50 or to the end.",
)
TPOT = Metric(
    "sglx_tpot_seconds",
    Kind.HISTOGRAM,
    "Time per output token: one mean per streamed request." + ESTIMATED,
    TRAFFIC,
    bounds=bounds.TPOT,
)
ITL = Metric(
    "sglx_itl_seconds",
    Kind.HISTOGRAM,
    "Inter-token latency: one sample per output token after the first." + ESTIMATED,
    TRAFFIC,
    bounds=bounds.ITL,
    note="Tokens that arrive together share their gap equally, so speculative decoding, "
    "`--stream-interval` and unstreamed requests smooth pauses away.",
)
# A worker's figures of the first count only if it lacks the second.
STANDS_IN_FOR = {ITL: TPOT}
DURATION = Metric(
    "sglx_request_duration_seconds",
    Kind.HISTOGRAM,
    "Time from a request's arrival at the worker to its end." + ESTIMATED,
    TRAFFIC,
    bounds=bounds.DURATION,
)
QUEUE_TIME = Metric(
    "sglx_queue_time_seconds",
    Kind.HISTOGRAM,
    "Time in the waiting queue before a request's first batch, on each role.",
    TRAFFIC,
    bounds=bounds.QUEUE_TIME,
    note="The prefill/decode queues are not in it: see the stages. Health probes are. A decode "
    "worker on 0.5.9 or earlier records no samples.",
)
STAGE = Metric(
    "sglx_stage_duration_seconds",
    Kind.SUMMARY,
    "Time that requests spent in each stage before their first token.",
    TRAFFIC,
    ("stage",),
    note="`decode_transferred` spans all of prefill's stages: it is not time on the wire. "
    "`prefill_bootstrap` includes waiting for decode to reserve KV room.",
)
ACCEPT_LENGTH = Metric(
    "sglx_speculative_accept_length_tokens",
    Kind.GAUGE,
    "Tokens gained per speculative verification over the last decode steps, while requests run.",
    TRAFFIC,
)
PASSES = Metric(
    "sglx_forward_passes_total",
    Kind.COUNTER,
    "Forward passes, by phase and by whether a CUDA graph ran them.",
    TRAFFIC,
    ("phase", "cuda_graph"),
)
EXPERT_BALANCE = Metric(
    "sglx_expert_balance_ratio",
    Kind.SUMMARY,
    "Mean expert load over the highest, per forward pass: 1 is an even spread.",
    TRAFFIC,
)


def _hits(tier: str, upstream: str, since: Release = Release.V0_5_9) -> Signal:
    where = {"mode": f"{tier}_hit"}
    live = Read("prefill_effective_tokens_total", Ranks.EVERY_GROUP, where, since=Release.V0_5_18)
    ended = Read("cached_tokens_total", FRONT, {"cache_source": upstream}, since=since)
    return Signal(CACHE_HITS, (tier,), (live, ended), PREFILL)


def _length(metric: Metric, tokens: str, owners: frozenset[Role]) -> Signal:
    # SGLang's length histograms need a flag up to 0.5.9; its counters say the same everywhere.
    requests = Read("num_requests_total", FRONT, take=Take.SAMPLES)
    return Signal(metric, (), (Read(tokens, FRONT, plus=requests),), owners)


def _latency(metric: Metric, family: str, streamed: bool) -> Signal:
    read = Read(family, FRONT, STREAMED if streamed else {}, take=Take.WHOLE)
    return Signal(metric, (), (read,), DECODE)


def _stage(stage: str, owners: frozenset[Role], since: Release = Release.V0_5_3) -> Signal:
    where = {"stage": stage}
    read = Read("per_stage_req_latency_seconds", where=where, since=since, take=Take.WHOLE)
    return Signal(STAGE, (stage,), (read,), owners)


def _passes(phase: str, graph: bool, owners: frozenset[Role], since: Release) -> Signal:
    mode = f"{phase}_cuda_graph" if graph else f"{phase}_none"
    read = Read("cuda_graph_passes_total", where={"mode": mode}, since=since)
    return Signal(PASSES, (phase, str(graph).lower()), (read,), owners)


# The family appears with the warm-up. Until it does, inter-token latency stands in.
_tpot = Read(
    "request_time_per_output_token_seconds",
    FRONT,
    STREAMED,
    since=Release.V0_5_22,
    optional=True,
    take=Take.WHOLE,
)

SIGNALS = (
    Signal(PREFILL_TOKENS, ("computed",), (COUNTS["computed"],), PREFILL),
    Signal(PREFILL_TOKENS, ("cached",), (COUNTS["cached"],), PREFILL),
    _hits("device", "device"),
    _hits("host", "host"),
    _hits("storage", "storage.*"),
    _hits("unknown", "total|", Release.V0_4_10),
    Signal(
        PREFILL_BUSY,
        (),
        (Read("loads.total_prefill_busy_us", scale=1e-6, since=Release.V0_5_17, optional=True),),
        PREFILL,
        Merge.MEAN,
    ),
    Signal(GENERATED_TOKENS, (), (COUNTS["generated"],), DECODE),
    Signal(FINISHED, (), (Read("num_requests_total", FRONT),), DECODE),
    Signal(ABORTED, (), (Read("num_aborted_requests_total", FRONT),), DECODE),
    Signal(
        RETRACTED,
        (),
        (
            Read("num_retracted_requests_total", since=Release.V0_5_7),
            Read("total_retracted_reqs", optional=True),
        ),
        DECODE,
    ),
    Signal(
        RESPONSES,
        (),
        (
            Read(
                "http_responses_total",
                FRONT,
                {"endpoint": GENERATING, "status_code": r"[1-5]\d\d"},
                since=Release.V0_5_7,
                by="status_code",
                usual=("200", "500", "503"),
                beside="http_requests_total",  # the Rust front end counts no HTTP calls
            ),
        ),
        DECODE,
    ),
    _length(PROMPT_LENGTH, "prompt_tokens_total", PREFILL),
    _length(OUTPUT_LENGTH, "generation_tokens_total", DECODE),
    _latency(TTFT, "time_to_first_token_seconds", streamed=True),
    Signal(TPOT, (), (_tpot,), DECODE),
    _latency(ITL, "inter_token_latency_seconds", streamed=False),
    _latency(DURATION, "e2e_request_latency_seconds", streamed=False),
    Signal(QUEUE_TIME, (), (Read("queue_time_seconds", since=Release.V0_5_3, take=Take.WHOLE),)),
    _stage("request_process", frozenset({Role.UNIFIED}), Release.V0_5_5),
    _stage("prefill_bootstrap", ONLY_PREFILL),
    _stage("prefill_forward", PREFILL),
    _stage("prefill_transfer_kv_cache", ONLY_PREFILL),
    _stage("decode_prepare", ONLY_DECODE),
    _stage("decode_bootstrap", ONLY_DECODE),
    _stage("decode_transferred", ONLY_DECODE),
    _stage("decode_waiting", ONLY_DECODE),
    # An idle scheduler keeps its last figure.
    Signal(
        ACCEPT_LENGTH,
        (),
        (Read("spec_accept_length", optional=True, positive=True),),
        DECODE,
        Merge.MEAN,
        only_if=Read("num_running_reqs", where={"priority": ""}),
    ),
    *(_passes("prefill", graph, PREFILL, Release.V0_5_10) for graph in (True, False)),
    *(_passes("decode", graph, DECODE, Release.V0_5_7) for graph in (True, False)),
    Signal(
        EXPERT_BALANCE,
        (),
        (
            Read(
                "eplb_balancedness", Ranks.ALL, since=Release.V0_5_7, optional=True, take=Take.WHOLE
            ),
        ),
    ),
)
