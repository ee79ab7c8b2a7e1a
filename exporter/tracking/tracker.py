"""Keeps what is known of one worker up to date, with each answer and each look at its processes."""

from collections import Counter
from dataclasses import replace
from math import inf

from exporter.counting.copies import Peers
from exporter.counting.flight import Held
from exporter.counting.traffic import Identity, Traffic
from exporter.health.clocks import RunClocks
from exporter.health.liveness import Liveness, liveness
from exporter.health.neighbours import Awaited
from exporter.health.starts import FinishedStart, StartPhases, Starts
from exporter.health.startup import GpuUse
from exporter.health.state import CLOSED, UNANSWERED
from exporter.health.usage import ProcessUsage
from exporter.model import Answers, Reason, Role, Server, Setup, Timing
from exporter.signals import queues
from exporter.signals.declare import Points
from exporter.snapshot import Progress
from exporter.speed.learner import Learner, reserved_by
from exporter.speed.limit import Backlog
from exporter.words import without_secrets

# A pause that leaves no other sign is looked for this often, in seconds.
ASK_READY_EVERY = 60.0


class Tracker:
    """`answers` must be current before any method is called."""

    def __init__(self, timing: Timing, starts: Starts | None = None) -> None:
        self.starts, self.course = starts or Starts(), StartPhases()
        self.timing, self.answers = timing, Answers()
        self.traffic = Traffic(timing.window, timing.fresh, timing.refine)
        self.usage, self.clocks = ProcessUsage(), RunClocks()
        self.backlog, self.learner = Backlog(), Learner(timing.window, timing.fresh)
        self.setup, self.peers, self.awaited = Setup(), Peers(), Awaited()
        self.given_role: Role | None = None
        self.polls = self.skipped = self.page_restarts = 0
        self.errors: Counter[str] = Counter()
        self.read_at: float | None = None
        self.startup_took: float | None = None
        self._loads_role: Role | None = None
        self._run: FinishedStart | None = None
        self._ended: Counter[str] | None = None  # on pages that the learner has yet to see
        self._launched_at = 0.0  # on our own clock, which nobody can step

    def took_page(self, now: float) -> bool:
        """Returns whether the worker has begun a new run."""
        self.polls += 1
        page, clocks = self.answers.page, self.clocks
        if page.problem:
            self.errors[page.problem.reason] += 1
            if page.problem.reason not in UNANSWERED:
                clocks.answered(now)
            elif page.problem.reason in CLOSED:
                clocks.seen_closed = True
                clocks.has_process = self.usage.server is not None
            clocks.seen_starting |= not clocks.ready
            return False
        assert page.value is not None
        restarted = self.traffic.take_page(page.value)
        self.page_restarts += restarted
        if renewed := restarted and clocks.read_at > -inf:
            self._begin_life()
        self.read_at = now
        self._tell_traffic()
        self.clocks.observe(self.traffic.count(self._identity(), self.loop(now).loads, now), now)
        if self.clocks.ready:  # the warm-up's request is not typical
            self._ended = self._ended or Counter()
            self._ended.update(self.traffic.ended)
        self._weigh(now)
        return renewed

    def took_loads(self, now: float) -> None:
        if loads := self.answers.loads.value:
            self._loads_role = loads.role
            self._tell_traffic()
            self.traffic.take_loads(loads)
            if self.clocks.ready:  # the warm-up's steps are slow
                self.learner.take_loads(
                    loads, self.traffic.survey.release, self.traffic.totals, now
                )
        self._weigh(now)

    def took_info(self, now: float) -> None:
        if setup := self.answers.info.value:
            self.setup, self.clocks.replied_at = setup, now
            self.learner.relaunched(str((setup.role, setup.model, setup.version, setup.settings)))
            self._tell_traffic()
        if self.traffic.identity is None and self.answers.page.value is not None:
            self.traffic.identify(self._identity(), self.read_at or now)
        self._end_start(now)

    def took_ready(self, now: float) -> None:
        self._end_start(now)
        clocks, loop, flag = self.clocks, self.loop(now), self.answers.ready.value
        if flag:
            clocks.pause(False, True, now)
        # A frozen loop fails its health probes, and that also makes /ready answer 503.
        alive = (loop.silence or 0.0) < self.timing.interval or clocks.beat_at == -inf
        if flag is False and clocks.ready and alive and clocks.moved_at < clocks.read_at:
            frozen = self.answers.loads.value is not None and loop.loads is None
            has_work = clocks.waiting_since is not None
            if (frozen and clocks.replied_at > -inf) or has_work or not clocks.pulse.never_paused:
                clocks.pause(True, frozen or not has_work, now)

    def saw_process(self, server: Server | None, gpus: GpuUse, now: float, time: float) -> bool:
        """Returns whether the worker has begun a new run. `time` is `now` as Unix time."""
        read_at = self.clocks.read_at
        known, page = self.usage.last is not None, self.answers.page
        is_new = self.usage.observe(server, gpus, self.clocks.opened_at is not None, now)
        if renewed := is_new and (known or (page.value is None and self.clocks.read_at == -inf)):
            self._begin_life()
            self.clocks.seen_closed = page.failed(*CLOSED)
        if server:
            self.clocks.has_process = True
        if server and (is_new or not self._launched_at):
            self._launched_at = now - (time - server.started)
        if server and is_new:
            self.setup = self.answers.info.value or server.setup
            if known and -inf < read_at < self._launched_at:
                self.traffic.expect_restart()
        # A start counts only if its process is still there: another may have answered for it.
        if server and self._run and not is_new:
            self.starts.add(str(server.recipe), [self._run])
        self._run = None
        if server and server.tree and not self.clocks.ready:
            start, opened = self.usage.startup, self.clocks.opened_at is not None
            activity = start.activity if start.progress_at == now else ""
            self.course.observe(server.tree, gpus, activity, opened, now - self._launched_at)
        return renewed

    def wants_ready(self, now: float) -> bool:
        """Whether to ask for /ready, which tells of the end of a start, and of a pause."""
        clocks = self.clocks
        if not clocks.ready or clocks.paused:
            return True
        waits = clocks.waiting_since is not None or self.loop(now).loads is None
        due = waits or now - (self.answers.ready.at or -inf) >= ASK_READY_EVERY
        return due and clocks.moved_at < clocks.read_at

    def _begin_life(self) -> None:
        self.course = StartPhases()
        self.learner.restarted()
        self._ended = None
        self.clocks, self._loads_role, self.answers = RunClocks(), None, Answers(self.answers.page)
        self.setup = self.usage.server.setup if self.usage.server else Setup()

    def _tell_traffic(self) -> None:
        setup, version = self.setup, self.version
        told = setup if setup.version == version else replace(setup, version=version)
        self.traffic.learn(told, self.peers)

    def _weigh(self, now: float) -> None:
        """Once a poll, after the page or /v1/loads, whichever answers later."""
        if self.answers.page.value is None:
            return
        self._end_start(now)
        loads = self.answers.loads
        just_asked = (waited := loads.waited(now)) is not None and waited < self.timing.interval
        if (just_asked or loads.at is None) and not self.follower:
            return  # the page's own queues may be frozen, so /v1/loads is heard first
        loop = self.loop(now)
        gauges = self.gauges(loop)
        self.backlog.add(
            gauges, self.traffic.totals, self.clocks.read_at, reserved_by(self.setup), loop.loads
        )
        if self._ended is not None and (identity := self.traffic.identity):
            totals, read_at = self.traffic.totals, self.clocks.read_at
            self.learner.take_page(self._ended, totals, gauges, identity[1], read_at)
            self._ended = None
        requests = Held.of(gauges).requests
        work = (loop.held_up or None) if requests is None else requests > 0
        self.clocks.note_work(work, bool(gauges.get((queues.QUEUED, ("inflight",)))), now)

    def _end_start(self, now: float) -> None:
        clocks, (page, _, info, ready) = self.clocks, self.answers
        if clocks.ready or page.value is None or clocks.opened_at is None:
            return
        groups = max(len(self.traffic.survey.layout.leaders), 1)
        asking = ready.at is None and ready.unanswered_since is not None
        flag = False if asking else ready.value
        skips = self.setup.skips_warmup
        if skips is None and info.unanswered_since is not None:
            skips = False  # the scheduler is too busy to say
        clocks.ready = self.follower or clocks.is_warm(groups, flag, skips, self.timing.fresh)
        if clocks.ready and clocks.seen_starting:
            clocks.moved_at = -inf  # that was the warm-up
            self.startup_took = self.age(now)
            server, course = self.usage.server, self.course
            if server and server.recipe and self.startup_took and clocks.seen_closed:
                self._run = FinishedStart(
                    server.started, self.startup_took - course.downloaded, course.marks
                )
        clocks.seen_starting |= not (clocks.ready or asking)

    def _identity(self) -> Identity | None:
        survey = self.traffic.survey
        if survey.repeated or (self.follower and not survey.layout.ranks):
            return None  # nothing on its page is its own to count
        return (self.model, self.role) if self.model and self.role else None

    def progress(self, now: float) -> Progress | None:
        if self.clocks.ready or not (server := self.usage.server):
            return None
        return self.starts.progress(str(server.recipe), self.course, self.age(now) or 0.0)

    def loop(self, now: float) -> Liveness:
        return liveness(self.clocks, self.answers, self.version, self.follower, self.timing, now)

    def gauges(self, loop: Liveness) -> Points:
        if self.answers.page.value is None or loop.stale or loop.held_up:
            return {}
        return self.traffic.gauges(loop.loads)

    @property
    def role(self) -> Role | None:
        role = self.traffic.survey.role or self._loads_role or self.setup.role or self.given_role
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
            return max(0.0, now - self._launched_at)
        loads = self.answers.loads
        age = loads.value and loads.value.age
        return age + now - (loads.at or now) if age else None
