"""Follows the speed of one model's workers, block by block: what is usual, and what is not."""

from collections import defaultdict, deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import inf
from typing import NamedTuple

from exporter.model import Role
from exporter.signals.causes import Cause, Latency, Reasoning, Slowdown
from exporter.snapshot import WorkerStatus
from exporter.speed import usual as baseline
from exporter.speed.expected import checks
from exporter.speed.handicaps import Peer, against_peers, handicaps
from exporter.speed.roots import Compared
from exporter.speed.slowdown import Explanation, explain, slower, with_backlog
from exporter.speed.work import Work
from exporter.tracking.blocks import block_between, mark_of
from exporter.tracking.observation import Observation

# A block ends once it is long enough and has a few requests, or at its longest.
# Blocks are shorter during a slowdown, as its size can change from poll to poll.
BLOCK, BLOCK_WHILE_SLOW, LONGEST_BLOCK, FEW = 9.5, 4.5, 29.5, 6
# A verdict rests on the last blocks that have all of this, and none of which is too old.
WINDOW_BLOCKS, WINDOW_SECONDS, WINDOW_REQUESTS, OLDEST = 4, 38.0, 30, 900.0
SLOW_SECONDS = 60.0  # over which a slowdown that goes on is measured, as the wall's figures are
NEW_USUAL_AFTER = 12 * 3600.0  # seconds for which a slowdown has lasted
MOST_ABSENT = 64  # workers whose usual is kept, beyond those that are there


@dataclass
class Habits:
    """What is usual for one model. It is stored."""

    whole: dict[str, float] = field(default_factory=dict)
    workers: dict[str, dict[str, float]] = field(default_factory=dict)
    launches: dict[str, str] = field(default_factory=dict)  # under which each worker was seen
    slow_for: float = 0.0  # seconds
    slow_since: float | None = None  # Unix time
    piece: Slowdown | None = None  # of that slowdown, which no event holds yet


@dataclass
class Block:
    at: float  # its end
    seconds: float
    whole: Work
    workers: Mapping[str, Work]
    is_slow: bool = False

    def last(self, seconds: float) -> "Block":
        """Its work is taken to be spread evenly over its time."""
        share = min(seconds / self.seconds, 1.0)
        workers = {key: Work().add(work, share) for key, work in self.workers.items()}
        whole = Work().add(self.whole, share)
        return replace(self, seconds=share * self.seconds, whole=whole, workers=workers)


class Pace(NamedTuple):
    """The verdict at the end of a block."""

    explanation: Explanation | None = None
    lasted: float = 0.0  # seconds for which it had been slow when that could be told
    handicaps: Sequence[tuple[WorkerStatus, Reasoning]] = ()
    step_ratios: Mapping[str, float] = {}
    recent: Mapping[str, Work] = {}  # by each worker's key


Signs = Callable[[WorkerStatus], list[str]]


