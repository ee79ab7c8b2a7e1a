"""Acts on each incident in this order: it saves the evidence, tells a person, and only then lets
the `alive` probe fail."""

import asyncio
from collections import Counter, deque
from collections.abc import Coroutine, Sequence
from functools import partial
from pathlib import Path

from exporter.config.target import Config
from exporter.health.incidents import COMES_BACK
from exporter.health.spans import SERVING, FindingSpan, SpanLog
from exporter.incidents import evidence, messages, store
from exporter.incidents.outbox import Outbox
from exporter.incidents.recent import FinishedStarts, RecentPolls
from exporter.incidents.record import IncidentRecord, SavedEvidence
from exporter.incidents.tracker import IncidentTracker
from exporter.snapshot import Snapshot, WorkerStatus
from exporter.storage.files import JsonFile
from exporter.storage.folder import log
from exporter.storage.history import HistoryStore
from exporter.threads import in_thread
from exporter.words import printable

NAME = "faults.json"
MOST_FOR_AN_INCIDENT, MOST_IN_AN_HOUR = 6, 24
LARGEST_FILE = 2**20
FIRST_ATTEMPT = 4.0  # seconds for which the probe waits for the message to go out
POD_GRACE = 30.0  # seconds that Kubernetes gives a deleted pod to end, by default
SAVE_EVERY = 60.0
TRIM_EVERY = 10.0  # it reads every folder, so only new evidence makes it come sooner


