"""Turns each poll's conditions into one event for each change, and dates the findings."""

import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from exporter.signals.availability import LEVELS
from exporter.signals.findings import FINDINGS, Severity
from exporter.signals.states import STATES, State
from exporter.snapshot import Event, Finding

GONE, OVER, HEALTHY = "gone", "over", "healthy"
GAP = 30.0  # seconds without a poll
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

    @classmethod
    def of(cls, finding: Finding, lasted: float = 0.0) -> "Condition":
        """For a finding that no state and no GPU shows. It is over once it is left out."""
        name, evidence = finding.name, finding.evidence
        return cls(name, *finding.place, name, evidence, findings=(finding,), lasted=lasted)

    @property
    def key(self) -> str:
        return json.dumps([self.kind, self.deployment, self.host, self.subject])


class Changes:
    def __init__(self) -> None:
        self.told: dict[str, str] = {}  # what the last event said of each subject
        self.holding: dict[str, tuple[Finding, ...]] = {}  # of those that have findings
        self.told_at = 0.0  # Unix time
        self._unseen: dict[str, float] = {}  # when each was last seen, if that was before a gap
        self._last_id = 0

    @property
    def findings(self) -> tuple[Finding, ...]:
        return tuple(finding for some in self.holding.values() for finding in some)

    def of(
        self, conditions: Iterable[Condition], is_unread: Callable[[str, str], bool], time: float
    ) -> list[Event]:
        """`is_unread` says by its kind and name that a subject is still there, but was not read."""
        if self.told_at and time - self.told_at > GAP:
            self._unseen = dict.fromkeys(self.told, self.told_at)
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
            if kind not in _MOMENTS:
                own = kind == old  # a finding with a check of its own
                value, why = (OVER, "") if own else (GONE, "it is no longer watched")
                ended = Condition(kind, place[0], place[1], place[2], value, why)
                events.append(self._event(ended, old, time, time))
        return events

    def _take(self, key: str, condition: Condition, time: float) -> Event | None:
        old, new, held = self.told.get(key), condition.value or "", self.holding.pop(key, ())
        self.told[key], began = new, time - condition.lasted
        if (since := self._unseen.pop(key, None)) and new in _ORDINARY:
            began = since  # it may have been well for all that time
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
        return self._event(replace(condition, findings=findings), old, began, time)

    def _event(self, condition: Condition, old: str | None, began: float, time: float) -> Event:
        # Microseconds, so that ids go on rising through a restart of the exporter.
        self._last_id = max(self._last_id + 1, int(time * 1e6))
        new, evidence = condition.value or "", condition.evidence
        severity, findings = _severity(condition, old), condition.findings
        if condition.kind == "settings":
            evidence, old, new = _differences(json.loads(old or "{}"), json.loads(new)), None, "new"
        elif condition.kind == "restart":
            evidence, old, new = "a new process has taken its place", None, "restarted"
        topic = condition.kind, condition.deployment, condition.host, condition.subject
        words = _sentence(condition, new, evidence)
        return Event(
            self._last_id, time, began, *topic, old, new, evidence, severity, words, findings
        )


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
    if condition.findings:
        return max((each.row.severity for each in condition.findings), key=lambda s: s.rank)
    if condition.severity is not Severity.ROUTINE:
        return condition.severity
    return Severity.ROUTINE if {old, condition.value} <= _ORDINARY else Severity.INFO


def _differences(old: dict[str, str], new: dict[str, str]) -> str:
    changed = (name for name in old | new if old.get(name) != new.get(name))
    return "; ".join(
        f"{name} from {old.get(name) or 'unset'} to {new.get(name) or 'unset'}" for name in changed
    )
