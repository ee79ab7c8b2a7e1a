"""The clocks of one run of a worker: when it opened, became ready, last beat and last moved."""

from dataclasses import dataclass, field
from math import inf

from exporter.signals.pulse import Pulse

# /ready also answers 503 when paused or after a failed probe, which is not a start.
LONGEST_WARMUP_TAIL = 60.0


@dataclass
class RunClocks:
    opened_at: float | None = None  # when its port first answered
    ready: bool = False
    seen_closed: bool = False
    seen_starting: bool = False
    pulse: Pulse = field(default_factory=lambda: Pulse({}, False, False, 0, False))
    first_read_at: float = -inf
    read_at: float = -inf
    beats: dict[int, float] = field(default_factory=dict)  # when each DP group last beat
    replied_at: float = -inf  # when the scheduler loop last answered /server_info
    moved_at: float = -inf
    computed_at: float = -inf  # last moved without computed KV getting stuck
    waiting_since: float | None = None
    untimed_at: float = -inf  # the wait of its requests is not timed up to here
    paused: bool = False
    pause_is_sure: bool = False
    updating: bool = False  # a call to load new weights is open
    has_process: bool = False  # the launcher that we saw is, or was, the one behind the port
    told_to_pause: bool | None = None  # by a call that we have counted
    was_ready: bool = False  # by its last answer of /ready
    draining: bool = False  # it says that it is not ready, although nothing is wrong with it
    released: bool = False  # it has given up its GPU memory

    def answered(self, now: float) -> None:
        self.opened_at = now if self.opened_at is None else self.opened_at

    def observe(self, pulse: Pulse, now: float) -> None:
        self.answered(now)
        if self.read_at == -inf:
            self.first_read_at = now
        self.read_at, self.pulse = now, pulse
        self.beats = {
            group: now if beat else self.beats.get(group, -inf)
            for group, beat in pulse.beats.items()
        }
        if pulse.moved:
            self.moved_at = now
        if pulse.pauses or pulse.moved:
            self.pause(pulse.pauses > 0, True, now)
        if pulse.pauses or self.told_to_pause is None:
            self.told_to_pause = pulse.pauses > 0 if pulse.pauses else not pulse.never_paused
        if pulse.releases or pulse.moved:
            self.released = pulse.releases > 0
        if pulse.updates or pulse.moved:
            self.updating = pulse.updates > 0

    def pause(self, paused: bool, sure: bool, now: float) -> None:
        if self.paused and not paused:
            self.untimed_at = now
        self.pause_is_sure = paused and (sure or self.pause_is_sure)
        self.paused = paused

    def note_work(self, work: bool | None, sending: bool, now: float) -> None:
        """While the queues are unknown, waiting work stays so, but its wait is not timed."""
        if work is False:
            self.waiting_since = None
        elif work and self.waiting_since is None:
            self.waiting_since = now
        elif work is None:
            self.untimed_at = now
        if self.pulse.sent or not sending:
            self.computed_at = self.moved_at

    def is_warm(self, groups: int, flag: bool | None, skips: bool | None, grace: float) -> bool:
        """The warm-up is one request for each DP group, sent as soon as the port opens."""
        open_for, finished = self.read_at - self.first_read_at, self.pulse.finished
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
                signs.append(self.read_at - max(beat_at, self.first_read_at))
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
        return min(self.beats.values(), default=None)

    def stuck_for(self, excused_at: float, silence: float) -> float:
        """Time for which work has waited without a token, while the loop was alive."""
        if self.waiting_since is None:
            return 0.0
        return max(
            0.0,
            self.read_at
            - silence
            - max(self.waiting_since, self.moved_at, self.untimed_at, excused_at),
        )

    def still_for(self, now: float) -> float:
        return now - max(self.moved_at, self.first_read_at)
