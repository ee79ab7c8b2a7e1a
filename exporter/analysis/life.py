"""The clocks of one run of a worker: when it opened, became ready, last beat and last moved."""

from math import inf

from exporter.signals.pulse import Pulse

# /ready also answers 503 when paused or after a failed probe, which is not a start.
LONGEST_WARMUP_TAIL = 60.0


class Life:
    def __init__(self) -> None:
        self.opened_at: float | None = None  # when its port first answered
        self.ready = False
        self.seen_closed = self.seen_starting = False
        self.pulse = Pulse({}, False, False, 0, False)
        self.replied_at = -inf  # when the scheduler loop last answered /server_info
        self.moved_at = -inf
        self.computed_at = -inf  # last moved without computed KV getting stuck
        self.waiting_since: float | None = None
        self._read_at = self._first_read_at = self._unknown_at = -inf
        self._beat_at: dict[int, float] = {}

    def answered(self, now: float) -> None:
        self.opened_at = now if self.opened_at is None else self.opened_at

    def observe(self, pulse: Pulse, now: float) -> None:
        self.answered(now)
        if self._read_at == -inf:
            self._first_read_at = now
        self._read_at, self.pulse = now, pulse
        self._beat_at = {
            group: now if beat else self._beat_at.get(group, -inf)
            for group, beat in pulse.beats.items()
        }
        if pulse.moved:
            self.moved_at = now

    def note_work(self, work: bool | None, sending: bool, now: float) -> None:
        """While the queues are unknown, waiting work stays so, but its wait is not timed."""
        if work is False:
            self.waiting_since = None
        elif work and self.waiting_since is None:
            self.waiting_since = now
        elif work is None:
            self._unknown_at = now
        if self.pulse.sent or not sending:
            self.computed_at = self.moved_at

    def is_warm(self, groups: int, flag: bool | None, skips: bool | None, grace: float) -> bool:
        """The warm-up is one request for each DP group, sent as soon as the port opens."""
        open_for, finished = self._read_at - self._first_read_at, self.pulse.finished
        if flag or finished > groups:
            return True
        if finished:
            return flag is None or open_for >= LONGEST_WARMUP_TAIL
        if flag is False:
            return False
        return open_for >= grace and not self.pulse.generating if skips is None else skips

    def silence(self, lag: float | None, pending: float | None, now: float) -> float | None:
        """How long the scheduler loop has been silent, or None where that cannot be told.

        `lag` is the age of the figures in the last answer of /v1/loads, and `pending` is for how
        long a call to it has been open. Any sign of life counts.
        """
        signs = []
        if lag is not None:
            signs.append(lag + (pending or 0.0))
        if (beat_at := self.beat_at) is not None:
            if beat_at > -inf or not signs:
                signs.append(self._read_at - max(beat_at, self._first_read_at))
        elif pending is not None or signs:
            signs = [*(signs or [pending or 0.0]), now - self.moved_at]
        return min(*signs, now - self.replied_at) if signs else None

    def probed_silence(self, lag: float | None, waited: float, fresh: float, now: float) -> float:
        """As `silence`, for a loop that has no heartbeat but can be asked.

        Old figures do not prove a hang there, because they also freeze while work waits. Only a
        question that has `waited` for long does, and then the figures say when the hang began.
        """
        since = waited if lag is None else lag if waited >= fresh else min(lag, waited)
        return min(since, max(waited, now - self.replied_at), now - self.moved_at)

    def has_worked_since(self, recently: float, answers: bool, blind: bool) -> bool:
        """`answers`: /v1/loads is fresh. `blind`: there is no way to see its loop."""
        if self.moved_at > recently or self.waiting_since is not None:
            return self.moved_at > recently
        return answers or (blind if self.beat_at is None else self.beat_at > recently)

    @property
    def beat_at(self) -> float | None:
        """Of its slowest DP group. None if it has no heartbeat."""
        return min(self._beat_at.values(), default=None)

    def stuck_for(self, excused_at: float, silence: float) -> float:
        """Time for which work has waited without a token, while the loop was alive."""
        if self.waiting_since is None:
            return 0.0
        return max(
            0.0,
            self._read_at
            - silence
            - max(self.waiting_since, self.moved_at, self._unknown_at, excused_at),
        )

    def still_for(self, now: float) -> float:
        return now - max(self.moved_at, self._first_read_at)
