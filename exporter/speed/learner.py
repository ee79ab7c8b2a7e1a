"""Feeds a worker's `LearnedCosts` from its answers, and makes a `SpeedModel` of them."""

from collections import deque
from collections.abc import Mapping
from math import inf
from operator import sub
from typing import NamedTuple

from exporter.counting.flight import Held
from exporter.model import Distribution, Loads, Role, Setup
from exporter.signals import kv, queues, traffic
from exporter.signals.capacity import MOMENTS, PREFILL_SUMS, WRITTEN_AT, SpeedModel
from exporter.signals.declare import Key, Points, Release, number
from exporter.signals.limit import JAMS, Bottleneck
from exporter.speed.admission import MOST_RESERVED, SETTLED_SHARE, Occupancy, waited_for_room
from exporter.speed.costs import Ended, InPool, LearnedCosts, Spent, WhileFull
from exporter.speed.fitting import decode_time, prefill_time
from exporter.speed.limit import BUSY, PATIENCE, SLOTS_FULL, Charge
from exporter.speed.model import as_seen_full
from exporter.speed.profile import StepSample, samples_of
from exporter.speed.timers import Timers, corrected
from exporter.speed.work import Work

CLEARED_IN = 60.0  # seconds
EVICTING_FOR = 300.0  # seconds after the last eviction
FEW_HITS, FEW_FAILURES = 0.05, 0.05
MOST_LAUNCHES = 8  # earlier ones whose costs are kept
# SGLang's defaults. A decode worker of up to 32 slots has twice as many for KV that is on its way.
RESERVED, FEW_SLOTS, MOST_PREFILL = 512, 32, 16384
_UNITS = Timers(1, 1, 1e-6, 1, 1e-6, 1, 1, 1, 1e-6)
_LIMITS = ("loads.max_running_requests", "loads.max_total_num_tokens")
_IN_POOL = ("loads.num_running_reqs", "loads.num_used_tokens")
_ENDED = ("finished", "prompt", "cached", "generated")


class _Limits(NamedTuple):
    groups: int
    slots: float  # of each group, as is the pool
    pool: float


class _Totals(NamedTuple):
    handed: float  # requests that have waited for their KV
    handoff_wait: float
    admitted: float
    queue_wait: float
    prefilling: float
    evicted: float

    @classmethod
    def of(cls, totals: Points) -> "_Totals":
        return cls(
            *_count_and_sum(totals, (traffic.STAGE, ("decode_transferred",))),
            *_count_and_sum(totals, (traffic.QUEUE_TIME, ())),
            number(totals, traffic.PREFILL_BUSY) or 0.0,
            number(totals, kv.EVICTED) or 0.0,
        )


