"""What a worker's processes use: their current run, restarts, and counters that outlive them."""

from collections import Counter, defaultdict
from math import inf

from exporter.health.startup import GpuUse, StartActivity, side_work
from exporter.model import Server, Tree
from exporter.signals import health
from exporter.signals.declare import Points


class ProcessUsage:
    def __init__(self) -> None:
        self.server: Server | None = None
        self.last: Server | None = None  # kept after it has gone
        self.whole: Server | None = None  # when none of its processes was missing
        self.startup = StartActivity(0.0)
        self.gpus = GpuUse()
        self.restarts = 0
        self.seen_at = 0.0
        self.cpu_shares: list[float] = []  # of each scheduler, since the scan before
        self.busy, self.busy_at = "", -inf  # what the schedulers last did besides their loop
        self.most: Counter[str] = Counter()  # SGLang's processes by kind, at their fullest
        self.lost_at: float | None = None  # since when one of them, or the launcher, is missing
        self._cpu: dict[str, float] = defaultdict(float)
        self._read: float | None = None
        self._owed = 0.0

    def observe(self, server: Server | None, gpus: GpuUse, port_open: bool, now: float) -> bool:
        """Returns whether this is a process not seen before."""
        before, self.server, self.gpus = self.last, server, gpus
        if server is None or server.tree is None:
            self.lost_at = (self.lost_at or now) if before else None
            return False
        is_new = before is None or before.identity != server.identity
        if is_new:
            self.restarts += before is not None
            self.startup, self.cpu_shares, self._owed = StartActivity(now), [], 0.0
            self.most, self.busy_at = Counter(), -inf
        self.most |= _kinds(server.tree)
        self.lost_at = (self.lost_at or now) if self.lost(server.tree) else None
        self.whole = self.whole if self.lost_at and not is_new else server
        self.startup.observe(server.tree, gpus, port_open and not is_new, now)
        old = before.tree if before and not is_new else None
        if old and (busy := side_work(old, server.tree, gpus, now - self.seen_at)):
            self.busy, self.busy_at = busy, now
        spent = (
            {scheduler.pid: scheduler.cpu_seconds for scheduler in old.schedulers} if old else {}
        )
        used = {
            s.rank: s.cpu_seconds - spent.get(s.pid, s.cpu_seconds) for s in server.tree.schedulers
        }
        for rank, seconds in used.items():
            self._cpu[rank] += max(seconds, 0.0)
        if spent and now > self.seen_at:
            self.cpu_shares = [seconds / (now - self.seen_at) for seconds in used.values()]
        if io := server.tree.io:
            was = old.io if old and old.io else io
            changes = (io.read - was.read, io.fetched - was.fetched)
            grown = max(*changes, 0)
            repaid = min(grown, self._owed)
            self._read, self._owed = (self._read or 0) + grown - repaid, self._owed - repaid
            # What an ended child read leaves the sum, and is back once its parent has reaped it.
            if old and not old.pids <= server.tree.pids:
                self._owed -= min(*changes, 0)
        self.last, self.seen_at = server, now
        return is_new

    def lost(self, tree: Tree) -> str:
        """Which of SGLang's own processes have ended, in words."""
        missing = self.most - _kinds(tree) or Counter({"scheduler or detokenizer": tree.ended})
        return " and ".join(
            f"a {kind}" if count == 1 else f"{count} of its {kind} processes"
            for kind, count in (+missing).items()
        ).replace("_", " ")

    def points(self, in_view: bool) -> Points:
        """The gauges are left out unless the processes have just been looked at."""
        points: Points = {(health.SCHEDULER_CPU, (rank,)): cpu for rank, cpu in self._cpu.items()}
        values = {
            health.READ_BYTES: self._read,
            health.GPU_MEMORY: self.gpus.memory if in_view else None,
        }
        if in_view and self.server and (tree := self.server.tree):
            values |= {
                health.RESIDENT: tree.resident,
                health.CGROUP_USED: tree.cgroup_used,
                health.CGROUP_LIMIT: tree.cgroup_limit,
            }
        return points | {(metric, ()): float(v) for metric, v in values.items() if v is not None}


def _kinds(tree: Tree) -> Counter[str]:
    return Counter(tree.parts) + Counter(scheduler=len(tree.schedulers))
