"""What waits to be saved in one transaction."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from exporter.health.events import AFRESH
from exporter.signals.findings import Severity
from exporter.snapshot import Event
from exporter.storage.sample import Sample
from exporter.storage.sampler import INSTANT, SampledPoll

MOST_POLLS, MOST_EVENTS = 60, 10_000


@dataclass
class Batch:
    polls: list[SampledPoll] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    state: dict[str, bytes | None] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.polls or self.events or self.state)

    def add(self, poll: SampledPoll, events: Iterable[Event]) -> None:
        self.then(Batch([poll], list(filter(_is_kept, events))))

    def then(self, later: "Batch") -> "Batch":
        self.polls += later.polls
        self.events = (self.events + later.events)[-MOST_EVENTS:]
        self.state |= later.state
        while len(self.polls) > MOST_POLLS:
            _fold(self.polls.pop(0), self.polls[0])
        return self

    def afresh(self, last_poll: float) -> Event:
        """Says that nothing before this batch was remembered."""
        when = self.polls[0].time, last_poll
        return Event(0, *when, AFRESH, "", "", "", None, "started", "", Severity.ROUTINE, "", ())


def _is_kept(event: Event) -> bool:
    """Of the routine ones, only verdicts on speed and those that tell an outage from a start."""
    is_notable = event.severity is not Severity.ROUTINE or bool(event.slowdown or event.launch)
    return is_notable or event.kind == "availability"


def _fold(oldest: SampledPoll, into: SampledPoll) -> None:
    """It becomes a gap: what was served in it stays in the totals, but is in no rate."""
    earlier = ((subject, sample) for (_, subject), sample in oldest.earlier.items())
    for subject, sample in (*oldest.samples.items(), *earlier):
        kept = into.samples.setdefault(subject, Sample(INSTANT))
        kept.add(Sample(late=sample.late, counts=sample.counts))
        kept.add(Sample(late=sample.sums))
