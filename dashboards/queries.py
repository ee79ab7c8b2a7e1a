"""The PromQL vocabulary. Every selector is made from a declaration, and checked against it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Self

from prometheus_client.utils import floatToGoString

from exporter.signals import health
from exporter.signals.catalog import METRICS
from exporter.signals.declare import Kind, Metric
from exporter.signals.figures import Selector

WORKER = "deployment, host, worker"  # two hosts can each have a 127.0.0.1:30000
MODEL = "deployment, model"
SLOW_SCRAPES = "130s"  # holds two samples at Prometheus's default interval of a minute
_PARTS = {Kind.HISTOGRAM: ("_bucket", "_sum", "_count"), Kind.SUMMARY: ("_sum", "_count")}


class QueryError(ValueError):
    """A query names something that the exporter does not export."""


def labels_of(metric: Metric) -> set[str]:
    return {*metric.scope, *metric.labels, *(["le"] if metric.bounds else [])}


def le(bound: float) -> str:
    """A bucket bound as the exporter spells it, which is also how Prometheus 3 stores it."""
    return str(floatToGoString(bound))


@dataclass(frozen=True)
class Scope:
    """Which series are asked about, and over how long.

    `match` maps labels to patterns; each applies to the metrics that have the label. In `where`,
    a value is matched exactly, or as a pattern after `~`, or as a pattern to leave out after `!`.
    """

    window: str
    match: Mapping[str, str] = field(default_factory=dict)
    spare: str = ""  # a longer window, for the rates of series that have too few samples

    def over(self, window: str) -> Self:
        return replace(self, window=window, spare="")

    def only(self, *labels: str) -> Self:
        return replace(self, match={k: v for k, v in self.match.items() if k in labels})

    def now(self, metric: Metric, part: str = "", /, **where: str) -> str:
        if part not in _PARTS.get(metric.kind, ("",)):
            raise QueryError(f"{metric.name} is a {metric.kind}: it has no {metric.name}{part}")
        matchers = self._matchers(metric, where)
        return f"{metric.name}{part}" + (f"{{{', '.join(matchers)}}}" if matchers else "")

    def nodes(self, metric: Metric, /, **where: str) -> str:
        """A worker's `up`, `info` or `state`, for follower nodes too."""
        names = f'__name__=~"{metric.name}|{health.FOLLOWER[metric].name}"'
        return f"{{{', '.join([names, *self._matchers(metric, where)])}}}"

    def during(self, function: str, metric: Metric, part: str = "", /, **where: str) -> str:
        return f"{function}({self.now(metric, part, **where)}[{self.window}])"

    def rate(self, metric: Metric, part: str = "", /, **where: str) -> str:
        if metric.kind is Kind.GAUGE:
            raise QueryError(f"{metric.name} is a gauge: it has no rate")
        scopes = (self, self.over(self.spare)) if self.spare else (self,)
        rates = " or ".join(each.during("rate", metric, part, **where) for each in scopes)
        return f"({rates})" if self.spare else rates

    def live(self, expr: str, metric: Metric, by: str = "") -> str:
        """`expr`, while a worker that counts `metric` is read: totals stay flat when none is."""
        series, up = (
            self.now(metric, "_count" if metric.kind in _PARTS else ""),
            self.only().nodes(health.UP),
        )
        owner = WORKER if "worker" in metric.scope else "deployment"
        return f"({expr}) and on ({by}) ({series} and on ({owner}) {up} == 1)"

    def per_second(self, metric: Metric, by: str = "", /, **where: str) -> str:
        part = "_count" if metric.kind in _PARTS else ""
        return self.live(total(self.rate(metric, part, **where), by), metric, by)

    def increase(self, metric: Metric, by: str = "", /, **where: str) -> str:
        return self.live(total(self.during("increase", metric, **where), by), metric, by)

    def mean(self, metric: Metric, by: str = "", /, **where: str) -> str:
        sums, counts = (total(self.rate(metric, part, **where), by) for part in ("_sum", "_count"))
        return ratio(sums, counts)

    def buckets(self, metric: Metric, by: str = "", unless: Metric | None = None) -> str:
        """Samples a second by bound, leaving out the workers that have the histogram `unless`."""
        rates = self._unless(self.rate(metric, "_bucket"), unless)
        return total(rates, f"le, {by}" if by else "le")

    def quantile(self, q: float, metric: Metric, by: str = "", unless: Metric | None = None) -> str:
        # Without samples it is NaN, which the comparison drops.
        found = f"histogram_quantile({q}, {self.buckets(metric, by, unless)}) >= 0"
        return self.live(found, metric, by)

    def within(self, bound: str, metric: Metric, by: str = "", unless: Metric | None = None) -> str:
        """The share of samples at or below `bound`, which must be one of the histogram's."""
        if not bound.startswith("$") and bound not in map(le, metric.bounds):
            raise QueryError(f"{metric.name} has no bucket at {bound}")
        good = self._unless(self.rate(metric, "_bucket", le=bound), unless)
        every = self._unless(self.rate(metric, "_count"), unless)
        return ratio(total(good, by), total(every, by))

    def _unless(self, expr: str, other: Metric | None) -> str:
        if other is None:
            return expr
        return (
            f"{expr} unless on ({WORKER}) {self.only().during('last_over_time', other, '_count')}"
        )

    def _matchers(self, metric: Metric, where: Mapping[str, str]) -> list[str]:
        known = labels_of(metric)
        if unknown := sorted(where.keys() - known):
            raise QueryError(f"{metric.name} has no label {unknown[0]}")
        found = [f'{label}=~"{want}"' for label, want in self.match.items() if label in known]
        for label, want in where.items():
            operator = {"~": "=~", "!": "!~"}.get(want[:1])
            found.append(f'{label}{operator}"{want[1:]}"' if operator else f'{label}="{want}"')
        return found


