"""Acts on each fault in this order: it saves the evidence, tells a person, and only then lets
the `alive` probe fail."""

import asyncio
import time
from collections import Counter
from collections.abc import Sequence

from exporter.health.spans import SERVING, FindingSpan, SpanLog
from exporter.incidents import evidence, messages
from exporter.incidents.archive import Archive
from exporter.incidents.outbox import Outbox
from exporter.incidents.recent import FinishedStarts, RecentPolls
from exporter.incidents.record import MOST_LINES, IncidentRecord, SavedEvidence
from exporter.incidents.telling import news
from exporter.incidents.tracker import IncidentTracker
from exporter.snapshot import Snapshot, WorkerStatus
from exporter.storage.folder import log
from exporter.storage.migration import FAULTS, INCIDENT
from exporter.storage.store import Store
from exporter.words import printable

# Evidence is gathered of this many faults at one poll, and this often an hour for one subject.
AT_ONCE, FOR_ONE_SUBJECT = 6, 3
LARGEST_FILE = 2**20
MOST_RECORDS = 500
FIRST_ATTEMPT = 4.0  # seconds for which the probe waits for the message to go out
SAVE_EVERY = 60.0  # of an incident that only grows longer
_UNFINISHED = "its files, because the exporter had not finished gathering them"


class IncidentManager:
    def __init__(self, store: Store, outbox: Outbox) -> None:
        self.outbox, self.archive = outbox, Archive(store)
        self._store, self._config = store, store.config
        (span_log,) = store.found(FAULTS, SpanLog) or [SpanLog()]
        records = sorted(store.found(INCIDENT, IncidentRecord), key=lambda r: r.incident.start)
        self._tracker = IncidentTracker(span_log, records)
        self._afresh = store.is_afresh  # the monitor will then tell of each fault again
        self._recent, self._starts = RecentPolls(store), FinishedStarts()
        self._tasks: set[asyncio.Task[None]] = set()
        self._gathering: set[str] = set()  # the keys of spans
        self._held: Counter[object] = Counter()  # workers, by their keys
        self._saved: dict[str, tuple[float, object]] = {}

    @property
    def records(self) -> list[IncidentRecord]:
        """Newest first."""
        own = (record for record in self._tracker.records.values() if record.stands)
        now = self._recent.time or time.time()
        return sorted(own, key=lambda record: record.age(now))

    def holds(self, worker: WorkerStatus) -> bool:
        return self._held[worker.key] > 0

    def take(self, snapshot: Snapshot) -> bool:
        status, span_log = snapshot.status, self._tracker.span_log
        self._recent.take(snapshot)
        if self._afresh:
            span_log.interrupt(span_log.seen_at, max(status.time - span_log.seen_at, 0.0))
        span_log.served |= {
            each.deployment for each in status.availability if each.level in SERVING
        }
        current = self._tracker.update(snapshot.events, status.time)
        if snapshot.events or span_log.begun or self._afresh:
            span_log.seen_at, self._afresh = status.time, False
            self._store.put(FAULTS, span_log)
        self._gather([record for record in current if record.stands])
        for record in current:
            self._follow(record)
        for record in self._tracker.absorbed:
            self.archive.save(record)
        troubled = {s.place for r in current if r.told != "over" for s in r.incident.spans}
        if starts := self._starts.due(snapshot, troubled):
            self.outbox.post(messages.started(starts, status, self._config.url))
        self._clear_out()
        return not self.archive.failing

    async def settled(self) -> None:
        while self._tasks:
            await asyncio.wait(self._tasks)
        await self.archive.written()

    async def close(self) -> None:
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=2)
        for record in self._tracker.current:
            self.archive.save(record)
        self._clear_out()
        await asyncio.gather(self.outbox.close(), self.archive.written())

    def _gather(self, records: Sequence[IncidentRecord]) -> None:
        """Of the faults that are new at this poll: the gravest first."""
        new = [
            (record, span)
            for record in records
            for span in record.incident.spans
            if span.key not in record.verdicts and span.key not in (record.told_of or ())
        ]
        new.sort(key=lambda pair: _gravity(*pair), reverse=True)
        jobs: list[tuple[IncidentRecord, int, evidence.FaultContext]] = []
        for record, span in new:
            record.verdicts[span.key] = self._recent.verdict(span)
            excuse = self._excuse(span, len(jobs)) if span.row.evidence else None
            capture = SavedEvidence(span.kind, span.host, span.subject, span.first_dated)
            if excuse == "":
                capture.missing.append(_UNFINISHED)
                jobs.append((record, len(record.captures), self._recent.scene(span)))
                record.captures.append(capture)
            elif excuse and len(record.captures) < MOST_LINES:
                capture.missing.append(f"everything, because {excuse}")
                record.captures.append(capture)
        if new:
            held = [span.place for _, span in new]
            self._held.update(held)
            self._gathering |= {span.key for _, span in new} if jobs else set()
            task = asyncio.create_task(self._handle(jobs, new))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

    def _excuse(self, span: FindingSpan, begun: int) -> str:
        if self.archive.folders is None:
            return "this is the demo, --storage.size is 0, or --storage.path cannot be used"
        if span.unseen:
            return "it happened while the exporter was away"
        if begun >= AT_ONCE:
            return f"it is gathered of {AT_ONCE} faults at once at most"
        captures = (c for record in self._tracker.records.values() for c in record.captures)
        same = (
            c for c in captures if c.folder and (c.kind, c.subject) == (span.kind, span.subject)
        )
        if sum(0 <= self._recent.time - each.began < 3600 for each in same) >= FOR_ONE_SUBJECT:
            return f"this has happened to it {FOR_ONE_SUBJECT} times in the last hour"
        return ""

    async def _handle(
        self,
        jobs: Sequence[tuple[IncidentRecord, int, evidence.FaultContext]],
        new: Sequence[tuple[IncidentRecord, FindingSpan]],
    ) -> None:
        try:
            room = self.archive.folders.room if self.archive.folders else 0
            largest = min(LARGEST_FILE, room // (AT_ONCE * evidence.MOST_PIECES * 2))
            found = await asyncio.gather(*(evidence.gather(s, n + 1, largest) for _, n, s in jobs))
            for (record, number, _), (capture, files) in zip(jobs, found, strict=True):
                record.captures[number] = capture
                if self._tracker.records.get(record.id) is record:
                    self.archive.save(record, files)
            self._clear_out()
            await self.archive.written()
            self._gathering -= {span.key for _, span in new}
            for record in self._tracker.current:
                self._follow(record)
            self._clear_out()
            await self.outbox.flush(FIRST_ATTEMPT)
        finally:
            self._gathering -= {span.key for _, span in new}
            self._held -= Counter(span.place for _, span in new)

    def _follow(self, record: IncidentRecord) -> None:
        incident, status, was_told = record.incident, self._recent.status, record.told
        keys = {span.key for span in incident.spans}
        record.verdicts = {key: said for key, said in record.verdicts.items() if key in keys}
        record.verdict = record.verdicts.get(incident.cause.key, record.verdict)
        record.advice = messages.advice_for([incident.cause, *incident.spans], status)
        record.advice = record.advice if incident.ongoing or incident.cause.row.instant else ""
        # A stop that nothing else explains may yet turn out to be planned.
        explained = incident.cause.kind not in ("outage", "router") and not record.told

        def waits(span: FindingSpan) -> bool:
            doubted = span.place in self._recent.undecided and not explained
            return doubted or span.key in self._gathering

        if message := news(record, waits, status, self._config.url, self._config.fresh):
            if not was_told:
                log.warning("Incident %s: %s", record.id, printable(incident.title))
            self.outbox.post(message)
        at, state = self._saved.get(record.id, (0.0, None))
        new = record.told, record.told_of, keys, record.advice, incident.ongoing, incident.start
        if new != state or (incident.ongoing and abs(status.time - at) >= SAVE_EVERY):
            self._saved[record.id] = status.time, new
            self.archive.save(record)

    def _clear_out(self) -> None:
        """Removes what was no fault, and what is too old or has no room."""
        records, current = self._tracker.records, {each.id for each in self._tracker.current}
        for age, record in enumerate(reversed(list(records.values()))):
            expired = record.incident.end < self._store.oldest or age >= MOST_RECORDS
            unwanted = expired or record.id in self.archive.crowded_out
            if (unwanted and record.id not in current) or (
                record.withdrawn and record.told == "over"
            ):
                self._tracker.drop(record)
                self._saved.pop(record.id, None)
                self.archive.crowded_out.discard(record.id)
                self.archive.remove(record)
        self.archive.write(list(reversed(records)))


def _gravity(record: IncidentRecord, span: FindingSpan) -> tuple[bool, bool, int]:
    lost = any(each.kind == "unavailable" for each in record.incident.spans)
    return span == record.incident.cause, lost, span.row.evidence
