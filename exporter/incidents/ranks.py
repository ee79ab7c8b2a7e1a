"""Evidence from a worker's processes: their states, their stacks, and NCCL's own report."""

import asyncio
from collections import defaultdict
from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

from exporter.health.odd_rank import (
    culprit,
    frame_lines,
    front_of,
    oddest_first,
    ranks_of,
    stopped_ranks,
    they,
)
from exporter.model import ReadError, Server, Stack
from exporter.sources import nccl
from exporter.sources.procfs import Procfs
from exporter.sources.stacks import find_py_spy, main_stack
from exporter.sources.waits import STATES, Waits, waits_of
from exporter.threads import in_thread
from exporter.words import listed, size

APART = 1.0  # seconds between the two looks
AT_ONCE = 4  # runs of py-spy
_ALLOW = "give the exporter CAP_SYS_PTRACE, as docs/incidents.md shows"


class Piece(NamedTuple):
    text: str
    finding: str = ""


def processes(server: Server) -> Piece:
    proc, tree = Procfs(), server.tree
    names = front_of(server) | ranks_of(server)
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
    ended = [name for pid, name in names.items() if found[pid] is None]
    if len(ended) == len(names):
        return Piece("\n".join(lines))
    odd = defaultdict(list)
    for pid, name in names.items():
        if (waits := found[pid]) and waits.state not in "RS":
            odd[STATES[waits.state]].append(name)
    said = [they(ended, "has ended", "have ended")] if ended else []
    said += [f"{they(some, 'is', 'are')} {state}" for state, some in odd.items()]
    return Piece("\n".join(lines), "; ".join(said))


def _described(waits: Waits) -> list[str]:
    main = f", waiting in {waits.main}" if waits.main else ""
    threads = (f"  {count:4} x {channel}" for channel, count in waits.threads.most_common())
    return [
        f"  {STATES[waits.state]}{main}; {size(waits.resident)} resident; its threads:",
        *threads,
    ]


async def stacks(server: Server, patience: float, of_front: bool = False) -> Piece:
    """Of its ranks, or of its front end and detokenizer. Whatever has been read when `patience`
    ends is given."""
    if (py_spy := find_py_spy()) is None:
        raise ReadError(
            "no_program", "py-spy was not found: `pip install py-spy` beside the exporter"
        )
    names, turn = (front_of if of_front else ranks_of)(server), asyncio.Semaphore(AT_ONCE)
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
    piece = compared(names, looks, stopped_ranks(server), complaint)
    return piece._replace(finding="") if of_front else piece  # the two are never alike


def compared(
    names: Mapping[int, str], looks: Mapping[int, list[Stack]], stopped: set[int], complaint: str
) -> Piece:
    groups = oddest_first({pid: seen[0] for pid, seen in looks.items() if seen}, stopped)
    lines = []
    for pid in (pid for group in groups for pid in group.pids):
        first, *later = looks[pid]
        lines += [f"{names[pid]}, stopped" if pid in stopped else names[pid], *frame_lines(first)]
        if not later:
            lines.append("  It could not be read a second time.")
        elif later[0] == first:
            lines.append("  A second later it was in the same place.")
        else:
            lines += ["  A second later:", *frame_lines(later[0])]
        lines.append("")
    lines += [f"{names[pid]} could not be read: {complaint}" for pid in looks if not looks[pid]]
    return Piece("\n".join(lines), culprit(groups, names))


async def collectives(server: Server) -> Piece:
    names = ranks_of(server)
    # A scheduler's title overwrites its environment, so the launcher's is read.
    host, port = await in_thread(partial(nccl.port_of, Procfs(), server.pid))
    ask = partial(nccl.read_status, server, host, port, 3)

    async def second() -> str:
        await asyncio.sleep(APART)
        return await ask()

    later = asyncio.create_task(second())
    later.add_done_callback(lambda done: done.cancelled() or done.exception())
    try:
        first = await ask()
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
