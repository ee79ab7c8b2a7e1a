"""Cuts a worker's totals into blocks of time, with a look at its gauges at the end of each."""

from collections import defaultdict

from exporter.model import Loads, Role
from exporter.signals import kv, queues, traffic
from exporter.signals.declare import number
from exporter.signals.limit import JAMS, Bottleneck
from exporter.speed.explanation import in_scheduler
from exporter.speed.work import Work, totals_of
from exporter.tracking.observation import Observation

_JAMS = {jam.cause for jam in JAMS}
_FULL = (Bottleneck.DECODE.cause, Bottleneck.KV_MEMORY.cause)


def mark_of(seen: Observation) -> Work:
    """Its totals now."""
    mark, status = totals_of(seen.traffic, seen.steps), seen.worker.status
    held = (status.running or 0.0) + (status.queued or 0.0)
    mark["inside"], mark["calls"] = held, (seen.calls.open or 0.0) + seen.calls.lingering
    return mark


def block_between(before: Work, mark: Work, seen: Observation, seconds: float) -> Work:
    assert seen.identity
    block, role = Work(mark).add(before, -1.0), seen.identity[1]
    ended = block["asked_n" if role is Role.PREFILL else "output_n"]
    inside, calls = block.pop("inside"), block.pop("calls")
    # Calls that are neither in the scheduler nor just over wait in the front end.
    piles_up = mark["calls"] - mark["inside"] > 3 + 3 * ended / seconds
    arrived = max(ended + (calls if piles_up else inside), 0.0)
    if not (ended or mark["inside"] or before["inside"] or piles_up):
        return Work(idle_seconds=seconds)
    block.add({"seconds": seconds, "group_seconds": seconds * (seen.setup.groups or 1)})
    block.add({"requests": ended, "arrived": arrived})
    later = "itl" if block["itl_n"] > 0 and role is not Role.PREFILL else "tpot"
    block["later"], block["later_n"] = block[later], block[f"{later}_n"]
    # Without streams, the stages before a first token stand in for its time.
    timed = block["ttft_n"] or (block["queue_n"] if in_scheduler(block, role) else 0.0)
    block["first"] = block["ttft"] if block["ttft_n"] else in_scheduler(block, role) * timed
    block["first_n"] = timed
    if role is not Role.DECODE:
        block["prompts"] = block["computed"] + block["cached"]
        block["prompts_n"] = (seen.prompts_are_live and block["queue_n"]) or ended
    block.add(_levels(seen, mark))
    return Work((name, value) for name, value in block.items() if value)


def _levels(seen: Observation, mark: Work) -> Work:
    cause, points = seen.charge.cause, seen.traffic
    levels = Work(backlog_n=1.0, skewed_n=1.0, backlog=float(cause in _JAMS))
    levels["sending"] = float(cause == Bottleneck.KV_TRANSFER.cause)
    levels["full"] = float(cause in _FULL)
    if (running := number(points, queues.RUNNING)) and (held := number(points, kv.USED)):
        levels.add({"running": running, "held": held})
    if accepted := number(points, traffic.ACCEPT_LENGTH):
        levels.add({"accepted": accepted, "accepted_n": 1.0})
    levels.add({"further": seen.calls.sequences - 1, "further_n": 1.0})  # in a call
    if seen.calls.open is not None:
        levels.add({"outside": mark["calls"] - mark["inside"], "outside_n": 1.0})
    if (group := _crowded_group(seen.loads)) is not None:
        levels.add({"skewed": 1.0, f"skewed:{group}": 1.0})
    return levels


def _crowded_group(loads: Loads | None) -> str | None:
    """The DP group in which requests wait, if the others have far less to do."""
    waiting, held = defaultdict[str, float](float), defaultdict[str, float](float)
    for series, value in loads.page.items() if loads else ():
        if series.name in ("loads.queues.waiting", "loads.num_running_reqs"):
            assert isinstance(value, float)
            held[series.labels["dp_rank"]] += value
            waiting[series.labels["dp_rank"]] += value * series.name.endswith("waiting")
    if len(held) < 2:
        return None
    group = max(held, key=waiting.__getitem__)
    others = (sum(held.values()) - held[group]) / (len(held) - 1)
    is_alone = waiting[group] >= max(3.0, 0.8 * sum(waiting.values()))
    return group if is_alone and others < held[group] / 3 else None
