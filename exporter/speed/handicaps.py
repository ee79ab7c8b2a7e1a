"""What holds a worker back, even if it has done so from the start. These need nothing usual."""

from collections.abc import Iterator, Mapping, Sequence
from statistics import median
from typing import NamedTuple

from exporter.model import Role
from exporter.signals.causes import SLOWER, STILL_SLOWER, Cause, Reasoning
from exporter.snapshot import WorkerStatus
from exporter.speed.expected import StepCheck, checks
from exporter.speed.explanation import in_front_end
from exporter.speed.reasons import no_graphs, slow_steps
from exporter.speed.roots import lacks_graphs
from exporter.speed.work import Work
from exporter.words import latency, per_second

FEW = 10  # requests


class Peer(NamedTuple):
    status: WorkerStatus
    now: Work
    usual: Work  # it may be empty
    signs: Sequence[str]  # what its host shows
    was_slow: bool

    @property
    def who(self) -> str:
        return f"{self.status.role} worker {self.status.worker}"

    def has(self, cause: Cause, evidence: str) -> Reasoning:
        return Reasoning(cause, self.status.worker, evidence, cause.row.advice)


def against_peers(peers: Sequence[Peer]) -> list[dict[str, StepCheck]]:
    """Of workers with one role and the same settings. One that is alone is held to its usual."""
    whole = Work.of(peer.now for peer in peers)
    if len(peers) == 1:
        return [checks(peers[0].usual, whole)]
    return [checks(Work(whole).add(peer.now, -1.0), peer.now) for peer in peers]


def handicaps(
    peers: Sequence[Peer], steps: Sequence[Mapping[str, StepCheck]]
) -> Iterator[tuple[WorkerStatus, Reasoning]]:
    backlogs = sum(peer.now.mean("backlog") >= 0.5 for peer in peers)
    usual_rate = median(peer.now["arrived"] for peer in peers) if len(peers) > 2 else None
    for peer, own in zip(peers, steps, strict=True):
        others = sum(each.now["arrived"] for each in peers) - peer.now["arrived"] if backlogs else 0
        rest = (others, len(peers) - 1, backlogs, usual_rate)
        found = (_slow(peer, own) if len(peers) > 1 else None, _uneven(peer, *rest), *_own(peer))
        yield from ((peer.status, each) for each in found if each)


def _slow(peer: Peer, steps: Mapping[str, StepCheck]) -> Reasoning | None:
    least = STILL_SLOWER if peer.was_slow else SLOWER
    slow = {p: c for p, c in steps.items() if c.ratio >= least and (c.is_slow or peer.was_slow)}
    if not slow or 0.2 < lacks_graphs(peer.now) < 1 or _lost_graphs(peer):
        return None
    return peer.has(Cause.SLOW_STEPS, slow_steps(peer.who, slow, "its peers take", peer.signs))


def _uneven(
    peer: Peer, others: float, count: int, backlogs: int, middle: float | None
) -> Reasoning | None:
    """It has a backlog, and most of the others get far fewer requests and have none."""
    now, arrived = peer.now, peer.now["arrived"]
    if now.mean("skewed") >= 0.5:
        group = max((n for n in now if n.startswith("skewed:")), key=now.__getitem__)[7:]
        where = f"DP group {group} of {peer.who}"
        return peer.has(Cause.UNEVEN_LOAD, f"Requests wait in {where}, while the others have room.")
    if not count or now.mean("backlog") < 0.5 or 2 * backlogs > count + 1 or arrived < FEW:
        return None
    if arrived < 2 * (others / count if middle is None else middle) + FEW / 2:
        return None
    share = f"{arrived / (arrived + others):.0%} of the requests for {count + 1} workers"
    return peer.has(Cause.UNEVEN_LOAD, f"The routing is uneven: {peer.who} gets {share}.")


def _lost_graphs(peer: Peer) -> bool:
    settings = dict(peer.status.settings)
    largest = settings.get("cuda_graph_max_bs_decode") or settings.get("cuda_graph_max_bs", "")
    had_some = peer.now["graphed"] or peer.usual["graphed"]
    is_beyond = largest.isdecimal() and peer.now.batch > int(largest)
    is_off = "disable_cuda_graph" in settings
    return lacks_graphs(peer.now) > 0.5 and not is_off and bool(had_some or is_beyond)


def _own(peer: Peer) -> Iterator[Reasoning]:
    now = peer.now
    if _lost_graphs(peer) and now["requests"] >= FEW:
        yield peer.has(Cause.NO_CUDA_GRAPH, no_graphs(peer.who, now))
    front = in_front_end(now, Role(peer.status.role or Role.UNIFIED))
    if front is None and now["queue_n"] and peer.status.role is Role.UNIFIED:
        front = now.mean("ttft") - now.mean("queue") - now.per("prefill_seconds", "prefill_steps")
    # SGLang keeps a stream's call open for two seconds after its end.
    piles_up = not now["outside_n"] or now.mean("outside") > 3 + 3 * now.per("requests", "seconds")
    longest_step = 3 * now.per("prefill_seconds", "prefill_steps")
    if front and front > max(1.0, 0.6 * now.mean("ttft"), longest_step) and piles_up:
        rates = (per_second(now.per(name, "seconds")) for name in ("requests", "arrived"))
        passes = "It passes {} requests a second, and {} arrive.".format(*rates)
        spent = f"A request spends {latency(front)} in the front end of {peer.who}."
        yield peer.has(Cause.FRONT_END, f"{spent} {passes}")
