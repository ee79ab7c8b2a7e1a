"""Turns each poll's conditions into one event for each change, and dates the findings."""

import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from math import inf

from exporter.signals.availability import LEVELS
from exporter.signals.causes import Slowdown
from exporter.signals.findings import FINDINGS, Severity
from exporter.signals.launches import LaunchChange
from exporter.signals.settings import changed
from exporter.signals.states import STATES, State
from exporter.snapshot import Event, Finding
from exporter.words import duration

GONE, OVER, HEALTHY = "gone", "over", "healthy"
# The kinds of events about the exporter itself. The first says that it remembered nothing.
AFRESH, CLOCK, RENAMED = "exporter", "clock", "host"
STEPPED, EXPLAINED, COMPARED = "stepped", "explained", "compared"
LEAST_STEP = 1.0  # seconds; the system's clock is never slewed by as much between two polls
# Changes among these happen all day on a healthy deployment.
_ORDINARY = {
    None,
    HEALTHY,
    *(state for state, row in STATES.items() if row.severity is Severity.ROUTINE),
    *(level for level, row in LEVELS.items() if row.severity is Severity.ROUTINE),
}
_MOMENTS = ("restart", "settings")  # only a change of these means anything


@dataclass(frozen=True)
class Condition:
    """How one subject stands."""

    kind: str
    deployment: str
    host: str
    subject: str
    value: str | None  # None: not known just now, so the last one stands
    evidence: str = ""
    severity: Severity = Severity.ROUTINE  # unless it has findings, whose rows then give it
    findings: tuple[Finding, ...] = ()
    lasted: float = 0.0  # for how long it was so before we could tell
    if_first: str = ""  # the name that its finding takes if it has been so since it was first seen
    planned: bool = False  # so its event alarms nobody
    unwell: bool = False  # of a restart: the new process is not serving yet

    @classmethod
    def of(cls, finding: Finding, lasted: float = 0.0) -> "Condition":
        """For a finding that no state and no GPU shows. It is over once it is left out."""
        name, evidence = finding.name, finding.evidence
        return cls(name, *finding.place, name, evidence, findings=(finding,), lasted=lasted)

    @property
    def key(self) -> str:
        return json.dumps([self.kind, self.deployment, self.host, self.subject])