class Learner:
    def __init__(self, window: float, fresh: float) -> None:
        self.costs, self.steps = LearnedCosts(), Work()  # the second never fades
        self.earlier: tuple[LearnedCosts, ...] = ()  # of other launch settings; the latest is last
        self.last_steps: Mapping[str, StepSample] = {}  # of the last poll, by phase
        self._window, self._fresh = window, fresh
        self._last: dict[str, tuple[float, list[float]]] = {}
        self._limits: _Limits | None = None
        self._arrived: deque[tuple[float, float]] = deque()  # a time, and the arrivals until then
        self._finished = 0.0
        self._in_pool = InPool()  # at the last /v1/loads
        self._occupancy: Occupancy | None = None
        self._prefilling = 0.0  # seconds, in the last poll
        self._since_eviction, self._failed_at = EVICTING_FOR, -inf

    def relaunched(self, launch: str) -> None:
        if not self.costs.launch:
            self.costs.launch = launch
        if launch != self.costs.launch:
            known = {each.launch: each for each in (*self.earlier, self.costs) if each.mix}
            self.costs = known.pop(launch, LearnedCosts(launch))
            self.earlier = tuple(known.values())[-MOST_LAUNCHES:]

    def restarted(self) -> None:
        self._last, self._limits, self._occupancy = {}, None, None
        self._since_eviction = EVICTING_FOR
        self._arrived.clear()

    def _grown(self, name: str, sums: list[float], now: float) -> tuple[list[float], float] | None:
        """With the seconds since the last reading, unless that was before a gap or a restart."""
        (at, before), self._last[name] = self._last.get(name, (now, sums)), (now, sums)
        grown = list(map(sub, sums, before))
        return (grown, now - at) if 0 < now - at <= self._fresh and min(grown) >= 0 else None

    def take_loads(
        self, loads: Loads, release: Release, setup: Setup, totals: Points, now: float
    ) -> None:
        sums = dict.fromkeys((*MOMENTS, *PREFILL_SUMS, WRITTEN_AT, *_LIMITS, *_IN_POOL), 0.0)
        for series, value in loads.page.items():
            if series.name in sums and isinstance(value, float):
                sums[series.name] += value
        groups = max(len({series.labels["dp_rank"] for series in loads.page}), 1)
        slots, pool = (sums.pop(name) / groups for name in _LIMITS)
        before, self._in_pool = self._in_pool, InPool(1, *map(sums.pop, _IN_POOL))
        running, tokens = (
            (before.requests + self._in_pool.requests),
            before.tokens + self._in_pool.tokens,
        )
        self._limits = _Limits(groups, slots, pool) if slots > 0 and pool > 0 else None
        if release in (Release.V0_5_22, Release.V0_5_23):
            sums[PREFILL_SUMS[0]] = sum(
                number(totals, traffic.PASSES, "prefill", graph) or 0.0
                for graph in ("true", "false")
            )
        found = self._grown("loads", list(sums.values()), now)
        # 0.5.17 counts idle time as decode steps, and some prefill steps twice.
        if not found or release < Release.V0_5_18:
            return
        (*counted, wall), seconds = found
        grown = Timers._make(value * unit for value, unit in zip(counted, _UNITS, strict=True))
        if release < Release.V0_5_22:
            grown = grown._replace(prefill_steps=1.0)
        grown = corrected(grown, wall or groups * seconds, setup.overlap, _chunk(setup))
        self.costs.add_decode(grown, tokens / running if running else None, seconds)
        self.costs.add_prefill(grown, seconds)
        self.steps.add_steps(grown)
        # Beside decode steps, overlap scheduling leaves a prefill step's time too unsure.
        is_apart = setup.role is Role.PREFILL or setup.overlap is False
        prompt = mix.prompt if is_apart and (mix := self.costs.mix) else 0.0
        self.last_steps = samples_of(grown, tokens / running if running else 0.0, prompt)

    def take_page(
        self,
        ended: Mapping[str, float],
        totals: Points,
        gauges: Points,
        role: Role,
        reserved_share: float,
        charge: Charge,
        now: float,
    ) -> None:
        held, finished = Held.of(gauges), Ended._make(ended.get(name, 0.0) for name in _ENDED)
        self._finished += finished.requests
        if role is Role.PREFILL and ended.get("answers"):
            self.steps.add({"answer": ended["answer_seconds"], "answer_n": ended["answers"]})
        found = self._grown("page", list(_Totals.of(totals)), now)
        if found is None:
            self._arrived.clear()
        if held.requests is not None:
            self._arrived.append((now, self._finished + held.requests))
        while self._arrived and self._arrived[0][0] < now - self._window:
            self._arrived.popleft()
        if found is None:
            return
        # A request that fails is finished too, at next to no cost.
        if ended.get("failed", 0.0) > FEW_FAILURES * finished.requests:
            self._failed_at = now
        if now - self._failed_at <= self._fresh:
            return
        grown, seconds = _Totals._make(found[0]), found[1]
        holding = running = held.running or 0.0
        if role is Role.DECODE:
            holding += sum(number(gauges, queues.QUEUED, q) or 0.0 for q in ("transfer", "waiting"))
        tokens = _in_fullest_pool(gauges, held.tokens or 0.0)
        in_pool = InPool(1, holding, tokens) if holding and tokens else InPool()
        # The charge outlasts the jam by half a window.
        waiting = (held.requests or 0) - holding
        is_full = charge.cause in _OWN_JAMS and waiting > PATIENCE * finished.requests / seconds
        self.costs.add_requests(
            WhileFull(finished, in_pool, Spent(seconds, running * seconds)), is_full
        )
        if charge.cause == Bottleneck.NOTHING.cause and not waiting and self._arrived:
            (began, before), (_, after) = self._arrived[0], self._arrived[-1]
            if self._failed_at < began:
                self.costs.served_without_waiting(after - before - holding, now - began)
        self.costs.add_handoff(grown.handed, grown.handoff_wait, seconds)
        self._since_eviction = 0.0 if grown.evicted else self._since_eviction + seconds
        if role is Role.UNIFIED and (limits := self._limits):
            free = limits.pool - (held.tokens or 0.0) / limits.groups
            occupancy = Occupancy(running / limits.groups, free, reserved_share or SETTLED_SHARE)
            timed = (traffic.PREFILL_BUSY, ()) in totals
            stopped = timed and self._stopped(occupancy, limits, grown, seconds)
            known = self.costs.reservations
            self.costs.reservations = known.after(occupancy, finished.requests, stopped)
            self._occupancy, self._prefilling = occupancy, grown.prefilling

    def _stopped(self, now: Occupancy, limits: _Limits, grown: _Totals, seconds: float) -> bool:
        """Whether requests waited, and reservations alone can explain that."""
        ends, prefilling = (self._occupancy or now, now), max(self._prefilling, grown.prefilling)
        return (
            prefilling < BUSY * seconds
            and waited_for_room(grown.admitted, grown.queue_wait, prefilling, seconds)
            and all(end.running + 1 < SLOTS_FULL * limits.slots for end in ends)
            # The fullest moment lies between two polls.
            and any(end.wants(MOST_RESERVED) > 0.8 * end.free for end in ends)
        )

    def reserved(self, gauges: Points, role: Role | None, setup: Setup) -> float:
        """The free tokens that admission has set aside, over all DP groups."""
        if role is Role.DECODE:
            waiting = (number(gauges, queues.QUEUED, q) or 0.0 for q in ("transfer", "waiting"))
            return _reserved_by(setup) * ((number(gauges, queues.RUNNING) or 0.0) + sum(waiting))
        if self._occupancy and self._limits and (each := self.costs.reservations.seen):
            return self._limits.groups * self._occupancy.wants(each)
        return 0.0

    def demand(self, charge: Charge) -> float | None:
        if len(self._arrived) < 2:
            return None
        (began, before), (ended, after) = self._arrived[0], self._arrived[-1]
        return max(after - before, 0) / (ended - began) + charge.requests / CLEARED_IN

    def model(self, role: Role, setup: Setup, release: Release, charge: Charge) -> SpeedModel | str:
        """Or why there is none, as a key of `UNKNOWN`."""
        if release < Release.V0_5_18:
            return "version"
        if self._limits is None:
            return "no_limits"
        if charge.cause == Bottleneck.KV_TRANSFER.cause:
            return "kv_transfer"
        costs, (groups, slots, pool) = self.costs, self._limits
        if (mix := costs.mix) is None or (role is Role.DECODE and mix.output <= 1):
            return "few_requests"
        bins, reservations = costs.decode.values(), costs.reservations
        mixed = role is Role.UNIFIED and bool(setup.overlap)
        decode = decode_time(bins, mixed) if role is not Role.PREFILL else None
        prefill = prefill_time(costs.prefill) if role is not Role.DECODE else None
        lacks_decode = role is not Role.PREFILL and mix.output > 1 and not decode
        if lacks_decode or (role is not Role.DECODE and not prefill):
            return "few_requests"
        extra = 2 * slots if slots <= FEW_SLOTS else 0
        model = SpeedModel(
            role=role,
            groups=groups,
            gpus=gpus_of(setup),
            mix=mix,
            slots=slots,
            pool=pool,
            decode=decode,
            gain=sum(b.tokens for b in bins) / sum(b.requests for b in bins) if decode else 1.0,
            spare_slots=_setting(setup, "disaggregation_decode_extra_slots", extra),
            reserved=_reserved_by(setup) if role is Role.DECODE else reservations.seen or 0.0,
            most_reserved=reservations.most if role is Role.UNIFIED else 0.0,
            handoff=costs.handoff_seconds,
            prefill=prefill,
            chunk=_chunk(setup) if setup.settings and release >= Release.V0_5_22 else None,
            evicting=bool(prefill)
            and self._since_eviction < EVICTING_FOR
            and mix.cached_share >= FEW_HITS,
        )
        if (then := costs.full.mix) and (prefill or then.output > 1):
            seconds, running = costs.full.spent
            return as_seen_full(model, then, running / seconds / groups, then.requests / seconds)
        return model


