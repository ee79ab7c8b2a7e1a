"""Feeds a worker's `LearnedCosts` from its answers, and makes a `SpeedModel` of them."""

from collections import deque
from collections.abc import Mapping
from functools import partial
from operator import sub

from exporter.counting.flight import Held
from exporter.model import Distribution, Loads, Role, Setup
from exporter.signals import queues, traffic
from exporter.signals.capacity import MOMENTS, PREFILL_SUMS, SpeedModel
from exporter.signals.declare import Points, Release, number
from exporter.signals.limit import Bottleneck
from exporter.speed.costs import LearnedCosts
from exporter.speed.limit import Charge

CLEARED_IN = 60.0  # seconds
_UNITS = (1, 1, 1e-6, 1, 1e-6, 1, 1, 1, 1e-6)
_LIMITS = ("loads.max_running_requests", "loads.max_total_num_tokens")
_ENDED = ("finished", "prompt", "cached", "generated")
# SGLang's defaults. A decode worker of up to 32 slots has twice as many for KV that is on its way.
RESERVED, FEW_SLOTS = 512, 32


class Learner:
    def __init__(self, window: float, fresh: float) -> None:
        self.costs = LearnedCosts()
        self._window, self._fresh = window, fresh
        self._last: dict[str, tuple[float, list[float]]] = {}
        self._limits: tuple[int, float, float] | None = None  # DP groups, and each one's limits
        self._arrived: deque[tuple[float, float, float]] = deque()  # a time, arrivals and batch
        self._finished = 0.0

    def relaunched(self, launch: str) -> None:
        if launch != self.costs.launch:
            self.costs = LearnedCosts(launch) if self.costs.launch else self.costs
            self.costs.launch = launch

    def restarted(self) -> None:
        self._last, self._limits = {}, None
        self._arrived.clear()

    def _grown(self, name: str, sums: list[float], now: float) -> tuple[list[float], float] | None:
        """With the seconds since the last reading, unless that was before a gap or a restart."""
        (at, before), self._last[name] = self._last.get(name, (now, sums)), (now, sums)
        grown = list(map(sub, sums, before))
        return (grown, now - at) if 0 < now - at <= self._fresh and min(grown) >= 0 else None

    def take_loads(self, loads: Loads, release: Release, totals: Points, now: float) -> None:
        sums = dict.fromkeys((*MOMENTS, *PREFILL_SUMS, *_LIMITS), 0.0)
        for series, value in loads.page.items():
            if series.name in sums and isinstance(value, float):
                sums[series.name] += value
        groups = len({series.labels["dp_rank"] for series in loads.page})
        slots, pool = (sums.pop(name) / max(groups, 1) for name in _LIMITS)
        self._limits = (groups, slots, pool) if slots > 0 and pool > 0 else None
        if release in (Release.V0_5_22, Release.V0_5_23):
            sums[PREFILL_SUMS[0]] = sum(
                number(totals, traffic.PASSES, "prefill", graph) or 0.0
                for graph in ("true", "false")
            )
        found = self._grown(
            "loads", [v * unit for v, unit in zip(sums.values(), _UNITS, strict=True)], now
        )
        # 0.5.17 counts idle time as decode steps, and some prefill steps twice.
        if found and release >= Release.V0_5_18:
            (*moments, steps, tokens, busy), seconds = found
            self.costs.add_decode(moments, seconds)
            self.costs.add_prefill(
                steps if release >= Release.V0_5_22 else 1.0, tokens, busy, seconds
            )

    def take_page(
        self,
        ended: Mapping[str, float],
        totals: Points,
        gauges: Points,
        role: Role,
        now: float,
    ) -> None:
        held = Held.of(gauges)
        self._finished += ended.get("finished", 0.0)
        found = self._grown("page", _handoffs(totals), now)
        if found is None:
            self._arrived.clear()
        if held.requests is not None:
            self._arrived.append((now, self._finished + held.requests, held.running or 0.0))
        while self._arrived and self._arrived[0][0] < now - self._window:
            self._arrived.popleft()
        if found is None:
            return
        (handed, wait), seconds = found
        holding = held.running or 0.0
        if role is Role.DECODE:
            holding += sum(number(gauges, queues.QUEUED, q) or 0.0 for q in ("transfer", "waiting"))
        self.costs.add_requests(
            [ended.get(n, 0.0) for n in _ENDED], holding, held.tokens or 0.0, seconds
        )
        self.costs.add_handoff(handed, wait, seconds)

    def demand(self, charge: Charge) -> float | None:
        if len(self._arrived) < 2:
            return None
        (began, before, _), (ended, after, _) = self._arrived[0], self._arrived[-1]
        return max(after - before, 0) / (ended - began) + charge.requests / CLEARED_IN

    def model(self, role: Role, setup: Setup, release: Release, charge: Charge) -> SpeedModel | str:
        """Or why there is none, as a key of `UNKNOWN`."""
        settings = dict(setup.settings)
        if release < Release.V0_5_18:
            return "version"
        if self._limits is None:
            return "no_limits"
        if charge.cause == Bottleneck.KV_TRANSFER.cause:
            return "kv_transfer"
        mix, (groups, slots, pool) = self.costs.mix(), self._limits
        decode = self.costs.decode_line() if role is not Role.PREFILL else None
        prefill = self.costs.prefill_line() if role is not Role.DECODE else None
        lacks_decode = (
            role is not Role.PREFILL
            and decode is None
            and (mix is None or mix.output > 1 or role is Role.DECODE)
        )
        if (
            mix is None
            or not mix.prompt
            or lacks_decode
            or (role is not Role.DECODE and prefill is None)
        ):
            return "few_requests"
        if role is Role.DECODE and mix.output <= 1:
            return "few_requests"

        setting = partial(_setting, setup)
        jammed = (
            charge.cause in (Bottleneck.DECODE.cause, Bottleneck.KV_MEMORY.cause) and self._arrived
        )
        most = setting("max_prefill_tokens", 16384)
        return SpeedModel(
            role=role,
            groups=groups,
            gpus=gpus_of(setup),
            mix=mix,
            slots=slots,
            pool=pool,
            decode=decode[0] if decode else None,
            gain=decode[1] if decode else 1.0,
            spare_slots=setting(
                "disaggregation_decode_extra_slots", 2 * slots * (slots <= FEW_SLOTS)
            ),
            reserved=reserved_by(setup),
            handoff=self.costs.handoff_seconds(),
            full_batch=_upper_mean([batch for *_, batch in self._arrived]) / groups
            if jammed
            else None,
            prefill=prefill,
            chunk=min(setting("chunked_prefill_size", most), most)
            if settings and release >= Release.V0_5_22
            else None,
            pairs_first=role is Role.DECODE and _pairs_first(setup, release),
        )


def _pairs_first(setup: Setup, release: Release) -> bool:
    default = "first_decode" if release >= Release.V1_0_1 else "admission"
    found = dict(setup.settings).get("disaggregation_decode_first_token_stream", default)
    return found == "first_decode"


def _setting(setup: Setup, name: str, default: float) -> float:
    value = dict(setup.settings).get(name, "")
    return float(value) if value.isdecimal() else default


def reserved_by(setup: Setup) -> float:
    return _setting(setup, "num_reserved_decode_tokens", RESERVED)


def gpus_of(setup: Setup) -> int | None:
    if not (setup.groups and setup.attention_tp):
        return None
    return setup.groups * setup.attention_tp * int(dict(setup.sizes).get("pp", 1))


def _upper_mean(values: list[float]) -> float:
    """A jam is declared once it has held for half the window, so the other half may be calm."""
    upper = sorted(values)[len(values) // 2 :]
    return sum(upper) / len(upper)


def _handoffs(totals: Points) -> list[float]:
    """The requests that have waited for their KV, and for how long in all."""
    value = totals.get((traffic.STAGE, ("decode_transferred",)))
    return [value.cumulative[-1], value.total] if isinstance(value, Distribution) else [0.0, 0.0]
