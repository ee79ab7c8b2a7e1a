"""The totals, rates and percentiles of a period, in the boards' own vocabulary."""

import asyncio
from collections import Counter
from dataclasses import dataclass
from math import floor

from dashboards import fleet, limit
from dashboards.queries import Scope, highest, total
from dashboards.report.period import Period
from dashboards.report.prometheus import Prometheus
from dashboards.report.timeline import Incident, unseen
from dashboards.thresholds import Thresholds
from exporter.analysis.window import quantile
from exporter.signals import gpu, health, kv, traffic
from exporter.signals.declare import Metric

NOT_KNOWN = "not_known"
VERDICTS = 240  # moments at which the wall's verdict is asked for
# Along a request's path. Decode's own stages run beside these, so they are not added.
STAGES = {
    "request_process": "Intake",
    "prefill_bootstrap": "Waiting for decode to reserve room",
    "queue": "Waiting for prefill",
    "prefill_forward": "Prefill compute",
    "prefill_transfer_kv_cache": "KV transfer",
    "decode_waiting": "Waiting for a decode slot",
}


@dataclass(frozen=True)
class Flow:
    total: float
    mean: float  # a second, over the time for which there is data
    peak: float | None  # over one minute


@dataclass(frozen=True)
class Spread:
    samples: float
    p50: float
    p90: float
    p99: float
    objective: float | None = None
    within: float | None = None


@dataclass(frozen=True)
class Figures:
    """Seconds, bytes, joules and ratios. What is not known is None."""

    requests: Flow | None
    computed: Flow | None
    cached: Flow | None
    generated: Flow | None
    kv_bytes: Flow | None
    ttft: Spread | None
    tpot: Spread | None
    itl: Spread | None  # of the workers that have no TPOT
    kv_duration: Spread | None
    kv_speed: Spread | None
    cache_hit_ratio: float | None
    prompt_length: float | None
    output_length: float | None
    server_errors: float | None
    aborted: float | None
    retracted: float | None
    transfer_failures: float | None
    restarts: float | None
    energy: float | None
    tokens_per_joule: float | None
    stages: dict[str, float]  # mean time in each
    limited_by: dict[str, float]  # share of the time with data


def coarse(s: Scope, period: Period, seconds: int) -> Scope:
    """Histograms have hundreds of series, so over weeks they are read at intervals."""
    return s.over(f"{seconds}s:{period.chart_step // 2}s" if period.is_long else f"{seconds}s")


