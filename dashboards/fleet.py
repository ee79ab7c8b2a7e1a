"""Questions that boards and alerts share: states, exporters, GPU roles and failures."""

from dashboards.queries import WORKER, Scope, first, highest, labelled, total
from exporter.signals import gpu, health, kv, router
from exporter.signals.declare import Metric
from exporter.signals.states import State

CARD = "host, gpu"
LOST = 0  # the code of a worker whose exporter is gone
HARMFUL_THROTTLES = "~" + "|".join(gpu.HARMFUL_THROTTLES)
_ROUTER = "deployment, host, router"
_LOCAL = "(127[.].*|localhost|0[.]0[.]0[.]0|.::1?.):.*"
_SCRAPE_FAILS = "on (job, instance) up == 0"


def _any_model(s: Scope) -> dict[str, str]:
    """A worker whose model is not known yet may be the one asked about, so it is kept."""
    return {"model": f"~{s.match['model']}|"} if "model" in s.match else {}


def _info(s: Scope, **where: str) -> str:
    return s.only("deployment", "host", "worker").nodes(health.INFO, **_any_model(s), **where)


def codes(s: Scope, **where: str) -> str:
    """Each node's state, as its code."""
    return s.only("deployment", "host", "worker").now(health.STATE_CODE, **_any_model(s), **where)


def lost_codes(s: Scope) -> str:
    """LOST for the nodes that an exporter had when it stopped answering, up to an hour ago."""
    return f"(last_over_time({codes(s)}[1h]) and {_SCRAPE_FAILS}) * {LOST}"


def _once(info: str) -> str:
    # An info series changes its labels as facts become known, and two may overlap for a moment.
    return f"topk by ({WORKER}) (1, group by ({WORKER}, role) ({info}))"


def with_role(s: Scope, expr: str) -> str:
    """Adds `role` to one series a worker, and applies the scope's model."""
    return f"{_once(_info(s))} * on ({WORKER}) group_left () {highest(expr, WORKER)}"


def of_model(s: Scope, expr: str) -> str:
    """Applies the scope's model to series that have no such label."""
    return f"({expr}) and on ({WORKER}) {_info(s)}"


def renamed_labels() -> str:
    """Prometheus gives a label of ours the prefix `exported_` if its target has one of that name.
    The answer has that name as `label`."""
    return " or ".join(
        labelled(f'group by (job) ({metric.name}{{exported_{name}!=""}})', "label", name)
        for metric, names in (
            (health.STATE_CODE, (*health.INFO.scope, "role", "model")),
            (gpu.UP, ("gpu",)),
        )
        for name in names
    )


def with_port(expr: str) -> str:
    """Adds `port`: with `host`, it names a worker better than a loopback address does."""
    return f'label_replace({expr}, "port", "$1", "worker", "(?:.*:)?(.*)")'


def in_state(s: Scope, *states: State) -> str:
    return highest(f"{s.nodes(health.STATE, state='~' + '|'.join(states))} == 1", WORKER)


def state_code(s: Scope) -> str:
    return highest(codes(s), WORKER)


def states(s: Scope) -> str:
    """Each worker's state code and role, prefill first."""
    ordered = highest(f"{codes(s, role='prefill')} or {codes(s)}", f"{WORKER}, role")
    return first(ordered, lost_workers(s), on=WORKER)


def lost_workers(s: Scope) -> str:
    """Workers of the last hour whose exporter no longer answers."""
    return f"topk by ({WORKER}) (1, {highest(lost_codes(s), f'{WORKER}, role')})"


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


def _roles(s: Scope) -> str:
    return total(s.now(health.INFO, role="~prefill|decode"), "deployment, role", "group")


def with_one_role(s: Scope) -> str:
    """Deployments with prefill workers and no decode worker, or the reverse."""
    return f"count by (deployment) ({_roles(s)}) == 1"


def lone_role(s: Scope) -> str:
    return f"{_roles(s)} and on (deployment) {with_one_role(s)}"


def trusted_but_dead(s: Scope) -> str:
    """A router's opinion carries the router's host, which is the worker's for a local address."""
    routers = s.only("deployment")
    here = routers.now(router.HEALTHY, worker=f"~{_LOCAL}")
    anywhere = routers.now(router.HEALTHY, worker=f"!{_LOCAL}")
    dead = in_state(s, State.DOWN, State.HUNG)
    return (
        f"({dead} and on ({WORKER}) {here} == 1)"
        f" or ({dead} and on (deployment, worker) {anywhere} == 1)"
        f" or {highest(trusted_in_pods(s), WORKER)} * 0 + 1"
    )


def trusted_in_pods(s: Scope) -> str:
    """The same for workers that a router on another host knows by address, and not by name."""
    hung, down = State.HUNG.code, State.DOWN.code
    trusted = s.only("deployment").now(router.HEALTHY, worker=f"!{_LOCAL}")
    addresses = f'label_replace({trusted} == 1, "address", "$1", "worker", "(.*)")'
    return (
        f"({codes(s)} == {hung} or {codes(s)} == {down}) and on (deployment, address) {addresses}"
    )


def gpu_roles(s: Scope) -> str:
    """1 for each GPU of the scope's workers, and for each GPU of no worker, with a `role`."""
    where = {name: f"~{want}|" for name, want in s.match.items() if name != "host"}
    roles = total(s.only("host").now(gpu.ROLE_INFO, **where), f"{CARD}, role", "group")
    return f"topk by ({CARD}) (1, {roles})"


def per_gpu(s: Scope, expr: str, by: str = "") -> str:
    """One series a GPU, and for each value of `by`, with the GPU's role."""
    cards = highest(expr, f"{CARD}, {by}" if by else CARD)
    return f"{cards} * on ({CARD}) group_left (role) ({gpu_roles(s)})"


def routed(s: Scope, metric: Metric, by: str = "", function: str = "rate", **where: str) -> str:
    """A router's counter, once however many exporters read it."""
    counted = s.only("deployment").during(function, metric, **where)
    return _while_read(s, highest(counted, ", ".join([_ROUTER, *metric.labels])), by)


def hot_gpus(s: Scope, least_margin: float, celsius: float) -> str:
    """Recent cards give the degrees left, and their limits are lower than they say elsewhere."""
    margin = s.now(gpu.TEMPERATURE_MARGIN)
    by_core = f"{s.now(gpu.TEMPERATURE)} >= {celsius} unless on ({CARD}) {margin}"
    return f"{margin} <= {least_margin} or ({by_core})"


def transfer_failures(s: Scope, by: str = "") -> str:
    """Both roles may count the same failure, so the larger count holds."""
    return highest(s.increase(kv.TRANSFER_FAILURES, f"{by}, role" if by else "role"), by)


def _while_read(s: Scope, expr: str, by: str) -> str:
    # The Prometheus Operator has an `endpoint` label of its own, which renames ours.
    read = f'{router.UP.name}{{endpoint!="workers", exported_endpoint!="workers"}}'
    return total(f"{expr} and on ({_ROUTER}) {read} == 1", by)
