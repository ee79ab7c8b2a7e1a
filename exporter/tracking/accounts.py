"""Keeps each deployment's totals of requests, and says where too many of them are being lost."""

from collections import Counter, defaultdict, deque
from collections.abc import Collection, Container, Iterator, Mapping, Sequence
from dataclasses import replace
from math import inf

from exporter.counting.routed import merged
from exporter.health.availability import (
    Entrypoint,
    roles_entrypoint,
    router_entrypoint,
    with_losses,
    worker_entrypoint,
)
from exporter.health.losses import Losing, LossCause, Losses
from exporter.health.peers import Judged
from exporter.health.routing import RouterView
from exporter.model import Role, Timing
from exporter.signals import outcomes
from exporter.signals.availability import PLANNED_TIME, Level
from exporter.signals.declare import Group, Points
from exporter.signals.limit import Bottleneck
from exporter.signals.outcomes import LossPlace, Outcome
from exporter.signals.states import State
from exporter.snapshot import RecentRequests
from exporter.speed.limit import Charge
from exporter.tracking.books import Books, ModelTotals
from exporter.tracking.ledger import ROUTERS, Caller, Entry, Gateway, Ledger
from exporter.tracking.observation import Observation

FORGOTTEN_AFTER = 1200.0  # seconds for which the totals of a model outlast its workers
# A loss can be settled this long after the planned restart that caused it is over.
LATE = 60.0


class DeploymentAccount:
    def __init__(self, name: str, books: Books, timing: Timing) -> None:
        self.books, self._name, self._window = books, name, timing.window
        self._ledger = Ledger(books.suspense, 2 * timing.limits.hung_after)
        self._losses: dict[str, Losses] = {}
        self._recent: deque[tuple[float, Sequence[Entry]]] = deque()
        self._open: Mapping[str, float] = {}
        self._seen_at: dict[str, float] = {}
        self._closed_at = self._planned_at = -inf

    def take(
        self,
        workers: Mapping[str, Caller],
        routers: Sequence[tuple[RouterView, Entrypoint]],
        now: float,
    ) -> dict[str, Losing]:
        """By entrance: a worker's key, or ROUTERS."""
        gateway = _gateway([each for each in routers if each[0].calls is not None], workers)
        entries, self._open = self._ledger.take(list(workers.values()), gateway, now)
        self._recent.append((now, entries))
        recent = self._recent  # it begins at the poll that is nearest to the window's start
        while len(recent) > 2 and (recent[0][0] + recent[1][0]) / 2 <= now - self._window:
            recent.popleft()
        ends = {k: w for k, w in workers.items() if w.model and w.answers_clients}
        self._book(entries, {w.model or "" for w in ends.values()} or set(self._open), now)
        routed = {member.key for view, _ in routers for member in view.members or ()}
        entrances = {key: [each] for key, each in ends.items() if key not in routed}
        if routers:
            entrances[ROUTERS] = [each for key, each in ends.items() if key in routed]
        own: dict[str, list[Entry]] = defaultdict(list)
        for entry in entries:
            own[entry.entrance if entry.entrance in entrances else ROUTERS].append(entry)
        self._losses = {key: self._losses.get(key) or Losses() for key in entrances}
        verdicts = {
            key: _judged(self._losses[key], own[key], some, None if key else gateway, now)
            for key, some in entrances.items()
        }
        return {key: verdict for key, verdict in verdicts.items() if verdict}

    def _book(self, entries: Sequence[Entry], present: set[str], now: float) -> None:
        models = self.books.models
        for model in present | {entry.model for entry in entries}:
            models.setdefault(model, ModelTotals())
            self._seen_at[model] = now
        for model, (outcome, place, _), count, *_ in entries:
            totals = models[model]
            totals.outcomes[outcome] = totals.outcomes.get(outcome, 0.0) + count
            if place:
                totals.places[place] = totals.places.get(place, 0.0) + count
        for model in list(models):
            if now - self._seen_at.setdefault(model, now) > FORGOTTEN_AFTER:
                del models[model], self._seen_at[model]

    def excuse(self, closed: bool, planned: bool, now: float) -> None:
        """Call it after `take`. Beside other workers that serve, a plan excuses nothing."""
        self._closed_at = now if closed else self._closed_at
        self._planned_at = now if planned else -inf if closed else self._planned_at
        books, (*_, (before, _), (_, entries)) = self.books, (self._recent[0], *self._recent)
        books.closed_seconds += now - before if closed else 0.0
        for entry in entries:
            if entry.fate.place and not entry.cause:
                books.models[entry.model].unexcused += entry.requests
        is_over, is_planned = now - self._closed_at > LATE, now - self._planned_at <= LATE
        if is_over or is_planned:
            books.planned_seconds += 0.0 if is_over else books.closed_seconds
            books.closed_seconds = 0.0
            for totals in books.models.values():
                totals.excused += 0.0 if is_over else totals.unexcused
                totals.unexcused = 0.0

    def groups(self, host: str) -> Iterator[Group]:
        planned: Points = {(PLANNED_TIME, ()): round(self.books.planned_seconds, 3)}
        yield Group((("deployment", self._name), ("host", host)), planned)
        for model, totals in self.books.models.items():
            points = totals.points()
            if model in self._open:
                points[outcomes.OPEN, ()] = self._open[model]
            yield Group(
                tuple(zip(outcomes.ACCOUNT, (self._name, host, model), strict=True)), points
            )

    def recent(self) -> Iterator[RecentRequests]:
        counts: dict[str, Counter[str]] = {model: Counter() for model in self.books.models}
        for _, entries in list(self._recent)[1:]:
            for entry in entries:
                counts.get(entry.model, Counter())[entry.fate.outcome] += round(entry.requests)
        seconds = self._recent[-1][0] - self._recent[0][0] if self._recent else 0.0
        for model, ended in counts.items():
            each = {outcome.value: ended[outcome] for outcome in Outcome}
            yield RecentRequests(self._name, model, seconds, each, self._open.get(model))


