"""What is known of one worker, kept up to date with each answer and each look at its processes."""

import time
from collections import Counter
from dataclasses import replace
from math import inf

from exporter.analysis.copies import Peers
from exporter.analysis.footprint import Footprint
from exporter.analysis.life import Life
from exporter.analysis.startup import GpuUse
from exporter.analysis.state import CLOSED
from exporter.analysis.traffic import Identity, Traffic
from exporter.config.target import Config, Target
from exporter.model import Loads, Problem, Reason, Role, Server, Setup
from exporter.monitor.complaints import log
from exporter.monitor.endpoints import UNANSWERED, Endpoints
from exporter.monitor.slot import Calls
from exporter.signals import queues
from exporter.signals.declare import Era, Points
from exporter.words import printable, without_secrets


class WorkerWatch:
    def __init__(
        self, deployment: str, name: str, target: Target, config: Config, calls: Calls
    ) -> None:
        self.deployment, self.name, self.target = deployment, name, target
        self.host = target.address.machine
        self.config, self._clock = config, calls.clock
        self.blocked: Problem | None = None  # why it must not be polled
        self.traffic = Traffic(config.window, config.fresh)
        self.footprint = Footprint()
        self.life = Life()
        self._endpoints = ends = Endpoints(
            name,
            calls,
            config.timeout,
            self._took_page,
            self._took_loads,
            self._took_info,
            self._settle,
            config.fresh,
        )
        self.page, self.loads, self._info, self._ready = (
            ends.page,
            ends.loads,
            ends.info,
            ends.ready,
        )
        self.setup, self.peers = Setup(), Peers()
        self.polls = self.skipped = self._page_restarts = 0
        self.errors: Counter[str] = Counter()
        self.read_at: float | None = None
        self.startup_took: float | None = None
        self._loads_role: Role | None = None
        self._launched_at = 0.0  # on our own clock, which nobody can step

    def poll(self) -> None:
        if self.blocked:
            self.page.fail(self.blocked)
            self.life.seen_closed = True
        elif self._endpoints.ask_page(self.target, self._is_live_follower):
            self._ask_aside()
        else:
            self.skipped += 1

    def close(self) -> None:
        self._endpoints.close()

    def _ask_aside(self) -> None:
        if not self.follower:
            self._endpoints.ask_aside(self.target, not self.life.ready, self._needs_probe())

    @property
    def _is_live_follower(self) -> bool:
        server = self.footprint.server
        return bool(server and server.follower and server.tree and server.tree.schedulers)

    def _needs_probe(self) -> bool:
        """Whether nothing else has lately shown that the scheduler loop is alive."""
        life, now = self.life, self._clock()
        if life.beat_at is not None or self.loads.pending(now) is not None:
            return False
        quiet = now - max(life.moved_at, life.replied_at) >= self.config.fresh
        return quiet and not self._loads_show_life(now)

    @property
    def _loads_reach_the_loop(self) -> bool:
        """Up to 0.5.12, /v1/loads asks the scheduler. Later it reads what the scheduler left."""
        loads = self.loads.value
        if loads is None or loads.stamped:
            return False
        era = Era.stated(self.version)
        return era < Era.V0_5_13 if era else not (self.version and self._endpoints.can_probe)

    def _loads_show_life(self, now: float) -> bool:
        loads = self.fresh_loads(now)
        return loads is not None and (loads.stamped or self._loads_reach_the_loop)

    def _took_page(self) -> None:
        now = self._clock()
        self.polls += 1
        if problem := self.page.problem:
            self.errors[problem.reason] += 1
            if problem.reason not in UNANSWERED:
                self.life.answered(now)
            elif problem.reason in CLOSED:
                self.loads.reset()
                self._info.cut_off_since, self.life.seen_closed = None, True
            self.life.seen_starting |= not self.life.ready
            return
        assert self.page.value is not None
        if self.traffic.take_page(self.page.value):
            self._page_restarts += 1
            if self.read_at is not None and self.life.opened_at is not None:
                self._begin_life()
        self.read_at = now
        self._tell_traffic()
        pulse = self.traffic.count(self._identity(), self.fresh_loads(now), now)
        self.life.observe(pulse, now)
        self._weigh_work(now)
        if self.loads.at is None:
            self._ask_aside()
        self._settle()

    def _took_loads(self) -> None:
        if loads := self.loads.value:
            self._loads_role = loads.role
            self._tell_traffic()
            self.traffic.take_loads(loads)
            self._weigh_work(self._clock())

    def _tell_traffic(self) -> None:
        self.traffic.learn(replace(self.setup, version=self.version), self.peers)

    def _weigh_work(self, now: float) -> None:
        """After the page and after /v1/loads, as either may be the later of a poll."""
        if self.page.value is None:
            return
        gauges = self.gauges(now)
        work = [v for (m, _), v in gauges.items() if m in (queues.RUNNING, queues.QUEUED)]
        sending = bool(gauges.get((queues.QUEUED, ("inflight",))))
        self.life.note_work(any(work) if work else self.is_held_up(now) or None, sending, now)

    def _took_info(self) -> None:
        if self._info.value:
            self.setup, self.life.replied_at = self._info.value, self._clock()
            self._tell_traffic()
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
            self._launched_at = self._clock() - (time.time() - server.started)

    def _begin_life(self) -> None:
        self.life, self._loads_role = Life(), None
        self.setup = self.footprint.server.setup if self.footprint.server else Setup()
        self._endpoints.forget_aside()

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
            self.startup_took = self.age(now)
        life.seen_starting |= not (life.ready or asking)

    def _identity(self) -> Identity | None:
        model, role = self.model, self.role
        if self.follower and not self.traffic.survey.layout.follower:
            return None  # its page shows no ranks, so nothing on it can be counted
        if (
            model
            and role
            and self.target.role not in (None, role)
            and self.traffic.identity is None
        ):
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
        name = self.traffic.survey.model or self.setup.model
        return name and without_secrets(name)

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

    def age(self, now: float) -> float | None:
        if self.footprint.server:
            return max(0.0, now - self._launched_at)
        loads = self.loads.value
        return loads.age + now - (self.loads.at or now) if loads and loads.age else None

    def silence(self, now: float) -> float | None:
        life, loads, waited = self.life, self.loads.value, self.loads.unanswered(now)
        lag = loads.lag if loads and (loads.stamped or self._loads_reach_the_loop) else None
        probed = self._endpoints.can_probe and not (self.follower or self._loads_reach_the_loop)
        if life.beat_at is not None or not probed:
            return life.silence(lag, waited, now)
        lag = None if lag is None else lag + (waited or 0.0)
        waited = max(waited or 0.0, self._info.unanswered(now) or 0.0)
        return life.probed_silence(lag, waited, self.config.fresh, now)

    def is_held_up(self, now: float) -> bool:
        """From 0.5.16 to 0.5.18 the loop reports nothing while work waits and no batch runs."""
        loads, life, fresh = self.loads.value, self.life, self.config.fresh
        frozen = loads is not None and loads.lag >= fresh and now - life.moved_at >= fresh
        return frozen and life.beat_at is None and not self.is_stale(now)

    def is_responsive(self, now: float) -> bool:
        """Whether the loop has lately been seen to work, or gives no way to see it."""
        if self.page.value is None or self.is_stale(now):
            return False
        blind = self.silence(now) is None
        answers = self._loads_show_life(now) or now - self.life.replied_at < 2 * self.config.fresh
        return self.life.has_worked_since(now - self.config.fresh, answers, blind)

    def is_stale(self, now: float) -> bool:
        return (self.silence(now) or 0) >= min(self.config.fresh, self.config.limits.hung_after)

    def fresh_loads(self, now: float) -> Loads | None:
        loads = self.loads.value
        age = loads.lag + now - (self.loads.at or now) if loads else 0
        return loads if age < self.config.fresh else None

    def gauges(self, now: float) -> Points:
        if self.page.value is None or self.is_stale(now) or self.is_held_up(now):
            return {}
        return self.traffic.gauges(self.fresh_loads(now))
