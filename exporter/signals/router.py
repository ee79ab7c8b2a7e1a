"""What a router counts, and how it sees its workers."""

from exporter.signals.declare import ROUTER, Kind, Merge, Metric, Ranks, Read, Signal
from exporter.signals.traffic import GENERATING

UP = Metric(
    "sglx_router_up",
    Kind.GAUGE,
    "1 if the last poll of the router's endpoint, `workers` or `metrics`, was read.",
    ROUTER,
    ("endpoint",),
)
STATE = Metric(
    "sglx_router_state",
    Kind.GAUGE,
    "1 for the router's state and 0 for each of the others.",
    ROUTER,
    ("state",),
)
ERRORS = Metric(
    "sglx_router_poll_errors_total",
    Kind.COUNTER,
    "Polls of the router that failed, by endpoint and reason.",
    ROUTER,
    ("endpoint", "reason"),
)
LISTED = Metric(
    "sglx_router_listed_workers",
    Kind.GAUGE,
    "Workers that the router lists, with the DP ranks of one server as one.",
    ROUTER,
)
REQUESTS = Metric(
    "sglx_router_requests_total",
    Kind.COUNTER,
    "Inference requests that reached the router, however often each was retried.",
    ROUTER,
)
RESPONSES = Metric(
    "sglx_router_responses_total",
    Kind.COUNTER,
    "HTTP responses of the router, by status code.",
    ROUTER,
    ("code",),
    note="sglang-router, and smg before 1.9, do not say which path was asked, so their counts "
    "include health checks and this exporter's polls: divide errors by requests, not by "
    "responses. sglang-router has it from 0.2.4.",
)
REFUSALS = Metric(
    "sglx_router_refusals_total",
    Kind.COUNTER,
    "The router's 503s that answered clients, without those that answered readiness probes.",
    ROUTER,
    note="Most routers do not say which path was asked, so a poll counts no more refusals than "
    "clients' calls that nothing else explains.",
)
RETRIES = Metric("sglx_router_retries_total", Kind.COUNTER, "Requests sent again.", ROUTER)
EXHAUSTED = Metric(
    "sglx_router_retries_exhausted_total",
    Kind.COUNTER,
    "Requests given up after the last retry.",
    ROUTER,
)
HEALTHY = Metric(
    "sglx_router_worker_healthy",
    Kind.GAUGE,
    "1 if the router believes that the worker, with all its DP ranks, is healthy.",
    ROUTER,
    ("worker",),
    note="A router can trust a dead worker for minutes: compare with `sglx_worker_state`.",
)
BREAKER = Metric(
    "sglx_router_worker_breaker_state",
    Kind.GAUGE,
    "The router's circuit breaker for the worker: 0 closed, 1 open, 2 half open.",
    ROUTER,
    ("worker",),
)

FRONT = Ranks.FRONT
# One retry of a split request is charged to both worker types.
_ONCE = {"worker_type": "regular|decode"}


def _responses(family: str) -> Read:
    where = {"status_code": r"[1-5]\d\d", "path": f"{GENERATING}|"}
    return Read(family, FRONT, where, optional=True, by="status_code", usual=("200", "500", "503"))


def _per_worker(metric: Metric, name: str, old_name: str) -> Signal:
    families = (f"smg_worker_{name}", f"sgl_router_{old_name}")
    reads = tuple(Read(family, FRONT, {"worker": ".+"}, by="worker") for family in families)
    return Signal(metric, (), reads, merge=Merge.MAX)


SIGNALS = (
    Signal(
        REQUESTS,
        (),
        (
            Read("smg_router_requests_total", FRONT),
            Read(
                "sgl_router_requests_total", FRONT, plus=Read("sgl_router_pd_requests_total", FRONT)
            ),
            Read("sgl_router_pd_requests_total", FRONT),
        ),
    ),
    Signal(
        RESPONSES,
        (),
        (_responses("smg_http_responses_total"), _responses("sgl_router_http_responses_total")),
    ),
    Signal(
        RETRIES,
        (),
        (Read("smg_worker_retries_total", FRONT, _ONCE), Read("sgl_router_retries_total", FRONT)),
    ),
    Signal(
        EXHAUSTED,
        (),
        (
            Read("smg_worker_retries_exhausted_total", FRONT, _ONCE),
            Read("sgl_router_retries_exhausted_total", FRONT),
        ),
    ),
    _per_worker(HEALTHY, "health", "worker_health"),
    _per_worker(BREAKER, "cb_state", "cb_state"),
)

# The router counts our own calls, so this falls with every restart, however busy it was since.
OWN_POLLS = Read("smg_http_requests_total", FRONT, {"path": "/workers"})
