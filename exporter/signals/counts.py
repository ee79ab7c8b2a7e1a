"""The two ways in which SGLang counts tokens, and the events that explain a gap between them.

The front end counts a request when it ends: exactly, and for all the nodes of the worker. The
schedulers count each batch as it runs: at once, but only roughly.
"""

from exporter.signals.declare import Ranks, Read, Take
from exporter.signals.pulse import PROBES

FRONT = Ranks.FRONT


def _batches(mode: str) -> Read:
    return Read("realtime_tokens_total", where={"mode": mode})


def _effective(mode: str) -> Read:
    """As `_batches`, without what is computed again after a retraction. From 0.5.18."""
    return Read("prefill_effective_tokens_total", where={"mode": mode})


COUNTS = {
    # Of requests that have ended
    "finished": Read("num_requests_total", FRONT),
    "prompt": Read("prompt_tokens_total", FRONT),
    "computed": Read(
        "prompt_tokens_total", FRONT, plus=Read("cached_tokens_total", FRONT, scale=-1)
    ),
    "cached": Read("cached_tokens_total", FRONT),
    "generated": Read("generation_tokens_total", FRONT),
    "answers": Read("e2e_request_latency_seconds", FRONT, take=Take.COUNT),
    "answer_seconds": Read("e2e_request_latency_seconds", FRONT, take=Take.SUM),
    # While they run
    "started": Read("queue_time_seconds", take=Take.COUNT),
    "batch_computed": _batches("prefill_compute"),
    "batch_cached": _batches("prefill_cache"),
    "effective_computed": _effective("input"),
    "effective_cached": _effective(r"\w+_hit"),
    "decoded": _batches("decode"),  # without first tokens, which prefill makes
    "first_tokens": Read("time_to_first_token_seconds", FRONT, take=Take.COUNT),
    "later_tokens": Read("inter_token_latency_seconds", FRONT, take=Take.COUNT),
    # Why a request can be in one count and not in the other
    "probes": PROBES,
    "retracted": Read("num_retracted_requests_total"),
    "given_up": Read(
        "num_aborted_requests_total",
        FRONT,
        plus=Read("num_bootstrap_failed_reqs_total", plus=Read("num_transfer_failed_reqs_total")),
    ),
    # Gauges that bound how rough the schedulers' counts are
    "page_size": Read("page_size"),
    "step_tokens": Read("spec_accept_length", plus=Read("spec_num_draft_tokens")),
    # The share of the running requests' remaining max_tokens for which admission wants room
    "reserved_share": Read("new_token_ratio"),
}
