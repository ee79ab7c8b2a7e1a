"""Takes one `WorkerPoll` a poll, and gives one `Observation` for it."""

from collections import Counter
from dataclasses import replace
from math import inf
from typing import NamedTuple, TypeVar

from exporter.counting.copies import Peers
from exporter.counting.flight import Held
from exporter.counting.traffic import Identity
from exporter.health.clocks import RunClocks
from exporter.health.starts import FinishedStart, StartPhases, Starts, kinds_of
from exporter.health.startup import Activity
from exporter.health.state import CLOSED, UNANSWERED
from exporter.model import Answer, Answers, Reason, Setup, Timing
from exporter.signals import queues
from exporter.tracking.knowledge import Knowledge
from exporter.tracking.memory import WorkerMemory
from exporter.tracking.observation import Observation, observe, scheduler_view
from exporter.tracking.poll import ProcessLook, WorkerPoll
from exporter.tracking.recall import recall, remember

# A pause that leaves no other sign is looked for this often, in seconds.
ASK_READY_EVERY = 60.0
T = TypeVar("T")


class Questions(NamedTuple):
    """What is worth asking a worker, besides its page and /v1/loads."""

    ready: bool  # /ready, which tells of the end of a start, and of a pause
    probe: bool  # /server_info again, to see whether the scheduler loop answers