class Accounts:
    def __init__(self, timing: Timing, books: Mapping[str, Books], split: Collection[str]) -> None:
        """`split` has the deployments that were given as prefill and decode, without a router."""
        self._timing, self._split = timing, split
        self._accounts = {name: DeploymentAccount(name, b, timing) for name, b in books.items()}
        self.recent: tuple[RecentRequests, ...] = ()
        self._limited: set[str] = set()  # the deployments whose router's limit refuses requests

    @property
    def books(self) -> dict[str, Books]:
        return {name: account.books for name, account in self._accounts.items()}

    def take(
        self,
        workers: Mapping[str, Judged],
        seen: Mapping[str, Observation],
        routers: Sequence[RouterView],
        host: str,
        now: float,
    ) -> tuple[list[Entrypoint], list[Entrypoint], list[Losing]]:
        """Gives the entrypoints of the routers and of the workers, and where requests are lost."""
        limits, callers = self._timing.limits, _callers(workers, seen)
        routed = [(router, router_entrypoint(router, workers, limits)) for router in routers]
        losses: dict[tuple[str, str], Losing] = {}
        for name in {*callers, *self._accounts, *(each.deployment for _, each in routed)}:
            if name not in self._accounts:
                self._accounts[name] = DeploymentAccount(name, Books(), self._timing)
            own = [pair for pair in routed if pair[1].deployment == name]
            found = self._accounts[name].take(callers.get(name, {}), own, now)
            losses |= {(name, entrance): losing for entrance, losing in found.items()}
        self.recent = tuple(
            each for account in self._accounts.values() for each in account.recent()
        )
        limit = (Outcome.REFUSED, LossPlace.ROUTER)
        self._limited = {
            name for (name, _), each in losses.items() if each.finding.row.loss == limit
        }
        direct = {key: worker_entrypoint(worker, limits) for key, worker in workers.items()}
        return (
            [with_losses(each, losses.get((each.deployment, ROUTERS))) for _, each in routed],
            [with_losses(e, losses.get((e.deployment, key))) for key, e in direct.items() if e]
            + list(self._of_roles(workers, losses, host)),
            list(losses.values()),
        )

    def _of_roles(
        self, workers: Mapping[str, Judged], losses: Mapping[tuple[str, str], Losing], host: str
    ) -> Iterator[Entrypoint]:
        for name in self._split:
            own = {
                k: w
                for k, w in workers.items()
                if w.status.deployment == name and not w.status.follower
            }
            ends = [losses.get((name, k)) for k, w in own.items() if w.status.role is Role.DECODE]
            if losing := next(filter(None, ends), None):
                losing = losing._replace(total=all(each and each.total for each in ends))
            if entrypoint := roles_entrypoint(own, host, self._timing.limits):
                yield with_losses(entrypoint, losing)

    def excuse(self, closed: Container[str], planned: Container[str], now: float) -> None:
        for name, account in self._accounts.items():
            account.excuse(name in closed, name in planned, now)

    def groups(self, host: str) -> list[Group]:
        return [group for account in self._accounts.values() for group in account.groups(host)]

    def with_refused(self, observations: Collection[Observation]) -> list[Observation]:
        """What was refused is demand too. The workers of each role share it."""
        refused = {
            (each.deployment, each.model): each.outcomes[Outcome.REFUSED] / each.seconds
            for each in self.recent
            if each.outcomes[Outcome.REFUSED]
        }
        if not refused:
            return list(observations)
        kinds = [
            (each.worker.status.deployment, *each.identity)
            if each.identity and each.demand is not None
            else None
            for each in observations
        ]
        alike = Counter(kinds)

        def adjusted(seen: Observation, kind: tuple[str, str, Role]) -> Observation:
            demand = (seen.demand or 0.0) + refused.get(kind[:2], 0.0) / alike[kind]
            held_back = kind[0] in self._limited and seen.charge.cause == Bottleneck.NOTHING.cause
            charge = Charge(Bottleneck.ROUTER.cause) if held_back else seen.charge
            return replace(seen, demand=demand, charge=charge)

        pairs = zip(observations, kinds, strict=True)
        return [adjusted(each, kind) if kind else each for each, kind in pairs]


