"""All that one poll has found out about one worker."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from exporter.counting.copies import Peers
from exporter.health.neighbours import Awaited
from exporter.health.startup import GpuUse
from exporter.model import Answers, Role, Server


class WorkerName(NamedTuple):
    deployment: str
    host: str
    worker: str
    address: str


@dataclass(frozen=True)
class ProcessLook:
    """One look at a worker's processes."""

    server: Server | None
    gpus: GpuUse
    awaited: Awaited
    asked_at: float
    at: float
    time: float  # `at` as Unix time


@dataclass(frozen=True)
class WorkerPoll:
    """An answer or a look can be that of the poll before, if no later one has come."""

    name: WorkerName
    now: float
    answers: Answers = field(default_factory=Answers)
    look: ProcessLook | None = None
    given_role: Role | None = None
    peers: Peers = field(default_factory=Peers)
    blocked: bool = False  # it cannot be called
    # Since the exporter began to watch it: the calls for its page that failed, and were left out
    errors: Mapping[str, int] = field(default_factory=dict)
    skipped: int = 0