class Reader:
    def __init__(
        self, source: Prometheus, s: Scope, period: Period, covered: float, gaps: list[Incident]
    ) -> None:
        self._gaps = gaps
        self._source, self._period, self._covered = source, period, covered
        self._s = s.over(f"{period.seconds}s")

    async def figures(self, objectives: Thresholds) -> Figures:
        s = self._s
        flows = asyncio.gather(
            self._flow(traffic.FINISHED),
            self._flow(traffic.PREFILL_TOKENS, source="computed"),
            self._flow(traffic.PREFILL_TOKENS, source="cached"),
            self._flow(traffic.GENERATED_TOKENS),
            self._flow(kv.TRANSFER_BYTES),
        )
        spreads = asyncio.gather(
            self._spread(traffic.TTFT, objectives.ttft_seconds),
            self._spread(traffic.TPOT, objectives.tpot_seconds),
            self._spread(traffic.ITL, objectives.tpot_seconds, unless=traffic.TPOT),
            self._spread(kv.TRANSFER_DURATION),
            self._spread(kv.TRANSFER_SPEED),
        )
        in_use = s.during("last_over_time", gpu.WORKER_INFO)
        singles = {
            "prompt_length": s.mean(traffic.PROMPT_LENGTH),
            "output_length": s.mean(traffic.OUTPUT_LENGTH),
            "server_errors": f"sum_over_time(({fleet.server_errors(s.over('1m'))})[{s.window}:1m])",
            "aborted": self._grown(traffic.ABORTED),
            "retracted": self._grown(traffic.RETRACTED),
            "transfer_failures": highest(total(s.during("increase", kv.TRANSFER_FAILURES), "role")),
            "restarts": self._grown(health.RESTARTS),
            "energy": total(f"{s.during('increase', gpu.ENERGY)} and on ({fleet.CARD}) {in_use}"),
        }
        values = asyncio.gather(*map(self._value, singles.values()))
        await asyncio.gather(flows, spreads, values)
        requests, computed, cached, generated, kv_bytes = flows.result()
        ttft, tpot, itl, kv_duration, kv_speed = spreads.result()
        known = dict(zip(singles, values.result(), strict=True))
        prompt = computed.total + cached.total if computed and cached else 0
        return Figures(
            requests,
            computed,
            cached,
            generated,
            kv_bytes,
            ttft,
            tpot,
            itl,
            kv_duration,
            kv_speed,
            cache_hit_ratio=cached.total / prompt if cached and prompt else None,
            tokens_per_joule=generated.total / known["energy"]
            if generated and known["energy"]
            else None,
            stages=await self._stages(),
            limited_by=await self._limits(),
            **known,
        )

    async def _value(self, expr: str) -> float | None:
        return await self._source.value(expr, self._period.end)

    def _grown(self, metric: Metric, part: str = "", /, **where: str) -> str:
        return total(self._s.during("increase", metric, part, **where))

    async def _flow(self, metric: Metric, **where: str) -> Flow | None:
        minutely = total(self._s.over("1m").rate(metric, **where))
        every = 60 if self._period.is_long else 5
        grown, peak = await asyncio.gather(
            self._value(self._grown(metric, **where)),
            self._value(f"max_over_time({minutely}[{self._period.seconds}s:{every}s])"),
        )
        return None if grown is None else Flow(grown, grown / self._covered, peak)

    async def _spread(
        self, metric: Metric, objective: float | None = None, unless: Metric | None = None
    ) -> Spread | None:
        period = self._period
        buckets = coarse(self._s, period, period.seconds).buckets(metric, unless=unless)
        rows = await self._source.rows(buckets, period.end)
        rates = dict(sorted((float(row.labels["le"]), row.value) for row in rows))
        bounds, cumulative = list(rates)[:-1], list(rates.values())
        if not rates or not cumulative[-1]:
            return None
        p50, p90, p99 = (quantile(share, bounds, cumulative) for share in (0.5, 0.9, 0.99))
        # Rounded down, so that a miss never reads as the objective itself.
        within = (
            floor(1000 * rates[objective] / cumulative[-1] + 1e-6) / 1000
            if objective in rates
            else None
        )
        return Spread(cumulative[-1] * period.seconds, p50, p90, p99, objective, within)

    async def _stages(self) -> dict[str, float]:
        rows = await self._source.rows(self._s.mean(traffic.STAGE, "stage"), self._period.end)
        means = {row.labels["stage"]: row.value for row in rows}
        if (
            queue := await self._value(self._s.mean(traffic.QUEUE_TIME, role="!decode"))
        ) is not None:
            means["queue"] = queue
        return {stage: means[stage] for stage in STAGES if stage in means}

    async def _limits(self) -> dict[str, float]:
        # A verdict looks back a minute, which must lie inside the period.
        span = Period(self._period.start + 60, self._period.end)
        step = max(span.seconds // VERDICTS, 5)
        lines = await self._source.lines(limit.verdict(self._s.over("1m")), span, step)
        said = {
            at: limit.Limit(int(code)).name.lower() for line in lines for at, code in line.samples
        }
        moments = (
            at for at in range(span.end, span.start - 1, -step) if not unseen(at, "", self._gaps)
        )
        seen = Counter(said.get(at, NOT_KNOWN) for at in moments)
        return {cause: count / seen.total() for cause, count in seen.most_common()}