class PaceWatch:
    def __init__(self, habits: Habits) -> None:
        self.habits, self.pace = habits, Pace()
        self.usual = habits.whole = Work(habits.whole)
        self._usuals = {key: Work(work) for key, work in habits.workers.items()}
        habits.workers = {**self._usuals}
        self._marks: dict[str, Work | None] = {}  # None for one that has only just become well
        self._began = -inf
        self._blocks: deque[Block] = deque()
        self._learnt: Work | None = None
        self._suspects: dict[tuple[str, Cause], int] = {}

    def take(self, seen: Mapping[str, Observation], signs: Signs, now: float) -> bool:
        """`seen` has the workers that are well. Returns whether a block has ended."""
        self._marks = {key: mark for key, mark in self._marks.items() if key in seen}
        seconds = now - self._began
        if seconds < (BLOCK_WHILE_SLOW if self.pace.explanation else BLOCK):
            return False
        marks = {key: mark_of(each) for key, each in seen.items()}
        works = {
            key: block_between(before, marks[key], seen[key], seconds)
            for key, before in self._marks.items()
            if before is not None and seconds < OLDEST / WINDOW_BLOCKS
        }
        whole = _pooled(works, seen, seconds)
        if works and whole.count < FEW and seconds < LONGEST_BLOCK:
            return False
        # What ends just after a start or a fault has waited through it.
        is_first = self._began == -inf
        self._marks = {
            k: mark if k in self._marks or is_first else None for k, mark in marks.items()
        }
        self._began = now
        self._note_launches(seen)
        self._blocks.append(Block(now, seconds, whole, works))
        self._judge(self._window(now), seen, signs)
        return True

    def _note_launches(self, seen: Mapping[str, Observation]) -> None:
        """What was usual under other settings says nothing of a fault."""
        launches = self.habits.launches
        for key, each in seen.items():
            launch = str((each.setup.version, each.setup.settings))
            if each.setup.settings and launches.setdefault(key, launch) != launch:
                launches[key] = launch
                self._forget()
        for key in [key for key in self._usuals if key not in seen][:-MOST_ABSENT]:
            del self._usuals[key], self.habits.workers[key]
            launches.pop(key, None)

    def _forget(self) -> None:
        for each in (self.usual, self._usuals, self.habits.workers, self._blocks):
            each.clear()
        self.habits.slow_for, self._learnt = 0.0, None

    def _window(self, now: float) -> list[Block]:
        """The blocks before it become part of the usual, unless they were slow."""
        blocks = self._blocks
        while len(blocks) > 1 and (blocks[0].at < now - OLDEST or _is_enough(list(blocks)[1:])):
            rest = sum(each.seconds for each in blocks) - blocks[0].seconds
            if blocks[0].is_slow and self.habits.slow_for and rest < SLOW_SECONDS:
                return [blocks[0].last(SLOW_SECONDS - rest), *list(blocks)[1:]]
            old = blocks.popleft()
            if old.whole["requests"] and not old.is_slow:
                baseline.learn(self.usual, old.whole, self._learnt)
                for key, work in old.workers.items():
                    own = self.habits.workers[key] = self._usuals.setdefault(key, Work())
                    baseline.fade(own, old.whole["seconds"]).add(work)
            self._learnt = None if old.is_slow else old.whole
        return list(blocks)

    def _judge(
        self, window: Sequence[Block], seen: Mapping[str, Observation], signs: Signs
    ) -> None:
        recent = {k: Work.of(block.workers.get(k, {}) for block in window) for k in seen}
        is_live = _is_enough(window) and _goes_on(window)
        shown = {each.worker.status.worker: signs(each.worker.status) for each in seen.values()}
        found, lasted = None, 0.0
        if is_live and baseline.is_known(self.usual):
            wholes, already = [block.whole for block in window], self.habits.slow_for > 0
            if slow := slower(self.usual, wholes, already):
                found = explain(self.usual, wholes, slow, self._compared(recent, seen), shown)
                if self.pace.explanation and any(each["backlog"] for each in wholes):
                    found = with_backlog(found, self.pace.explanation.causes[0])
                found = found if found.is_sure or already else None
                lasted = _lasted(self.usual, window, list(slow))
        for block in window if found else ():
            block.is_slow = block.is_slow or window[-1].at - block.at < lasted
        if is_live or LONGEST_BLOCK <= window[-1].seconds < inf:
            self.habits.slow_for = self.habits.slow_for + window[-1].seconds if found else 0.0
        if self.habits.slow_for > NEW_USUAL_AFTER:
            self._forget()
        held, ratios = self._of_peers(recent, seen, shown) if is_live else ([], {})
        self.pace = Pace(found, lasted, held, ratios, recent)
        # A worker with a small share can fall ill and hardly move the mean. That is not usual.
        ill = {status.key for status, each in held if each.cause is Cause.SLOW_STEPS}
        for key in (key for key, each in seen.items() if each.worker.status.key in ill):
            if any(c.is_slow for c in checks(self._usuals.get(key, Work()), recent[key]).values()):
                for block in window:
                    block.is_slow = True

    def _compared(
        self, recent: Mapping[str, Work], seen: Mapping[str, Observation]
    ) -> list[Compared]:
        compared, last = [], self.pace.explanation
        slow = {c.worker for c in last.causes if c.cause is Cause.SLOW_STEPS} if last else set()
        for role in Role:
            keys = [k for k, each in seen.items() if each.identity and each.identity[1] is role]
            own = {k: u for k in keys if (u := self._usuals.get(k)) and u["requests"] >= 20}
            arrived = sum(recent[key]["arrived"] for key in keys)
            # A worker that has just joined is held to what is usual for the others.
            usuals = {key: own.get(key) or Work.of(own.values()) for key in keys if own and arrived}
            rates = {
                k: u["arrived"] / (u["seconds"] + u["idle_seconds"]) for k, u in usuals.items()
            }
            for key, usual in usuals.items():
                shares = recent[key]["arrived"] / arrived, rates[key] / sum(rates.values())
                name = seen[key].worker.status.worker
                was_slow = bool(slow & {name, ""})
                compared.append(Compared(name, role, usual, recent[key], *shares, was_slow))
        return compared

    def _of_peers(
        self,
        recent: Mapping[str, Work],
        seen: Mapping[str, Observation],
        shown: Mapping[str, list[str]],
    ) -> tuple[list[tuple[WorkerStatus, Reasoning]], dict[str, float]]:
        kinds: dict[object, dict[str, Peer]] = defaultdict(dict)
        slow = {status.worker for status, r in self.pace.handicaps if r.cause is Cause.SLOW_STEPS}
        for key, each in seen.items():
            status, usual = each.worker.status, self._usuals.get(key) or Work()
            peer = Peer(status, recent[key], usual, shown[status.worker], status.worker in slow)
            kinds[status.role, status.version, status.settings][key] = peer
        found: list[tuple[WorkerStatus, Reasoning]] = []
        ratios: dict[str, float] = {}
        for peers in kinds.values():
            steps = against_peers(list(peers.values()))
            found += handicaps(list(peers.values()), steps)
            for key, own in zip(peers, steps, strict=True):
                if check := next((each for each in own.values() if each.is_close), None):
                    ratios[key] = check.ratio
        # One window can be chance, so it takes two verdicts in a row.
        names = ((status.worker, each.cause) for status, each in found)
        self._suspects = {name: self._suspects.get(name, 0) + 1 for name in names}
        return [(s, each) for s, each in found if self._suspects[s.worker, each.cause] > 1], ratios


