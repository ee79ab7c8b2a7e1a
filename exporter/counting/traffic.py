"""One worker's pages, turned into our series."""

from functools import partial

from exporter.counting.audit import Audit
from exporter.counting.balance import CallCounts
from exporter.counting.copies import Peers, Share, share_sent
from exporter.counting.flight import Flight, Held
from exporter.counting.growth import CounterGrowth
from exporter.counting.saved import PagePacker, SavedCounts, pack_points, unpack_page, unpack_points
from exporter.counting.settlement import FIGURES, Settlement, TokenGrowth
from exporter.counting.totals import RunningTotals, growth
from exporter.counting.window import Window
from exporter.model import Distribution, Loads, Page, Reason, Role, Setup, Value
from exporter.signals import kv, pulse, queues, traffic
from exporter.signals.catalog import WORKER_COUNTS, WORKER_SIGNALS
from exporter.signals.declare import Kind, Metric, Points, Release, Signal, number
from exporter.signals.plan import Plan, make_plan
from exporter.signals.pulse import Pulse, PulseReader
from exporter.signals.survey import survey

Identity = tuple[str, Role]
MOST_IDENTITIES = 8
_LOADS_COUNTERS = {"loads.total_prefill_busy_us"}
_NOBODY = ("", Role.UNIFIED)
_RUNNING, _BYTES = (queues.RUNNING, ()), (kv.TRANSFER_BYTES, ())


