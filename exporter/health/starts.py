"""Where a start is, and how long earlier starts like it took."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from statistics import median

from exporter.health.startup import Activity, GpuUse
from exporter.model import Server, Tree
from exporter.snapshot import Phase, Progress
from exporter.words import duration, size

# Bytes for each GPU in one poll. The KV pool is taken at once, and CUDA graphs in small steps.
POOL_JUMP = 2**30
RUNS_KEPT, RECIPES_KEPT = 3, 100
_RANKS = "ranks"  # the moment at which its schedulers first exist
_NAMED = {Phase.KV_CACHE: "allocating the KV cache", Phase.GRAPHS: "capturing CUDA graphs"}


@dataclass(frozen=True)
class FinishedStart:
    """A finished start. It is stored. A download is not repeated, so its time is left out."""

    launched: float  # Unix time
    took: float
    marks: dict[str, float] = field(default_factory=dict)  # when it passed each milestone


class StartPhases:
    """Of one start."""

    def __init__(self) -> None:
        self.phase = Phase.LAUNCH
        self.marks: dict[str, float] = {}
        self.downloaded = 0.0  # seconds
        self.read = self.total = 0.0  # bytes of weights
        self._passed: set[str] = set()
        self._files: dict[str, float] = {}
        self._first: Tree | None = None  # when it began to read weights
        self._age: float | None = None
        self._gpu_memory: float | None = None

    def observe(
        self, tree: Tree, gpus: GpuUse, activity: Activity, opened: bool, age: float
    ) -> None:
        """`activity` is NONE if it has made no progress since the last look."""
        self._count_weights(tree)
        grown = (gpus.memory or 0.0) - (self._gpu_memory or 0.0)
        if opened:
            self.phase = Phase.WARMUP
        elif activity is Activity.DOWNLOAD:
            self.phase = Phase.DOWNLOAD
            self.downloaded += age - (self._age or age)
        elif activity is Activity.COMPILING:
            self.phase = Phase.COMPILING
        elif activity in (Activity.WEIGHTS, Activity.RECEIVING):
            self.phase = Phase.WEIGHTS
        elif activity is Activity.GPU_MEMORY and self._first:
            if Phase.KV_CACHE in self._passed:
                self.phase = Phase.GRAPHS
            elif grown >= POOL_JUMP * len(gpus.cards) and not (tree.weights and tree.weights.open):
                self.phase = Phase.KV_CACHE
        reached = {_RANKS} if tree.schedulers else set()
        reached |= {str(self.phase)} & {Phase.KV_CACHE, Phase.WARMUP}
        if self._age is not None:  # or it passed them at some time before we looked
            self.marks |= dict.fromkeys(reached - self._passed, age - self.downloaded)
        self._passed |= reached
        self._age, self._gpu_memory = age, gpus.memory

    def _count_weights(self, tree: Tree) -> None:
        """A lower bound: a file can be opened and closed between two polls."""
        opened = tree.weights.open if tree.weights else {}
        if opened and tree.weights:
            self.total, self._first = tree.weights.total, self._first or tree
            self._files |= opened
        if (first := self._first) and tree.weights:
            closed = sum(size for name, size in self._files.items() if name not in opened)
            # Every rank reads every file, but storage gives each byte only once.
            each = (tree.scheduler_read - first.scheduler_read) / len(tree.schedulers)
            fetched = tree.io.fetched - first.io.fetched if tree.io and first.io else 0.0
            self.read = min(max(self.read, closed, each, fetched), self.total)


def kinds_of(server: Server) -> list[str]:
    """The names under which its starts are kept: by all its settings, and by its model alone."""
    by_model = [f"{server.setup.role} of {server.weights}"] if server.weights else []
    return [str(server.recipe), *by_model]


class Starts:
    def __init__(self) -> None:
        self.runs: dict[str, list[FinishedStart]] = {}
        self.edition = 0

    def add(self, recipe: str, runs: Iterable[FinishedStart]) -> None:
        known = self.runs.get(recipe, [])
        new = [run for run in runs if all(abs(run.launched - old.launched) > 2 for old in known)]
        if new:
            self.runs.pop(recipe, None)
            self.runs[recipe] = sorted([*known, *new], key=lambda run: run.launched)[-RUNS_KEPT:]
            self.runs = dict(list(self.runs.items())[-RECIPES_KEPT:])
            self.edition += 1

    def progress(self, server: Server, course: StartPhases, age: float) -> Progress:
        """What is left is what earlier starts took after the last milestone that both passed."""
        totals, runs = [], next(filter(None, map(self.runs.get, kinds_of(server))), ())
        for run in runs if course.phase is not Phase.DOWNLOAD else ():
            shared = ((at, run.marks[m]) for m, at in course.marks.items() if m in run.marks)
            now, then = max(shared, default=(0.0, 0.0))
            totals.append(course.downloaded + now + run.took - then)
        weights = (course.read, course.total) if course.total else (None, None)
        return Progress(course.phase, age, median(totals) if totals else None, *weights)


def doing(progress: Progress, activity: str) -> str:
    if progress.phase is Phase.WEIGHTS and progress.weights_read_bytes and progress.weights_bytes:
        read, total = size(progress.weights_read_bytes), size(progress.weights_bytes)
        return f"{activity}, at least {read} of {total} so far"
    return _NAMED.get(progress.phase, activity)


def timing(progress: Progress) -> str:
    elapsed, expected = progress.elapsed_seconds, progress.expected_seconds
    if expected is None:
        return f"{duration(elapsed)} after launch"
    if elapsed > expected:
        return f"{duration(elapsed)} after launch, which is longer than earlier starts took"
    return f"{duration(elapsed)} of about {duration(expected)}"
