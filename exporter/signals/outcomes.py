"""What becomes of clients' requests, and the upstream counts from which that is worked out."""

from collections.abc import Mapping
from enum import StrEnum
from typing import NamedTuple

from exporter.signals import palette
from exporter.signals.declare import Kind, Metric, Ranks, Read, Take
from exporter.signals.traffic import GENERATING, STREAMED

ACCOUNT = ("deployment", "host", "model")


class Outcome(StrEnum):
    SERVED = "served"
    FAILED = "failed"
    REFUSED = "refused"
    INVALID = "invalid"
    CANCELLED = "cancelled"
    UNKNOWN = "unknown"

    @property
    def row(self) -> "OutcomeRow":
        return OUTCOME_ROWS[self]


class OutcomeRow(NamedTuple):
    meaning: str
    colour: str
    is_loss: bool = False  # it spends the error budget


OUTCOME_ROWS = {
    Outcome.SERVED: OutcomeRow("the whole answer was sent", palette.UNIFIED),
    Outcome.FAILED: OutcomeRow("our side's fault", palette.BAD, is_loss=True),
    Outcome.REFUSED: OutcomeRow("turned away for lack of room", palette.WARN, is_loss=True),
    Outcome.INVALID: OutcomeRow("the client's fault", palette.WAIT),
    Outcome.CANCELLED: OutcomeRow("the client hung up", palette.MUTED),
    Outcome.UNKNOWN: OutcomeRow("the counts cannot tell", palette.UNKNOWN),
}
LOSSES = tuple(outcome for outcome in Outcome if outcome.row.is_loss)
MEANINGS = ", ".join(f"{name} ({row.meaning})" for name, row in OUTCOME_ROWS.items())


class LossPlace(StrEnum):
    ROUTER = "router"
    FRONT_END = "front_end"
    QUEUE = "queue"
    KV_TRANSFER = "kv_transfer"
    DETOKENIZER = "detokenizer"
    WORKER = "worker"  # as a whole: it died, hung or stalled

    @property
    def words(self) -> str:
        return _PLACES[self]


_PLACES = {
    LossPlace.ROUTER: "at the router",
    LossPlace.FRONT_END: "in a front end",
    LossPlace.QUEUE: "at a full queue",
    LossPlace.KV_TRANSFER: "in KV transfer",
    LossPlace.DETOKENIZER: "in a detokenizer",
    LossPlace.WORKER: "for lack of a working worker",
}


class Fate(NamedTuple):
    outcome: Outcome
    place: LossPlace | None = None  # of a loss
    early: bool = False  # before a 200 was sent, so a router knows of it and may try again


OUTCOMES = Metric(
    "sglx_request_outcomes_total",
    Kind.COUNTER,
    "Clients' requests that have ended, each once, by outcome.",
    ACCOUNT,
    ("outcome",),
    note=f"The outcomes are {MEANINGS}. `host` is the exporter's. `model` is empty for what a "
    "router of several models has answered itself. See [Requests](availability.md#requests).",
)
OPEN = Metric(
    "sglx_requests_open", Kind.GAUGE, "Requests that have arrived and have no outcome yet.", ACCOUNT
)
LOST = Metric(
    "sglx_requests_lost_total",
    Kind.COUNTER,
    "The requests that failed or were refused, by where that happened.",
    ACCOUNT,
    ("place",),
    note="The places are " + ", ".join(f"`{place}`" for place in LossPlace) + ".",
)
EXCUSED = Metric(
    "sglx_requests_excused_total",
    Kind.COUNTER,
    "The requests that were lost while a planned restart left nobody to serve them.",
    ACCOUNT,
    note="They spend no error budget.",
)

FRONT = Ranks.FRONT
_CALL = {"endpoint": GENERATING, "method": "POST|PUT|"}


def _answers(code: str, **more: str) -> Read:
    return Read("http_responses_total", FRONT, _CALL | {"status_code": code} | more)


