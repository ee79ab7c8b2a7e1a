"""Turns each snapshot into samples, and into the facts of what was running."""

import json
from collections import defaultdict, deque
from collections.abc import Iterable, Mapping
from functools import cache
from itertools import product
from math import inf
from types import MappingProxyType
from typing import NamedTuple

from exporter.model import Distribution, Labels, Reason
from exporter.signals import traffic
from exporter.signals.capacity import Headroom
from exporter.signals.declare import Group, Key, Merge, Metric, Points, number
from exporter.signals.figures import CAPACITIES, FIGURES, GPU_SECONDS, Figure, Selector, Shape
from exporter.signals.limit import NOT_KNOWN
from exporter.signals.states import State
from exporter.snapshot import Snapshot, WorkerStatus
from exporter.speed.limit import limited_by
from exporter.storage.sample import Sample, Subject, added, counts_between

# A worker that a router lists again takes up its old totals. So those are kept for longer, and for
# more groups of series, than `monitor/fleet.py` keeps such workers.
REMEMBERED, SPARE = 1200.0, 256
POLLING = '{"exporter": true}'  # the fact that holds at every poll
LATEST_ANSWER = 4  # times for which a reading stands. A later one follows a gap
INSTANT = 0.001  # the seconds of a poll after a gap, which measures no time


class SampledPoll(NamedTuple):
    time: float
    seconds: float
    samples: dict[Subject, Sample]
    facts: list[str]  # each is JSON, and stays the same text while it holds
    # What a late answer adds to the polls before, by their times
    earlier: Mapping[tuple[float, Subject], Sample] = MappingProxyType({})


class _Interval(NamedTuple):
    """What one poll covers, on the clock that cannot be set."""

    start: float
    end: float
    time: float  # its end as Unix time


class _Feed(NamedTuple):
    """One metric's way into the history."""

    name: str  # under which it is stored
    series: Selector
    figure: Figure
    keeps_zero: bool  # so that a chart tells "none" from "not known"


def _feeds() -> dict[Metric, list[_Feed]]:
    drawn = {name for f in FIGURES.values() if f.drawn for name in (f.name, *f.larger_of)}
    feeds = defaultdict(list)
    for figure in FIGURES.values():
        keeps_zero = figure.shape is Shape.FLOW or (figure.name in drawn and not figure.zero_with)
        for name, series in figure.stored():
            feeds[series.metric].append(_Feed(name, series, figure, keeps_zero))
    return dict(feeds)


_FEEDS = _feeds()


@cache
def _feeds_of(key: Key, role: str) -> tuple[_Feed, ...]:
    metric, values = key
    labels = dict(zip(metric.labels, values, strict=True), role=role)
    return tuple(feed for feed in _FEEDS[metric] if feed.series.matches(labels))