def matching(series: Selector) -> dict[str, str]:
    return {label: f"~{pattern}" for label, pattern in series.where.items()}


def total(expr: str, by: str = "", how: str = "sum") -> str:
    return f"{how} by ({by}) ({expr})" if by else f"{how}({expr})"


def highest(expr: str, by: str = "") -> str:
    return total(expr, by, "max")


def ratio(part: str, whole: str) -> str:
    """Absent, not NaN, where the whole is 0."""
    return f"({part}) / (({whole}) > 0)"


def labelled(expr: str, label: str, value: str) -> str:
    return f'label_replace({expr}, "{label}", "{value}", "", "")'


def first(*exprs: str, on: str = "") -> str:
    """For each value of the labels `on`, the first expression that has an answer."""
    return f" or on ({on}) ".join(f"({expr})" for expr in exprs)


def check(expr: str, template: str = "") -> None:
    """Refuses undeclared metrics, and labels that none of the query's metrics has.

    `template` is a legend or an annotation that names labels of the result.
    """
    made = re.findall(r', "(\w+)", "[^"]*", "', expr) + re.findall(r'\("(\w+)", ', expr)
    known = {
        "job",
        "instance",
        "alertname",
        *made,
    }  # with those that label_replace and count_values make
    for name in re.findall(r"\bsglx_\w+", expr):
        metric = METRICS.get(name) or METRICS.get(re.sub("_(bucket|sum|count)$", "", name))
        if metric is None:
            raise QueryError(f"{name} is not a metric of the exporter")
        known |= labels_of(metric)
    lists = re.findall(r"\b(?:by|on|without|ignoring|group_left) ?\(([^)]*)\)", expr)
    lists += re.findall(r"\{\{ ?(?:\$labels\.)?(\w+) ?\}\}", template)
    if unknown := sorted(set(re.findall(r"\w+", " ".join(lists))) - known):
        raise QueryError(f"no metric has the label {unknown[0]} in: {expr}")
