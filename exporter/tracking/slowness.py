"""Turns each model's pace into slowdowns, findings, hints and series."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from exporter.counting.window import are_missed
from exporter.health.peers import Judged
from exporter.signals import causes
from exporter.signals.capacity import Objectives
from exporter.signals.causes import Cause, Handicap, Latency, Reasoning, Slowdown
from exporter.signals.declare import WORKER, Group, Points
from exporter.signals.limit import Bottleneck
from exporter.snapshot import Finding, WorkerStatus
from exporter.speed.learner import CLEARED_IN
from exporter.speed.limit import Charge
from exporter.speed.usual import QUOTIENTS, is_known
from exporter.tracking.observation import Observation
from exporter.tracking.pace import Habits, PaceWatch, Signs

# A slowdown is stored in pieces: one ends after this many seconds, or when its first cause changes.
LONGEST_PIECE = 1800.0
AWAY = 300.0  # seconds without the exporter, after which it is not known to be the same slowdown
UNEXPLAINED_AT_FIRST = 90.0
MOST_MODELS = 32  # whose habits are kept, beyond those that are there
MISSED_FOR = 120.0  # seconds for which a slowdown must break an objective before anybody is told
ModelKey = tuple[str, str]  # its deployment and its name
_FAULTS = (Cause.SLOW_STEPS, Cause.SLOW_TRANSFER)


class Spell:
    """A slowdown that goes on. Its times are on the clock that cannot be set."""

    def __init__(self, began: float, piece_began: float) -> None:
        self.began, self.piece_began = began, piece_began
        self.missed_at: tuple[float, float] | None = None  # the objectives: first and last


class Slowness:
    def __init__(self, habits: Sequence[tuple[ModelKey, Habits]], goal: Objectives) -> None:
        self._watches = {key: PaceWatch(each) for key, each in habits}
        self._spells: dict[ModelKey, Spell] = {}
        self._goal = goal
        self._present: dict[ModelKey, dict[str, Observation]] = {}
        self.slowdowns: tuple[Slowdown, ...] = ()
        self.ended: list[Slowdown] = []  # the pieces that the last poll has completed

    @property
    def habits(self) -> list[tuple[ModelKey, Habits]]:
        return [(key, watch.habits) for key, watch in self._watches.items()]

    def take(
        self,
        workers: Mapping[str, Judged],
        seen: Mapping[str, Observation],
        signs: Signs,
        now: float,
        time: float,
    ) -> None:
        present: dict[ModelKey, dict[str, Observation]] = defaultdict(dict)
        for key, each in seen.items():
            status = workers[key].status
            if each.identity and status.state.is_well and not status.follower:
                present[status.deployment, each.identity[0]][key] = each
        self._present, self.ended, slowdowns = present, [], []
        for model in [each for each in self._watches if each not in present][:-MOST_MODELS]:
            del self._watches[model]
        for model in present.keys() - self._watches.keys():
            self._watches[model] = PaceWatch(Habits())
        for model, watch in self._watches.items():
            watch.take(present.get(model, {}), signs, now)
            slowdowns += self._follow(model, watch, now, time)
        self.slowdowns = tuple(slowdowns)

    def _follow(self, model: ModelKey, watch: PaceWatch, now: float, time: float) -> list[Slowdown]:
        found = watch.pace.explanation if model in self._present else None
        spell, habits = self._spells.get(model), watch.habits
        if piece := habits.piece:  # without a spell, the exporter has been restarted
            old, first = piece.causes[0], found and found.causes[0]
            is_same = first and (first.cause, first.worker) == (old.cause, old.worker)
            is_young = spell and now - spell.piece_began < UNEXPLAINED_AT_FIRST
            if first and is_young and old.cause is Cause.UNEXPLAINED:
                habits.piece = None  # its cause has taken a moment to show
            elif not (spell and is_same) or now - spell.piece_began > LONGEST_PIECE:
                self.ended.append(replace(piece, end=time) if spell else piece)
                habits.piece = None
                if spell:
                    spell.piece_began = now
                elif time - piece.end > AWAY:
                    habits.slow_since = None
        if found is None:
            self._spells.pop(model, None)
            habits.slow_since = None if spell or not habits.slow_for else habits.slow_since
            return []
        if spell is None:
            began = now - watch.pace.lasted
            before = now - (time - habits.slow_since) if habits.slow_since else began
            spell = self._spells[model] = Spell(min(before, began), began)
        habits.slow_since = time - (now - spell.began)
        slowdown = Slowdown(*model, habits.slow_since, time, True, *found[:2])
        worst = max(habits.piece or slowdown, slowdown, key=_size)
        start = time - (now - spell.piece_began)
        habits.piece = replace(worst, start=start, end=time, ongoing=False)
        windows = (each.window for each in self._present[model].values() if each.window)
        if are_missed(windows, self._goal):
            spell.missed_at = (spell.missed_at or (now, now))[0], now
        elif spell.missed_at and now - spell.missed_at[1] > MISSED_FOR:
            spell.missed_at = None
        return [slowdown]

    def _held(self) -> Iterator[tuple[ModelKey, WorkerStatus, Reasoning]]:
        for model in self._present:
            for status, reasoning in self._watches[model].pace.handicaps:
                yield model, status, reasoning

    @property
    def handicaps(self) -> tuple[Handicap, ...]:
        return tuple(Handicap(*model, status.host, each) for model, status, each in self._held())

    def findings(self, now: float) -> Iterator[tuple[Finding, float]]:
        """Each with the seconds for which it has held."""
        faults = {s.key: each.evidence for _, s, each in self._held() if each.cause in _FAULTS}
        for slowdown in self.slowdowns:
            model, first = (slowdown.deployment, slowdown.model), slowdown.causes[0]
            spell, said = self._spells[model], f"{slowdown.headline}. {first.evidence}"
            yield Finding("slowdown", model[0], "", model[1], said), now - spell.began
            if spell.missed_at and spell.missed_at[1] - spell.missed_at[0] >= MISSED_FOR:
                told = f"{said} {first.advice}".strip()
                yield Finding("too_slow", model[0], "", model[1], told), now - spell.missed_at[0]
            for seen in self._present[model].values() if first.cause in _FAULTS else ():
                if seen.worker.status.worker == first.worker and first.share >= 0.5:
                    faults.setdefault(seen.worker.status.key, first.evidence)
        yield from ((Finding("slow_worker", *key, said), 0.0) for key, said in faults.items())

    def with_hints(self, statuses: Sequence[WorkerStatus]) -> tuple[WorkerStatus, ...]:
        """A cause that is no one worker's goes to the first worker of its model."""
        hints: dict[tuple[str, str, str], dict[Cause, str]] = defaultdict(dict)
        for _, status, each in self._held():
            hints[status.key][each.cause] = each.sentence
        for slowdown in self.slowdowns:
            workers = [
                e.worker.status for e in self._present[slowdown.deployment, slowdown.model].values()
            ]
            for each in (each for each in slowdown.causes if each.cause is not Cause.UNEXPLAINED):
                owner = next((w for w in workers if w.worker == each.worker), workers[0])
                hints[owner.key][each.cause] = each.sentence
        return tuple(
            replace(w, hints=(*w.hints, *hints[w.key].values())) if w.key in hints else w
            for w in statuses
        )

    def with_limits(self, seen: Mapping[str, Observation]) -> dict[str, Observation]:
        """So that "Limited by" and the capacity agree with what has been found."""
        limits = {(s.key, each.cause): model for model, s, each in self._held()}

        def limited(key: str, each: Observation) -> Observation:
            place, waiting = each.worker.status.key, each.charge.requests
            if model := limits.get((place, Cause.FRONT_END)):
                recent = self._watches[model].pace.recent[key]
                passed, arrived = (recent.per(name, "seconds") for name in ("requests", "arrived"))
                charge = Charge(Bottleneck.FRONT_END.cause, round(recent.mean("outside")))
                return replace(each, charge=charge, demand=arrived, front_end_rate=passed)
            if (place, Cause.UNEVEN_LOAD) in limits:
                demand = each.demand and each.demand - waiting / CLEARED_IN
                return replace(each, charge=Charge(Bottleneck.UNEVEN.cause, waiting), demand=demand)
            return each

        return {key: limited(key, each) for key, each in seen.items()} if limits else dict(seen)

    def usual(self, deployment: str, model: str) -> dict[Latency, float]:
        watch = self._watches.get((deployment, model))
        if not (watch and is_known(watch.usual)):
            return {}
        means = ((name, watch.usual.per(*QUOTIENTS[name][:2])) for name in Latency)
        return {name: round(mean, 5) for name, mean in means if mean}

    def groups(self) -> Iterator[Group]:
        slowdowns = {(each.deployment, each.model): each for each in self.slowdowns}
        for model, workers in self._present.items():
            watch, points = self._watches[model], _points(slowdowns.get(model))
            points |= {(causes.USUAL, (name,)): mean for name, mean in self.usual(*model).items()}
            yield Group((("deployment", model[0]), ("model", model[1])), points)
            for key, ratio in watch.pace.step_ratios.items():
                if key in workers:
                    labels = tuple(zip(WORKER, workers[key].worker.status.key, strict=True))
                    yield Group(labels, {(causes.STEP_RATIO, ()): round(ratio, 3)})


def _size(slowdown: Slowdown) -> float:
    return sum(change.seconds / change.usual_seconds - 1 for change in slowdown.changes)


def _points(slowdown: Slowdown | None) -> Points:
    if slowdown is None:
        return {}
    shares: Points = {(causes.CAUSE_SHARE, (c.cause, c.worker)): c.share for c in slowdown.causes}
    return shares | {
        (causes.CAUSE_SECONDS, (change.latency, part.cause, part.worker)): part.seconds
        for change in slowdown.changes
        for part in change.parts
    }
