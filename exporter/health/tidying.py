"""Makes one account of the raw spans: each thing once, for its whole length, and under the name
that its context gives it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from math import inf

from exporter.health.spans import SLACK, FindingSpan

# Among the kinds of an index: what is declared late, and what keeps a worker or a router out
_LATE, _OUT = "declared late", "out of service"
_OUT_KINDS = ("outage", "router", "hang", "stall", "pause", "start")
PLANNED = "planned_restart"
Index = Mapping[tuple[str, ...], Sequence[FindingSpan]]


def tidy(spans: Iterable[FindingSpan], start: float, end: float) -> list[FindingSpan]:
    """Within a range."""
    spans = _merged(span for span in spans if not span.row.unlisted)
    index = _index(spans)
    spans = _merged(filter(None, (_in_context(span, index) for span in spans)))
    if any(span.kind == PLANNED for span in spans):
        index = _index(spans)
        spans = [piece for span in spans for piece in _unless_planned(span, index)]
        index = _index(spans)
        spans = [piece for span in spans for piece in _as_effect_of_plans(span, index)]
        spans.sort(key=lambda span: span.start)
    inside = (span for span in spans if span.end >= start and span.start <= end)
    return [
        replace(s, start=max(s.start, start), end=min(s.end, end), ongoing=s.ongoing or s.end > end)
        for s in inside
    ]


def _index(spans: Iterable[FindingSpan]) -> Index:
    """The spans of each kind, by deployment and by place."""
    index: dict[tuple[str, ...], list[FindingSpan]] = defaultdict(list)
    for span in spans:
        classes = {_LATE: span.row.declared_late, _OUT: span.kind in _OUT_KINDS}
        for kind in (span.kind, *(name for name, holds in classes.items() if holds)):
            index[kind, span.deployment].append(span)
            index[kind, *span.place].append(span)
    return index


def _merged(spans: Iterable[FindingSpan]) -> list[FindingSpan]:
    merged: list[FindingSpan] = []
    last: dict[tuple[str, ...], int] = {}
    for span in sorted(spans, key=lambda span: span.start):
        detail = span.detail if span.kind == "gpu" else ""  # a GPU can have several faults at once
        key = (span.kind, span.host, span.subject, detail, "" if span.subject else span.deployment)
        if key in last and (old := merged[last[key]]).touches(span, 1.0):
            later = max(old, span, key=lambda each: (each.end, each.ongoing))
            merged[last[key]] = replace(
                old, end=later.end, ongoing=later.ongoing, unseen=later.unseen
            )
        else:
            last[key] = len(merged)
            merged.append(span)
    return merged


def _in_context(span: FindingSpan, index: Index) -> FindingSpan | None:
    def near(kind: str, *where: str) -> Iterator[FindingSpan]:
        return (s for s in index.get((kind, *(where or (span.deployment,))), ()) if s.touches(span))

    if span.kind in ("outage", "router"):
        # A port that is closed before the first start is no fault. A dead worker is out until its
        # restart is over.
        if any(s.start >= span.start - SLACK for s in near("opening")):
            return None if any(near("start")) or not span.ongoing else span
        restart = next((s for s in near("start", *span.place) if s.end >= span.end), None)
        if restart and span.finding == "worker_not_seen":
            return None
        last = restart or span
        return replace(span, end=last.end, ongoing=last.ongoing, unseen=last.unseen)
    if span.kind == "opening":  # unless we began to watch in the middle of a fault
        faulty = any(s.start < span.end for s in near(_LATE))
        return span.as_finding("unavailable") if faulty else span
    if span.kind != "unavailable":
        return span
    # Clients fail from the moment of a hang, and not only once it is declared. But they are served
    # until the last worker that they could use is out.
    causes = [s for s in near(_LATE) if s.start < span.start < s.end + 1]
    stuck = {cause.place for cause in causes}
    others = (s for s in near(_OUT) if s.start <= span.start <= s.end and s.place not in stuck)
    return replace(span, start=max(s.start for s in (*causes, *others))) if causes else span


def _part(span: FindingSpan, start: float, end: float) -> FindingSpan:
    is_last = end == span.end
    return replace(
        span,
        start=start,
        end=end,
        ongoing=span.ongoing and is_last,
        unseen=span.unseen if is_last else 0.0,
        excused=start - span.start,
        first_dated=span.first_dated if start == span.start else start,
    )


def _after(span: FindingSpan, plan: FindingSpan) -> list[FindingSpan]:
    """What goes on when a plan has ended is a fault from then on."""
    goes_on = span.end > plan.end + 1 or (span.ongoing and not plan.ongoing)
    return [_part(span, max(plan.end, span.start), span.end)] if goes_on else []


def _last_plan(span: FindingSpan, plans: Iterable[FindingSpan]) -> FindingSpan | None:
    """Of those that follow on one another from the span's start."""
    found = None
    for plan in sorted(plans, key=lambda plan: plan.start):
        reached = max(found.end, span.start) if found else span.start
        if plan.start - SLACK <= reached <= plan.end:
            found = plan
    return found


def _unless_planned(span: FindingSpan, index: Index) -> list[FindingSpan]:
    stopped = span.kind in ("outage", "router", "unreadable")
    plan = _last_plan(span, index.get((PLANNED, *span.place), ())) if stopped else None
    return _after(span, plan) if plan else [span]


def _as_effect_of_plans(span: FindingSpan, index: Index) -> list[FindingSpan]:
    """A stall or a loss of service is planned too, until a real fault begins."""
    plans = index.get((PLANNED, span.deployment), ()) if span.row.effect else ()
    if not (plan := _last_plan(span, plans)):
        return [span]
    since = min(each.start for each in plans if each.touches(span)) - SLACK
    out = index.get((_OUT, span.deployment), ())
    faults = (s for s in out if s.row.is_fault and not s.row.effect and s.touches(span, 0))
    if (began := min((s.start for s in faults if s.start >= since), default=inf)) < plan.end:
        plan = replace(plan, end=began, ongoing=False)
    rest = _after(span, plan)
    end = rest[0].start if rest else span.end
    if span.kind != "unavailable" or (rest and end == span.start):
        return rest
    return [_part(span, span.start, end).as_finding("planned_unavailable"), *rest]