class Traffic:
    def __init__(self, window: float, fresh: float, refine: bool) -> None:
        self._refine = refine
        self.survey = survey((), Setup())
        self.identity: Identity | None = None
        self.window = Window(window, fresh)
        self._new_window = partial(Window, window, fresh)
        self._pages = CounterGrowth(pulse.STEADY, pulse.OWN_POLLS, pulse.WITH_PID)
        self._loads = CounterGrowth(_LOADS_COUNTERS)
        self._page: Page = {}
        self._before: Page = {}
        self._grown: Page = {}
        self._probes = 0.0
        self._whole_pages = True  # so far, the live count of computed tokens has grown by those
        self.calls: CallCounts | None = None  # of the last page, if its traffic is counted
        self._setup, self._peers, self._share = Setup(), Peers(), Share()
        # A worker that goes back to an earlier model or role takes up its old totals.
        self._books: dict[Identity, tuple[RunningTotals, Settlement]] = {}
        self._flight, self._packers = Flight(), (PagePacker(), PagePacker())
        self._plan = Plan({}, (), {})
        self._reader = PulseReader(())
        self._surveyed_for: object = None
        self._wired_for: object = None

    def learn(self, setup: Setup, peers: Peers) -> None:
        """Takes what the page does not say."""
        self._setup, self._peers = setup, peers
        self._look()

    def remember(self) -> SavedCounts:
        totals, settlement = self._books.get(
            self.identity or _NOBODY, (RunningTotals(self._refine), Settlement())
        )
        levels = self._packers[0].pack(self._pages.known), self._packers[1].pack(self._loads.known)
        return SavedCounts(
            *levels, pack_points(totals.points), dict(settlement.totals), self.identity
        )

    def recall(self, counts: SavedCounts) -> None:
        self._pages.resume(unpack_page(counts.page))
        self._loads.resume(unpack_page(counts.loads))
        self._look()
        if counts.identity:
            self.identity = counts.identity
            totals, settlement = self._books[counts.identity] = (
                RunningTotals(self._refine),
                Settlement(),
            )
            totals.points = unpack_points(counts.totals)
            settlement.totals |= counts.settled

    def expect_restart(self) -> None:
        """Another process has the port, even if its counts should be above the old ones."""
        self._pages.replaced = True

    def take_page(self, page: Page) -> bool:
        """Returns whether the worker has restarted. `count` must follow."""
        self._page = page
        self._grown, restarted = self._pages.advance(page)
        if restarted:
            self._flight, self._setup, self._whole_pages = Flight(), Setup(), True
            for _, settlement in self._books.values():
                settlement.restarted()
        self._look()
        return restarted

    def count(self, identity: Identity | None, loads: Loads | None, now: float) -> Pulse:
        page = self._page | loads.page if loads else self._page
        self._book(identity, page, now)
        # A probe can arrive before one poll and be computed after it.
        earlier, self._probes = self._probes, self._reader.probes(self._grown)
        role = identity[1] if identity else None
        before, self._before = self._before, page
        return self._reader.read(page, before, self._grown, role, earlier + self._probes)

    def take_loads(self, loads: Loads) -> None:
        grown = self._loads.advance(loads.page).grown
        self._look()
        self._add({s: value for s, value in grown.items() if s.name in _LOADS_COUNTERS})

    def _look(self) -> None:
        wanted = (self._pages.edition, self._loads.edition, self._setup, self._peers)
        if wanted != self._surveyed_for:
            self._surveyed_for = wanted
            self.survey = survey([*self._pages.known, *self._loads.known], self._setup)
            prefill_tp = self._setup.attention_tp or self.survey.layout.width
            self._share = share_sent(prefill_tp, self.survey.release, self._peers)

    def _book(self, identity: Identity | None, page: Page, now: float) -> None:
        if identity != self.identity:
            self.identity, self.window = identity, self._new_window()
            if identity:  # the newest is last
                self._books[identity] = self._books.pop(
                    identity, (RunningTotals(self._refine), Settlement())
                )
                if len(self._books) > MOST_IDENTITIES:
                    del self._books[next(iter(self._books))]
        self._add(self._grown)
        self.calls = None
        if identity and not self.survey.layout.follower:
            self._settle(identity, page, now)
        self.window.add(now, self.totals)

    def _add(self, grown: Page) -> None:
        wanted = (self._surveyed_for, self.identity)
        if rewired := wanted != self._wired_for:
            self._wired_for = wanted
            known = [*self._pages.known, *self._loads.known]
            self._reader = PulseReader(known)
            self._plan = Plan({}, (), {})
            if self.identity:
                plan = make_plan(
                    WORKER_SIGNALS, WORKER_COUNTS, known, self.identity[1], self.survey
                )
                self._plan = plan.scaled(_BYTES, self._share.factor)
        if self.identity and (grown or rewired):
            self._books[self.identity][0].add(self._plan.counted, grown)

    def _settle(self, identity: Identity, page: Page, now: float) -> None:
        plan, layout, role = self._plan, self.survey.layout, identity[1]
        grown = {name: growth(wires, self._grown) for name, wires in plan.counts.items()}
        gauges = plan.read_gauges(page)
        held = Held.of(gauges)
        begun, ended = (
            plan.total(name, page) or 0.0 for name in ("streams_begun", "streams_ended")
        )
        waiting, limit = number(gauges, queues.QUEUED, "waiting") or 0.0, self._setup.queue_limit
        calls = self._open_calls(page)
        received = plan.total("received", page) or None
        self.calls = CallCounts(now, grown, calls, begun - ended, held, waiting, limit, received)
        still = not any(grown.get(name) for name in ("finished", "started", "decoded"))
        at_rest = still and held.requests == 0 and not held.tokens and not grown.get("later_tokens")
        self._flight.add(grown, held, at_rest, now)
        page_size = plan.level("page_size", page) or self._setup.page_size or 1
        # Under DP attention a group's decode step can run inside another group's prefill step.
        apart = role is Role.DECODE or (self._setup.mixed_chunk is False and not layout.grouped)
        # Old releases round each prompt up to whole pages, and so do some builds that look newer.
        live = grown.get("effective_computed", grown.get("batch_computed", 0.0))
        self._whole_pages &= live % page_size == 0
        rounds = self._whole_pages or self.survey.release < Release.V0_5_20
        poll = TokenGrowth(
            now=now,
            role=role,
            grown=grown,
            at_rest=at_rest,
            held_tokens=held.tokens,
            held_requests=max(held.requests or 0.0, self._flight.running),
            whole=layout.whole,
            decodes_all=layout.whole and apart,
            rounding=page_size - 1 if rounds else 0,
            step_tokens=plan.level("step_tokens", page),
        )
        self._books[identity][1].add(poll)

    def _open_calls(self, page: Page) -> float | None:
        is_open, arrived, answered = (
            self._plan.total(name, page) for name in ("open", "arrived", "answered")
        )
        if is_open is not None:
            return is_open
        if answered is None:  # unless it has finished requests, none may have come yet
            return 0.0 if self.counts_calls and "finished" not in self._plan.counts else None
        return max((arrived or 0.0) - answered, 0.0)

    @property
    def counts_calls(self) -> bool:
        return pulse.OWN_POLLS.family in self.survey.families

    @property
    def counts_batches(self) -> bool:
        return not self._plan.counts.keys().isdisjoint(("effective_computed", "batch_computed"))

    def level(self, name: str) -> float:
        """Of one of the counts, on the last page."""
        return self._plan.total(name, self._page) or 0.0

    @property
    def totals(self) -> Points:
        if not self.identity:
            return {}
        totals, settlement = self._books[self.identity]
        points = totals.points | {
            key: settlement.total(figure) for key, figure in FIGURES.items() if key in totals.points
        }
        if not self._flight.uncounted:
            return points
        # Counters start at 0 on trust that SGLang's will appear. Here they have not.
        wired = self._plan.counted
        return {key: value for key, value in points.items() if wired.get(key) or _size(value)}

    @property
    def audits(self) -> dict[str, Audit]:
        return self._books[self.identity][1].audits if self.identity else {}

    def highest(self, name: str) -> float:
        return self._plan.level(name, self._page)

    def gauges(self, loads: Loads | None) -> Points:
        points = self._plan.read_gauges(self._page | loads.page if loads else self._page)
        # /v1/loads leaves a hybrid model's other pools out. The page lags once requests are gone.
        if usage := number(points, kv.USAGE):
            others = (number(points, kv.POOL_USAGE, pool) or 0.0 for pool in kv.POOLS)
            points[kv.USAGE, ()] = max(usage, *others)
        if self.is_staged and isinstance(running := points.get(_RUNNING), float):
            points[_RUNNING] = max(running, self._flight.running)
        return points

    @property
    def is_staged(self) -> bool:
        staged = self.survey.layout.staged or dict(self._setup.sizes).get("pp", "1") != "1"
        return staged and self.identity is not None and self.identity[1] is not Role.PREFILL

    def inexact(self, given: Points) -> dict[Metric, tuple[str, str]]:
        """The metrics among `given` that are only a bound: which bound, and why."""
        release, lower = self.survey.release, "lower"
        doubts = {
            queues.RUNNING: (lower, "pipeline") if self.is_staged else None,
            kv.TRANSFER_BYTES: self._share.doubt,
            traffic.GENERATED_TOKENS: (lower, "not_counted")
            if self._flight.uncounted and "generated" not in self._plan.counts
            else None,
            traffic.PREFILL_BUSY: ("upper" if release is Release.V0_5_17 else lower, "version")
            if release < Release.V0_5_23
            else None,
        }
        return {metric: why for metric, why in doubts.items() if why and (metric, ()) in given}

    def missing(self, given: Points, stale: bool, loads_problem: str | None) -> dict[Metric, str]:
        """The metrics that this worker's role owns and that are not among `given`, and why."""
        present = {metric for metric, _ in given}
        role = self.identity[1] if self.identity else None
        return {
            signal.metric: self._why(signal, stale, loads_problem)
            for signal in reversed(WORKER_SIGNALS)
            if role in signal.owners and signal.metric not in present
        }

    def _why(self, signal: Signal, stale: bool, loads_problem: str | None) -> str:
        assert self.identity
        dead = self.survey.dead(self.identity[1])
        reads = [r for r in signal.reads if r.since <= self.survey.release and r.family not in dead]
        if not reads:
            return "version"
        if all(read.family.startswith("loads.") for read in reads) and loads_problem:
            return "version" if loads_problem == Reason.NOT_FOUND else loads_problem
        if all(read.optional for read in reads):
            return "not_in_use"
        if self._flight.uncounted and signal.metric.kind is not Kind.GAUGE:
            return "not_counted"
        return "stale" if stale else "not_reported"


def _size(value: Value) -> float:
    return value.cumulative[-1] if isinstance(value, Distribution) else value
