"""Turns each poll's findings into one event for each change."""

import json
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass, replace

from exporter.model import State
from exporter.signals.availability import Level
from exporter.snapshot import Event, Severity, Status
from exporter.tracking.judgement import Judged

GONE, HEALTHY = "gone", "healthy"
GAP = 30.0  # seconds without a poll
# Changes among these happen all day on a healthy deployment.
_ORDINARY = (None, State.SERVING, State.IDLE, State.SILENT, Level.AVAILABLE, Level.UNKNOWN, HEALTHY)
_HARMLESS = (*_ORDINARY, State.STARTING, State.PAUSED, GONE)
_DEATHS = (State.DOWN, State.HUNG, State.STALLED, Level.UNAVAILABLE)


@dataclass(frozen=True)
class Condition:
    kind: str
    deployment: str
    host: str
    subject: str
    value: str | None  # None: not known just now, so the last one stands
    evidence: str = ""
    lasted: float = 0.0  # for how long it was so before we could tell

    @property
    def key(self) -> str:
        return json.dumps([self.kind, self.deployment, self.host, self.subject])


def findings(status: Status, workers: Iterable[Judged], driver: str | None) -> Iterator[Condition]:
    """Causes come before their effects. `driver` is what is wrong with NVIDIA's driver."""
    yield Condition("gpu", "", status.host, "driver", driver or HEALTHY)
    for card in status.gpus:
        users = f"it runs {', '.join(card.workers)}" if card.workers else ""
        faults = ", ".join(card.faults) or HEALTHY
        yield Condition("gpu", "", status.host, f"GPU {card.index}", faults, users)
    for worker in workers:
        each, seen = worker.status, worker.seen.evidence
        where = each.deployment, each.host, each.worker
        quiet = min(seen.silence or 0.0, seen.busy_ago) if seen.ready else seen.quiet_for
        lasted = {
            State.HUNG: quiet,
            State.STALLED: seen.stuck_for,
            State.STARTING: seen.age or 0.0,
        }.get(each.state, 0.0)
        settings = dict(each.settings, version=each.version, model=each.model)
        yield Condition("restart", *where, str(worker.seen.restarts))
        yield Condition("settings", *where, json.dumps(settings) if each.settings else None)
        yield Condition("worker", *where, each.state, each.reason, lasted)
    for router in status.routers:
        where = router.deployment, router.host, router.router
        yield Condition("router", *where, router.state, router.reason)
    for name, level, reason in ((a.deployment, a.level, a.reason) for a in status.availability):
        yield Condition("availability", name, status.host, name, level, reason)


class Changes:
    def __init__(self) -> None:
        self.told: dict[str, str] = {}
        self.told_at = 0.0  # Unix time
        self._unseen: dict[str, float] = {}  # when each was last seen, if that was before a gap
        self._last_id = 0

    def of(self, found: Iterable[Condition], unread: Container[str], time: float) -> list[Event]:
        """`unread` names the workers and routers whose first poll has not ended."""
        before, self.told = dict(self.told), {}
        if self.told_at and time - self.told_at > GAP:
            self._unseen = dict.fromkeys(before, self.told_at)
        events, self.told_at = [], time
        for finding in found:
            old = before.pop(key := finding.key, None)
            since = self._unseen.pop(key, None) if finding.value is not None else None
            if since and finding.value in _ORDINARY:  # it may have been well for all that time
                finding = replace(finding, lasted=time - since)
            if (new := old if finding.value is None else finding.value) is not None:
                self.told[key] = new
                if new != old and (old or finding.kind not in ("restart", "settings")):
                    events.append(self._event(finding, old, new, time))
        for key, old in before.items():
            kind, deployment, host, subject = json.loads(key)
            if subject in unread or kind == "gpu":  # a GPU is unseen while its driver fails
                self.told[key] = old
            elif kind not in ("restart", "settings"):
                gone = Condition(kind, deployment, host, subject, GONE, "it is no longer watched")
                events.append(self._event(gone, old, GONE, time))
        return events

    def _event(self, finding: Condition, old: str | None, new: str, time: float) -> Event:
        # Microseconds, so that ids go on rising through a restart of the exporter.
        self._last_id = max(self._last_id + 1, int(time * 1e6))
        evidence, severity = finding.evidence, _severity(finding.kind, old, new)
        if finding.kind == "settings":
            evidence, old, new = _differences(json.loads(old or "{}"), json.loads(new)), None, "new"
        elif finding.kind == "restart":
            evidence, old, new = "a new process has taken its place", None, "restarted"
        where = finding.deployment, finding.host, finding.subject
        # A start that moves again after a hang does not date from its launch.
        began = time - (0.0 if (old, new) == (State.HUNG, State.STARTING) else finding.lasted)
        words = _sentence(finding, new, evidence)
        return Event(
            self._last_id, time, began, finding.kind, *where, old, new, evidence, severity, words
        )


def _sentence(finding: Condition, new: str, evidence: str) -> str:
    subject, kind = finding.subject, finding.kind
    if kind == "gpu":
        return "; ".join(filter(None, (f"{subject}: {new}", evidence)))
    name = {"router": "router ", "availability": "deployment "}.get(kind, "")
    verb = {"restart": "has restarted", "settings": "has new settings"}.get(kind, f"is {new}")
    return f"{name}{subject} {verb}: {evidence}"


def _severity(kind: str, old: str | None, new: str) -> Severity:
    if kind in ("restart", "settings"):
        return Severity.INFO
    if new in _HARMLESS:
        return Severity.ROUTINE if old in _ORDINARY and new in _ORDINARY else Severity.INFO
    return Severity.CRITICAL if new in _DEATHS or kind == "gpu" else Severity.WARNING


def _differences(old: dict[str, str], new: dict[str, str]) -> str:
    changed = (name for name in old | new if old.get(name) != new.get(name))
    return "; ".join(
        f"{name} from {old.get(name) or 'unset'} to {new.get(name) or 'unset'}" for name in changed
    )
