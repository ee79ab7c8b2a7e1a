"""Finds what limits a deployment, from where its requests wait.

A jam backs up through every queue before it, so the longest queue does not name the cause. Each
worker's backlog is first charged to a cause by what else is true of it. The largest charge wins.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Collection, Iterable, Mapping
from itertools import pairwise
from math import inf
from statistics import fmean, median
from typing import NamedTuple

from exporter.model import Distribution, Loads, Role
from exporter.signals import kv, queues, traffic
from exporter.signals.declare import Points, number
from exporter.signals.limit import DETOURS, FAULTS, JAMS, NOT_KNOWN, UPSTREAM, Bottleneck
from exporter.snapshot import WorkerStatus
from exporter.words import listed

WINDOW = 60.0
BACKLOG = 2  # requests that wait on one worker, for half of the window
PATIENCE = 0.5  # seconds; a busy worker's queues are never empty, but they move faster than this
A_FEW_STEPS = 2.0  # seconds, for prefill
SLOTS_FULL = 0.9
# SGLang stops admitting well before the pool is full: it sets room aside for future output tokens,
# and a decode worker also needs room for the whole next prompt.
POOL_TIGHT, DECODE_POOL_TIGHT = 0.7, 0.5
BUSY, IDLE = 0.7, 0.35  # shares of the time that prefill steps take
_OF_A_GROUP = ("loads.queues.waiting", "loads.num_running_reqs", "loads.max_running_requests")
_NAMES = {queues.RUNNING: "running", queues.RUNNING_LIMIT: "slots", kv.USAGE: "usage"}


class Charge(NamedTuple):
    cause: str
    requests: float = 0.0
    known: str = ""  # a hint, where the cause is unclear or surprising


class _Reading(NamedTuple):
    at: float
    admitted: float
    computed: float
    prefilling: float | None  # seconds so far; None if the release does not time its steps
    levels: dict[str, float]


class Backlog:
    """One worker's queues over the last minute."""

    def __init__(self) -> None:
        self._past: deque[_Reading] = deque()
        self.last: dict[str, float] = {}  # the last levels that were known
        self._usual: dict[str, float] = {}  # their medians

    def add(
        self, gauges: Points, totals: Points, now: float, reserved: float, loads: Loads | None
    ) -> None:
        """A second reading of the same poll replaces the first. `reserved` are the free tokens
        that admission has set aside."""
        levels = {
            labels[0] if labels else _NAMES[metric]: value
            for (metric, labels), value in gauges.items()
            if isinstance(value, float) and (metric is queues.QUEUED or metric in _NAMES)
        }
        self.last = levels or self.last
        if "usage" in levels and (pool := number(gauges, kv.CAPACITY)):
            levels = levels | {"promised": levels["usage"] + reserved / pool}
        levels = levels | _fullest(loads) if levels and loads else levels
        admitted = totals.get((traffic.QUEUE_TIME, ()))
        count = admitted.cumulative[-1] if isinstance(admitted, Distribution) else 0.0
        computed = number(totals, traffic.PREFILL_TOKENS, "computed") or 0.0
        while self._past and (self._past[-1].at == now or self._past[0].at < now - WINDOW):
            self._past.pop() if self._past[-1].at == now else self._past.popleft()
        self._past.append(
            _Reading(now, count, computed, number(totals, traffic.PREFILL_BUSY), levels)
        )
        past = [each.levels for each in self._past]
        self._usual = {name: median([p[name] for p in past if name in p]) for name in levels}

    def _lately(self) -> list[_Reading]:
        """The half of the window for which a backlog has held."""
        return list(self._past)[(len(self._past) - 1) // 2 :]

    @property
    def prefill_busy(self) -> float | None:
        """As a share of the time."""
        if len(lately := self._lately()) < 2:
            return None
        first, last = lately[0], lately[-1]
        if first.prefilling is None or last.prefilling is None:
            return None
        return min((last.prefilling - first.prefilling) / (last.at - first.at), 1.0)

    def charge(self, role: Role | None) -> Charge:
        if not self._past or "waiting" not in self._past[-1].levels:
            return Charge(NOT_KNOWN)
        first, last = self._past[0], self._past[-1]
        usual = self._usual
        seconds, busy = last.at - first.at, self.prefill_busy
        if busy is None and role is Role.PREFILL and len(lately := self._lately()) > 1:
            busy = fmean(
                b.computed > a.computed for a, b in pairwise(lately)
            )  # it does nothing else
        return charge(role, usual, (last.admitted - first.admitted) / (seconds or inf), busy)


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


def charge(
    role: Role | None, usual: Mapping[str, float], admitted: float, busy: float | None
) -> Charge:
    """`usual` has the median of each gauge. `admitted` is requests a second. `busy` is the share
    of the time that prefill takes."""

    def backlog(*names: str) -> float:
        """Requests in these queues, where they are many and, by Little's law, wait long."""
        waiting = sum(usual.get(name, 0.0) for name in names)
        return waiting if waiting >= max(BACKLOG, PATIENCE * admitted) else 0.0

    running, usage = usual.get("running", 0.0), usual.get("usage", 0.0)
    arriving, slots = usual.get("transfer", 0.0), usual.get("slots")
    # A request whose KV is on its way already holds its slot.
    no_slot = slots is not None and running + arriving >= SLOTS_FULL * slots
    no_slot |= usual.get("fullest", 0.0) >= SLOTS_FULL
    computing = busy is not None and busy >= BUSY
    no_room = usual.get("promised", usage) >= POOL_TIGHT
    if role is Role.PREFILL:
        # Unsent KV that fills prefill's pool or its slots also holds up the requests behind it.
        unsent = backlog("inflight")
        # SGLang looks at its transfers only between steps, so a few wait for any busy worker.
        if computing and not no_room and 0 < unsent <= max(2 * BACKLOG, A_FEW_STEPS * admitted):
            return Charge(Bottleneck.PREFILL.cause, unsent + usual["waiting"])
        fills = no_room or (slots is not None and unsent >= SLOTS_FULL * slots and not computing)
        if unsent and (unsent > usual["waiting"] or fills):
            return Charge(Bottleneck.KV_TRANSFER.cause, unsent)
        if (held := backlog("waiting")) and (computing or no_room):
            return Charge((Bottleneck.PREFILL if computing else Bottleneck.KV_MEMORY).cause, held)
    elif role is Role.DECODE and (held := backlog("prealloc", "waiting", "retracted")):
        # A request in decode's waiting queue has its KV already, and lacks only a slot.
        if arriving > running and not backlog("waiting"):
            owed = f"{arriving:.0f} requests hold room while they wait for their KV from prefill"
            return Charge(UPSTREAM, held, owed)
        if no_slot or backlog("waiting"):
            return Charge(Bottleneck.DECODE.cause, held)
        if usage >= DECODE_POOL_TIGHT or no_room:
            return Charge(Bottleneck.KV_MEMORY.cause, held)
    elif role is Role.UNIFIED and (held := backlog("waiting")):
        if no_slot or usage >= POOL_TIGHT:
            return Charge((Bottleneck.DECODE if no_slot else Bottleneck.KV_MEMORY).cause, held)
        if computing:
            return Charge(Bottleneck.PREFILL.cause, held)
        if no_room:
            why = f"its KV pool is only {usage:.0%} full, but the rest is reserved for output"
            return Charge(Bottleneck.KV_MEMORY.cause, held, why)
    if held := backlog(*usual.keys() - {*_NAMES.values(), "transfer", "promised", "fullest"}):
        return Charge(Bottleneck.UNCLEAR.cause, held, _known(role, usual, held, busy))
    return Charge(Bottleneck.NOTHING.cause)


def _known(role: Role | None, usual: Mapping[str, float], held: float, busy: float | None) -> str:
    of_slots = f" of {usual['slots']:.0f}" if "slots" in usual else ""
    facts = [] if role is Role.PREFILL else [f"{usual.get('running', 0):.0f}{of_slots} run"]
    if "usage" in usual:
        facts.append(f"the KV pool is {usual['usage']:.0%} full")
    if role is not Role.DECODE:
        facts.append("prefill is not timed" if busy is None else f"prefill is {busy:.0%} busy")
    return f"{held:.0f} requests wait, and nothing shows why: {listed(facts)}"


def is_busy(share: float | None) -> bool | None:
    """None also where prefill is neither clearly busy nor clearly idle."""
    return None if share is None or IDLE < share < BUSY else share >= BUSY


def verdict(charges: Iterable[Charge], prefill_busy: bool | None) -> Bottleneck | None:
    """Of a deployment. `dashboards/limit.py` asks the same of Prometheus."""
    held: Counter[str] = Counter()
    for each in charges:
        held[each.cause] += round(each.requests)
    if fault := next((limit for limit in (*FAULTS, *DETOURS) if limit.cause in held), None):
        return fault
    if NOT_KNOWN in held:
        return None
    if UPSTREAM in held and (prefill_busy is False or Bottleneck.KV_TRANSFER.cause not in held):
        blamed = {True: Bottleneck.PREFILL, False: Bottleneck.KV_TRANSFER, None: Bottleneck.UNCLEAR}
        held[blamed[prefill_busy].cause] += held[UPSTREAM]
    if jams := [(held[limit.cause], limit) for limit in JAMS if limit.cause in held]:
        return max(jams)[1]
    rest = (Bottleneck.UNCLEAR, Bottleneck.STARTING, Bottleneck.NOTHING)
    return next((limit for limit in rest if limit.cause in held), None)


def limited_by(workers: Collection[WorkerStatus]) -> str | None:
    charges = (Charge(w.limited_by, w.waiting_on_it) for w in workers if w.limited_by)
    busy = max((w.prefill_busy for w in workers if w.prefill_busy is not None), default=None)
    limit = verdict(charges, busy)
    return None if limit is None else limit.cause
