"""Polls one worker, and keeps what is known of it up to date."""

import time
from collections import Counter
from functools import partial
from math import inf

from exporter.analysis.footprint import Footprint
from exporter.analysis.life import Life
from exporter.analysis.startup import GpuUse
from exporter.analysis.state import CLOSED
from exporter.analysis.traffic import Identity, Traffic
from exporter.config.target import Config, Target
from exporter.model import Loads, Page, Problem, Reason, Role, Server, Setup
from exporter.monitor.slot import Calls, Slot, log
from exporter.signals import queues
from exporter.signals.declare import Points
from exporter.sources import worker as source
from exporter.words import printable

# How long an endpoint that said no is left alone.
RETRY_REFUSED_AFTER = 60.0
_UNANSWERED = {*CLOSED, Reason.CONNECTION, Reason.TIMEOUT}
_ROUTINE = {*_UNANSWERED, Reason.NOT_FOUND, Reason.NO_METRICS}


class WorkerWatch:
    def __init__(
        self, deployment: str, name: str, target: Target, config: Config, calls: Calls
    ) -> None:
        self.deployment, self.name, self.target = deployment, name, target
        self.host = target.address.machine
        self.config, self._clock, self._session = config, calls.clock, calls.session
        self.blocked: Problem | None = None  # why it must not be polled
        self.traffic = Traffic(config.window, config.fresh)
        self.footprint = Footprint()
        self.life = Life()
        self.page = Slot[Page](name, calls, self._took_page)
        self.loads = Slot[Loads](name, calls, self._took_loads, _ROUTINE)
        self._info = Slot[Setup](name, calls, self._took_info, _ROUTINE)
        self._ready = Slot[bool](name, calls, self._settle, set(Reason))
        self.setup = Setup()
        self.polls = self.skipped = self._page_restarts = 0
        self.errors: Counter[str] = Counter()
        self.read_at: float | None = None
        self.startup_took: float | None = None
        self._loads_role: Role | None = None

    def poll(self) -> None:
        read = partial(source.read_metrics, self._session, self.target, self.config.timeout)
        if self.blocked:
            self.page.fail(self.blocked)
            self.life.seen_closed = True
        elif self.page.start(read):
            self._ask_aside()
        else:
            self.skipped += 1

    def close(self) -> None:
        for slot in (self.page, self.loads, self._info, self._ready):
            slot.reset()

    def _ask_aside(self) -> None:
        """The calls that a poll never waits for. They go only to a worker whose page was read."""
        if self.page.value is None or self.follower:
            return
        now, session = self._clock(), self._session

        def due(slot: Slot[Loads] | Slot[Setup] | Slot[bool]) -> bool:
            refused = slot.problem and slot.problem.reason in (
                Reason.NOT_FOUND,
                Reason.UNAUTHORIZED,
            )
            return not refused or now - (slot.at or 0) >= RETRY_REFUSED_AFTER

        if due(self.loads):
            self.loads.start(partial(source.read_loads, session, self.target))
        if self._info.value is None and due(self._info):
            self._info.start(partial(source.read_setup, session, self.target))
        if not self.life.ready and due(self._ready):
            read = partial(source.read_ready, session, self.target, self.config.timeout)
            self._ready.start(read)

    def _took_page(self) -> None:
        now = self._clock()
        self.polls += 1
        if problem := self.page.problem:
            self.errors[problem.reason] += 1
            if problem.reason not in _UNANSWERED:
                self.life.answered(now)
            elif problem.reason in CLOSED:
                self.loads.reset()
                self.life.seen_closed, self.life.unanswered_since = True, None
            self.life.seen_starting |= not self.life.ready
            return
        assert self.page.value is not None
        if self.traffic.take_page(self.page.value):
            self._page_restarts += 1
            if self.read_at is not None and self.life.opened_at is not None:
                self._begin_life()
        self.read_at = now
        pulse = self.traffic.count(self._identity(), self.fresh_loads(now), now)
        self.life.observe(pulse, now)
        self._weigh_work(now)
        if self.loads.at is None:
            self._ask_aside()
        self._settle()

    def _took_loads(self) -> None:
        # A call that is cut off after a long wait, by us or by a proxy, does not end the silence.
        cut_off = self.loads.problem and self.loads.took >= self.config.fresh
        began = self.life.unanswered_since or self._clock() - self.loads.took
        self.life.unanswered_since = began if cut_off else None
        if loads := self.loads.value:
            self._loads_role = loads.role
            self.traffic.take_loads(loads)
            self._weigh_work(self._clock())

    def _weigh_work(self, now: float) -> None:
        """After the page and after /v1/loads, as either may be the later of a poll."""
        if self.page.value is None:
            return
        gauges = self.gauges(now)
        work = [v for (m, _), v in gauges.items() if m in (queues.RUNNING, queues.QUEUED)]
        sending = bool(gauges.get((queues.QUEUED, ("inflight",))))
        self.life.note_work(any(work) if work else None, sending, now)

    def _took_info(self) -> None:
        self.setup = self._info.value or self.setup
        if self.traffic.identity is None and self.page.value is not None:
            self.traffic.identify(self._identity(), self.read_at or self._clock())
        self._settle()

    def saw_process(self, server: Server | None, gpus: GpuUse) -> None:
        known = self.footprint.last is not None
        is_new = self.footprint.observe(
            server, gpus, self.life.opened_at is not None, self._clock()
        )
        if is_new and (known or self.page.value is None):
            self._begin_life()
            self.life.seen_closed = bool(self.page.problem and self.page.problem.reason in CLOSED)
        if is_new and server:
            self.setup = self._info.value or server.setup

    def _begin_life(self) -> None:
        self.life, self._loads_role = Life(), None
        self.setup = self.footprint.server.setup if self.footprint.server else Setup()
        for slot in (self.loads, self._info, self._ready):
            slot.reset()

    def _settle(self) -> None:
        """Decides whether the start is over."""
        life, now = self.life, self._clock()
        if life.ready or self.page.value is None or life.opened_at is None:
            return
        groups = max(len(self.traffic.survey.layout.leaders), 1)
        asking = self._ready.at is None and self._ready.pending(now) is not None
        flag = False if asking else self._ready.value
        skips = self.setup.skips_warmup
        if skips is None and self._info.pending(now) is not None:
            skips = False  # the scheduler is too busy to say
        life.ready = self.follower or life.is_warm(groups, flag, skips, self.config.fresh)
        if life.ready and life.seen_starting:
            life.moved_at = -inf  # that was the warm-up
            self.startup_took = self.started and max(0.0, time.time() - self.started)
        life.seen_starting |= not (life.ready or asking)

    def _identity(self) -> Identity | None:
        model, role = self.model, self.role
        if role and self.target.role not in (None, role) and self.traffic.identity is None:
            log.warning(
                "%s is given as %s, but is %s", printable(self.name), self.target.role, role
            )
        return (model, role) if model and role else None

    @property
    def role(self) -> Role | None:
        survey = self.traffic.survey
        role = survey.role or self._loads_role or self.setup.role or self.target.role
        has_no_info = self._info.problem and self._info.problem.reason == Reason.NOT_FOUND
        earlier = self.traffic.identity[1] if self.traffic.identity else None
        return role or earlier or (Role.UNIFIED if has_no_info else None)

    @property
    def model(self) -> str | None:
        return self.traffic.survey.model or self.setup.model

    @property
    def version(self) -> str | None:
        return self.setup.version or (self.loads.value.version if self.loads.value else None)

    @property
    def follower(self) -> bool:
        server = self.footprint.last
        return bool(server and server.follower) or self.traffic.survey.layout.follower

    @property
    def started(self) -> float | None:
        if self.footprint.server:
            return self.footprint.server.started
        return self.loads.value.started if self.loads.value else None

    @property
    def restarts(self) -> int:
        # Both notice most restarts; only the processes show one that never opened its port.
        return max(self._page_restarts, self.footprint.restarts)

    def silence(self, now: float) -> float | None:
        lag = self.loads.value.lag if self.loads.value else None
        since = self.life.unanswered_since
        return self.life.silence(lag, now - since if since else self.loads.pending(now), now)

    def is_responsive(self, now: float) -> bool:
        """Whether the loop has lately been seen to work, or gives no way to see it."""
        life, recently = self.life, now - self.config.fresh
        if self.page.value is None or self.is_stale(now):
            return False
        if life.moved_at > recently or life.waiting_since is not None:
            return life.moved_at > recently
        if life.beat_at is not None and life.beat_at > recently:
            return True
        if self.fresh_loads(now):
            return True
        return life.beat_at is None and self.silence(now) is None

    def is_stale(self, now: float) -> bool:
        return (self.silence(now) or 0) >= min(self.config.fresh, self.config.limits.hung_after)

    def fresh_loads(self, now: float) -> Loads | None:
        loads = self.loads.value
        age = loads.lag + now - (self.loads.at or now) if loads else 0
        return loads if age < self.config.fresh else None

    def gauges(self, now: float) -> Points:
        if self.page.value is None or self.is_stale(now):
            return {}
        return self.traffic.gauges(self.fresh_loads(now))
