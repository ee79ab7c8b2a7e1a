"""The requests that a worker holds, and whether anybody counts them."""

from collections.abc import Mapping
from typing import NamedTuple

from exporter.signals import kv, queues
from exporter.signals.declare import Points, number

# A request that has run for this many seconds has given the front end a first token.
COUNTED_WITHIN = 60.0


class Held(NamedTuple):
    running: float | None
    requests: float | None  # running or queued
    tokens: float | None

    @classmethod
    def of(cls, gauges: Points) -> "Held":
        work = [
            value
            for (metric, _), value in gauges.items()
            if metric in (queues.RUNNING, queues.QUEUED) and isinstance(value, float)
        ]
        requests = sum(work) if work else None
        return cls(number(gauges, queues.RUNNING), requests, number(gauges, kv.USED))


class Flight:
    """Of one run of a worker."""

    def __init__(self) -> None:
        # With pipeline stages SGLang's gauge covers one micro-batch. This covers all of them, and
        # errs low: a request that is given up or retracted may be taken off twice.
        self.running = 0.0
        self.uncounted = False  # requests have come and gone, and the front end showed none
        self._busy_since: float | None = None

    def add(self, grown: Mapping[str, float], held: Held, at_rest: bool, now: float) -> None:
        left = sum(grown.get(name, 0) for name in ("finished", "given_up", "retracted", "probes"))
        running = max(self.running + grown.get("started", 0) - left, held.running or 0.0)
        self.running = 0.0 if at_rest else running
        if grown.keys() & {"finished", "prompt", "generated", "first_tokens"}:
            # The oldest releases count the tokens of a request that ends, but not the request.
            ended = self.uncounted or bool(grown.get("generated"))
            self.uncounted, self._busy_since = ended and "finished" not in grown, None
            return
        busy = max(held.running or 0, grown.get("decoded", 0)) > grown.get("probes", 0)
        if self._busy_since is not None:
            self.uncounted |= not busy or now - self._busy_since >= COUNTED_WITHIN
        elif busy:
            self._busy_since = now