class Sampler:
    def __init__(self, recalled: Iterable[Group], fresh: float) -> None:
        """`recalled` has the totals that the exporter's last run left."""
        self.whole_until = inf  # Unix time; later polls still wait for a late answer
        self._fresh = fresh
        self._before: dict[Labels, tuple[float | None, Points]] = {
            group.labels: (None, group.points) for group in recalled
        }
        self._left_at: dict[Labels, float] = {}
        self._most_groups = 0
        self._recent: deque[_Interval] = deque()
        self._earlier: dict[tuple[float, Subject], Sample] = {}

    def take(self, snapshot: Snapshot, now: float) -> SampledPoll:
        """`now` is on a clock that cannot be set."""
        status, before = snapshot.status, self._recent[-1].end if self._recent else -inf
        if now - before > self._fresh:
            before = now
            self._recent.clear()
        seconds = max(round(now - before, 3), INSTANT)
        self._recent.append(_Interval(before, now, status.time))
        while self._recent[0].end < now - LATEST_ANSWER * self._fresh:
            self._recent.popleft()
        self._earlier, self.whole_until = defaultdict(Sample), inf
        samples: dict[Subject, Sample] = defaultdict(lambda: Sample(seconds))
        workers = {worker.key: worker for worker in status.workers}
        for group in snapshot.groups:
            if not _FEEDS.keys().isdisjoint(metric for metric, _ in group.points):
                self._take_group(group, snapshot, workers, samples, now)
        for each in status.availability:
            if (serves := each.level.row.serves) is not None:
                closed = 0.0 if serves else seconds
                samples[Subject("deployment", each.deployment)].sums["unavailable"] = closed
        _add_limits(status.workers, samples, seconds)
        for room in status.capacity:
            _add_headroom(room, samples[Subject("model", room.deployment, room.model)])
        for worker in (each for each in status.workers if each.gpu_count):
            model = samples[Subject("model", worker.deployment, worker.model or "")]
            used = round(seconds * (worker.gpu_count or 0), 2)
            model.sums[GPU_SECONDS] = model.sums.get(GPU_SECONDS, 0) + used
        self._forget({group.labels for group in snapshot.groups}, now)
        facts = [POLLING, *map(_facts, status.workers)]
        facts += [json.dumps({"gpu": card.index, "name": card.name}) for card in status.gpus]
        return SampledPoll(status.time, seconds, dict(samples), facts, dict(self._earlier))

    def _forget(self, present: set[Labels], now: float) -> None:
        gone = (key for key, (at, _) in self._before.items() if at and key not in present)
        self._left_at = {key: self._left_at.get(key, now) for key in gone}
        self._most_groups = max(self._most_groups, len(present))
        newest_first = sorted(self._left_at, key=self._left_at.__getitem__, reverse=True)
        for place, key in enumerate(newest_first):
            if now - self._left_at[key] >= REMEMBERED or place >= 2 * self._most_groups + SPARE:
                del self._before[key]

    def _take_group(
        self,
        group: Group,
        snapshot: Snapshot,
        workers: Mapping[tuple[str, str, str], WorkerStatus],
        samples: Mapping[Subject, Sample],
        now: float,
    ) -> None:
        labels = dict(group.labels)
        deployment, host, role = (labels.get(name, "") for name in ("deployment", "host", "role"))
        at, before = self._before.get(group.labels, (None, {}))
        read_at = now
        if "worker" in labels:
            worker = workers[deployment, host, labels["worker"]]
            if role and worker.problem:  # its totals stand still, which is not a rate of 0
                slow = worker.problem == Reason.TIMEOUT  # and so it may be serving
                self._before[group.labels] = at if slow else -inf, before
                return
            read_at = self._read_at(snapshot, worker, at, now) if role else now
            if role and read_at == at and read_at < now:  # it has not answered yet
                return
            own = Subject("worker", deployment, "", host, worker.worker)
            subjects = [own, Subject("model", deployment, worker.model or "")]
        elif "gpu" in labels:  # what a GPU counts is shared among the models that run on it
            users = [w for w in workers.values() if int(labels["gpu"]) in w.gpus]
            subjects = [Subject("model", w.deployment, w.model or "") for w in users]
        elif "model" in labels:
            subjects = [Subject("model", deployment, labels["model"])]
        else:
            subjects = [
                Subject("deployment", deployment) if deployment else Subject("host", host=host)
            ]
        gauged = counted = [samples[subject] for subject in subjects]
        if "gpu" in labels:
            gauged = [samples[Subject("gpu", host=host, name=labels["gpu"])]]
        self._before[group.labels] = read_at, group.points
        late = at is None or at < self._recent[0].start  # it was last seen before a gap
        shares = [(sample, 1.0) for sample in counted]
        if at is not None and not late and (at, read_at) != (self._recent[-1].start, now):
            shares = self._shares(subjects, samples, at, read_at)
        spare = {own for own, real in traffic.STANDS_IN_FOR.items() if (real, ()) in group.points}
        for key, value in group.points.items():
            if key[0] not in _FEEDS or key[0] in spare:
                continue
            old = before.get(key)
            for feed in _feeds_of(key, role):
                if feed.figure.is_gauge:
                    _add_level(gauged, feed.figure, value, group.points)
                elif feed.figure.shape is Shape.SPREAD:
                    _add_counts(counted, feed.name, old, value)
                elif deployment:  # its counters are ours, and start at 0
                    _add_sum(shares, feed, _part(value, feed) - _part(old, feed), late)
                elif old is not None and counted:
                    grown = _part(value, feed) - _part(old, feed)
                    _add_sum(shares, feed, grown / len(counted), late)

    def _read_at(
        self, snapshot: Snapshot, worker: WorkerStatus, before: float | None, now: float
    ) -> float:
        """A page that came in this round counts as read at its end."""
        seen = snapshot.traces.get(worker.key)
        if seen is None or seen.unseen_for <= snapshot.took or before is None:
            return now
        read_at = max(now - seen.unseen_for, before)
        whole = (poll.time for poll in reversed(self._recent) if poll.end <= read_at)
        self.whole_until = min(self.whole_until, next(whole, inf))
        return read_at

    def _shares(
        self,
        subjects: Iterable[Subject],
        samples: Mapping[Subject, Sample],
        start: float,
        end: float,
    ) -> list[tuple[Sample, float]]:
        """Spreads what has grown between two readings over the polls in which it grew."""
        shares = []
        for subject, poll in product(subjects, self._recent):
            share = max(min(poll.end, end) - max(poll.start, start), 0.0) / (end - start or 1.0)
            if poll is self._recent[-1]:
                shares.append((samples[subject], share if end > start else 1.0))
            elif share:
                shares.append((self._earlier[poll.time, subject], share))
        return shares