def _callers(
    workers: Mapping[str, Judged], seen: Mapping[str, Observation]
) -> dict[str, dict[str, Caller]]:
    """By deployment and key."""
    found: dict[str, dict[str, Caller]] = defaultdict(dict)
    for key, worker in workers.items():
        status, identity = worker.status, seen[key].identity
        if not status.follower:
            model = identity[0] if identity else None
            found[status.deployment][key] = Caller(key, status, seen[key].calls, model)
    return found


def _gateway(
    routers: Sequence[tuple[RouterView, Entrypoint]], workers: Mapping[str, Caller]
) -> Gateway | None:
    if not routers:
        return None
    views, levels = [view for view, _ in routers], [entry.level for _, entry in routers]
    worst = max(views, key=lambda view: view.calls.lost if view.calls else 0.0)
    members = frozenset(member.key for view in views for member in view.members or ())
    calls = merged(view.calls for view in views if view.calls)
    listed = members <= workers.keys() and all(view.members is not None for view in views)
    return Gateway(
        (worst.status.deployment, worst.status.host, worst.status.router),
        calls,
        members,
        frozenset(member.model for view in views for member in view.members or ()),
        whole=listed and not calls.unread,
        dead=all(view.mute for view in views),
        impaired=any(level in (Level.DEGRADED, Level.UNAVAILABLE) for level in levels),
        closed=all(level is Level.UNAVAILABLE for level in levels),
    )


def _judged(
    losses: Losses,
    entries: Sequence[Entry],
    workers: Sequence[Caller],
    gateway: Gateway | None,
    now: float,
) -> Losing | None:
    lost: dict[LossCause, float] = defaultdict(float)
    for entry in entries:
        if entry.cause:
            lost[entry.cause] += entry.requests
    ended = sum(entry.requests for entry in entries)
    delivered = any(worker.calls.delivered for worker in workers)
    blind = gateway and not (gateway.whole and workers and all(map(_is_read, workers)))
    if gateway and blind:  # its word is taken for the workers that are not read here
        ended = max(ended, gateway.calls("answered"))
        delivered |= gateway.calls("ok") > sum(e.requests for e in entries if not e.fate.early)
    working = delivered or any(worker.status.state is State.SERVING for worker in workers)
    return losses.judge(ended, lost, delivered, working, now)


def _is_read(worker: Caller) -> bool:
    return worker.status.state is not State.UNREADABLE
