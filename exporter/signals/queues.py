"""Where a worker's requests are now.

/v1/loads comes first: the page's gauges are written only after a batch, so they freeze in a stall.
"""

from exporter.model import Role
from exporter.signals.declare import (
    EVERY_ROLE,
    ONLY_DECODE,
    ONLY_PREFILL,
    TRAFFIC,
    Kind,
    Metric,
    Read,
    Release,
    Signal,
)

# Each `queue`, with what its requests wait for.
WAITS_FOR = {
    "bootstrap": "a decode worker to answer and reserve KV room",
    "inflight": "a decode worker to take their KV",
    "prealloc": "a prefill worker to answer, or for KV room",
    "transfer": "KV from a prefill worker",
    "retracted": "KV room",
    "grammar": "a grammar to compile",
    "waiting": "a place in a batch",
}

RUNNING = Metric(
    "sglx_requests_running",
    Kind.GAUGE,
    "Requests in the running batch.",
    TRAFFIC,
    note="A prefill worker keeps no running batch and mostly reads 0: see its busy time. With "
    "pipeline stages it is a lower bound, from the requests that began and have not ended.",
)
RUNNING_LIMIT = Metric(
    "sglx_requests_running_limit", Kind.GAUGE, "Most requests that may run at once.", TRAFFIC
)
QUEUED = Metric(
    "sglx_requests_queued",
    Kind.GAUGE,
    "Requests waiting, by queue. One request can wait on both roles: do not add the roles.",
    TRAFFIC,
    ("queue",),
    note="Without `/v1/loads` the figures are those of the last batch: up to 30 s old when idle, "
    "and frozen in a stall.",
)


def _gauge(family: str, since: Release = Release.V0_4_10) -> Read:
    # With priority scheduling, the empty priority is the total and the others are its parts.
    return Read(family, where={"priority": ""}, since=since)


def _loads(path: str, since: Release = Release.V0_5_8) -> Read:
    return Read(f"loads.{path}", since=since)


def _split(name: str, since: Release = Release.V0_5_8) -> Read:
    return _loads(f"disaggregation.{name}_queue_reqs", since)


def _queue(name: str, owners: frozenset[Role], *reads: Read) -> Signal:
    assert name in WAITS_FOR
    return Signal(QUEUED, (name,), reads, owners)


SIGNALS = (
    Signal(RUNNING, (), (_loads("num_running_reqs"), _gauge("num_running_reqs"))),
    Signal(RUNNING_LIMIT, (), (_loads("max_running_requests"),)),
    _queue("waiting", EVERY_ROLE, _loads("queues.waiting"), _gauge("num_queue_reqs")),
    _queue("grammar", EVERY_ROLE, _loads("queues.grammar"), _gauge("num_grammar_queue_reqs")),
    _queue(
        "bootstrap",
        ONLY_PREFILL,
        _split("prefill_bootstrap", Release.V0_5_12),
        _split("prefill_prealloc"),
        _gauge("num_prefill_bootstrap_queue_reqs", Release.V0_5_12),
        _gauge("num_prefill_prealloc_queue_reqs", Release.V0_5_5),
    ),
    _queue(
        "inflight",
        ONLY_PREFILL,
        _split("prefill_inflight"),
        _gauge("num_prefill_inflight_queue_reqs", Release.V0_5_5),
    ),
    _queue(
        "prealloc",
        ONLY_DECODE,
        _split("decode_prealloc"),
        _gauge("num_decode_prealloc_queue_reqs", Release.V0_5_5),
    ),
    _queue(
        "transfer",
        ONLY_DECODE,
        _split("decode_transfer"),
        _gauge("num_decode_transfer_queue_reqs", Release.V0_5_5),
    ),
    _queue("retracted", ONLY_DECODE, _split("decode_retracted")),
)