def _part(value: object, feed: _Feed) -> float:
    if isinstance(value, Distribution):
        return value.total if feed.series.part == "_sum" else value.cumulative[-1]
    return value if isinstance(value, float) else 0.0


def _add_sum(shares: Iterable[tuple[Sample, float]], feed: _Feed, grown: float, late: bool) -> None:
    if grown > 0 or (feed.keeps_zero and not late):
        for sample, share in shares:
            sums = sample.late if late else sample.sums
            sums[feed.name] = sums.get(feed.name, 0) + max(grown, 0) * share


def _add_level(samples: Iterable[Sample], figure: Figure, value: object, points: Points) -> None:
    whole = number(points, figure.per) if figure.per else 1.0
    if isinstance(value, float) and whole:
        for sample in samples:
            levels = sample.levels.get(figure.name, 0), value / whole
            sample.levels[figure.name] = sum(levels) if figure.across is Merge.SUM else max(levels)


def _add_counts(samples: Iterable[Sample], name: str, old: object, new: object) -> None:
    if new is old or not isinstance(new, Distribution):
        return
    before = old.cumulative if isinstance(old, Distribution) else (0.0,) * len(new.cumulative)
    if counts := counts_between(before, new.cumulative):
        for sample in samples:
            known = sample.counts.get(name)
            sample.counts[name] = added(known, counts) if known else counts


def _add_limits(
    workers: Iterable[WorkerStatus], samples: dict[Subject, Sample], seconds: float
) -> None:
    groups: dict[Subject, list[WorkerStatus]] = defaultdict(list)
    for worker in workers:
        groups[Subject("deployment", worker.deployment)].append(worker)
        groups[Subject("model", worker.deployment, worker.model or "")].append(worker)
    for subject, some in groups.items():
        samples[subject].sums[f"limit.{limited_by(some) or NOT_KNOWN}"] = seconds


def _add_headroom(room: Headroom, sample: Sample) -> None:
    if found := room.estimate:
        rates = (found.rate, found.low, found.high, found.objective_rate)
        sample.levels |= {n: r for n, r in zip(CAPACITIES, rates, strict=True) if r is not None}
        sample.sums[f"ceiling.{room.role}.{found.ceiling}"] = sample.seconds


def _facts(worker: WorkerStatus) -> str:
    # While it starts, its sizes come from its command line, and SGLang may yet change them.
    settled = worker.state is not State.STARTING and not worker.problem
    place = worker.deployment, worker.host, worker.worker
    known = (worker.role, worker.model, worker.version, worker.parallelism if settled else "")
    names = ("deployment", "host", "worker", "role", "model", "version", "parallelism")
    facts = {name: value or "" for name, value in zip(names, place + known, strict=True)}
    return json.dumps({**facts, "settings": dict(worker.settings if settled else ())})