_OWN_JAMS = {jam.cause for jam in JAMS if jam is not Bottleneck.KV_TRANSFER}


def _count_and_sum(totals: Points, key: Key) -> tuple[float, float]:
    value = totals.get(key)
    return (value.cumulative[-1], value.total) if isinstance(value, Distribution) else (0.0, 0.0)


def _in_fullest_pool(gauges: Points, tokens: float) -> float:
    """As tokens of the main pool, for a hybrid model whose other pool fills faster."""
    shares = (number(gauges, kv.POOL_USAGE, pool) or 0.0 for pool in kv.POOLS)
    return max(tokens, max(shares) * (number(gauges, kv.CAPACITY) or 0.0))


def _setting(setup: Setup, name: str, default: float) -> float:
    value = dict(setup.settings).get(name, "")
    return float(value) if value.isdecimal() else default


def _reserved_by(setup: Setup) -> float:
    return _setting(setup, "num_reserved_decode_tokens", RESERVED)


def _chunk(setup: Setup) -> float:
    most = _setting(setup, "max_prefill_tokens", MOST_PREFILL)
    return min(_setting(setup, "chunked_prefill_size", most), most) or MOST_PREFILL


def gpus_of(setup: Setup) -> int | None:
    if not (setup.groups and setup.attention_tp):
        return None
    return setup.groups * setup.attention_tp * int(dict(setup.sizes).get("pp", 1))