STATUSES = {  # of a worker's errors
    Outcome.INVALID: r"4(?!08|29|99)\d\d",
    Outcome.REFUSED: "408|429|503",
    Outcome.FAILED: r"5(?!03)\d\d",
}
# A worker counts a call when it arrives and when it has ended. A stream's status is 200 whatever
# happens inside it. The other counts are of sequences, and a call can hold several.
CALLS = {
    "arrived": Read("http_requests_total", FRONT, _CALL),
    "open": Read("http_requests_active", FRONT, _CALL),
    "answered": _answers(r"\d+"),
    "ok": _answers(r"2\d\d"),
    "ok_native": _answers(r"2\d\d", endpoint="/generate"),  # its streams hold their 400s too
    "bad": _answers(STATUSES[Outcome.INVALID]),  # also when a client hangs up before its first byte
    "gone": _answers("499"),
    "busy": _answers(STATUSES[Outcome.REFUSED]),
    "error": _answers(STATUSES[Outcome.FAILED]),
    "aborted": Read("num_aborted_requests_total", FRONT),  # by a client, and not by the scheduler
    "told_to_abort": Read(
        "http_responses_total", FRONT, {"endpoint": "/(abort_request|pause_generation)"}
    ),
    "broken": Read("num_bootstrap_failed_reqs_total", plus=Read("num_transfer_failed_reqs_total")),
    # Of the finished sequences, those that reached their end and had more than one token
    "complete": Read("request_time_per_output_token_seconds", FRONT, take=Take.COUNT),
    "streams_complete": Read(
        "request_time_per_output_token_seconds", FRONT, STREAMED, take=Take.COUNT
    ),
    # Of 1.0.1 with one DP group: the sequences that reached the scheduler, and that it took in
    "received": Read("loads.total_received_reqs"),
    "admitted": Read(
        "per_stage_req_latency_seconds", where={"stage": "request_process"}, take=Take.COUNT
    ),
    "streams_begun": Read("time_to_first_token_seconds", FRONT, STREAMED, take=Take.COUNT),
    "streams_ended": Read("num_requests_total", FRONT, STREAMED),
}

# Calls whose body has been read, and that the scheduler has not got. As for "received".
UNRECEIVED = "loads.num_unreceived_reqs"

_ROUTED = {"path": GENERATING, "method": "POST|"}
_NO_ROOM = r".*(queue|overload|limit|shed).*"


def _replies(code: str, error: str = ".*", path: str = f"{GENERATING}|") -> Read:
    where = {"status_code": code, "error_code": error, "path": path}
    old = Read("sgl_router_http_responses_total", FRONT, where)
    return Read("smg_http_responses_total", FRONT, where, plus=old)


def _met(code: str) -> Read:
    where = {"status_code": code, "error_code": ""}
    return Read("smg_router_upstream_responses_total", FRONT, where)


# A router counts an answer when its first byte goes out, and most do not say of which path.
ROUTER_CALLS = {
    "arrived": Read("smg_http_requests_total", FRONT, _ROUTED),
    "answered": Read("smg_http_request_duration_seconds", FRONT, _ROUTED, take=Take.COUNT),
    "ok": Read("smg_router_request_duration_seconds", FRONT, take=Take.COUNT),
    "bad": _replies("400|413|415|422"),
    "limited": _replies("408|429"),
    "shed": _replies("503", _NO_ROOM),
    "busy": _replies("503", f"(?!{_NO_ROOM}).+"),
    "busy_by_path": _replies("503", "", GENERATING),
    "error": _replies(r"5(?!03)\d\d"),
    "gone": _replies("499"),
    # Probes get these too, our own among them.
    "maybe_busy": _replies("503", "", ""),
    "maybe_bad": _replies("40[1-5]"),
    # The workers' own answers, of every attempt
    "relayed_bad": Read(
        "smg_router_request_errors_total", FRONT, {"error_type": "validation_error"}
    ),
    "relayed_loss": Read(
        "smg_router_upstream_responses_total",
        FRONT,
        {"status_code": r"5\d\d", "error_code": ""},
        plus=_replies(r"5\d\d", r"(prefill|decode)_(?!server_error).+"),
    ),
    # The same, of unified workers alone
    "met": _met(r"\d+"),
    **{f"met_{outcome}": _met(code) for outcome, code in STATUSES.items()},
    "limiter": Read("smg_http_rate_limit_total", FRONT),
    "in_flight": Read("smg_http_inflight_request_age_count", FRONT),  # renewed every 20 s
}


class RouterCalls(NamedTuple):
    """What one poll of a router adds."""

    counts: Mapping[str, float] = {}  # of its clients' calls, named as in ROUTER_CALLS
    in_flight: float | None = None
    holds_back: bool = False  # it has a queue of its own, or is retrying
    restarted: bool = False
    unread: bool = False  # for so long that the workers have spoken for themselves

    def __call__(self, name: str) -> float:
        return self.counts.get(name, 0.0)

    @property
    def lost(self) -> float:
        return self("limited") + self("busy") + self("error")
