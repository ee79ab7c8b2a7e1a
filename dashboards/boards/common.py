"""What several boards say in the same way."""

from dashboards.fleet import with_port
from dashboards.panels import Queries, Words
from dashboards.queries import WORKER, Scope, labelled
from exporter.signals import traffic
from exporter.signals.declare import Metric
from exporter.signals.limit import Bottleneck

BY_WORKER = f"{WORKER}, role"
EACH_WORKER = "{{role}} {{host}}:{{port}}"
EACH_GPU = "{{role}} {{host}} #{{gpu}}"

LARGE, SMALL = 52, 28  # the wall's figures have only these sizes
NO_DATA = "No data"
NO_WORKER = "No worker is being read"
NO_REQUESTS = "No requests, or no worker is being read"
NO_TRANSFERS = "No transfers: idle, not disaggregated, or SGLang before 0.5.10"
NO_GPU = "No GPU is being read"
STAND_IN = (
    "Workers on SGLang before 0.5.22 have no TPOT. Their inter-token latency, which has one sample "
    "a token and so a longer tail, stands in for it under the name ITL."
)

LIMITS: Words = {limit: (limit.row.title, limit.row.colour) for limit in Bottleneck}
LIMIT_ABOUT = (
    "What holds requests up, from where they waited over the last minute. Prefill: prompts wait, "
    "and prefill is busy. KV transfer: computed prompts wait to be sent. Decode: every running "
    "slot is taken. KV memory: slots are free but the pool is taken or reserved. Router's limit: "
    "the router refuses requests although the workers have no backlog. Uneven load: "
    "one worker or DP group has the backlog. Front end: requests wait outside the scheduler. "
    "Unclear: "
    "requests wait, and none of these fits. A faulty worker comes first. It covers whole "
    "deployments, whichever host or worker is chosen, and is empty while any worker's queues "
    "cannot be seen."
)


def percentiles(s: Scope, metric: Metric, *points: int, by: str = "") -> Queries:
    return {f"p{point}": s.quantile(point / 100, metric, by) for point in points}


def tpot_percentiles(s: Scope, *points: int) -> Queries:
    stand_in = {f"ITL p{p}": s.quantile(p / 100, traffic.ITL, unless=traffic.TPOT) for p in points}
    return {**percentiles(s, traffic.TPOT, *points), **stand_in}


def whichever(queries: Queries) -> Queries:
    """Alternatives as one query, so that on a healthy board no query is without an answer."""
    return {"{{name}}": " or ".join(labelled(expr, "name", name) for name, expr in queries.items())}


def each_worker(expr: str) -> Queries:
    """`expr` has one series a worker, with its role."""
    return {EACH_WORKER: with_port(expr)}
