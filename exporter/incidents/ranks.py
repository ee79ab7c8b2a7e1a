"""Evidence from a worker's processes: their states, their stacks, and NCCL's own report."""

import asyncio
import re
from collections import defaultdict
from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

from exporter.model import ReadError, Server
from exporter.sources import nccl
from exporter.sources.procfs import Procfs
from exporter.sources.stacks import Frame, find_py_spy, main_stack
from exporter.sources.waits import STATES, Waits, waits_of
from exporter.threads import in_thread
from exporter.words import listed, size

APART = 1.0  # seconds between the two looks
AT_ONCE = 4  # runs of py-spy
_COLLECTIVE = re.compile(r"all_?(reduce|gather|to_all)|broadcast|barrier|recv|reduce_scatter")
_ALLOW = "give the exporter CAP_SYS_PTRACE, as docs/incidents.md shows"
Stack = tuple[Frame, ...]


class Piece(NamedTuple):
    text: str
    finding: str = ""


def ranks_of(server: Server) -> dict[int, str]:
    """Before the schedulers exist, it is the launcher that is stuck."""
    schedulers = server.tree.schedulers if server.tree else ()
    names = {each.pid: f"rank {each.rank}" for each in schedulers} or {server.pid: "the launcher"}
    return {pid: f"{name} (PID {pid})" for pid, name in names.items()}


def processes(server: Server) -> Piece:
    proc, tree = Procfs(), server.tree
    names = {server.pid: f"the launcher (PID {server.pid})"} | ranks_of(server)
    found = {pid: waits_of(proc, pid) for pid in sorted({*names, *(tree.pids if tree else ())})}
    lines = []
    for pid, waits in found.items():
        lines.append(names.get(pid) or f"{waits.name if waits else 'a process'} (PID {pid})")
        lines += _described(waits) if waits else ["  has ended"]
    if tree:
        lines += ["", f"When all were last seen, they held {size(tree.resident)} of memory."]
    if tree and tree.cgroup_limit:
        lines.append(
            f"Their cgroup used {size(tree.cgroup_used or 0)} of {size(tree.cgroup_limit)}."
        )
    odd = defaultdict(list)
    for pid, name in names.items():
        waits = found[pid]
        if waits is None or waits.state not in "RS":
            odd[f"is {STATES[waits.state]}" if waits else "has ended"].append(name)
    if len(odd.get("has ended", ())) == len(names):
        return Piece("\n".join(lines))
    said = (f"{_few(some)} {_plural(what, some)}" for what, some in odd.items())
    return Piece("\n".join(lines), "; ".join(said))


def _described(waits: Waits) -> list[str]:
    main = f", waiting in {waits.main}" if waits.main else ""
    threads = (f"  {count:4} x {channel}" for channel, count in waits.threads.most_common())
    return [
        f"  {STATES[waits.state]}{main}; {size(waits.resident)} resident; its threads:",
        *threads,
    ]


def _plural(verb: str, subjects: list[str]) -> str:
    return re.sub("^is", "are", re.sub("^has", "have", verb)) if len(subjects) > 1 else verb


def _few(names: list[str]) -> str:
    return listed(names if len(names) <= 3 else [*names[:2], f"{len(names) - 2} more ranks"])


async def stacks(server: Server, patience: float) -> Piece:
    """Whatever has been read when `patience` ends is given."""
    if (py_spy := await in_thread(partial(find_py_spy, server.pid))) is None:
        raise ReadError(
            "no_program", "py-spy was not found: `pip install py-spy` beside the exporter"
        )
    names, turn = ranks_of(server), asyncio.Semaphore(AT_ONCE)
    looks: dict[int, list[Stack]] = {pid: [] for pid in names}
    complaint = "py-spy did not answer in time"

    async def look_twice(pid: int) -> None:
        nonlocal complaint
        try:
            for pause in (APART, 0):
                async with turn:
                    looks[pid].append(await in_thread(partial(main_stack, py_spy, pid)))
                await asyncio.sleep(pause)
        except ReadError as error:
            denied = error.problem.reason == "no_permission"
            complaint = f"py-spy may not read them: {_ALLOW}" if denied else error.problem.detail

    tasks = [asyncio.create_task(look_twice(pid)) for pid in names]
    for late in (await asyncio.wait(tasks, timeout=patience))[1]:
        late.cancel()
    if not any(looks.values()):
        raise ReadError("failed", complaint)
    stopped = {s.pid for s in server.tree.schedulers if s.stopped} if server.tree else set()
    return compared(names, looks, stopped, complaint)


