"""Messages on their way to each receiver. They are retried, and outlast a restart."""

import asyncio
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from exporter.incidents.messages import Message, merged
from exporter.signals import health
from exporter.signals.declare import Points
from exporter.storage.files import JsonFile
from exporter.storage.folder import log

NAME = "outbox.json"
# A receiver gets this many messages at once, and then one in each REFILL seconds. Those that
# have to wait are sent as one.
BURST, REFILL = 6, 300.0
FIRST_RETRY, LONGEST_RETRY = 2.0, 300.0
OLDEST, MOST_WAITING = 6 * 3600.0, 20
# An attempt that fails after this many seconds may have arrived, so few of those are made.
SLOW, MOST_UNANSWERED = 15.0, 3
Deliver = Callable[[str, Message], Awaitable[bool]]


class _Receiver:
    def __init__(self, number: int, url: str) -> None:
        self.number, self.url = number, url
        self.name = sha256(url.encode()).hexdigest()[:16]  # in the file
        self.waiting: list[Message] = []
        self.counts = Counter({"sent": 0, "failed": 0, "dropped": 0})
        self.full_at = 0.0  # when it has its whole burst again
        self.failures = self.unanswered = 0
        self.task: asyncio.Task[None] | None = None


class Outbox:
    def __init__(
        self,
        folder: Path | None,
        urls: Sequence[str],
        deliver: Deliver,
        clock: Callable[[], float] = time.monotonic,
        sleep: Callable[[float], Awaitable[None]] = asyncio.sleep,
    ) -> None:
        self._receivers = [_Receiver(number, url) for number, url in enumerate(urls, 1)]
        self._deliver, self._clock, self._sleep = deliver, clock, sleep
        self._kept = JsonFile(folder / NAME if folder and urls else None)
        left = self._kept.load(dict[str, list[Message]]) or {}
        for receiver in self._receivers:
            receiver.waiting = left.get(receiver.name, [])
        self._work()

    def post(self, message: Message) -> None:
        for receiver in self._receivers:
            receiver.waiting.append(message)
            receiver.counts["dropped"] += len(receiver.waiting[:-MOST_WAITING])
            del receiver.waiting[:-MOST_WAITING]
        self._save()
        self._work()

    async def flush(self, patience: float) -> None:
        if tasks := [each.task for each in self._receivers if each.task and not each.failures]:
            await asyncio.wait(tasks, timeout=patience)

    async def close(self) -> None:
        for receiver in self._receivers:
            if receiver.task:
                receiver.task.cancel()
                with suppress(asyncio.CancelledError):
                    await receiver.task
        await self._kept.close()

    def points(self) -> Points:
        return {
            (health.NOTIFICATIONS, (str(receiver.number), outcome)): float(count)
            for receiver in self._receivers
            for outcome, count in receiver.counts.items()
        }

    def _save(self) -> None:
        self._kept.save({receiver.name: receiver.waiting for receiver in self._receivers})

    def _work(self) -> None:
        for receiver in self._receivers:
            if receiver.waiting and (receiver.task is None or receiver.task.done()):
                receiver.task = asyncio.create_task(self._empty(receiver))

    async def _empty(self, receiver: _Receiver) -> None:
        while receiver.waiting:
            await self._sleep(max(receiver.full_at - (BURST - 1) * REFILL - self._clock(), 0))
            batch = list(receiver.waiting)
            began = self._clock()
            if await self._deliver(receiver.url, merged(batch)):
                receiver.full_at = max(receiver.full_at, self._clock()) + REFILL
                receiver.failures, outcome = 0, "sent"
            else:
                if not receiver.failures:
                    log.warning("Receiver %d takes no message, so it is retried", receiver.number)
                receiver.failures, outcome = receiver.failures + 1, "dropped"
                receiver.counts["failed"] += 1
                receiver.unanswered += self._clock() - began >= SLOW
                if receiver.unanswered < MOST_UNANSWERED:
                    batch = [message for message in batch if time.time() - message.time > OLDEST]
            receiver.unanswered *= not batch
            receiver.counts[outcome] += len(batch)
            receiver.waiting = [message for message in receiver.waiting if message not in batch]
            if batch:
                self._save()
            if receiver.failures:
                await self._sleep(
                    min(FIRST_RETRY * 2 ** min(receiver.failures - 1, 9), LONGEST_RETRY)
                )
