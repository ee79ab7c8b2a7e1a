"""What limited a period or a run, in words."""

from exporter.report.account import Account
from exporter.report.figures import Figures
from exporter.signals.capacity import first_full
from exporter.signals.figures import FIGURES
from exporter.signals.limit import DETOURS, JAMS, Bottleneck
from exporter.speed.headroom import rate_in_words
from exporter.words import latency, listed, per_second

# Less of the time than this is not worth a change of deployment.
NOTABLE_SHARE = 0.05
# A hang, a stall and a backlog each take a minute to tell, so fewer seconds rule none out.
LONG_ENOUGH = 120
_WAITS = ("prefill_bootstrap", "queue", "decode_waiting")


def waited(f: Figures) -> float:
    """The mean seconds for which a request waited for its turn."""
    return sum(f.stages.get(name, 0.0) for name in _WAITS)


def jams_of(f: Figures) -> list[Bottleneck]:
    """The longest is first."""
    jams = (jam for jam in JAMS if f.limited_by.get(jam.cause, 0) >= NOTABLE_SHARE)
    return sorted(jams, key=lambda jam: -f.limited_by[jam.cause])


def _detours(f: Figures) -> list[Bottleneck]:
    return [each for each in DETOURS if f.limited_by.get(each.cause, 0) >= NOTABLE_SHARE]


def _hardly_waited(f: Figures) -> bool:
    return "queue" in f.stages and waited(f) * (f.rate("requests") or 0) < 2


def main_limit(account: Account) -> Bottleneck | None:
    f = account.figures
    if found := jams_of(f) or _detours(f):
        return found[0]
    if f.limited_by.get("unclear", 0) >= NOTABLE_SHARE:
        return Bottleneck.UNCLEAR
    can_tell = account.command or account.covered_seconds >= LONG_ENOUGH
    return Bottleneck.NOTHING if can_tell and _hardly_waited(f) else None


def lags(account: Account) -> bool:
    """A verdict comes half a minute late, which distorts the shares of a short run's time."""
    return bool(account.command) and account.covered_seconds < 5 * LONG_ENOUGH


def limit(account: Account) -> str:
    f, is_run = account.figures, bool(account.command and account.command.traffic)
    shares = f.limited_by

    def held(limits: list[Bottleneck]) -> str:
        if lags(account):
            return listed([each.row.noun for each in limits])
        return listed([f"{e.row.noun} {shares[e.cause]:.0%} of the time" for e in limits])

    if f.total("requests") < (1 if is_run else f.min_requests):
        return "There were too few requests to say what limits the deployment."
    if jams := jams_of(f):
        split = any(worker.role == "prefill" for worker in account.running.workers)
        return f"The bottleneck was {held(jams)}. {_advice(jams, f.stages, split)}"
    if detours := _detours(f):
        return f"The bottleneck was {held(detours)}, and not a lack of workers."
    if shares.get("unclear", 0) >= NOTABLE_SHARE:
        return f"Requests queued for {shares['unclear']:.0%} of the time, with no one clear cause."
    if is_run and _hardly_waited(f):
        return (
            "The limit was the benchmark's own load: hardly any request had to wait, so more "
            "requests at once would give more throughput."
        )
    if is_run and waited(f):
        return (
            f"Requests waited {latency(waited(f))} for their turn, but no backlog lasted for the "
            "30 s that it takes to name its cause."
        )
    if account.covered_seconds < LONG_ENOUGH:
        return "The range is too short to say what limits the deployment."
    if (clear := shares.get("nothing", 0)) >= 0.5:
        return f"No lack of capacity showed: there was no backlog for {clear:.0%} of the time."
    return (
        "What limits the deployment cannot be told: for most of the time a worker was faulty or "
        "starting, or its queues could not be seen."
    )


def _advice(jams: list[Bottleneck], stages: dict[str, float], split: bool) -> str:
    """Only for a jam whose own stage is where requests spent the most time. A unified worker has
    only the one queue."""
    longest = max(stages, key=stages.__getitem__, default=None)
    stage = f'the longest stage was "{FIGURES[longest].title}"' if longest else ""
    for jam in jams:
        if longest is None or longest in jam.row.stages or (longest == "queue" and not split):
            advice = (
                f"For more capacity, try {jam.row.remedy.format(jam.cause if split else 'unified')}"
            )
            return f"{advice}." if jam is jams[0] else f"{advice}, because {stage}."
    return f"But {stage}, so no one remedy stands out."


def room_left(f: Figures) -> str:
    if not (room := f.room) or not (requests := f.flows["requests"]):
        return ""
    busiest = requests.peak or requests.mean
    jammed = sum(f.limited_by.get(jam.cause, 0) for jam in JAMS)
    if busiest < 0.9 * room.low and jammed >= NOTABLE_SHARE:
        return "Capacity changed with the kind of request, so no one figure holds for the period."
    about = rate_in_words(room.capacity, room.low, room.high)
    share = f"The busiest minute was at {busiest / room.capacity:.0%} of capacity: {about}."
    said = f"{share} {first_full(room.role, room.ceiling)}"
    if room.objective_rate is None:
        return said
    meets = per_second(room.objective_rate)
    return f"{said} The objectives should hold up to about {meets} requests/s."
