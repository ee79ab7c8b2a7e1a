"""Keeps what is known of one worker up to date, with each answer and each look at its processes."""

from collections import Counter
from dataclasses import replace
from math import inf

from exporter.analysis.copies import Peers
from exporter.analysis.flight import Held
from exporter.analysis.footprint import Footprint
from exporter.analysis.learner import Learner, reserved_by
from exporter.analysis.life import Life
from exporter.analysis.limit import Backlog
from exporter.analysis.liveness import Liveness, liveness
from exporter.analysis.neighbours import Awaited
from exporter.analysis.starts import Course, Run, Starts
from exporter.analysis.startup import GpuUse
from exporter.analysis.state import CLOSED, UNANSWERED
from exporter.analysis.traffic import Identity, Traffic
from exporter.model import Answers, Reason, Role, Server, Setup, Timing
from exporter.signals import queues
from exporter.signals.declare import Points
from exporter.snapshot import Progress
from exporter.words import without_secrets

# A pause that leaves no other sign is looked for this often, in seconds.
ASK_READY_EVERY = 60.0


class Tracker:
    """`answers` must be current before any method is called."""

    def __init__(self, timing: Timing, starts: Starts | None = None) -> None:
        self.starts, self.course = starts or Starts(), Course()
        self.timing, self.answers = timing, Answers()
        self.traffic = Traffic(timing.window, timing.fresh, timing.refine)
        self.footprint, self.life = Footprint(), Life()
        self.backlog, self.learner = Backlog(), Learner(timing.window, timing.fresh)
        self.setup, self.peers, self.awaited = Setup(), Peers(), Awaited()
        self.given_role: Role | None = None
        self.polls = self.skipped = self.page_restarts = 0
        self.errors: Counter[str] = Counter()
        self.read_at: float | None = None
        self.startup_took: float | None = None
        self._loads_role: Role | None = None
        self._run: Run | None = None
        self._ended: Counter[str] | None = None  # on pages that the learner has yet to see
        self._launched_at = 0.0  # on our own clock, which nobody can step

    def took_page(self, now: float) -> bool:
        """Returns whether the worker has begun a new run."""
        self.polls += 1
        page, life = self.answers.page, self.life
        if page.problem:
            self.errors[page.problem.reason] += 1
            if page.problem.reason not in UNANSWERED:
                life.answered(now)
            elif page.problem.reason in CLOSED:
                life.seen_closed = True
                life.has_process = self.footprint.server is not None
            life.seen_starting |= not life.ready
            return False
        assert page.value is not None
        restarted = self.traffic.take_page(page.value)
        self.page_restarts += restarted
        if renewed := restarted and life.read_at > -inf:
            self._begin_life()
        self.read_at = now
        self._tell_traffic()
        self.life.observe(self.traffic.count(self._identity(), self.loop(now).loads, now), now)
        if self.life.ready:  # the warm-up's request is not typical
            self._ended = self._ended or Counter()
            self._ended.update(self.traffic.ended)
        self._weigh(now)
        return renewed

    def took_loads(self, now: float) -> None:
        if loads := self.answers.loads.value:
            self._loads_role = loads.role
            self._tell_traffic()
            self.traffic.take_loads(loads)
            if self.life.ready:  # the warm-up's steps are slow
                self.learner.take_loads(loads, self.traffic.survey.era, self.traffic.totals, now)
        self._weigh(now)

    def took_info(self, now: float) -> None:
        if setup := self.answers.info.value:
            self.setup, self.life.replied_at = setup, now
            self.learner.relaunched(str((setup.role, setup.model, setup.version, setup.settings)))
            self._tell_traffic()
        if self.traffic.identity is None and self.answers.page.value is not None:
            self.traffic.identify(self._identity(), self.read_at or now)
        self._end_start(now)

    def took_ready(self, now: float) -> None:
        self._end_start(now)
        life, loop, flag = self.life, self.loop(now), self.answers.ready.value
        if flag:
            life.pause(False, True, now)
        # A frozen loop fails its health probes, and that also makes /ready answer 503.
        alive = (loop.silence or 0.0) < self.timing.interval or life.beat_at == -inf
        if flag is False and life.ready and alive and life.moved_at < life.read_at:
            frozen = self.answers.loads.value is not None and loop.loads is None
            has_work = life.waiting_since is not None
            if (frozen and life.replied_at > -inf) or has_work or not life.pulse.never_paused:
                life.pause(True, frozen or not has_work, now)

    def saw_process(self, server: Server | None, gpus: GpuUse, now: float, time: float) -> bool:
        """Returns whether the worker has begun a new run. `time` is `now` as Unix time."""
        read_at = self.life.read_at
        known, page = self.footprint.last is not None, self.answers.page
        is_new = self.footprint.observe(server, gpus, self.life.opened_at is not None, now)
        if renewed := is_new and (known or (page.value is None and self.life.read_at == -inf)):
            self._begin_life()
            self.life.seen_closed = page.failed(*CLOSED)
        if server:
            self.life.has_process = True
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
        if server and server.tree and not self.life.ready:
            start, opened = self.footprint.startup, self.life.opened_at is not None
            activity = start.activity if start.progress_at == now else ""
            self.course.observe(server.tree, gpus, activity, opened, now - self._launched_at)
        return renewed

    def wants_ready(self, now: float) -> bool:
        """Whether to ask for /ready, which tells of the end of a start, and of a pause."""
        life = self.life
        if not life.ready or life.paused:
            return True
        waits = life.waiting_since is not None or self.loop(now).loads is None
        due = waits or now - (self.answers.ready.at or -inf) >= ASK_READY_EVERY
        return due and life.moved_at < life.read_at

    def _begin_life(self) -> None:
        self.course = Course()
        self.learner.restarted()
        self._ended = None
        self.life, self._loads_role, self.answers = Life(), None, Answers(self.answers.page)
        self.setup = self.footprint.server.setup if self.footprint.server else Setup()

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
            gauges, self.traffic.totals, self.life.read_at, reserved_by(self.setup), loop.loads
        )
        if self._ended is not None and (identity := self.traffic.identity):
            totals, read_at = self.traffic.totals, self.life.read_at
            self.learner.take_page(self._ended, totals, gauges, identity[1], read_at)
            self._ended = None
        requests = Held.of(gauges).requests
        work = (loop.held_up or None) if requests is None else requests > 0
        self.life.note_work(work, bool(gauges.get((queues.QUEUED, ("inflight",)))), now)

    def _end_start(self, now: float) -> None:
        life, (page, _, info, ready) = self.life, self.answers
        if life.ready or page.value is None or life.opened_at is None:
            return
        groups = max(len(self.traffic.survey.layout.leaders), 1)
        asking = ready.at is None and ready.unanswered_since is not None
        flag = False if asking else ready.value
        skips = self.setup.skips_warmup
        if skips is None and info.unanswered_since is not None:
            skips = False  # the scheduler is too busy to say
        life.ready = self.follower or life.is_warm(groups, flag, skips, self.timing.fresh)
        if life.ready and life.seen_starting:
            life.moved_at = -inf  # that was the warm-up
            self.startup_took = self.age(now)
            server, course = self.footprint.server, self.course
            if server and server.recipe and self.startup_took and life.seen_closed:
                self._run = Run(server.started, self.startup_took - course.downloaded, course.marks)
        life.seen_starting |= not (life.ready or asking)

    def _identity(self) -> Identity | None:
        survey = self.traffic.survey
        if survey.repeated or (self.follower and not survey.layout.ranks):
            return None  # nothing on its page is its own to count
        return (self.model, self.role) if self.model and self.role else None

    def progress(self, now: float) -> Progress | None:
        if self.life.ready or not (server := self.footprint.server):
            return None
        return self.starts.progress(str(server.recipe), self.course, self.age(now) or 0.0)

    def loop(self, now: float) -> Liveness:
        return liveness(self.life, self.answers, self.version, self.follower, self.timing, now)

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
        server = self.footprint.last
        return bool(server and server.follower) or self.traffic.survey.layout.follower

    @property
    def started(self) -> float | None:
        source = self.footprint.server or self.answers.loads.value
        return source.started if source else None

    @property
    def restarts(self) -> int:
        # Both notice most restarts; only the processes show one that never opened its port.
        return max(self.page_restarts, self.footprint.restarts)

    def age(self, now: float) -> float | None:
        if self.footprint.server:
            return max(0.0, now - self._launched_at)
        loads = self.answers.loads
        age = loads.value and loads.value.age
        return age + now - (loads.at or now) if age else None
