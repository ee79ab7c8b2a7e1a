"""What a server's processes have used so far."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from exporter.model import COMPILERS, Io, Scheduler, Tree
from exporter.sources.memory import cgroup_memory
from exporter.sources.procfs import Process, Procfs

SCHEDULER_TITLE = "sglang::scheduler"
_PART = re.compile(r"sglang::(detokenizer|data_parallel_controller)")
# A spinning server moves single bytes through event descriptors, millions of times.
CHARGE_PER_CALL = 64


class _Member(NamedTuple):
    process: Process
    memory: dict[str, int]
    io: dict[str, int]
    argv: list[str]


def measure(proc: Procfs, family: Sequence[Process]) -> Tree | None:
    """`family` is the launcher, then its descendants. None if the launcher has ended."""
    pid = family[0].pid
    limit, used = cgroup_memory(proc.read(pid, "cgroup"), proc.root / f"{pid}/root/sys/fs/cgroup")
    # A process that is ending has no command line. That is read last, to vouch for the rest.
    read = (
        _Member(p, proc.table(p.pid, "status"), proc.table(p.pid, "io"), proc.argv(p.pid))
        for p in family
    )
    members = [member for member in read if any(member.argv)]
    if not members or members[0].process != family[0]:
        return None
    schedulers, helpers, parts = _sort_out(members[1:])
    pids = {scheduler.pid for scheduler in schedulers}
    scheduler_io = _io([member for member in members if member.process.pid in pids])
    return Tree(
        pids=frozenset(member.process.pid for member in members),
        schedulers=tuple(schedulers),
        resident=1024.0 * sum(member.memory.get("VmRSS", 0) for member in members),
        mapped=1024.0 * sum(member.memory.get("RssFile", 0) for member in members),
        io=_io(members) if members[0].io else None,
        helper_cpu_seconds=sum(helper.process.cpu_seconds for helper in helpers)
        + sum(member.process.reaped_cpu_seconds for member in members),
        helpers=tuple(sorted({_name(helper) for helper in helpers if helper.process.state == "R"})),
        cgroup_used=used,
        cgroup_limit=limit,
        scheduler_read=max(scheduler_io.read, scheduler_io.fetched),
        stopped=family[0].state in "Tt",
        parts=tuple(sorted(name for name, _ in parts)),
        detokenizers=tuple((p.pid, p.state in "Tt") for name, p in parts if name == "detokenizer"),
        ended=sum(p.state == "Z" and p.parent not in pids for p in family),
    )


def _sort_out(
    descendants: Sequence[_Member],
) -> tuple[list[Scheduler], list[_Member], list[tuple[str, Process]]]:
    schedulers, helpers, parts, working = [], [], [], set()
    for member in descendants:
        process, (title, *arguments) = member.process, member.argv
        if process.parent in working:  # whatever a scheduler runs, forks of itself included
            working.add(process.pid)
            helpers.append(member)
        elif title.startswith(SCHEDULER_TITLE):
            working.add(process.pid)
            rank = title.removeprefix(SCHEDULER_TITLE).strip("_ ") or "TP0"
            stopped = process.state in "Tt"
            schedulers.append(Scheduler(process.pid, rank, process.cpu_seconds, stopped))
        elif _is_helper(title, " ".join(arguments)):
            helpers.append(member)
        elif part := _PART.match(title):
            parts.append((part[1], process))
    return schedulers, helpers, parts


def _name(helper: _Member) -> str:
    """A compiler that is a script, or a Python program, shows only in its command line."""
    words = (word for argument in helper.argv[:2] for word in argument.split("/")[-2:])
    return next((word for word in words if COMPILERS.fullmatch(word)), helper.process.name)


def _is_helper(title: str, arguments: str) -> bool:
    """Not one of SGLang's own, which have a title or are yet to take one."""
    own = "multiprocessing" in arguments or "prometheus_client" in arguments
    return not (title.startswith("sglang::") or own)


def _io(members: Sequence[_Member]) -> Io:
    def total(key: str) -> int:
        return sum(member.io.get(key, 0) for member in members)

    return Io(
        total("rchar") - CHARGE_PER_CALL * total("syscr"),
        total("wchar") - CHARGE_PER_CALL * total("syscw"),
        total("read_bytes"),
    )
