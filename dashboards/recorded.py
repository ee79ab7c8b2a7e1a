"""Recording rules that add a fleet's workers up once, so that a board need not at each refresh."""

from dataclasses import dataclass, field
from typing import Any

from dashboards.queries import MODEL, Scope, total
from exporter.signals.declare import Metric

EVERY_SECONDS = 15
PREFIX = "model:"  # a recorded name begins with the level to which it is added up


@dataclass(frozen=True)
class Recorded(Scope):
    """Takes rates and percentiles from recorded series, and notes the rules that make those.

    The series are of whole models, so `match` must name neither hosts nor workers.
    """

    rules: dict[str, str] = field(default_factory=dict)  # shared with the scopes made from it

    def per_second(self, metric: Metric, by: str = "", /, **where: str) -> str:
        rates = self._raw.per_second(metric, ", ".join([MODEL, *metric.labels]))
        return total(self._series(f"{metric.name}:rate{self.window}", rates, metric, where), by)

    def quantile(self, q: float, metric: Metric, by: str = "", unless: Metric | None = None) -> str:
        rates = self._raw.live(self._raw.buckets(metric, MODEL, unless), metric, MODEL)
        name = f"{metric.name}_bucket:{'stand_in_' if unless else ''}rate{self.window}"
        buckets = total(self._series(name, rates, metric, {}), f"le, {by}" if by else "le")
        return f"histogram_quantile({q}, {buckets}) >= 0"

    def group(self) -> dict[str, Any]:
        rules = [{"record": name, "expr": expr} for name, expr in self.rules.items()]
        return {"name": "sglang-wall", "interval": f"{EVERY_SECONDS}s", "rules": rules}

    @property
    def _raw(self) -> Scope:
        return Scope(self.window, spare=self.spare)

    def _series(self, name: str, expr: str, metric: Metric, where: dict[str, str]) -> str:
        self.rules[PREFIX + name] = expr
        return f"{PREFIX}{name}{{{', '.join(self._matchers(metric, where))}}}"
