"""Turns each snapshot into samples, and into the facts of what was running."""

import json
from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

from exporter.model import Distribution, Labels, State
from exporter.signals import availability, gpu, router, traffic
from exporter.signals.capacity import Headroom
from exporter.signals.declare import Group, Key, Points, number
from exporter.signals.figures import (
    CAPACITIES,
    FLOWS,
    GPU_LEVELS,
    GPU_SECONDS,
    LEVELS,
    SPREADS,
    SUMS,
    Figure,
)
from exporter.signals.limit import NOT_KNOWN
from exporter.snapshot import Snapshot, WorkerStatus
from exporter.speed.limit import limited_by
from exporter.storage.sample import Sample, Subject, added, counts_between

# A worker that a router lists again takes up its old totals. So those are kept for longer, and for
# more groups of series, than `monitor/fleet.py` keeps such workers.
REMEMBERED, SPARE = 1200.0, 256
POLLING = '{"exporter": true}'  # the fact that holds at every poll


class SampledPoll(NamedTuple):
    time: float
    seconds: float
    samples: dict[Subject, Sample]
    facts: list[str]  # each is JSON, and stays the same text while it holds


@cache
def _figures(key: Key, role: str) -> tuple[tuple[str, Figure], ...]:
    metric, values = key
    labels = dict(zip(metric.labels, values, strict=True), role=role)
    every = (SUMS | SPREADS | LEVELS).items()
    return tuple((name, f) for name, f in every if f.metric is metric and f.matches(labels))


_WANTED = {figure.metric for figure in (SUMS | SPREADS | LEVELS).values()}


class Sampler:
    def __init__(self, recalled: Iterable[Group], interval: float, fresh: float) -> None:
        """`recalled` has the totals that the exporter's last run left."""
        self._interval, self._fresh = interval, fresh
        self._before: dict[Labels, tuple[float | None, Points]] = {
            group.labels: (None, group.points) for group in recalled
        }
        self._left_at: dict[Labels, float] = {}
        self._most_groups = 0
        self._at: float | None = None
        self._arrived: dict[Labels, float] = {}

    def take(self, snapshot: Snapshot, now: float) -> SampledPoll:
        """`now` is on a clock that cannot be set."""
        status, elapsed = snapshot.status, now - (self._at or now)
        seconds = round(elapsed if 0 < elapsed <= self._fresh else self._interval, 3)
        self._at = now
        samples: dict[Subject, Sample] = defaultdict(lambda: Sample(seconds))
        workers = {(w.deployment, w.host, w.worker): w for w in status.workers}
        for group in snapshot.groups:
            names, values = zip(*group.labels, strict=True)
            if "worker" in names:
                worker = workers[values[:3]]
                mine = samples[Subject("worker", worker.deployment, "", *values[1:3])]
                model = samples[Subject("model", worker.deployment, worker.model or "")]
                role = values[4] if "role" in names else ""
                self._count(group, role, not (role and worker.problem), (mine, model), now)
            elif "router" in names:
                self._count_router(group, samples[Subject("deployment", values[0])], now)
            elif "gpu" in names:
                users = [w for w in status.workers if int(values[1]) in w.gpus]
                self._count_gpu(
                    group, Subject("gpu", host=values[0], name=values[1]), users, samples, now
                )
        for each in status.availability:
            closed = each.level is availability.Level.UNAVAILABLE
            if each.level is not availability.Level.UNKNOWN:
                samples[Subject("deployment", each.deployment)].sums["unavailable"] = (
                    seconds * closed
                )
        _add_limits(status.workers, samples, seconds)
        for room in status.capacity:
            _add_headroom(room, samples[Subject("model", room.deployment, room.model)])
        for worker in (each for each in status.workers if each.gpu_count):
            model = samples[Subject("model", worker.deployment, worker.model or "")]
            _add_sum([model], GPU_SECONDS, round(seconds * (worker.gpu_count or 0), 2), False)
        self._forget({group.labels for group in snapshot.groups}, now)
        facts = [POLLING, *map(_facts, status.workers)]
        facts += [json.dumps({"gpu": card.index, "name": card.name}) for card in status.gpus]
        return SampledPoll(status.time, seconds, dict(samples), facts)

    def _forget(self, present: set[Labels], now: float) -> None:
        gone = (key for key, (at, _) in self._before.items() if at and key not in present)
        self._left_at = {key: self._left_at.get(key, now) for key in gone}
        self._most_groups = max(self._most_groups, len(present))
        newest_first = sorted(self._left_at, key=self._left_at.__getitem__, reverse=True)
        for place, key in enumerate(newest_first):
            if now - self._left_at[key] >= REMEMBERED or place >= 2 * self._most_groups + SPARE:
                del self._before[key]

    def _since(self, group: Group, now: float) -> tuple[Points, bool]:
        """Its points as they last were, and whether that was before a gap."""
        at, before = self._before.get(group.labels, (now, {}))
        self._before[group.labels] = now, group.points
        return before, at is None or now - at > self._fresh

    def _count(
        self, group: Group, role: str, read: bool, samples: Iterable[Sample], now: float
    ) -> None:
        if not read:
            return
        before, late = self._since(group, now)
        spare = {own for own, real in traffic.STANDS_IN_FOR.items() if (real, ()) in group.points}
        for key, value in group.points.items():
            if key[0] not in _WANTED or key[0] in spare:
                continue
            old = before.get(key)
            for name, figure in _figures(key, role):
                if name in LEVELS:
                    _add_level(samples, name, value, figure.highest)
                elif value is old and isinstance(value, Distribution):
                    break
                elif name in SPREADS:
                    _add_counts(samples, name, old, value)
                else:
                    _add_sum(samples, name, _part(value, figure) - _part(old, figure), late)

    def _count_router(self, group: Group, sample: Sample, now: float) -> None:
        before, late = self._since(group, now)
        grown = {
            key: value - (number(before, key[0], *key[1]) or 0.0)
            for key, value in group.points.items()
            if key[0] in (router.RESPONSES, router.REQUESTS) and isinstance(value, float)
        }
        arrived = grown.pop((router.REQUESTS, ()), 0.0)
        # Most routers count the 503s of readiness probes too. A request is refused at once, so
        # there are no more refusals than requests that have just arrived.
        refused = grown.pop((router.RESPONSES, ("503",)), 0.0)
        refused = min(refused, arrived + self._arrived.get(group.labels, 0.0))
        self._arrived[group.labels] = max(arrived - refused, 0.0)
        failed = sum(count for (_, (code,)), count in grown.items() if code[0] == "5")
        _add_sum([sample], "router_errors", failed + refused, late)

    def _count_gpu(
        self,
        group: Group,
        subject: Subject,
        users: list[WorkerStatus],
        samples: dict[Subject, Sample],
        now: float,
    ) -> None:
        before, late = self._since(group, now)
        for name, metric in GPU_LEVELS.items():
            _add_level([samples[subject]], name, group.points.get((metric, ())), True)
        watts, limit = (number(group.points, metric) for metric in (gpu.POWER, gpu.POWER_LIMIT))
        _add_level([samples[subject]], "gpu_power", watts and limit and watts / limit, True)
        old, new = number(before, gpu.ENERGY), number(group.points, gpu.ENERGY)
        for user in users if old is not None and new is not None else ():
            model = samples[Subject("model", user.deployment, user.model or "")]
            _add_sum([model], "energy", ((new or 0) - (old or 0)) / len(users), late)


