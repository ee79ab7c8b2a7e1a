"""Polls one router: its list of workers, and its metrics."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from exporter.config.address import Address
from exporter.config.target import Config, Router
from exporter.counting.router import RouterTraffic
from exporter.health.routing import ROUTER_STATES, Member, RouterView, router_state
from exporter.health.state import CLOSED, UNANSWERED
from exporter.model import Page, Reason
from exporter.monitor.local import LINGER
from exporter.monitor.log import NO_WORKERS, FailureLog
from exporter.monitor.source import Calls, PolledSource
from exporter.signals import router as signals
from exporter.signals.declare import Group, Points, number
from exporter.signals.states import State
from exporter.snapshot import RouterStatus
from exporter.sources import router as source
from exporter.sources.router import Listed, Listing
from exporter.tracking.memory import RouterMemory
from exporter.words import plural

# A router that restarts, or whose service discovery stumbles, lists nobody for a moment.
LISTINGS_TO_FORGET = 3


class RouterWatch:
    def __init__(
        self,
        deployment: str,
        router: Router,
        config: Config,
        calls: Calls,
        then: Callable[[], None],
    ) -> None:
        """`then` runs after each new list."""
        self.deployment, self.router, self._config, self._then = deployment, router, config, then
        self._session, self._clock, self._machine = calls.session, calls.clock, calls.machine
        self.listed: dict[str, Listed] = {}
        self.delisted: dict[str, float] = {}  # when each left a list that still had others
        name = f"router {router.api.address.name}"
        self._listing = PolledSource[Listing](name, calls, self._took_listing)
        self._readiness = PolledSource[bool](name, calls, None, set(Reason))
        self._page = PolledSource[Page](
            f"{name}, metrics at {router.metrics.address.name}", calls, self._took_page
        )
        self._absences: Counter[str] = Counter()
        self._complaints = FailureLog(name)
        self._errors: Counter[tuple[str, str]] = Counter()
        self._traffic = RouterTraffic()
        self._has_listed = False
        self._mute_since: float | None = None

    def poll(self) -> None:
        session, timeout = self._session, self._config.timeout
        self._listing.start(partial(source.read_listing, session, self.router.api, timeout))
        self._page.start(partial(source.read_metrics, session, self.router.metrics, timeout))

    def close(self) -> None:
        self._listing.reset()
        self._page.reset()
        self._readiness.reset()

    @property
    def is_known(self) -> bool:
        """Nothing is known of a router before its first poll ends."""
        return self._listing.at is not None

    @property
    def answers(self) -> bool:
        return self._mute_since is None

    def remember(self, key: str, seen_at: float | None) -> RouterMemory:
        counts = self._traffic.remember()
        listed = [(each.address.place, each.role, each.grpc) for each in self.listed.values()]
        api, metrics = self.router.api.address.place, self.router.metrics.address.place
        found = None if seen_at is None else metrics
        return RouterMemory(
            self.deployment, key, counts, listed, api, found, seen_at, self._mute_since
        )

    def recall(self, memory: RouterMemory) -> None:
        self._mute_since = memory.mute_since
        self._traffic.recall(memory.counts)
        listed = (Listed(Address(*place), role, None, grpc) for place, role, grpc in memory.listed)
        self.listed = {each.address.key: each for each in listed}

    def _took_listing(self) -> None:
        answer = self._listing.answer
        if answer.problem:
            self._errors["workers", answer.problem.reason] += 1
        began = self._mute_since or self._clock() - answer.took
        self._mute_since = began if answer.failed(*UNANSWERED) else None
        workers = answer.value.workers if answer.value else ()
        self._has_listed = bool(workers) or (self._has_listed and not answer.failed(*CLOSED))
        # Routers count each 503, so we do not ask when the list already gives the answer.
        unready = answer.value and (not workers or any(w.healthy is False for w in workers))
        if self.answers and not unready:
            api, timeout = self.router.api, self._config.timeout
            self._readiness.start(partial(source.read_readiness, self._session, api, timeout))
        else:
            self._readiness.reset()
        if listing := self._listing.value:
            now = {worker.address.key: worker for worker in listing.workers}
            self._absences = Counter(
                {k: self._absences[k] + 1 for k in self.listed if k not in now}
            )
            kept = {k: self.listed[k] for k, n in self._absences.items() if n < LISTINGS_TO_FORGET}
            gone = dict.fromkeys(self.listed if now else (), self._clock()) | self.delisted
            self.delisted = {
                k: at for k, at in gone.items() if k not in now and self._clock() - at < LINGER
            }
            self.listed = now | kept
            if now:
                self._complaints.good()
            else:
                self._complaints.bad(NO_WORKERS, "it lists no worker")
            self._then()

    def _took_page(self) -> None:
        if self._page.problem:
            self._errors["metrics", self._page.problem.reason] += 1
        if self._page.value is not None:
            self._traffic.take_page(self._page.value, self._clock())

    def view(self, names: dict[str, str], now: float) -> RouterView:
        """Ends its poll. `names` gives the `worker` label of each watched address."""
        traffic, fresh = self._traffic, self._config.fresh
        problem, busy = self._listing.problem, now - traffic.asked_at < fresh
        mute_for = now - (self._mute_since or now)
        state = router_state(problem, mute_for, self._has_listed, busy, self._config.limits)
        address, listing = self.router.api.address, self._listing.value
        on_page = self._opinions(names)
        points = traffic.totals | self._with_list(on_page, names)
        points |= {(signals.ERRORS, labels): float(n) for labels, n in self._errors.items()}
        points |= {(signals.STATE, (each,)): float(each is state) for each in ROUTER_STATES}
        facts = []
        for endpoint, slot in (("workers", self._listing), ("metrics", self._page)):
            if slot.at is not None:
                points[signals.UP, (endpoint,)] = float(slot.problem is None)
        if listing:
            points[signals.LISTED, ()] = float(len(listing.workers))
            facts.append(f"lists {plural(len(listing.workers), 'worker')}")
            if listing.unusable:
                facts.append(f"{plural(listing.unusable, 'URL')} in its list cannot be used")
        if self._listing.problem:
            facts.append(self._listing.problem.detail)
        if state is State.DOWN and not self.listed:
            facts.append("check the address, and that the router is running")
        if self._page.problem and self.answers:
            where = self.router.metrics.address.name
            facts.append(f"metrics at {where}: {self._page.problem.detail} (see --router-metrics)")
        labels = (
            ("deployment", self.deployment),
            ("host", self._machine(address)),
            ("router", address.name),
        )
        status = RouterStatus(
            self.deployment,
            self._machine(address),
            address.name,
            listing is not None,
            "; ".join(facts),
            problem.reason if problem else None,
            state,
        )
        # A breaker opens at once but closes only on a request, so it counts only with refusals.
        refusing = now - traffic.refused_at < fresh and traffic.refused_at >= traffic.asked_at
        # While its list cannot be read, the last one stands.
        last = (replace(each, healthy=None) for each in self.listed.values())
        workers = listing.workers if listing else tuple(last) or None
        members = (
            None
            if workers is None
            else tuple(_member(w, names, on_page, refusing) for w in workers)
        )
        mute = problem.detail if problem and not self.answers else ""
        ready, calls = self._readiness.value, traffic.hand_over(self.answers, now)
        return RouterView(status, Group(labels, points), members, ready, mute, calls)

    def _opinions(self, names: dict[str, str]) -> Points:
        """Per server, where the router has one for each DP rank: the worst counts."""
        points: Points = {}
        worst = {signals.HEALTHY: (0.0, 1.0), signals.BREAKER: (1.0, 2.0, 0.0)}
        for (metric, (url,)), value in self._traffic.gauges(self._page.value or {}).items():
            address = source.listed_address(url, self.router.api.address)
            if address and value in worst[metric]:
                key = (metric, (names.get(address.key, address.name),))
                points[key] = min(value, points.get(key, value), key=worst[metric].index)
        return points

    def _with_list(self, points: Points, names: dict[str, str]) -> Points:
        if listing := self._listing.value:
            current = {names.get(w.address.key, w.address.name): w.healthy for w in listing.workers}
            points = {key: value for key, value in points.items() if key[1][0] in current}
            points |= {
                (signals.HEALTHY, (name,)): float(healthy)
                for name, healthy in current.items()
                if healthy is not None
            }
        return points


def _member(worker: Listed, names: dict[str, str], opinions: Points, refusing: bool) -> Member:
    name = names.get(worker.address.key, worker.address.name)
    broken = refusing and number(opinions, signals.BREAKER, name) == 1
    refused = "has cut off" if broken else ""
    if worker.healthy is False or number(opinions, signals.HEALTHY, name) == 0:
        refused = "does not trust"
    return Member(worker.address.key, name, worker.role, refused, worker.model)
