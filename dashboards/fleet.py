"""Questions that boards and alerts share: states, exporters, GPU roles and failures."""

from dashboards.queries import WORKER, Scope, first, highest, labelled, ratio, total
from exporter.model import State
from exporter.signals import gpu, health, kv, router, traffic
from exporter.signals.declare import Metric

CARD = "host, gpu"
LOST = 0  # the code of a worker whose exporter is gone
STATE_CODES = {state: code for code, state in enumerate(State, start=1)}
HARMFUL_THROTTLES = "!power_cap"  # a busy GPU at its power limit is working as designed
# The Xids that an application's own fault raises. They need no work on the GPU.
APPLICATION_XIDS = "13|31|43|45|68"
_SCRAPE_FAILS = "on (job, instance) up == 0"


def _info(s: Scope) -> str:
    """A worker whose model is not known yet may be the one asked about, so it is kept."""
    model = {"model": f"~{s.match['model']}|"} if "model" in s.match else {}
    return s.only("deployment", "host", "worker").nodes(health.INFO, **model)


def _once(info: str) -> str:
    # An info series changes its labels as facts become known, and two may overlap for a moment.
    return f"topk by ({WORKER}) (1, group by ({WORKER}, role) ({info}))"


def with_role(s: Scope, expr: str) -> str:
    """Adds `role` to one series a worker, and applies the scope's model."""
    return f"{_once(_info(s))} * on ({WORKER}) group_left () {highest(expr, WORKER)}"


def of_model(s: Scope, expr: str) -> str:
    """Applies the scope's model to series that have no such label."""
    return f"({expr}) and on ({WORKER}) {_info(s)}"


def with_port(expr: str) -> str:
    """Adds `port`: with `host`, it names a worker better than a loopback address does."""
    return f'label_replace({expr}, "port", "$1", "worker", "(?:.*:)?(.*)")'


def in_state(s: Scope, *states: State) -> str:
    return highest(f"{s.nodes(health.STATE, state='~' + '|'.join(states))} == 1", WORKER)


def state_code(s: Scope) -> str:
    codes = (f"({s.nodes(health.STATE, state=st)} == 1) * {n}" for st, n in STATE_CODES.items())
    return highest(" or ".join(codes), WORKER)


def lost_workers(s: Scope) -> str:
    """Workers of the last hour whose exporter no longer answers."""
    return f"{_once(f'last_over_time({_info(s)}[1h]) and {_SCRAPE_FAILS}')} * {LOST}"


def lost_exporters(s: Scope) -> str:
    """Told by what a target last exported, so that the job may have any name."""
    seen = s.over("1d").during("last_over_time", health.BUILD)
    return f"group by (job, instance, host) ({seen}) and {_SCRAPE_FAILS}"


def watched_twice(s: Scope) -> str:
    return f"count by (host, worker) ({s.nodes(health.UP)}) > 1"


def lone_role(s: Scope) -> str:
    """Deployments with prefill workers and no decode worker, or the reverse."""
    roles = total(s.now(health.INFO, role="~prefill|decode"), "deployment, role", "group")
    return f"{roles} and on (deployment) count by (deployment) ({roles}) == 1"


def gpu_roles(s: Scope) -> str:
    """1 for each GPU of the scope's workers, and for each GPU of no worker, with a `role`."""
    ties = s.now(gpu.WORKER_INFO)
    roles = total(of_model(s, ties) if "model" in s.match else ties, f"{CARD}, role", "group")
    free = f"{s.now(gpu.UP)} unless on ({CARD}) {s.only('host').now(gpu.WORKER_INFO)}"
    return first(
        labelled(f"group by ({CARD}) (count by ({CARD}) ({roles}) > 1)", "role", "shared"),
        roles,
        labelled(total(free, CARD, "group"), "role", "unassigned"),
        on=CARD,
    )


def per_gpu(s: Scope, expr: str, by: str = "") -> str:
    """One series a GPU, and for each value of `by`, with the GPU's role."""
    cards = highest(expr, f"{CARD}, {by}" if by else CARD)
    return f"{cards} * on ({CARD}) group_left (role) ({gpu_roles(s)})"


def recent_xids(s: Scope, seconds: int, code: str) -> str:
    return f"time() - {s.now(gpu.XID_TIME, code=code)} < {seconds}"


def memory_faults(s: Scope) -> str:
    errors = s.during("increase", gpu.ECC_ERRORS, type="uncorrected")
    return highest(f"{errors} > 0 or {s.now(gpu.REMAP_FAILED)} == 1", f"{CARD}, uuid")


def routed(s: Scope, metric: Metric, by: str = "", function: str = "rate", **where: str) -> str:
    """A router's counter, while it is read, and once however many exporters read it."""
    s, key = s.only("deployment"), "deployment, host, router"
    each = highest(s.during(function, metric, **where), ", ".join([key, *metric.labels]))
    return total(f"{each} and on ({key}) {s.now(router.UP, endpoint='metrics')} == 1", by)


def server_errors(s: Scope, by: str = "", function: str = "rate") -> str:
    """5xx answers. A router passes on its workers' and adds its own, so the larger count holds."""
    workers = total(s.during(function, traffic.RESPONSES, code="~5.."), by)
    return _larger(
        s.live(workers, traffic.RESPONSES, by),
        routed(s, router.RESPONSES, by, function, code="~5.."),
        by,
    )


def error_ratio(s: Scope, by: str = "") -> str:
    # A router's responses include health checks, so its requests are the whole.
    asked = _larger(s.per_second(traffic.RESPONSES, by), routed(s, router.REQUESTS, by), by)
    return f"clamp_max({ratio(server_errors(s, by), asked)}, 1)"


def transfer_failures(s: Scope, by: str = "") -> str:
    """Both roles may count the same failure, so the larger count holds."""
    return highest(s.increase(kv.TRANSFER_FAILURES, f"{by}, role" if by else "role"), by)


def _larger(workers: str, routers: str, by: str) -> str:
    return highest(f"({workers}) or {labelled(routers, 'side', 'router')}", by)