class Changes:
    def __init__(self, longest_gap: float = inf) -> None:
        self.told: dict[str, str] = {}  # what the last event said of each subject
        self.holding: dict[str, tuple[Finding, ...]] = {}  # of those that have findings
        self.told_at = 0.0  # Unix time
        self.told_clock: float | None = None  # the same moment, on a clock that cannot be set
        self.last_id = 0
        self._longest_gap, self._has_polled = longest_gap, False
        self._unseen: dict[str, float] = {}  # when each was last seen, if that was before a gap

    @property
    def findings(self) -> tuple[Finding, ...]:
        return tuple(finding for some in self.holding.values() for finding in some)

    def stepped(self, time: float, now: float | None) -> Event | None:
        """Call it before `of`. What is going on is dated by the new clock, and keeps its length."""
        known = now is not None and self.told_clock is not None
        passed = (now or 0) - (self.told_clock or 0) if known else max(time - self.told_at, 0.0)
        step, self.told_clock = time - self.told_at - passed, now
        if not self.told_at or abs(step) < LEAST_STEP:
            return None
        self.told_at += step
        self._unseen = {key: at + step for key, at in self._unseen.items()}
        self.holding = {
            key: tuple(replace(each, began=each.began + step) for each in some)
            for key, some in self.holding.items()
        }
        words = f"the clock was set {duration(abs(step))} {'forward' if step > 0 else 'back'}"
        return self._own_event(CLOCK, None, STEPPED, words, time - step, time)

    def renamed(self, host: str, time: float) -> Event | None:
        """Call it before `of`. What was told under this host's old name goes on under its new."""
        keys = (json.loads(key) for key in (() if self._has_polled else self.told))
        old = next((key[2] for key in keys if key[0] in ("gpu", "availability")), host)
        if old == host:
            return None

        def moved(key: str) -> str:
            kind, deployment, where, subject = json.loads(key)
            return json.dumps([kind, deployment, host if where == old else where, subject])

        self.told = {moved(key): value for key, value in self.told.items()}
        self.holding = {
            moved(key): tuple(replace(f, host=host) if f.host == old else f for f in some)
            for key, some in self.holding.items()
        }
        return self._own_event(RENAMED, old, host, f"this host, {old}, is now {host}", time, time)

    def explained(self, slowdown: Slowdown, time: float) -> Event:
        words = f"{slowdown.model}: {slowdown.headline}. {slowdown.causes[0].evidence}"
        event = self._own_event(EXPLAINED, None, OVER, words, slowdown.start, time)
        event = replace(event, deployment=slowdown.deployment, subject=slowdown.model)
        return replace(event, severity=Severity.ROUTINE, slowdown=slowdown)

    def compared(self, change: LaunchChange, time: float) -> Event:
        event = self._own_event(COMPARED, None, change.verdict, change.sentence, time, time)
        event = replace(event, deployment=change.deployment, subject=change.model)
        return replace(event, severity=Severity.ROUTINE, launch=change)

    def _own_event(
        self, kind: str, old: str | None, new: str, words: str, began: float, time: float
    ) -> Event:
        topic = kind, "", "", old or ""
        return Event(self._id(time), time, began, *topic, old, new, "", Severity.INFO, words, ())

    def _id(self, time: float) -> int:
        """Microseconds, so that ids go on rising even if the exporter remembers nothing."""
        self.last_id = max(self.last_id + 1, int(time * 1e6))
        return self.last_id

    def of(
        self, conditions: Iterable[Condition], is_unread: Callable[[str, str], bool], time: float
    ) -> list[Event]:
        """`is_unread` says by its kind and name that a subject is still there, but was not read."""
        if time - self.told_at > self._longest_gap or not self._has_polled:
            self._unseen = dict.fromkeys(self.told, self.told_at) | self._unseen
        self._has_polled = True
        absent, self.told_at = dict(self.told), time
        events = []
        for condition in conditions:
            absent.pop(key := condition.key, None)
            if condition.value is not None and (event := self._take(key, condition, time)):
                events.append(event)
        for key, old in absent.items():
            kind, *place = json.loads(key)
            if is_unread(kind, place[-1]):
                continue
            del self.told[key]
            self.holding.pop(key, None)
            since = self._unseen.pop(key, time)
            if kind not in _MOMENTS:
                own = kind == old  # a finding with a check of its own
                value, why = (OVER, "") if own else (GONE, "it is no longer watched")
                ended = Condition(kind, place[0], place[1], place[2], value, why)
                events.append(self._event(ended, old, since, time, time - since))
        return events

    def _take(self, key: str, condition: Condition, time: float) -> Event | None:
        old, new, held = self.told.get(key), condition.value or "", self.holding.pop(key, ())
        self.told[key], began = new, time - condition.lasted
        since, unseen = self._unseen.pop(key, None), 0.0
        if since and (new in _ORDINARY or self._was_replaced_unseen(condition)):
            began, unseen = since, time - since  # it may have been so for all that time
        elif (old, new) == (State.HUNG, State.STARTING):
            began = time  # a start that moves again does not date from its launch
        dates = {(each.name, each.code): each.began for each in held}
        findings = condition.findings
        if condition.if_first and (old is None or (condition.if_first, "") in dates):
            findings = tuple(replace(each, name=condition.if_first) for each in findings)
        if findings:
            findings = self.holding[key] = tuple(
                replace(each, began=dates.get((each.name, each.code), began)) for each in findings
            )
        same_findings = not held or dates.keys() == {(each.name, each.code) for each in findings}
        if (new == old and same_findings) or (old is None and condition.kind in _MOMENTS):
            return None
        event = self._event(replace(condition, findings=findings), old, began, time, unseen)
        undated = since and findings and not held and began == time and old in _ORDINARY
        return replace(event, unseen_before=time - (since or time)) if undated else event

    def _was_replaced_unseen(self, condition: Condition) -> bool:
        """Unless a worker that was well is now out, which makes its restart the present fault."""
        before = self.told.get(replace(condition, kind="worker").key)
        return condition.kind == "restart" and not (condition.unwell and before in _ORDINARY)

    def _event(
        self, condition: Condition, old: str | None, began: float, time: float, unseen: float
    ) -> Event:
        new, evidence = condition.value or "", condition.evidence
        severity, findings = _severity(condition, old), condition.findings
        if condition.kind == "settings":
            evidence = "; ".join(changed(json.loads(old or "{}"), json.loads(new)))
            old, new = None, "new"
        elif condition.kind == "restart":
            evidence, old, new = "a new process has taken its place", None, "restarted"
        topic = condition.kind, condition.deployment, condition.host, condition.subject
        words = _sentence(condition, new, evidence)
        when = self._id(time), time, began
        return Event(*when, *topic, old, new, evidence, severity, words, findings, unseen)


def _sentence(condition: Condition, new: str, evidence: str) -> str:
    subject, kind = condition.subject, condition.kind
    if kind == "gpu":
        return "; ".join(filter(None, (f"{subject}: {new}", evidence)))
    if kind == new or new == OVER:
        who = Finding(kind, condition.deployment, condition.host, subject).who
        noun = FINDINGS[kind].noun
        return f"{who}: the {noun} is over" if new == OVER else f"{who}: {noun}; {evidence}"
    name = {"router": "router ", "availability": "deployment "}.get(kind, "")
    verb = {"restart": "has restarted", "settings": "has new settings"}.get(kind, f"is {new}")
    return f"{name}{subject} {verb}: {evidence}"


def _severity(condition: Condition, old: str | None) -> Severity:
    if condition.planned:
        return Severity.INFO
    if condition.findings:
        return max((each.row.severity for each in condition.findings), key=lambda s: s.rank)
    if condition.severity is not Severity.ROUTINE:
        return condition.severity
    return Severity.ROUTINE if {old, condition.value} <= _ORDINARY else Severity.INFO
