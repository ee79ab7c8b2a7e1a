"""From evidence to a state, with a sentence that a tired person can act on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean

from exporter.analysis.startup import GpuUse
from exporter.model import Limits, Problem, Reason, State, Tree, Verdict
from exporter.words import duration, plural

CLOSED = {Reason.REFUSED, Reason.UNREACHABLE, Reason.DNS}
# What a server on its way up can answer.
NOT_YET = {*CLOSED, Reason.TIMEOUT, Reason.CONNECTION, Reason.HTTP_ERROR, Reason.NO_METRICS}
# With no prefill worker in view, a long prefill cannot be told from a stall. By default this ends
# a minute before SGLang itself gives the requests up.
BLIND_PATIENCE = 4

_WAITS_FOR = {
    "bootstrap": "a decode worker to answer and reserve KV room",
    "inflight": "a decode worker to take their KV",
    "prealloc": "a prefill worker to answer, or for KV room",
    "transfer": "KV from a prefill worker",
    "retracted": "KV room",
    "grammar": "a grammar to compile",
    "waiting": "a place in a batch",
}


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


def judge(seen: Evidence, limits: Limits) -> Verdict:
    if seen.problem:
        coming_up = (
            seen.tree and seen.seen_closed and not seen.ready and seen.problem.reason in NOT_YET
        )
        if not coming_up or (seen.opened and seen.problem.reason in CLOSED):
            return _unread(seen, seen.problem)
    if not seen.ready:
        return _starting(seen, limits)
    if seen.silence is not None and seen.silence >= limits.hung_after:
        sentence = f"scheduler loop silent for {duration(seen.silence)} although /metrics answers"
        return Verdict(State.HUNG, _with_evidence(sentence, seen))
    awaits = seen.awaits_prefill or (seen.queues.get("transfer") and not seen.running)
    blind = awaits and not seen.sees_prefill
    if seen.stuck_for >= limits.stalled_after * (BLIND_PATIENCE if blind else 1):
        return Verdict(State.STALLED, f"no token for {duration(seen.stuck_for)}: {_waits(seen)}")
    state = State.SERVING if seen.moving or seen.has_work else State.IDLE
    if seen.stale and seen.silence:
        silent = f"scheduler loop silent for {duration(seen.silence)}"
        return Verdict(state, f"{silent}; hung at {duration(limits.hung_after)}")
    if seen.moving:
        return Verdict(state, "tokens are moving")
    return Verdict(
        state, f"no token just now: {_waits(seen)}" if seen.has_work else "nothing to do"
    )


def _unread(seen: Evidence, problem: Problem) -> Verdict:
    if seen.gone_for is not None and problem.reason in NOT_YET:
        return Verdict(State.DOWN, f"its process ended; last seen {duration(seen.gone_for)} ago")
    if problem.reason not in CLOSED:
        return Verdict(State.UNREADABLE, problem.detail)
    if seen.tree:
        return Verdict(State.DOWN, f"{problem.detail}, but its process has not ended")
    blind = "; no process of it is visible here, so a start would look the same"
    return Verdict(State.DOWN, problem.detail + (blind if problem.reason == Reason.REFUSED else ""))


def _starting(seen: Evidence, limits: Limits) -> Verdict:
    stage = "warming up" if seen.opened else "port not open yet"
    if seen.problem and seen.problem.reason not in CLOSED:
        stage = seen.problem.detail
    if seen.tree is None:
        return Verdict(State.STARTING, f"{stage}; its processes are not visible from here")
    since = f"{stage}, {duration(seen.age or 0)} after launch"
    if seen.quiet_for >= limits.startup_hung_after:
        quiet = f"no progress for {duration(seen.quiet_for)}"
        if seen.tree.io is None:
            hint = "run the exporter as the server's user to tell"
            return Verdict(State.STARTING, f"{quiet} in memory, but its reads are hidden: {hint}")
        flat = ("nothing read", "memory flat")
        return Verdict(State.HUNG, _with_evidence(f"{quiet} ({stage})", seen, *flat))
    if seen.quiet_for >= min(30.0, limits.startup_hung_after / 2):
        return Verdict(State.STARTING, f"no progress for {duration(seen.quiet_for)}; {since}")
    return Verdict(State.STARTING, f"{seen.activity}; {since}")


def _with_evidence(sentence: str, seen: Evidence, *more: str) -> str:
    if seen.tree is None:
        return sentence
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
    return f"{sentence}; see `sglang-exporter stacks`"


def _waits(seen: Evidence) -> str:
    parts = [
        f"{plural(seen.queues[name], 'request')} in the {name} queue, waiting for {what}"
        for name, what in _WAITS_FOR.items()
        if seen.queues.get(name)
    ]
    if seen.running:
        parts.append(f"{plural(seen.running, 'request')} running")
    return "; ".join(parts) or "work is waiting, but SGLang does not report in which queue"
