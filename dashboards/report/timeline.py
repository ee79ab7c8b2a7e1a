"""Reads from Prometheus when the exporters' findings held."""

import asyncio
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby, pairwise

from dashboards import availability, findings, fleet
from dashboards.queries import WORKER, Scope, highest, labels_of, total
from dashboards.report import undated
from dashboards.report.coverage import unseen
from dashboards.report.prometheus import SOME_HOSTS, STRETCH, Prometheus
from exporter.health.spans import FindingSpan, is_removal
from exporter.health.tidying import tidy
from exporter.report.history import failed_transfers
from exporter.report.period import Period, Samples, runs
from exporter.signals import availability as served
from exporter.signals import health, kv
from exporter.signals.findings import FINDING, FINDINGS, About, Origin, gpu_name
from exporter.snapshot import Finding


class Timeline:
    """Each query has a clue, which finds the hosts and hours that are worth a close look."""

    def __init__(
        self, source: Prometheus, s: Scope, period: Period, gaps: Sequence[FindingSpan]
    ) -> None:
        self._source, self._period, self._gaps, self._step = source, period, gaps, period.fine_step
        self._slack = 4 * self._step  # to which the ends of a gap are known
        self._whole, self._wide = s, s.over(f"{STRETCH + 60}s")
        self._s = replace(s, match={**s.match, "host": SOME_HOSTS})

    async def spans(self) -> list[FindingSpan]:
        exported, service, restarts, transfers, left = await asyncio.gather(
            self._exported(), self._service(), self._restarts(), self._transfers(), self._left()
        )
        faults = (
            self._trimmed(span)
            for span in (*exported, *service, *restarts, *transfers)
            if not (is_removal(span) and any(span.touches(g, self._step) for g in left[span.place]))
        )
        spans = tidy(faults, self._period.start, self._period.end)
        return sorted([*spans, *self._gaps], key=lambda span: span.start)

    async def _exported(self) -> list[FindingSpan]:
        s, stretch = self._s, self._wide.window
        of_workers = fleet.of_model(s, findings.holding(s))
        holding = f"{findings.holding(s)} unless {Scope('').now(FINDING, worker='~.+')}"
        clue = f"last_over_time({findings.holding(self._whole)}[{stretch}])"
        labels = ", ".join(sorted(labels_of(FINDING)))
        found = await asyncio.gather(
            self._runs(total(f"({holding}) or ({of_workers})", labels, "min"), clue),
            *(self._runs(*pair) for pair in undated.queries(s, self._wide)),
        )
        spans = [
            self._span(labels["finding"], labels, list(same), began)
            for labels, run in found[0]
            if labels["finding"] in FINDINGS  # a later release may know more
            for began, same in groupby(run, key=lambda sample: sample[1])
        ]
        spans += [
            self._span(labels["finding"], labels, run, run[0][1])
            for some in found[1:]
            for labels, run in some
        ]
        return list(_one_state_at_a_time(spans))

    async def _service(self) -> list[FindingSpan]:
        """A deployment's availability is that of all its exporters together."""
        s, has_served = self._whole, availability.has_served(self._whole)
        lost = f"({availability.lost(s)}) and on (deployment) {has_served}"
        opening = f"{availability.unavailable(s)} unless on (deployment) {has_served}"
        clue = f"{self._wide.only('deployment').during('min_over_time', served.AVAILABLE)} == 0"
        queries = {"unavailable": availability.with_reason(s, lost), "opening": opening}
        return [
            self._span(name, labels, run, run[0][0])
            for name, expr in queries.items()
            for labels, run in await self._runs(expr, clue)
        ]

    async def _restarts(self) -> list[FindingSpan]:
        """A supervisor can be quicker than a poll."""
        count = self._s.now(health.RESTARTS)
        grown = fleet.of_model(self._s, highest(f"{count} > {count} offset {self._step}s", WORKER))
        found = await self._runs(grown, f"{self._wide.during('changes', health.RESTARTS)} > 0")
        return [self._span("outage", labels, run, run[0][0]) for labels, run in found]

    async def _transfers(self) -> list[FindingSpan]:
        metric, count = kv.TRANSFER_FAILURES, self._s.now(kv.TRANSFER_FAILURES)
        grown = f"{count} - {count} offset {self._step}s > 0"
        expr = total(highest(grown, ", ".join(sorted(labels_of(metric)))), WORKER)
        clue = f"{self._wide.during('changes', metric)} > 0"
        return [
            span
            for labels, samples in await self._source.lines(expr, self._period, self._step, clue)
            for span in failed_transfers(samples, self._step, finding_of("transfer", labels).place)
        ]

    async def _left(self) -> dict[tuple[str, ...], list[FindingSpan]]:
        """A worker that was scaled in is down for a moment, and then has no series."""
        up = self._s.nodes(health.UP)
        before = highest(f"{up} offset {self._step}s == 0", WORKER)
        clue = f"{self._wide.during('min_over_time', health.UP)} == 0"
        left: dict[tuple[str, ...], list[FindingSpan]] = defaultdict(list)
        for labels, run in await self._runs(f"{before} unless on ({WORKER}) {up}", clue):
            span = self._span("outage", labels, run, run[0][0])
            left[span.place].append(span)
        return left

    async def _runs(self, expr: str, clue: str) -> list[tuple[dict[str, str], Samples]]:
        return [
            (labels, run)
            for labels, samples in await self._source.lines(expr, self._period, self._step, clue)
            for run in runs(samples, self._step)
            if not unseen(run[0][0], labels.get("host", ""), self._gaps, self._slack)
        ]

    def _span(self, name: str, labels: dict[str, str], run: Samples, began: float) -> FindingSpan:
        finding, last = finding_of(name, labels), run[-1][0]
        if finding.row.instant:
            return FindingSpan.of(finding, began, began)
        end = min(last + self._step, self._period.end)
        return FindingSpan.of(finding, min(began, end), end, last == self._period.end)

    def _trimmed(self, span: FindingSpan) -> FindingSpan:
        """Prometheus repeats its last sample into a gap."""
        for gap in self._gaps if not span.row.instant else ():
            ends_inside = gap.start < span.end <= gap.end
            if (
                gap.host in ("", span.host)
                and ends_inside
                and span.start <= gap.start + self._slack
            ):
                return replace(span, end=max(gap.start, span.start), ongoing=True)
        return span


def finding_of(name: str, labels: dict[str, str]) -> Finding:
    row, label = FINDINGS[name], defaultdict(str, labels)
    subjects = {
        About.WORKER: label["worker"],
        About.ROUTER: label["router"],
        About.MODEL: label["model"],
    }
    subject = (
        gpu_name(label["gpu"]) if row.about is About.GPU else subjects.get(row.about, row.subject)
    )
    return Finding(
        name, label["deployment"], label["host"], subject, label["reason"], label["code"]
    )


def _one_state_at_a_time(spans: Sequence[FindingSpan]) -> Iterator[FindingSpan]:
    """A state that is dated back ends the one before it there, as it does in the history."""
    yield from (span for span in spans if span.row.origin is not Origin.STATE)
    states = sorted(
        (s for s in spans if s.row.origin is Origin.STATE), key=lambda s: (s.place, s.end)
    )
    for span, later in pairwise(states):
        follows = later.place == span.place and later.finding != span.finding
        yield replace(span, end=max(min(span.end, later.start), span.start)) if follows else span
    yield from states[-1:]
