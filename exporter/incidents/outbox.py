"""Messages on their way to each receiver. They are retried, and outlast a restart."""

import asyncio
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from hashlib import sha256
from math import inf

from exporter.incidents.messages import Message, merged
from exporter.signals import health
from exporter.signals.declare import Points
from exporter.storage.folder import log
from exporter.storage.migration import OUTBOX
from exporter.storage.store import Store

# A receiver gets this many messages at once, and then one in each REFILL seconds. Those that
# have to wait are sent as one. A new fault waits only until PAUSE seconds after the last message.
BURST, REFILL, PAUSE = 6, 300.0, 10.0
FIRST_RETRY, LONGEST_RETRY = 2.0, 300.0
OLDEST, MOST_WAITING = 6 * 3600.0, 5000
# An attempt that fails after this many seconds may have arrived, so few of those are made.
SLOW, MOST_UNANSWERED = 15.0, 3
SAVE_FIRST = 2.0  # seconds for which a message waits for the disk
Deliver = Callable[[str, Message], Awaitable[bool]]


class _Receiver:
    def __init__(self, number: int, url: str) -> None:
        self.number, self.url = number, url
        self.name = sha256(url.encode()).hexdigest()[:16]  # in the store
        self.waiting: list[tuple[float, Message]] = []  # each since when
        self.counts = Counter({"sent": 0, "failed": 0, "dropped": 0})
        self.full_at = self.tried_at = -inf  # the first is when it has its whole burst again
        self.failures = self.unanswered = 0
        self.task: asyncio.Task[None] | None = None

    @property
    def due(self) -> float:
        due = self.full_at - (BURST - 1) * REFILL
        if self.failures:
            due = self.tried_at + min(FIRST_RETRY * 2 ** min(self.failures - 1, 9), LONGEST_RETRY)
        elif all(message.repeat for _, message in self.waiting):
            due = max(due, self.tried_at + REFILL)
        news = any(message.urgent and since >= self.tried_at for since, message in self.waiting)
        return min(due, self.tried_at + PAUSE) if news else due


class Outbox:
    def __init__(
        self,
        store: Store,
        urls: Sequence[str],
        deliver: Deliver,
        clock: Callable[[], float] = time.monotonic,
        sleep: Callable[[float], Awaitable[None]] = asyncio.sleep,
    ) -> None:
        self._receivers = [_Receiver(number, url) for number, url in enumerate(urls, 1)]
        self._store, self._deliver, self._clock, self._sleep = store, deliver, clock, sleep
        for left in store.found(OUTBOX, dict[str, list[Message]]):
            for receiver in self._receivers:
                receiver.waiting = [(clock(), each) for each in left.get(receiver.name, ())]
        self._work()

    def post(self, message: Message) -> None:
        for receiver in self._receivers:
            receiver.waiting.append((self._clock(), message))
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

    def points(self) -> Points:
        return {
            (health.NOTIFICATIONS, (str(receiver.number), outcome)): float(count)
            for receiver in self._receivers
            for outcome, count in receiver.counts.items()
        }

    def _save(self) -> None:
        if self._receivers:
            self._store.put(OUTBOX, {r.name: [m for _, m in r.waiting] for r in self._receivers})

    def _work(self) -> None:
        for receiver in self._receivers:
            if receiver.waiting and (receiver.task is None or receiver.task.done()):
                receiver.task = asyncio.create_task(self._empty(receiver))

    async def _empty(self, receiver: _Receiver) -> None:
        while receiver.waiting:
            while (left := receiver.due - self._clock()) > 0:
                await self._sleep(min(left, PAUSE / 5))  # an urgent message makes it due sooner
            await self._store.saved(SAVE_FIRST)
            await self._attempt(receiver)

    async def _attempt(self, receiver: _Receiver) -> None:
        batch, began = list(receiver.waiting), self._clock()
        receiver.tried_at = began
        if await self._deliver(receiver.url, merged([message for _, message in batch])):
            # What was urgent leaves no debt, or the news of its end would wait for hours.
            receiver.full_at = min(max(receiver.full_at, began) + REFILL, began + BURST * REFILL)
            receiver.failures, outcome = 0, "sent"
        else:
            if not receiver.failures:
                log.warning("Receiver %d takes no message, so it is retried", receiver.number)
            receiver.failures, outcome = receiver.failures + 1, "dropped"
            receiver.counts["failed"] += 1
            receiver.unanswered += self._clock() - began >= SLOW
            if receiver.unanswered < MOST_UNANSWERED:
                batch = [each for each in batch if began - each[0] > OLDEST]
        if batch:
            done, receiver.unanswered = set(map(id, batch)), 0
            receiver.counts[outcome] += len(batch)
            receiver.waiting = [each for each in receiver.waiting if id(each) not in done]
            self._save()
