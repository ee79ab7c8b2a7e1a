"""Measures the time in which the exporter itself could not run. Nobody else is to blame for it."""

import asyncio
import time

TICK = 0.5
JITTER = 0.05  # a tick that is less late than this is on time
NOTABLE = 1.0  # what was read across an absence of this many seconds is read again


class Absence:
    def __init__(self) -> None:
        self._past = self._cpu = self._due = 0.0
        self._timer: asyncio.TimerHandle | None = None

    @property
    def seconds(self) -> float:
        """So far. Time in which we were late because of our own work is left out."""
        late = time.monotonic() - self._due if self._timer else 0.0
        if late > JITTER:
            late -= time.process_time() - self._cpu
        return self._past + (late if late > JITTER else 0.0)

    def start(self) -> None:
        if self._timer is None:
            self._tick()

    def stop(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = None

    def _tick(self) -> None:
        self._past, self._due, self._cpu = (
            self.seconds,
            time.monotonic() + TICK,
            time.process_time(),
        )
        self._timer = asyncio.get_running_loop().call_later(TICK, self._tick)
