"""Which rank of a stuck worker is the likely culprit, by the stacks of them all."""

import re
from collections import defaultdict
from collections.abc import Container, Mapping
from typing import NamedTuple

from exporter.model import Server, Stack
from exporter.words import listed

_COLLECTIVE = re.compile(r"all_?(reduce|gather|to_all)|broadcast|barrier|recv|reduce_scatter")


class AlikeRanks(NamedTuple):
    pids: list[int]
    stack: Stack  # of the first of them
    stopped: bool

    @property
    def usualness(self) -> tuple[bool, int, bool]:
        """The culprit is usually stopped, or alone, or the one that does not wait for others."""
        waits = any(_COLLECTIVE.search(frame.name) for frame in self.stack)
        return not self.stopped, len(self.pids), waits

    @property
    def place(self) -> str:
        frame = self.stack[0]
        return f"{frame.name} ({frame.filename.rpartition('/')[2]}:{frame.line})"


def ranks_of(server: Server) -> dict[int, str]:
    """Before the schedulers exist, it is the launcher that is stuck."""
    schedulers = server.tree.schedulers if server.tree else ()
    names = {each.pid: f"rank {each.rank}" for each in schedulers} or {server.pid: "the launcher"}
    return {pid: f"{name} (PID {pid})" for pid, name in names.items()}


def front_of(server: Server) -> dict[int, str]:
    """The processes between the clients and the schedulers."""
    names = {pid: "the detokenizer" for pid, _ in (server.tree.detokenizers if server.tree else ())}
    return {
        pid: f"{name} (PID {pid})" for pid, name in (names | {server.pid: "the launcher"}).items()
    }


def stopped_ranks(server: Server) -> set[int]:
    if not (tree := server.tree):
        return set()
    ranks = {each.pid for each in tree.schedulers if each.stopped}
    return ranks | {pid for pid, stopped in tree.detokenizers if stopped}


def oddest_first(stacks: Mapping[int, Stack], stopped: Container[int]) -> list[AlikeRanks]:
    """Ranks in the same functions are alike, even on different lines."""
    alike: dict[tuple[bool, tuple[str, ...]], list[int]] = defaultdict(list)
    for pid, stack in stacks.items():
        alike[pid in stopped, tuple(frame.name for frame in stack)].append(pid)
    groups = (AlikeRanks(pids, stacks[pids[0]], key[0]) for key, pids in alike.items())
    return sorted(groups, key=lambda group: group.usualness)


def culprit(groups: list[AlikeRanks], names: Mapping[int, str]) -> str:
    """In words. `groups` has the oddest first."""
    odd, usual = groups[0], groups[-1]
    if odd.stopped and odd is not usual:
        return f"the stop was in {odd.place}, and the others are in {usual.place}"
    if odd is not usual and odd.usualness < groups[1].usualness:
        who = they([names[pid] for pid in odd.pids], "is", "are")
        return f"{who} the odd one out, in {odd.place}; others are in {usual.place}"
    where = f"{they([names[pid] for pid in usual.pids], 'is', 'are')} in {usual.place}"
    return f"{where}; no rank stands out" if len(names) > 1 else where


def they(names: list[str], one: str, several: str) -> str:
    """A few ranks, with the form of a verb that suits their number."""
    few = names if len(names) <= 3 else [*names[:2], f"{len(names) - 2} more ranks"]
    return f"{listed(few)} {several if len(names) > 1 else one}"


def frame_lines(stack: Stack) -> list[str]:
    return [f"    {frame.name} ({frame.filename}:{frame.line})" for frame in stack]
