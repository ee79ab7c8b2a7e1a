"""One router at one moment: its state, and what it thinks of its workers."""

from dataclasses import dataclass
from typing import NamedTuple

from exporter.health.state import CLOSED, UNANSWERED
from exporter.model import Problem, Role, Timeouts
from exporter.signals.declare import Group
from exporter.signals.outcomes import RouterCalls
from exporter.signals.states import State
from exporter.snapshot import RouterStatus

ROUTER_STATES = [state for state in State if state.row.of_routers]


class Member(NamedTuple):
    key: str
    name: str
    role: Role | None
    refused: str  # why the router sends it nothing, as in "the router … worker"
    model: str = ""  # by the router's word


@dataclass(frozen=True)
class RouterView:
    status: RouterStatus
    group: Group
    members: tuple[Member, ...] | None  # None if its list cannot be read
    ready: bool | None
    mute: str  # why it does not answer at all
    calls: RouterCalls | None = None  # None if its metrics have never been read


def router_state(
    problem: Problem | None, mute_for: float, has_listed: bool, busy: bool, limits: Timeouts
) -> State:
    """`problem` is with its list of workers. `has_listed`: it has listed one since it started."""
    if problem is None:
        return State.STARTING if not has_listed else State.SERVING if busy else State.IDLE
    if problem.reason in CLOSED:
        return State.DOWN
    if problem.reason in UNANSWERED:
        return State.HUNG if mute_for >= limits.hung_after else State.SILENT
    return State.UNREADABLE