def _is_enough(blocks: Sequence[Block]) -> bool:
    seconds, requests = sum(b.seconds for b in blocks), sum(b.whole.count for b in blocks)
    return (
        len(blocks) >= WINDOW_BLOCKS and seconds >= WINDOW_SECONDS and requests >= WINDOW_REQUESTS
    )


def _goes_on(window: Sequence[Block]) -> bool:
    """Whether requests still pass at something like the window's rate."""
    rate = sum(b.whole.count for b in window) / sum(b.seconds for b in window)
    expected = ended = 0.0
    for block in reversed(window):
        expected, ended = expected + rate * block.seconds, ended + block.whole.count
        if expected >= 2 * FEW:
            break
    return ended >= expected / 4


def _pooled(works: Mapping[str, Work], seen: Mapping[str, Observation], seconds: float) -> Work:
    """A request passes both roles, and counts where it ends."""
    is_prefill = {key: seen[key].worker.status.role is Role.PREFILL for key in works}
    ends = [work for key, work in works.items() if not is_prefill[key]] or list(works.values())
    whole, last = Work.of(works.values()), Work.of(ends)
    own = {name: last[name] for name in ("requests", "arrived", "first", "first_n")}
    # A router holds the first token back until prefill has answered too, and a busy one is late.
    senders = Work.of(work for key, work in works.items() if is_prefill[key])
    answered = senders.mean("answer")
    own["first"] = max(own["first"], answered * own["first_n"])
    active = seconds if whole["seconds"] else 0.0
    whole |= own | {"seconds": active, "worker_seconds": active * len(ends)}
    # A running request's context is its prompt and half of its answer.
    context = whole.mean("prompts") + whole.mean("output") / 2
    for work in (each for each in works.values() if each["requests"]):
        own_context = (work.mean("prompts") or whole.mean("prompts")) + work.mean("output") / 2
        work |= {
            "context": (own_context or context) * work["requests"],
            "context_n": work["requests"],
        }
    return whole


def _lasted(usual: Work, window: Sequence[Block], slow: Sequence[Latency]) -> float:
    for number, block in enumerate(window):
        found = (baseline.departure(usual, block.whole, name) for name in slow)
        if any(each and each.exceeds(1.0, 1.1) for each in found):
            return sum(each.seconds for each in window[number:])
    return 0.0
