"""What needs attention, as the page lists it: one entry for each kind of fault, the worst first."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from exporter.signals.findings import FINDINGS, Origin, Severity
from exporter.signals.states import STATES
from exporter.snapshot import GpuStatus, Status, WorkerStatus
from exporter.tables import gpu_state

_HAVE_CARDS = ("slowdown", "slower_launch")
_STATES = list(STATES)
# A faulty GPU, and a grave finding, come after the states that are surely out of service.
_ORDER = (*_STATES[:2], "faulty", Severity.CRITICAL, *_STATES[2:], *reversed(Severity), "hint")


class Fault(NamedTuple):
    subject: str
    reason: str
    view: Mapping[str, str] | None = None


class FaultKind(NamedTuple):
    state: str  # the word on its chip
    noun: str  # for one of its subjects
    finding: str = ""

    @property
    def runbook(self) -> str:
        alert = FINDINGS[self.finding].alert if self.finding else None
        return f"docs/runbook.md#sglang{alert.name.lower()}" if alert else ""


def view_of(thing: WorkerStatus | GpuStatus) -> dict[str, str]:
    if isinstance(thing, GpuStatus):
        return {"gpu": str(thing.index)}
    return {"worker": thing.worker, "host": thing.host}


def grouped(status: Status) -> dict[FaultKind, list[Fault]]:
    kinds = defaultdict(list)
    for kind, fault in _faults(status):
        kinds[kind].append(fault)
    if not any(kind.noun in ("worker", "router") and kind.state != "hint" for kind in kinds):
        for each in (each for each in status.findings if each.name == "unavailable"):
            fault = Fault(each.who, each.evidence)
            kinds[FaultKind(each.row.severity, "deployment", each.name)].append(fault)
    return {kind: kinds[kind] for kind in sorted(kinds, key=lambda each: _ORDER.index(each.state))}


def _faults(status: Status) -> Iterator[tuple[FaultKind, Fault]]:
    told = {each.sentence for slowdown in status.slowdowns for each in slowdown.causes}
    for w in status.workers:
        name, hints = f"{w.role or 'worker'} {w.worker}", [h for h in w.hints if h not in told]
        if not w.state.is_well:
            fault = Fault(name, "; ".join((w.reason, *hints)), view_of(w))
            yield FaultKind(w.state, "worker", w.state.row.finding), fault
        elif hints:
            yield FaultKind("hint", "worker"), Fault(name, "; ".join(hints), view_of(w))
    for router in status.routers:
        if router.state and not router.state.is_well:
            kind = FaultKind(router.state, "router", router.state.row.router_finding)
            yield kind, Fault(f"router {router.router}", router.reason)
    cards = {str(card.index): card for card in status.gpus}
    for each in status.findings:
        if each.row.origin is Origin.GPU and (card := cards.get(each.labels.get("gpu", ""))):
            yield (
                FaultKind(gpu_state(card), "GPU", each.name),
                Fault(each.who, each.detail, view_of(card)),
            )
        elif each.row.origin is Origin.OWN and each.name not in _HAVE_CARDS:
            fault = Fault(each.who, f"{each.row.noun}: {each.evidence}")
            yield FaultKind(each.row.severity, each.row.about, each.name), fault
