"""One row for each state of a worker or a router, with all that its readers need."""

from dataclasses import dataclass
from enum import StrEnum

from exporter.signals import palette
from exporter.signals.findings import FINDINGS, Severity
from exporter.signals.limit import Bottleneck


class State(StrEnum):
    """A state's place here is its exported code, so a new one goes last."""

    STARTING = "starting"
    SERVING = "serving"
    IDLE = "idle"
    STALLED = "stalled"
    HUNG = "hung"
    DOWN = "down"
    UNREADABLE = "unreadable"
    PAUSED = "paused"
    SILENT = "silent"

    @property
    def code(self) -> int:
        return list(State).index(self) + 1

    @property
    def row(self) -> "StateRow":
        return STATES[self]

    @property
    def rank(self) -> int:
        """The worst has the lowest, and those that are well are equal."""
        return len(STATES) if self.is_well else list(STATES).index(self)

    @property
    def is_well(self) -> bool:
        return self.row.serves is True


@dataclass(frozen=True, kw_only=True)
class StateRow:
    meaning: str
    serves: bool | None  # whether it can serve clients; None if the state alone does not say
    colour: str
    terminal: str  # its style there
    finding: str = ""  # that holds of a worker in this state
    of_routers: bool = True  # a router can have this state too
    router_finding: str = ""
    bottleneck: Bottleneck | None = None  # it hides whatever else limits the deployment
    fails_alive: bool = False  # so a supervisor restarts the worker

    @property
    def severity(self) -> Severity:
        return FINDINGS[self.finding].severity if self.finding else Severity.ROUTINE


STATES = {  # the worst first
    State.DOWN: StateRow(
        meaning="the port is closed, or a process ended",
        serves=False,
        colour="#AD0317",
        terminal="bold red",
        finding="outage",
        router_finding="router",
        bottleneck=Bottleneck.DOWN,
    ),
    State.HUNG: StateRow(
        meaning="its scheduler, detokenizer or front end is stuck, or a start makes no progress",
        serves=False,
        colour=palette.BAD,
        terminal="bold red",
        finding="hang",
        router_finding="router",
        bottleneck=Bottleneck.HUNG,
        fails_alive=True,
    ),
    State.STALLED: StateRow(
        meaning="work waits and no token moves",
        serves=None,
        colour=palette.WARN,
        terminal="bold yellow",
        finding="stall",
        of_routers=False,
        bottleneck=Bottleneck.STALLED,
    ),
    State.UNREADABLE: StateRow(
        meaning="it answers, but not with metrics",
        serves=None,
        colour="#A8551B",
        terminal="bold magenta",
        finding="unreadable",
    ),
    State.SILENT: StateRow(
        meaning="nothing comes out, and it is too early to say hung",
        serves=None,
        colour=palette.WAIT,
        terminal="bold yellow",
    ),
    State.PAUSED: StateRow(
        meaning="its generation is paused, or it loads new weights",
        serves=False,
        colour=palette.PAUSED,
        terminal="bold blue",
        finding="pause",
        of_routers=False,
    ),
    State.STARTING: StateRow(
        meaning="it is not serving yet, and makes progress",
        serves=False,
        colour=palette.WAIT,
        terminal="bold blue",
        finding="start",
        bottleneck=Bottleneck.STARTING,
    ),
    State.SERVING: StateRow(
        meaning="tokens move", serves=True, colour=palette.GOOD, terminal="bold green"
    ),
    State.IDLE: StateRow(
        meaning="it has nothing to do", serves=True, colour="#35594A", terminal="bold"
    ),
}
WELL = tuple(state for state in State if state.is_well)
