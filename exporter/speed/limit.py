"""Finds what limits a deployment, from where its requests wait.

A jam backs up through every queue before it, so the longest queue does not name the cause. Each
worker's backlog is first charged to a cause by what else is true of it. The largest charge wins.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Mapping
from statistics import median
from typing import NamedTuple

from exporter.model import Distribution, Loads, Role
from exporter.signals import kv, queues, traffic
from exporter.signals.declare import Points, number
from exporter.signals.limit import FAULTS, JAMS, NOT_KNOWN, UPSTREAM, Bottleneck
from exporter.snapshot import WorkerStatus

WINDOW = 60.0
BACKLOG = 2  # requests that wait on one worker, for half of the window
PATIENCE = 0.5  # seconds; a busy worker's queues are never empty, but they move faster than this
SLOTS_FULL = 0.9
# SGLang stops admitting well before the pool is full: it sets room aside for future output tokens,
# and a decode worker also needs room for the whole next prompt.
POOL_TIGHT, DECODE_POOL_TIGHT = 0.7, 0.5
_OF_A_GROUP = ("loads.queues.waiting", "loads.num_running_reqs", "loads.max_running_requests")
_NAMES = {queues.RUNNING: "running", queues.RUNNING_LIMIT: "slots", kv.USAGE: "usage"}


class Charge(NamedTuple):
    cause: str
    requests: float = 0.0


class Backlog:
    """One worker's queues over the last minute."""

    def __init__(self) -> None:
        self._past: deque[tuple[float, float, dict[str, float]]] = deque()
        self.last: dict[str, float] = {}  # the last levels that were known

    def add(
        self,
        gauges: Points,
        totals: Points,
        now: float,
        reserved: float = 0.0,
        loads: Loads | None = None,
    ) -> None:
        """A second reading of the same poll replaces the first. A decode worker sets `reserved`
        tokens aside for each request that it holds."""
        levels = {
            labels[0] if labels else _NAMES[metric]: value
            for (metric, labels), value in gauges.items()
            if isinstance(value, float) and (metric is queues.QUEUED or metric in _NAMES)
        }
        self.last = levels or self.last
        holding = sum(levels.get(name, 0.0) for name in ("running", "transfer", "waiting"))
        if reserved and "usage" in levels and (pool := number(gauges, kv.CAPACITY)):
            levels = levels | {"promised": levels["usage"] + reserved * holding / pool}
        levels = levels | _fullest(loads) if levels and loads else levels
        admitted = totals.get((traffic.QUEUE_TIME, ()))
        count = admitted.cumulative[-1] if isinstance(admitted, Distribution) else 0.0
        while self._past and (self._past[-1][0] == now or self._past[0][0] < now - WINDOW):
            self._past.pop() if self._past[-1][0] == now else self._past.popleft()
        self._past.append((now, count, levels))

    def charge(self, role: Role | None) -> Charge:
        if not self._past or "waiting" not in self._past[-1][2]:
            return Charge(NOT_KNOWN)
        (began, before, _), (ended, after, last) = self._past[0], self._past[-1]
        past = [levels for _, _, levels in self._past]
        usual = {name: median([p[name] for p in past if name in p]) for name in last}
        return charge(role, usual, (after - before) / (ended - began) if ended > began else 0.0)


def _fullest(loads: Loads) -> dict[str, float]:
    """The share of slots taken in the DP group with the longest queue. Others may have room.

    One slot is often between two requests, which matters where there are few.
    """
    groups: dict[str, dict[str, float]] = defaultdict(dict)
    for series, value in loads.page.items():
        if series.name in _OF_A_GROUP and isinstance(value, float):
            groups[series.labels["dp_rank"]][series.name] = value
    waiting, running, slots = max(
        ([g.get(n, 0.0) for n in _OF_A_GROUP] for g in groups.values()), default=(0, 0, 0)
    )
    return {"fullest": (running + 1) / slots * (waiting > 0)} if slots else {}


def charge(role: Role | None, usual: Mapping[str, float], admitted: float) -> Charge:
    """`usual` has the median of each gauge. `admitted` is requests a second."""

    def backlog(*names: str) -> float:
        """Requests in these queues, where they are many and, by Little's law, wait long."""
        waiting = sum(usual.get(name, 0.0) for name in names)
        return waiting if waiting >= max(BACKLOG, PATIENCE * admitted) else 0.0

    running, usage = usual.get("running", 0.0), usual.get("usage", 0.0)
    arriving, slots = usual.get("transfer", 0.0), usual.get("slots")
    # A request whose KV is on its way already holds its slot.
    no_slot = slots is not None and running + arriving >= SLOTS_FULL * slots
    no_slot |= usual.get("fullest", 0.0) >= SLOTS_FULL
    if role is Role.PREFILL:
        # Unsent KV that fills prefill's pool also holds up the requests behind it.
        unsent = backlog("inflight")
        if unsent and (unsent > usual["waiting"] or usage >= POOL_TIGHT):
            return Charge(Bottleneck.KV_TRANSFER.cause, unsent)
        if held := backlog("waiting"):
            return Charge(Bottleneck.PREFILL.cause, held)
    elif role is Role.DECODE and (held := backlog("prealloc", "waiting", "retracted")):
        # A request in decode's waiting queue has its KV already, and lacks only a slot.
        if arriving > running and not backlog("waiting"):
            return Charge(UPSTREAM, held)
        if no_slot or backlog("waiting"):
            return Charge(Bottleneck.DECODE.cause, held)
        if usage >= DECODE_POOL_TIGHT or usual.get("promised", 0.0) >= POOL_TIGHT:
            return Charge(Bottleneck.KV_MEMORY.cause, held)
    elif role is Role.UNIFIED and (held := backlog("waiting")):
        if no_slot or usage >= POOL_TIGHT:
            return Charge((Bottleneck.DECODE if no_slot else Bottleneck.KV_MEMORY).cause, held)
        if slots is not None:
            return Charge(Bottleneck.PREFILL.cause, held)
    held = backlog(*usual.keys() - {*_NAMES.values(), "transfer", "promised", "fullest"})
    return Charge((Bottleneck.UNCLEAR if held else Bottleneck.NOTHING).cause, held)


def verdict(charges: Iterable[Charge]) -> Bottleneck | None:
    """Of a deployment. `dashboards/limit.py` asks the same of Prometheus."""
    held: Counter[str] = Counter()
    for cause, requests in charges:
        held[cause] += round(requests)
    if fault := next((limit for limit in FAULTS if limit.cause in held), None):
        return fault
    if NOT_KNOWN in held:
        return None
    if UPSTREAM in held and Bottleneck.KV_TRANSFER.cause not in held:
        held[Bottleneck.PREFILL.cause] += held[UPSTREAM]
    if jams := [(held[limit.cause], limit) for limit in JAMS if limit.cause in held]:
        return max(jams)[1]
    rest = (Bottleneck.UNCLEAR, Bottleneck.STARTING, Bottleneck.NOTHING)
    return next((limit for limit in rest if limit.cause in held), None)


def limited_by(workers: Iterable[WorkerStatus]) -> str | None:
    limit = verdict(Charge(w.limited_by, w.waiting_on_it) for w in workers if w.limited_by)
    return None if limit is None else limit.cause