def compared(
    names: Mapping[int, str], looks: Mapping[int, list[Stack]], stopped: set[int], complaint: str
) -> Piece:
    """The culprit is usually stopped, or alone, or the one that does not wait for the others."""
    alike: dict[tuple[bool, tuple[str, ...]], list[int]] = defaultdict(list)
    for pid, seen in looks.items():
        if seen:
            alike[pid in stopped, tuple(frame.name for frame in seen[0])].append(pid)

    def oddness(key: tuple[bool, tuple[str, ...]]) -> tuple[bool, int, bool]:
        return not key[0], len(alike[key]), any(map(_COLLECTIVE.search, key[1]))

    order = sorted(alike, key=oddness)
    lines = []
    for pid in (pid for key in order for pid in alike[key]):
        first, *later = looks[pid]
        lines += [names[pid] + ", stopped" * (pid in stopped), *_frames(first)]
        if not later:
            lines.append("  It could not be read a second time.")
        elif later[0] == first:
            lines.append("  A second later it was in the same place.")
        else:
            lines += ["  A second later:", *_frames(later[0])]
        lines.append("")
    lines += [f"{names[pid]} could not be read: {complaint}" for pid in looks if not looks[pid]]
    odd, usual = alike[order[0]], alike[order[-1]]
    if order[0][0] and len(order) > 1:
        places = (_place(looks[some[0]][0]) for some in (odd, usual))
        return Piece(
            "\n".join(lines), "the stop was in {}, and the others are in {}".format(*places)
        )
    if len(order) > 1 and oddness(order[0]) < oddness(order[1]):
        who = [names[pid] for pid in odd]
        finding = f"{_few(who)} {_plural('is', who)} the odd one out, in {_place(looks[odd[0]][0])}"
        return Piece("\n".join(lines), f"{finding}; others are in {_place(looks[usual[0]][0])}")
    who = [names[pid] for pid in usual]
    finding = f"{_few(who)} {_plural('is', who)} in {_place(looks[usual[0]][0])}"
    return Piece("\n".join(lines), finding + "; no rank stands out" * (len(names) > 1))


def _frames(stack: Stack) -> list[str]:
    return [f"    {frame.name} ({frame.filename}:{frame.line})" for frame in stack]


def _place(stack: Stack) -> str:
    return f"{stack[0].name} ({stack[0].filename.rpartition('/')[2]}:{stack[0].line})"


async def collectives(server: Server) -> Piece:
    names = ranks_of(server)
    # A scheduler's title overwrites its environment, so the launcher's is read.
    host, port = await in_thread(partial(nccl.port_of, Procfs(), server.pid))

    async def second() -> str:
        await asyncio.sleep(APART)
        return await nccl.read_status(host, port, 3)

    later = asyncio.create_task(second())
    later.add_done_callback(lambda done: done.cancelled() or done.exception())
    try:
        first = await nccl.read_status(host, port, 3)
        await asyncio.wait([later])
    finally:
        later.cancel()
    lines = [
        f"Any worker on this host may answer here. This one has {', '.join(names.values())}.",
        "Unequal counts are normal under load. They name a lagging rank only if they stand still.",
        *("", first, "A second later:", "", str(later.exception() or later.result())),
    ]
    flags = [word for word in ("INCOMPLETE", "MISMATCH") if word in first]
    return Piece("\n".join(lines), f"NCCL's status port says {listed(flags)}" if flags else "")
