"""What is stored of a deployment's requests: its totals, and what is not settled yet."""

from dataclasses import dataclass, field

from exporter.counting.routed import Remainder
from exporter.signals import outcomes
from exporter.signals.declare import Points
from exporter.signals.outcomes import LossPlace, Outcome


@dataclass
class Suspense:
    remainder: Remainder = field(default_factory=Remainder)
    # By worker: clients that gave up while nothing came out, and the seconds since the first did
    gave_up: dict[str, tuple[float, float]] = field(default_factory=dict)
    unseen: float = 0.0  # calls that a dead worker may have ended after its last page


@dataclass
class ModelTotals:
    outcomes: dict[str, float] = field(default_factory=dict)
    places: dict[str, float] = field(default_factory=dict)
    excused: float = 0.0
    unexcused: float = 0.0  # lost in this time without service, which may turn out to be planned

    def points(self) -> Points:
        points: Points = {(outcomes.OUTCOMES, (o,)): self.outcomes.get(o, 0.0) for o in Outcome}
        points |= {(outcomes.LOST, (p,)): self.places.get(p, 0.0) for p in LossPlace}
        return points | {(outcomes.EXCUSED, ()): self.excused}


@dataclass
class Books:
    models: dict[str, ModelTotals] = field(default_factory=dict)
    suspense: Suspense = field(default_factory=Suspense)
    planned_seconds: float = 0.0  # without service
    closed_seconds: float = 0.0  # of this time without service, which may turn out to be planned
