"""From evidence to a state, with a sentence that a tired person can act on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from math import inf
from statistics import fmean
from typing import NamedTuple

from exporter.health.starts import doing, timing
from exporter.health.startup import GpuUse
from exporter.model import Problem, Reason, Timeouts, Tree
from exporter.signals.outcomes import LossPlace
from exporter.signals.queues import WAITS_FOR
from exporter.signals.states import State
from exporter.snapshot import Phase, Progress
from exporter.words import duration, plural

CLOSED = {Reason.REFUSED, Reason.UNREACHABLE, Reason.DNS}
UNANSWERED = {*CLOSED, Reason.CONNECTION, Reason.TIMEOUT}
# What a server on its way up can answer.
NOT_YET = {*CLOSED, Reason.TIMEOUT, Reason.CONNECTION, Reason.HTTP_ERROR, Reason.NO_METRICS}
# With no prefill worker in view, a long prefill cannot be told from a stall. By default this ends
# a minute before SGLang itself gives the requests up.
BLIND_PATIENCE = 4
# A wait for progress that we cannot see, as on another host, lasts this many times the usual limit.
UNSEEN_PATIENCE = 6

_PAUSED = "generation is paused, or it drains before a stop"
_RELEASED = "it has released its GPU memory, and waits for /resume_memory_occupation"


class Verdict(NamedTuple):
    state: State
    sentence: str
    lasted: float = 0.0  # for how long it was so before we could tell
    next_step: str = ""
    stuck_in: LossPlace | None = None  # if that is not the scheduler

    @property
    def reason(self) -> str:
        return f"{self.sentence}; {self.next_step}" if self.next_step else self.sentence


class Blockage(NamedTuple):
    """Between a worker's scheduler and its clients."""

    place: LossPlace
    seconds: float  # for which calls were open and nothing came out
    sure_for: float  # those in which the scheduler did not have the calls either
    calls: float


@dataclass(frozen=True)
class Evidence:
    problem: Problem | None = None
    opened: bool = True  # its port has answered in this run
    seen_closed: bool = False
    ready: bool = True
    # Its processes, where they can be seen
    tree: Tree | None = None
    gone_for: float | None = None
    age: float | None = None
    quiet_for: float = 0.0  # since the last progress in starting
    activity: str = ""
    cpu_shares: Sequence[float] = ()
    gpus: GpuUse = field(default_factory=GpuUse)
    # Its scheduler
    silence: float | None = None
    stale: bool = False
    moving: bool = False
    has_work: bool = False
    stuck_for: float = 0.0
    running: float = 0.0
    queues: Mapping[str, float] = field(default_factory=dict)
    sees_prefill: bool = True
    awaits_prefill: bool = False  # may, at least: its queues can be unknown
    # What explains a wait
    lost: str = ""  # which of its processes have ended, as a sentence
    awaited: str = ""  # who else makes the progress of its start; `quiet_for` then covers them
    awaits_unseen: bool = False  # its start may be waiting for a node on another host
    busy: str = ""  # what its schedulers did instead of their loop
    busy_ago: float = inf
    updating: bool = False
    paused: bool = False
    pause_is_sure: bool = False
    released: bool = False  # it has given up its GPU memory
    blockage: Blockage | None = None
    excuse: str = ""  # what the other role does while this one waits for it
    progress: Progress | None = None
    draining: bool = False
    recipe: int | None = None  # of its command line


def judge(seen: Evidence, limits: Timeouts) -> Verdict:
    if seen.lost:
        return Verdict(State.DOWN, seen.lost)
    if seen.problem:
        coming_up = (
            seen.tree and seen.seen_closed and not seen.ready and seen.problem.reason in NOT_YET
        )
        if not coming_up or (seen.opened and seen.problem.reason in CLOSED):
            return _unread(seen, seen.problem)
    if not seen.ready:
        return _starting(seen, limits)
    silence = seen.silence or 0.0
    if silence >= limits.hung_after or seen.stale:
        return _silent(seen, silence, limits)
    # /ready also answers 503 after a failed health probe, so a doubtful pause can be a stall.
    doubted = not seen.pause_is_sure and seen.stuck_for >= limits.stalled_after * UNSEEN_PATIENCE
    if seen.paused and not doubted:
        why = _RELEASED if seen.released else _PAUSED
        return Verdict(State.PAUSED, why + (f"; {_waits(seen)}" if seen.has_work else ""))
    if seen.blockage and seen.blockage.sure_for >= limits.hung_after / 4:
        return _blocked(seen, seen.blockage, limits)
    awaits = seen.awaits_prefill or (seen.queues.get("transfer") and not seen.running)
    blind = awaits and not seen.sees_prefill
    if seen.stuck_for >= limits.stalled_after * (BLIND_PATIENCE if blind else 1):
        sentence = f"no token for {duration(seen.stuck_for)}: {_waits(seen)}"
        return Verdict(State.STALLED, sentence, seen.stuck_for)
    if seen.moving:
        return Verdict(State.SERVING, "tokens are moving")
    if seen.has_work:
        excuse = f"; {seen.excuse}" if seen.excuse else ""
        return Verdict(State.SERVING, f"no token just now: {_waits(seen)}{excuse}")
    return Verdict(State.IDLE, "nothing to do")