class IncidentManager:
    def __init__(
        self,
        folder: Path | None,
        config: Config,
        history: HistoryStore | None,
        outbox: Outbox,
        afresh: bool,
    ) -> None:
        """`afresh` says that the monitor remembers nothing, so it will tell of each fault again."""
        self.store, self.outbox = (
            folder and store.IncidentStore(folder, config.storage_size),
            outbox,
        )
        self._config, self._file = config, JsonFile(folder and folder / NAME)
        span_log = self._file.load(SpanLog) or SpanLog()
        if afresh:
            span_log.interrupt(span_log.seen_at)
        self._tracker = IncidentTracker(span_log, store.read_all(folder) if folder else ())
        self._recent, self._starts = RecentPolls(history), FinishedStarts()
        self._tasks: set[asyncio.Task[object]] = set()
        self._busy: Counter[object] = Counter()  # incidents by id, and workers by key
        self._gathered: deque[float] = deque(maxlen=MOST_IN_AN_HOUR)
        self._saved: dict[str, tuple[float, object]] = {}
        self._disk, self._trimmed_at = asyncio.Lock(), 0.0
        self._complained = False

    @property
    def records(self) -> list[IncidentRecord]:
        """Newest first."""
        own = (record for record in self._tracker.records.values() if record.stands)
        return sorted(own, key=lambda record: -record.incident.start)

    def holds(self, worker: WorkerStatus) -> bool:
        return self._busy[worker.key] > 0

    def take(self, snapshot: Snapshot) -> bool:
        status, span_log = snapshot.status, self._tracker.span_log
        self._recent.take(snapshot)
        begun, served = dict(span_log.begun), len(span_log.served)
        span_log.served |= {
            each.deployment for each in status.availability if each.level in SERVING
        }
        current = self._tracker.update(snapshot.events, status.time)
        changed = begun != span_log.begun or served != len(span_log.served)
        if changed or (current and status.time - span_log.seen_at >= SAVE_EVERY):
            span_log.seen_at = status.time
            self._file.save(span_log)
        for record in current:
            self._follow(record)
        troubled = {
            span.place
            for record in current
            if record.told != "over"
            for span in record.incident.spans
        }
        if starts := self._starts.due(snapshot, troubled):
            self.outbox.post(messages.started(starts, status, self._config.url))
        return not (self._complained or self._file.failing)

    async def settled(self) -> None:
        while self._tasks:
            await asyncio.wait(self._tasks)

    async def close(self) -> None:
        self._tracker.span_log.seen_at = self._recent.time or self._tracker.span_log.seen_at
        self._file.save(self._tracker.span_log)
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=2)
        await asyncio.gather(self.outbox.close(), self._file.close())

    def _follow(self, record: IncidentRecord) -> None:
        scenes = self._scenes(record)
        if scenes or not (record.told or self._busy[record.id] or self._may_be_removal(record)):
            record.verdict = record.verdict or self._recent.verdict(record.incident.cause)
            held = [record.id, *(span.place for span in record.incident.spans)]
            self._busy.update(held)
            self._start(self._handle(record, scenes, held))
        elif not self._busy[record.id]:
            self._tell(record)
            self._save_if_changed(record)

    def _may_be_removal(self, record: IncidentRecord) -> bool:
        """In a pod that is being deleted, the worker ends first, just as in a crash."""
        incident = record.incident
        faults = [span for span in incident.spans if span.kind != "unavailable"]
        in_pods = all(s.kind == "outage" and self._recent.is_in_pod(s.place) for s in faults)
        return bool(faults) and in_pods and self._recent.time - incident.start < POD_GRACE

    def _scenes(self, record: IncidentRecord) -> list[tuple[int, evidence.FaultContext]]:
        """Of its faults that have no evidence yet, each with its place in `record.captures`."""
        done = {(c.kind, c.host, c.subject, c.began) for c in record.captures}
        faults = (span for span in record.incident.spans if span.row.evidence)
        new = [s for s in faults if (s.kind, s.host, s.subject, s.start) not in done]
        new.sort(key=lambda s: (s != record.incident.cause, -s.row.evidence))
        scenes = []
        for span in new[: MOST_FOR_AN_INCIDENT - len(record.captures)]:
            capture = SavedEvidence(span.kind, span.host, span.subject, span.start)
            if excuse := self._excuse(span):
                capture.missing.append(f"everything, because {excuse}")
            else:
                self._gathered.append(self._recent.time)
                scenes.append((len(record.captures), self._recent.scene(span)))
            record.captures.append(capture)
        return scenes

    def _excuse(self, span: FindingSpan) -> str:
        if self.store is None:
            return "this is the demo, --storage.size is 0, or --storage.path cannot be used"
        if len(self._gathered) == MOST_IN_AN_HOUR and self._recent.time - self._gathered[0] < 3600:
            return f"evidence is gathered {MOST_IN_AN_HOUR} times an hour at most"
        return ""

    async def _handle(
        self,
        record: IncidentRecord,
        scenes: Sequence[tuple[int, evidence.FaultContext]],
        held: Sequence[object],
    ) -> None:
        try:
            room = self.store.room if self.store else 0
            largest = min(LARGEST_FILE, room // (MOST_FOR_AN_INCIDENT * evidence.MOST_PIECES * 2))
            found = await asyncio.gather(*(evidence.gather(s, n + 1, largest) for n, s in scenes))
            files: dict[str, bytes] = {}
            for (place, _), (capture, some) in zip(scenes, found, strict=True):
                record.captures[place] = capture
                files |= some
            if not await self._save(record, files):
                for capture, _ in found:
                    capture.folder = ""
                    capture.missing.append("its files, because the folder cannot be written")
            if self._busy[record.id] == 1 or not record.told:
                self._tell(record)
                self._save_if_changed(record)
            await self.outbox.flush(FIRST_ATTEMPT)
        finally:
            self._busy -= Counter(held)

    def _tell(self, record: IncidentRecord) -> None:
        """A fault that comes back is told once more. It must then stay away to count as over."""
        incident, status, url = record.incident, self._recent.status, self._config.url
        quiet = COMES_BACK if record.came_back else self._config.fresh
        over = not incident.ongoing and status.time - incident.end >= quiet
        closed = any(span.kind == "unavailable" for span in incident.spans)
        told = "unavailable" if closed else "open"
        if not record.told and record.withdrawn:
            record.told = "over"
        elif not record.told and self._may_be_removal(record):
            pass  # a later poll will tell
        elif not record.told:
            log.warning("Incident %s: %s", record.id, printable(incident.title))
            self.outbox.post(messages.opened(record, status, url))
            instant = incident.start == incident.end and not incident.ongoing
            record.told = "over" if instant else told
        elif record.told == "over":
            if incident.end > record.told_until:
                self.outbox.post(messages.opened(record, status, url, "again, "))
                record.told, record.came_back = told, True
        elif over:
            self.outbox.post(messages.ended(record, status, url))
            record.told = "over"
        elif record.told == "open" and closed:
            self.outbox.post(
                messages.opened(record, status, url, "clients have now lost service, after ")
            )
            record.told = told
        record.told_until = incident.end

    def _save_if_changed(self, record: IncidentRecord) -> None:
        incident, (at, state) = record.incident, self._saved.get(record.id, (0.0, None))
        new = (record.told, len(incident.spans), len(record.captures), incident.ongoing)
        if new != state or (incident.ongoing and self._recent.time - at >= SAVE_EVERY):
            self._saved[record.id] = self._recent.time, new
            self._start(self._save(record, {}))

    async def _save(self, record: IncidentRecord, files: dict[str, bytes]) -> bool:
        removed, saved = (
            {each.id for each in list(self._tracker.records.values())[: -store.MOST_RECORDS]},
            True,
        )
        try:
            if self.store:
                oldest = self._recent.time - self._config.retention
                async with asyncio.timeout(2), self._disk:
                    await in_thread(
                        partial(self.store.save, record.id, files | store.files_of(record))
                    )
                    if files or abs(self._recent.time - self._trimmed_at) >= TRIM_EVERY:
                        self._trimmed_at = self._recent.time
                        removed |= await in_thread(partial(self.store.trim, oldest))
        except OSError as error:
            if not self._complained:
                log.warning("An incident cannot be saved: %s", error.strerror or "the disk is slow")
            saved = False
        self._complained = not saved
        for name in removed - {each.id for each in self._tracker.current}:
            self._tracker.records.pop(name, None)
            self._saved.pop(name, None)
        return saved

    def _start(self, job: Coroutine[None, None, object]) -> None:
        task = asyncio.create_task(job)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