class Tracker:
    def __init__(self, timing: Timing, starts: Starts) -> None:
        self._known = Knowledge(timing, starts)
        self._look: ProcessLook | None = None
        self._taken = Answers()
        self._run_began = -inf  # what was asked before this was asked of an earlier process
        self._finished: FinishedStart | None = None
        self._ended: Counter[str] | None = None  # on pages that the learner has yet to see

    def take(self, poll: WorkerPoll) -> Observation:
        known, asked_at = self._known, poll.answers.page.asked_at
        known.given_role = poll.given_role
        look, self._look = poll.look if poll.look is not self._look else None, poll.look
        # A slow page from the poll before may be that of a process which has since been replaced.
        look_first = look and (asked_at is None or look.asked_at <= asked_at)
        if look and look_first:
            self._take_look(look)
        self._take_answers(poll)
        if look and not look_first:
            self._take_look(look)
        if poll.blocked:
            known.clocks.seen_closed = True
        return observe(known, poll, known.calls.hand_over(), self._run_began)

    def questions(self, now: float) -> Questions | None:
        """None for a follower node, which has only a page."""
        known, clocks, loop = self._known, self._known.clocks, self._known.loop(now)
        if known.follower:
            return None
        waits = clocks.waiting_since is not None or loop.loads is None
        due = waits or now - (known.answers.ready.at or -inf) >= ASK_READY_EVERY
        still = clocks.moved_at < clocks.read_at
        return Questions(not clocks.ready or clocks.paused or (due and still), loop.needs_probe)

    def remember(self, deployment: str, key: str) -> WorkerMemory:
        return remember(deployment, key, self._known)

    def recall(self, memory: WorkerMemory) -> None:
        recall(self._known, memory)

    def _take_look(self, look: ProcessLook) -> None:
        known, server, now = self._known, look.server, look.at
        usage, page, read_at = known.usage, known.answers.page, known.clocks.read_at
        had_process = usage.last is not None
        is_new = usage.observe(server, look.gpus, known.clocks.opened_at is not None, now)
        if is_new and (had_process or (page.value is None and read_at == -inf)):
            self._begin_run(look.asked_at)
            known.clocks.seen_closed = page.failed(*CLOSED)
        finished, self._finished = self._finished, None
        if server is None:
            return
        known.clocks.has_process = True
        if is_new or not known.launched_at:
            known.launched_at = now - (look.time - server.started)
        if is_new:
            known.setup = known.answers.info.value or server.setup
            if had_process and -inf < read_at < known.launched_at:
                known.traffic.expect_restart()
        elif finished:  # only if its process is still there: another may have answered for it
            for kind in kinds_of(server):
                known.starts.add(kind, [finished])
        if server.tree and not known.clocks.ready:
            start, opened = usage.startup, known.clocks.opened_at is not None
            activity = start.activity if start.progress_at == now else Activity.NONE
            known.phases.observe(server.tree, look.gpus, activity, opened, now - known.launched_at)

    def _take_answers(self, poll: WorkerPoll) -> None:
        """Each new answer is taken at the time at which it came."""
        known, before, self._taken = self._known, self._taken, poll.answers
        known.answers = _since(poll.answers, self._run_began)
        if (page_at := _came(before.page, poll.answers.page)) is not None:
            self._take_page(page_at)
        page, loads, info, ready = known.answers
        if (info_at := _came(before.info, info)) is not None and (setup := info.value):
            known.setup, known.clocks.replied_at = setup, info_at
            known.learner.relaunched(str((setup.role, setup.model, setup.version, setup.settings)))
        if loads.value:
            known.loads_role = loads.value.role
        if page.value is not None:
            self._tell_traffic(poll.peers)
            if page_at is not None:
                self._count_page(page_at)
            self._end_start(poll.now)
        if (loads_at := _came(before.loads, loads)) is not None and loads.value:
            known.traffic.take_loads(loads.value)
            if known.clocks.ready:  # the warm-up's steps are slow
                release, totals = known.traffic.survey.release, known.traffic.totals
                known.learner.take_loads(loads.value, release, known.setup, totals, loads_at)
        # The page's own queues may be frozen, so /v1/loads is heard first.
        just_asked = (
            waited := loads.waited(poll.now)
        ) is not None and waited < known.timing.interval
        heard = known.follower or not (just_asked or loads.at is None)
        if page.value is not None and (loads_at is not None or (page_at is not None and heard)):
            self._weigh(max(at for at in (page_at, loads_at) if at is not None))
        if (ready_at := _came(before.ready, ready)) is not None:
            self._take_ready(ready_at)

    def _take_page(self, now: float) -> None:
        known, page, clocks = self._known, self._known.answers.page, self._known.clocks
        if page.value is not None:
            restarted = known.traffic.take_page(page.value)
            known.page_restarts += restarted
            known.read_at = now
            if restarted:
                known.calls.died()
            if restarted and clocks.read_at > -inf:
                self._begin_run(now - page.took)
            return
        if page.failed(Reason.REFUSED):
            known.calls.died()
        if page.failed(*CLOSED):
            clocks.seen_closed, clocks.has_process = True, known.usage.server is not None
        elif not page.failed(*UNANSWERED):
            clocks.answered(now)
        clocks.seen_starting |= not clocks.ready

    def _count_page(self, now: float) -> None:
        known = self._known
        clocks, since = known.clocks, now - known.clocks.read_at
        clocks.observe(known.traffic.count(self._identity(), known.loop(now).loads, now), now)
        if counts := known.traffic.calls:
            is_first = counts("ok") == known.traffic.level("ok")
            warm_up = is_first and not (clocks.ready or known.setup.skips_warmup)
            seconds = since if since <= known.timing.fresh else 0.0
            failed = known.calls.take(counts, scheduler_view(known, counts), seconds, warm_up)
            if clocks.ready:  # the warm-up's request is not typical
                self._ended = self._ended or Counter()
                self._ended.update({**counts.grown, "failed": failed})

    def _take_ready(self, now: float) -> None:
        known = self._known
        clocks, loop, flag = known.clocks, known.loop(now), known.answers.ready.value
        if flag:
            clocks.pause(False, True, now)
            clocks.told_to_pause, clocks.draining = False, False
        # A frozen loop fails its health probes, and that also makes /ready answer 503.
        alive = (loop.silence or 0.0) < known.timing.interval or clocks.beat_at == -inf
        stuck = clocks.stuck_for(-inf, 0.0) >= known.timing.fresh
        if flag is False and clocks.ready and clocks.was_ready and alive and not stuck:
            clocks.draining = not (clocks.told_to_pause or clocks.updating)
        clocks.was_ready = flag is True or (clocks.was_ready and flag is None)
        if flag is False and clocks.ready and alive and clocks.moved_at < clocks.read_at:
            frozen = known.answers.loads.value is not None and loop.loads is None
            has_work = clocks.waiting_since is not None
            if (frozen and clocks.replied_at > -inf) or has_work or not clocks.pulse.never_paused:
                clocks.pause(True, frozen or not has_work, now)

    def _begin_run(self, asked_at: float) -> None:
        known = self._known
        self._run_began, self._ended = asked_at, None
        known.phases, known.clocks, known.loads_role = StartPhases(), RunClocks(), None
        known.learner.restarted()
        known.answers = _since(known.answers, asked_at)
        known.setup = known.usage.server.setup if known.usage.server else Setup()

    def _tell_traffic(self, peers: Peers) -> None:
        setup, version = self._known.setup, self._known.version
        told = setup if setup.version == version else replace(setup, version=version)
        self._known.traffic.learn(told, peers)

    def _weigh(self, now: float) -> None:
        """Takes the worker's queues."""
        known = self._known
        loop, totals, read_at = known.loop(now), known.traffic.totals, known.clocks.read_at
        gauges = known.gauges(loop)
        learner, backlog, share = (
            known.learner,
            known.backlog,
            known.traffic.highest("reserved_share"),
        )
        reserved = learner.reserved(gauges, known.role, known.setup)
        backlog.add(gauges, totals, read_at, reserved, loop.loads)
        if self._ended is not None and (identity := known.traffic.identity):
            role, charge = identity[1], backlog.charge(identity[1])
            learner.take_page(self._ended, totals, gauges, role, share, charge, read_at)
            self._ended = None
        requests = Held.of(gauges).requests
        work = (loop.held_up or None) if requests is None else requests > 0
        known.clocks.note_work(work, bool(gauges.get((queues.QUEUED, ("inflight",)))), now)

    def _end_start(self, now: float) -> None:
        known = self._known
        clocks, (_, _, info, ready) = known.clocks, known.answers
        if clocks.ready or clocks.opened_at is None:
            return
        groups = max(len(known.traffic.survey.layout.leaders), 1)
        asking = ready.at is None and ready.unanswered_since is not None
        flag = False if asking else ready.value
        skips = known.setup.skips_warmup
        if skips is None and info.unanswered_since is not None:
            skips = False  # the scheduler is too busy to say
        clocks.ready = known.follower or clocks.is_warm(groups, flag, skips, known.timing.fresh)
        if clocks.ready and clocks.seen_starting:
            clocks.moved_at = -inf  # that was the warm-up
            took = known.startup_took = known.age(now)
            server, phases = known.usage.server, known.phases
            if server and server.recipe and took and clocks.seen_closed:
                self._finished = FinishedStart(
                    server.started, took - phases.downloaded, phases.marks
                )
        clocks.seen_starting |= not (clocks.ready or asking)

    def _identity(self) -> Identity | None:
        known, survey = self._known, self._known.traffic.survey
        if survey.repeated or (known.follower and not survey.layout.ranks):
            return None  # nothing on its page is its own to count
        return (known.model, known.role) if known.model and known.role else None


def _came(before: Answer[T], answer: Answer[T]) -> float | None:
    """When an answer came, if it is a new one."""
    return answer.at if answer.number != before.number else None


def _since(answers: Answers, moment: float) -> Answers:
    def own(answer: Answer[T]) -> Answer[T]:
        return Answer() if answer.predates(moment) else answer

    return Answers(answers.page, own(answers.loads), own(answers.info), own(answers.ready))
