"""The rank rule: which schedulers speak for a worker.

All ranks of a DP group handle the same requests, so each group is counted through one leader: its
lowest rank, across all the nodes of the worker. The caches number their ranks from 0 within each
group, so their series never help to choose a leader.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from exporter.model import Series

# Written by leading ranks only, unless --enable-metrics-for-all-schedulers is given.
LEADER_FAMILIES = ("num_running_reqs", "realtime_tokens_total")
_CACHE_LABELS = frozenset({"cache_type", "storage_backend"})


class Rank(NamedTuple):
    pp: int
    tp: int
    dp: int


@dataclass(frozen=True)
class RankLayout:
    """The ranks on one node's page."""

    ranks: frozenset[Rank]
    leaders: frozenset[Rank]
    grouped: bool = False  # the worker has several DP groups
    whole: bool = True  # this node is known to lead all of them
    fronted: bool = False  # it counts requests of its own, as each node of a Rust server does

    @property
    def follower(self) -> bool:
        return bool(self.ranks) and min(self.ranks)[:2] != (0, 0) and not self.fronted

    def leads(self, group: int) -> bool:
        return not self.ranks or any(leader.dp == group for leader in self.leaders)

    @property
    def share(self) -> float:
        """Scales a series in which the server has added up all of this node's ranks."""
        return len(self.leaders) / len(self.ranks) if self.ranks else 1.0

    @property
    def staged(self) -> bool:
        return any(rank.pp for rank in self.ranks)

    @property
    def width(self) -> int:
        """The attention ranks of a DP group, as far as this node holds them."""
        return max(Counter((rank.pp, rank.dp) for rank in self.ranks).values(), default=1)

    def cache_weight(self, series: Series) -> float:
        rank = rank_of(series)
        return self.share if rank is None else float(rank[:2] == (0, 0))


def is_cache(series: Series) -> bool:
    return not _CACHE_LABELS.isdisjoint(series.labels)


def _number(series: Series, label: str) -> int:
    text = series.labels.get(label, "")
    return int(text) if text.isdecimal() else 0


def group_of(series: Series) -> int:
    return _number(series, "dp_rank")


def rank_of(series: Series) -> Rank | None:
    if "tp_rank" not in series.labels:
        return None
    return Rank(_number(series, "pp_rank"), _number(series, "tp_rank"), group_of(series))


def layout_of(page: Iterable[Series]) -> RankLayout:
    ranked = [(series, rank) for series in page if (rank := rank_of(series))]
    ranked = [(series, rank) for series, rank in ranked if not is_cache(series)]
    ranks = frozenset(rank for _, rank in ranked)
    writers = {rank for series, rank in ranked if series.name in LEADER_FAMILIES}
    lowest = {rank.dp: rank for rank in sorted(ranks, reverse=True)}
    leaders = {rank for rank in lowest.values() if rank.pp == 0}
    # A node holds a run of ranks, so only its first group can have begun on another node.
    if leaders and not _begins_group(first := min(leaders), writers):
        leaders = {rank for rank in leaders if rank.tp != first.tp}
    grouped = any(series.labels.get("dp_rank", "").isdecimal() for series, _ in ranked)
    return RankLayout(ranks, frozenset(leaders), grouped)


def _begins_group(rank: Rank, writers: set[Rank]) -> bool:
    if rank.tp == 0:
        return True
    if rank.dp == 0 or rank.tp % rank.dp or rank not in writers:
        return False
    # Under DP attention, group n begins at n times the group size. Where every rank writes, a
    # middle rank is told by implying a size that is no power of two.
    alone = not any(other.dp == rank.dp and other.tp != rank.tp for other in writers)
    return alone or (rank.tp // rank.dp).bit_count() == 1
