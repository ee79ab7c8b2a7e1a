"""The steps that workers run, and how one launch's steps compare with those of the one before."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from exporter.signals.declare import MODEL, WORKER, Kind, Metric
from exporter.words import listed

# A step must be this many times as long, beyond chance, to differ at all, and to be clearly worse.
DIFFERS, CLEARLY = 1.02, 1.05


class StepVerdict(StrEnum):
    SLOWER = "slower"
    SAME = "same"
    FASTER = "faster"


@dataclass(frozen=True)
class LaunchChange:
    """It is stored in events, and is part of the JSON of /api/status."""

    deployment: str
    model: str
    role: str
    phase: str  # decode or prefill
    ratio: float  # of a step's time at the same load
    low: float
    high: float
    verdict: StepVerdict
    effect: str  # in words
    since: str = "the last launch"
    settings: tuple[str, ...] = ()  # that have changed, in words

    @classmethod
    def of(
        cls, place: tuple[str, str, str, str], ratio: float, low: float, high: float, what: str = ""
    ) -> "LaunchChange":
        verdict, how = StepVerdict.SAME, f"as long, to within {max(high - 1, 1 - low):.0%},"
        if low >= DIFFERS:
            verdict, how = StepVerdict.SLOWER, f"{ratio - 1:.0%} longer"
        elif high <= 1 / DIFFERS:
            verdict, how = StepVerdict.FASTER, f"{1 - ratio:.0%} less time"
        effect = f"{what or f'a {place[3]} step'} takes {how} at the same load"
        return cls(*place, round(ratio, 3), round(low, 3), round(high, 3), verdict, effect)

    @property
    def place(self) -> tuple[str, str, str, str]:
        return self.deployment, self.model, self.role, self.phase

    @property
    def is_clearly_worse(self) -> bool:
        return self.low >= CLEARLY

    @property
    def sentence(self) -> str:
        return f"Since {self.since}, {self.effect}."

    @property
    def what_changed(self) -> str:
        return f"The launch changed {listed(self.settings)}." if self.settings else ""


def left_out(changes: Sequence[LaunchChange]) -> str:
    """A verdict on prefill alone must not pass for one on the whole launch."""
    if not changes or any(each.phase == "decode" for each in changes):
        return ""
    return "Decode steps are not compared, because the launches have too few at like batches."


STEP_TIME = Metric(
    "sglx_worker_step_seconds_total",
    Kind.COUNTER,
    "Time spent in `decode` steps and in `prefill` steps, over all DP groups.",
    WORKER,
    ("phase",),
    note="SGLang times its steps from 0.5.18.",
)
DECODE_STEPS = Metric(
    "sglx_worker_decode_steps_total", Kind.COUNTER, "Decode steps that were timed.", WORKER
)
DECODE_BATCHES = Metric(
    "sglx_worker_decode_step_requests_total",
    Kind.COUNTER,
    "The requests in those steps. Divide it by the steps for the mean batch.",
    WORKER,
)
RATIO = Metric(
    "sglx_launch_step_time_ratio",
    Kind.GAUGE,
    "A step's time under the present launch, over its time under the one before at the same load.",
    MODEL,
    ("role", "phase"),
    note="It is absent until both have run enough like steps, and again a week after the launch. "
    "See [Did my change help?](tuning.md#launches).",
)
RATIO_BOUND = Metric(
    "sglx_launch_step_time_bound_ratio",
    Kind.GAUGE,
    "The `lower` and the `upper` end of what that ratio can be.",
    MODEL,
    ("role", "phase", "bound"),
)