def _silent(seen: Evidence, silence: float, limits: Timeouts) -> Verdict:
    silent, quiet = f"scheduler loop silent for {duration(silence)}", min(silence, seen.busy_ago)
    stopped = seen.tree and any(scheduler.stopped for scheduler in seen.tree.schedulers)
    deliberate = (seen.paused or seen.updating) and not stopped
    limit = limits.hung_after * (UNSEEN_PATIENCE if deliberate else 1)
    if quiet >= limit:
        return _with_evidence(f"{silent} although /metrics answers", seen)
    state = State.PAUSED if deliberate else State.SILENT
    if seen.busy_ago < min(silence, limits.hung_after / 2):
        return Verdict(state, f"{silent}, because it is {seen.busy}")
    why = "loading new weights" if seen.updating else "paused, perhaps for a weight update"
    cause = f" while it is {why}" if deliberate else ", stopped by a signal" if stopped else ""
    return Verdict(
        state, f"{silent}{cause}; it counts as hung at {duration(silence - quiet + limit)}"
    )


def _blocked(seen: Evidence, blockage: Blockage, limits: Timeouts) -> Verdict:
    place, seconds, sure_for, calls = blockage
    open_calls = f"{plural(calls, 'call')} open"
    if place is LossPlace.FRONT_END:
        why = f"its front end is stuck, with {open_calls} that never reach the scheduler"
    elif seen.tree and any(stopped for _, stopped in seen.tree.detokenizers):
        why = f"its detokenizer is stopped by a signal or a debugger, with {open_calls}"
    else:
        why = f"its detokenizer is stuck, with {open_calls} whose tokens the scheduler has made"
    sentence = f"nothing has reached a client for {duration(seconds)}: {why}"
    left = max(limits.hung_after - seconds, limits.hung_after / 2 - sure_for)
    if left > 0:
        return Verdict(State.SILENT, f"{sentence}; it counts as hung at {duration(seconds + left)}")
    return Verdict(State.HUNG, sentence, seconds, "see `sglang-exporter stacks`", place)


def _unread(seen: Evidence, problem: Problem) -> Verdict:
    if seen.gone_for is not None and problem.reason in NOT_YET:
        return Verdict(State.DOWN, f"its process ended; last seen {duration(seen.gone_for)} ago")
    if problem.reason == Reason.TIMEOUT and seen.tree and seen.tree.stopped:
        return _hung(f"{problem.detail}: it is stopped by a signal or a debugger", seen)
    if problem.reason not in CLOSED:
        return Verdict(State.UNREADABLE, problem.detail)
    if seen.tree:
        return Verdict(State.DOWN, f"{problem.detail}, but its process has not ended")
    blind = "; no process of it is visible here, so a start would look the same"
    return Verdict(State.DOWN, problem.detail + (blind if problem.reason == Reason.REFUSED else ""))


def _starting(seen: Evidence, limits: Timeouts) -> Verdict:
    stage = "warming up" if seen.opened else "port not open yet"
    if seen.problem and seen.problem.reason not in CLOSED:
        stage = seen.problem.detail
    quiet = f"no progress for {duration(seen.quiet_for)}"
    age, unseen = seen.age or 0.0, seen.tree is None or seen.awaits_unseen
    limit = limits.startup_hung_after * (UNSEEN_PATIENCE if unseen else 1)
    if seen.tree is None:
        hidden = "its processes are not visible from here"
        if seen.quiet_for >= limit:
            return _hung(f"{quiet} ({stage}); {hidden}", seen)
        return Verdict(State.STARTING, f"{stage}; {hidden}", age)
    progress = seen.progress or Progress(Phase.LAUNCH, age)
    since = f"{stage}, {timing(progress)}"
    if seen.quiet_for >= limit:
        if seen.tree.io is None:
            hint = "unless it runs under Ray, run the exporter as the server's user to tell"
            return Verdict(
                State.STARTING, f"{quiet} in memory, but its reads are hidden: {hint}", age
            )
        flat = ["nothing read", "memory flat"]
        flat += ["its other nodes may be the stuck ones"] if seen.awaits_unseen else []
        return _with_evidence(f"{quiet} ({stage})", seen, *flat)
    if seen.quiet_for < min(30.0, limits.startup_hung_after / 2):
        return Verdict(
            State.STARTING, f"{seen.awaited or doing(progress, seen.activity)}; {since}", age
        )
    if seen.awaits_unseen:
        quiet += f" here: it may wait for a slower node, so it is hung only at {duration(limit)}"
    return Verdict(State.STARTING, f"{quiet}; {since}", age)


def _hung(sentence: str, seen: Evidence, next_step: str = "") -> Verdict:
    lasted = min(seen.silence or 0.0, seen.busy_ago) if seen.ready else seen.quiet_for
    return Verdict(State.HUNG, sentence, lasted, next_step)


def _with_evidence(sentence: str, seen: Evidence, *more: str) -> Verdict:
    if seen.tree is None:
        return _hung(sentence, seen)
    schedulers = seen.tree.schedulers
    stopped = sum(scheduler.stopped for scheduler in schedulers)
    if stopped:
        facts = [f"{plural(stopped, 'scheduler')} stopped by a signal or a debugger"]
    elif schedulers and seen.cpu_shares:
        facts = [f"{plural(len(schedulers), 'scheduler')} at {fmean(seen.cpu_shares):.0%} CPU"]
    else:
        facts = [plural(len(schedulers), "scheduler")]
    sentence = f"{sentence}: {', '.join([*facts, *more])}"
    if spinning := seen.gpus.spinning:
        sentence += (
            f"; {plural(spinning, 'GPU')} at 100% on idle power with a quiet bus, as in an NCCL "
            "deadlock (check P2P and the IOMMU)"
        )
    return _hung(sentence, seen, "see `sglang-exporter stacks`")


def _waits(seen: Evidence) -> str:
    parts = [
        f"{plural(seen.queues[name], 'request')} in the {name} queue, waiting for {what}"
        for name, what in WAITS_FOR.items()
        if seen.queues.get(name)
    ]
    if seen.running:
        parts.append(f"{plural(seen.running, 'request')} running")
    return "; ".join(parts) or "work is waiting, but SGLang does not report in which queue"
