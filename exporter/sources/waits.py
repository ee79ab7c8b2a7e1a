"""What a process is doing, and what its threads wait on, as far as /proc shows it."""

from collections import Counter
from typing import NamedTuple

from exporter.sources.procfs import Procfs

STATES = {
    "R": "running",
    "S": "sleeping",
    "D": "in an uninterruptible wait, as for a disk or a driver",
    "T": "stopped by a signal",
    "t": "stopped by a debugger",
}
MOST_THREADS = 500


class Waits(NamedTuple):
    name: str  # the kernel's, of 15 characters
    state: str  # a key of STATES
    resident: float
    main: str  # the kernel function in which its first thread waits; empty if none or hidden
    threads: Counter[str]


def waits_of(proc: Procfs, pid: int) -> Waits | None:
    """None if it has ended."""
    head, _, tail = proc.read(pid, "stat").rpartition(") ")
    if tail[:1] not in STATES:
        return None

    def channel(thread: object) -> str:
        return proc.read(pid, f"task/{thread}/wchan").strip("0\n")

    threads = sorted((proc.root / f"{pid}/task").glob("*"))[:MOST_THREADS]
    channels = Counter(channel(thread.name) or "running, or not shown" for thread in threads)
    resident = 1024.0 * proc.table(pid, "status").get("VmRSS", 0)
    return Waits(head.partition("(")[2], tail[0], resident, channel(pid), channels)
