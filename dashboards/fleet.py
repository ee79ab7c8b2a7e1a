"""Questions that boards and alerts share: states, exporters, GPU roles and failures."""

from dashboards.queries import WORKER, Scope, first, highest, labelled, ratio, total
from exporter.model import State
from exporter.signals import gpu, health, kv, router, traffic
from exporter.signals.declare import Metric

CARD = "host, gpu"
LOST = 0  # the code of a worker whose exporter is gone
STATE_CODES = {state: code for code, state in enumerate(State, start=1)}
HARMFUL_THROTTLES = "~" + "|".join(gpu.HARMFUL_THROTTLES)
# The Xids that an application's own fault raises. They need no work on the GPU.
APPLICATION_XIDS = "13|31|43|45|68"
_ROUTER = "deployment, host, router"
_LOCAL = "(127[.].*|localhost|0[.]0[.]0[.]0|.::1?.):.*"
_SCRAPE_FAILS = "on (job, instance) up == 0"


def _info(s: Scope, **where: str) -> str:
    """A worker whose model is not known yet may be the one asked about, so it is kept."""
    model = {"model": f"~{s.match['model']}|"} if "model" in s.match else {}
    return s.only("deployment", "host", "worker").nodes(health.INFO, **model, **where)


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


def states(s: Scope) -> str:
    """Each worker's state code and role, prefill first."""
    ordered = _once(f"{_info(s, role='prefill')} or {_info(s)}")
    return first(
        f"{ordered} * on ({WORKER}) group_left () {state_code(s)}", lost_workers(s), on=WORKER
    )


def lost_workers(s: Scope) -> str:
    """Workers of the last hour whose exporter no longer answers."""
    return f"{_once(f'last_over_time({_info(s)}[1h]) and {_SCRAPE_FAILS}')} * {LOST}"


def lost_exporters(s: Scope) -> str:
    """Told by what a target last exported, so that the job may have any name."""
    seen = s.over("1d").during("last_over_time", health.BUILD)
    return f"group by (job, instance, host) ({seen}) and {_SCRAPE_FAILS}"


def watched_twice(s: Scope) -> str:
    """Under one name, or under two: from its own host, and from afar by another address."""
    started = with_port(s.now(health.START_TIME))
    seen = f"on ({WORKER}) {s.now(health.RESIDENT)}"
    near = f'count_values by (host, worker, port) ("started", {started} and {seen})'
    far = f'count_values by (port) ("started", {started} unless {seen})'
    return (
        f"count by (host, worker) ({s.nodes(health.UP)}) > 1"
        f" or group by (host, worker) ({near} and on (port, started) {far}) * 2"
    )


def lone_role(s: Scope) -> str:
    """Deployments with prefill workers and no decode worker, or the reverse."""
    roles = total(s.now(health.INFO, role="~prefill|decode"), "deployment, role", "group")
    return f"{roles} and on (deployment) count by (deployment) ({roles}) == 1"


def trusted_but_dead(s: Scope) -> str:
    """A router's opinion carries the router's host, which is the worker's for a local address."""
    routers = s.only("deployment")
    here = routers.now(router.HEALTHY, worker=f"~{_LOCAL}")
    anywhere = routers.now(router.HEALTHY, worker=f"!{_LOCAL}")
    dead = in_state(s, State.DOWN, State.HUNG)
    return (
        f"({dead} and on ({WORKER}) {here} == 1)"
        f" or ({dead} and on (deployment, worker) {anywhere} == 1)"
    )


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
    """A router's counter, once however many exporters read it."""
    counted = s.only("deployment").during(function, metric, **where)
    return _while_read(s, highest(counted, ", ".join([_ROUTER, *metric.labels])), by)


def server_errors(s: Scope, by: str = "") -> str:
    """5xx answers in the window. A router passes on its workers', so the larger count holds."""
    failed = routed(s, router.RESPONSES, by, "increase", code="~5([1-9].|0[^3])")
    at_router = total(f"{failed} or {labelled(_refused(s, by), 'code', '503')}", by)
    return _larger(s.increase(traffic.RESPONSES, by, code="~5.."), at_router, by)


def requests(s: Scope, by: str = "") -> str:
    """In the window. A router's responses would include health checks."""
    at_router = routed(s, router.REQUESTS, by, "increase")
    return _larger(s.increase(traffic.RESPONSES, by), at_router, by)


def error_ratio(s: Scope, by: str = "") -> str:
    return f"clamp_max({ratio(server_errors(s, by), requests(s, by))}, 1)"


def hot_gpus(s: Scope, least_margin: float, celsius: float) -> str:
    """Recent cards give the degrees left, and their limits are lower than they say elsewhere."""
    margin = s.now(gpu.TEMPERATURE_MARGIN)
    by_core = f"{s.now(gpu.TEMPERATURE)} >= {celsius} unless on ({CARD}) {margin}"
    return f"{margin} <= {least_margin} or ({by_core})"


def transfer_failures(s: Scope, by: str = "") -> str:
    """Both roles may count the same failure, so the larger count holds."""
    return highest(s.increase(kv.TRANSFER_FAILURES, f"{by}, role" if by else "role"), by)


def _larger(workers: str, routers: str, by: str) -> str:
    return highest(f"({workers}) or {labelled(routers, 'side', 'router')}", by)


def _while_read(s: Scope, expr: str, by: str) -> str:
    read = s.only("deployment").now(router.UP, endpoint="metrics")
    return total(f"{expr} and on ({_ROUTER}) {read} == 1", by)


def _refused(s: Scope, by: str) -> str:
    return _while_read(s, highest(refusals(s), _ROUTER), by)


def refusals(s: Scope) -> str:
    """Each router's 503s in the window, less those that only answered readiness probes.

    Most routers do not say which path was asked, and a slow start earns a 503 for every probe. A
    request is refused at once, so a scrape can bring no more refusals than requests just arrived.
    """

    def grown(metric: Metric, since: str, **where: str) -> str:
        count = s.only("deployment").now(metric, **where)
        return highest(
            f"clamp_min({count} - {count} offset {since}, 0)", f"job, instance, {_ROUTER}"
        )

    refused, arrived = grown(router.RESPONSES, "5s", code="503"), grown(router.REQUESTS, "10s")
    # The offset keeps Prometheus 2, whose ranges include both ends, from adding one step more.
    steps = f"({refused} - clamp_min({refused} - {arrived}, 0))[{s.window}:5s] offset 1ms"
    return f"sum_over_time({steps})"
