"""What is known of one worker. Its `Tracker` alone changes it."""

from exporter.counting.traffic import Traffic
from exporter.health.clocks import RunClocks
from exporter.health.liveness import Liveness, liveness
from exporter.health.starts import StartPhases, Starts
from exporter.health.usage import ProcessUsage
from exporter.model import Answers, Reason, Role, Setup, Timing
from exporter.signals.declare import Points
from exporter.snapshot import Progress
from exporter.speed.learner import Learner
from exporter.speed.limit import Backlog
from exporter.tracking.calls import CallTracker
from exporter.words import without_secrets


class Knowledge:
    def __init__(self, timing: Timing, starts: Starts) -> None:
        self.timing, self.answers = timing, Answers()
        self.traffic = Traffic(timing.window, timing.fresh, timing.refine)
        self.usage, self.clocks = ProcessUsage(), RunClocks()
        self.starts, self.phases = starts, StartPhases()
        self.backlog, self.learner = Backlog(), Learner(timing.window, timing.fresh)
        self.calls, self.setup = CallTracker(), Setup()
        self.given_role: Role | None = None
        self.loads_role: Role | None = None
        self.page_restarts = 0
        self.read_at: float | None = None
        self.startup_took: float | None = None
        self.launched_at = 0.0  # on our own clock, which nobody can step

    def progress(self, now: float) -> Progress | None:
        if self.clocks.ready or not (server := self.usage.server):
            return None
        return self.starts.progress(server, self.phases, self.age(now) or 0.0)

    def loop(self, now: float) -> Liveness:
        return liveness(self.clocks, self.answers, self.version, self.follower, self.timing, now)

    def gauges(self, loop: Liveness) -> Points:
        if self.answers.page.value is None or loop.stale or loop.held_up:
            return {}
        return self.traffic.gauges(loop.loads)

    @property
    def role(self) -> Role | None:
        role = self.traffic.survey.role or self.loads_role or self.setup.role or self.given_role
        earlier = self.traffic.identity[1] if self.traffic.identity else None
        has_no_info = self.answers.info.failed(Reason.NOT_FOUND)
        return role or earlier or (Role.UNIFIED if has_no_info else None)

    @property
    def model(self) -> str | None:
        name = self.traffic.survey.model or self.setup.model
        return name and without_secrets(name)

    @property
    def version(self) -> str | None:
        loads = self.answers.loads.value
        return self.setup.version or (loads.version if loads else None)

    @property
    def follower(self) -> bool:
        server = self.usage.last
        return bool(server and server.follower) or self.traffic.survey.layout.follower

    @property
    def started(self) -> float | None:
        source = self.usage.server or self.answers.loads.value
        return source.started if source else None

    @property
    def restarts(self) -> int:
        # Both notice most restarts; only the processes show one that never opened its port.
        return max(self.page_restarts, self.usage.restarts)

    def age(self, now: float) -> float | None:
        if self.usage.server:
            return max(0.0, now - self.launched_at)
        loads = self.answers.loads
        age = loads.value and loads.value.age
        return age + now - (loads.at or now) if age else None