def _part(value: object, figure: Figure) -> float:
    if isinstance(value, Distribution):
        return value.total if figure.part == "_sum" else value.cumulative[-1]
    return value if isinstance(value, float) else 0.0


def _add_sum(samples: Iterable[Sample], name: str, grown: float, late: bool) -> None:
    """A 0 is kept only where it differs from "not known"."""
    if grown > 0 or (name in _KNOWN_AT_ZERO and not late):
        for sample in samples:
            sums = sample.late if late else sample.sums
            sums[name] = sums.get(name, 0) + max(grown, 0)


_KNOWN_AT_ZERO = {*FLOWS, "worker_errors", "router_errors"}


def _add_level(samples: Iterable[Sample], name: str, value: object, highest: bool) -> None:
    if isinstance(value, float):
        for sample in samples:
            old = sample.levels.get(name, 0)
            sample.levels[name] = max(old, value) if highest else old + value


def _add_counts(samples: Iterable[Sample], name: str, old: object, new: object) -> None:
    assert isinstance(new, Distribution)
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
        sample.levels |= dict(zip(CAPACITIES, rates, strict=True))
        sample.sums[f"ceiling.{room.role}.{found.ceiling}"] = sample.seconds


def _facts(worker: WorkerStatus) -> str:
    # While it starts, its sizes come from its command line, and SGLang may yet change them.
    settled = worker.state is not State.STARTING and not worker.problem
    place = worker.deployment, worker.host, worker.worker
    known = (worker.role, worker.model, worker.version, worker.parallelism * settled)
    names = ("deployment", "host", "worker", "role", "model", "version", "parallelism")
    facts = {name: value or "" for name, value in zip(names, place + known, strict=True)}
    return json.dumps({**facts, "settings": dict(worker.settings if settled else ())})
