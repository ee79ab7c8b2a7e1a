"""Whether a worker's scheduler loop is alive, from whatever signs its release gives."""

from typing import NamedTuple

from exporter.health.clocks import RunClocks
from exporter.model import Answers, Loads, Reason, Timing
from exporter.signals.declare import Release, stated_release

# /server_info makes the scheduler work, so it is not asked again for an answer that is of no use.
USELESS = (Reason.NOT_FOUND, Reason.UNAUTHORIZED, Reason.MALFORMED, Reason.TOO_LARGE)


class Liveness(NamedTuple):
    silence: float | None  # None where it cannot be told
    stale: bool  # silent for so long that its gauges no longer stand
    held_up: bool  # from 0.5.16 to 0.5.18, a live loop reports nothing while work waits in vain
    responsive: bool  # it has lately been seen to work, or gives no way to see it
    needs_probe: bool  # nothing else has lately shown that it is alive
    loads: Loads | None  # only while they are fresh


def liveness(
    clocks: RunClocks,
    answers: Answers,
    version: str | None,
    follower: bool,
    timing: Timing,
    now: float,
) -> Liveness:
    loads, waited, fresh = answers.loads.value, answers.loads.waited(now), timing.fresh
    can_probe = not follower and not answers.info.failed(*USELESS)
    # Up to 0.5.12, /v1/loads asks the scheduler. Later it reads what the scheduler left.
    release = stated_release(version)
    direct = release < Release.V0_5_13 if release else not (version and can_probe)
    direct = direct and loads is not None and not loads.stamped
    lag = loads.lag if loads and (loads.stamped or direct) else None
    has_heartbeat = clocks.beat_at is not None
    if has_heartbeat or direct or not can_probe:
        silence = clocks.silence(lag, waited, now)
    else:
        age = None if lag is None else lag + (waited or 0.0)
        longest = max(waited or 0.0, answers.info.waited(now) or 0.0)
        silence = clocks.probed_silence(age, longest, fresh, now)
    stale = (silence or 0) >= min(fresh, timing.limits.hung_after)
    is_fresh = loads is not None and loads.lag + now - (answers.loads.at or now) < fresh
    shown_alive, still = is_fresh and lag is not None, now - clocks.moved_at >= fresh
    quiet = still and not has_heartbeat and not shown_alive
    answered = shown_alive or now - clocks.replied_at < 2 * fresh
    return Liveness(
        silence=silence,
        stale=stale,
        held_up=quiet and not stale and (lag or 0) >= fresh,
        responsive=answers.page.value is not None
        and not stale
        and clocks.has_worked_since(now - fresh, answered, blind=silence is None),
        needs_probe=quiet and waited is None and now - clocks.replied_at >= fresh,
        loads=loads if is_fresh else None,
    )
