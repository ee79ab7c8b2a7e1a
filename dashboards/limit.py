"""What limits a deployment, from where its requests wait.

A jam backs up through every queue before it, so the longest queue does not name the cause. Each
backlog is first charged to a cause by what else is true of its worker; the largest charge wins.
"""

from enum import IntEnum

from dashboards import fleet
from dashboards.queries import MODEL, WORKER, Scope, first, highest, labelled, total
from exporter.model import State
from exporter.signals import health, kv, queues, traffic

BACKLOG = 2  # requests that wait on one worker, for half of the window
PATIENCE = 0.5  # seconds; a busy worker's queues are never empty, but they move faster than this
SLOTS_FULL = 0.9
# SGLang stops admitting well before the pool is full: it sets room aside for future output tokens,
# and a decode worker also needs room for the whole next prompt.
POOL_TIGHT, DECODE_POOL_TIGHT = 0.7, 0.5


class Limit(IntEnum):
    NOTHING = 0
    PREFILL = 1
    KV_TRANSFER = 2
    DECODE = 3
    KV_MEMORY = 4
    UNCLEAR = 5
    STARTING = 6
    ROLE_MISSING = 7
    STALLED = 8
    HUNG = 9
    DOWN = 10


def verdict(s: Scope) -> str:
    """One `Limit`, or nothing where it cannot be known."""
    s = s.only("deployment", "model")  # one host's or worker's queues do not tell the cause

    def state(*states: State) -> str:
        return fleet.of_model(s, fleet.in_state(s, *states))

    def say(limit: Limit, evidence: str) -> str:
        return f"vector({limit.value}) and on () ({evidence})"

    reported = s.now(queues.QUEUED)
    # Follower nodes are left out: most have no queues of their own.
    running = f"{s.now(health.STATE, state='~serving|idle|unreadable|silent')} == 1"
    silent = f"{fleet.of_model(s, running)} unless on ({WORKER}) {reported}"
    blind = f"({silent}) or ({fleet.lost_workers(s)})"
    # The code rides in the last digit, so that max() picks the cause with the most requests.
    charges = " or ".join(
        labelled(f"ceil(sum({requests})) * 10 + {limit.value}", "cause", limit.name.lower())
        for limit, requests in _charges(s).items()
    )
    by_queues = first(
        f"max({charges}) % 10",
        say(Limit.UNCLEAR, _backlog(s, queue="!transfer")),
        say(Limit.STARTING, state(State.STARTING)),
        say(Limit.ROLE_MISSING, fleet.lone_role(s)),
        say(Limit.NOTHING, reported),
    )
    return first(
        say(Limit.DOWN, state(State.DOWN)),
        say(Limit.HUNG, state(State.HUNG)),
        say(Limit.STALLED, state(State.STALLED)),
        f"({by_queues}) and on () ({reported} or {state(State.STARTING)}) unless on () ({blind})",
    )


_KEY = f"{WORKER}, model"


def _waiting(s: Scope, **where: str) -> str:
    return total(s.median(queues.QUEUED, **where), _KEY)


def _backlog(s: Scope, **where: str) -> str:
    """Requests in these queues, where they are many and, by Little's law, wait long."""
    admitted = total(s.rate(traffic.QUEUE_TIME, "_count"), _KEY)
    waiting = _waiting(s, **where)
    return f"({waiting} >= {BACKLOG} unless {waiting} < {PATIENCE} * {admitted})"


def _charges(s: Scope) -> dict[Limit, str]:
    running = total(s.median(queues.RUNNING), _KEY)
    slots = total(s.now(queues.RUNNING_LIMIT), _KEY)
    usage = highest(s.median(kv.USAGE), _KEY)
    decode = _backlog(s, role="decode", queue="~prealloc|waiting|retracted")
    unified = _backlog(s, role="unified", queue="waiting")
    prefill = _backlog(s, role="prefill", queue="waiting")

    # A request in decode's waiting queue has its KV already, and lacks only a slot.
    no_slot = (
        f"({running} >= {SLOTS_FULL} * {slots} or {_backlog(s, role='decode', queue='waiting')})"
    )
    # Decode's room is taken by requests that prefill has yet to deliver, not by running ones.
    starved = f"({_waiting(s, queue='transfer')} > {running})"
    tight = f"{usage} >= {POOL_TIGHT}"
    # Unsent KV that fills prefill's pool also holds up the requests behind it.
    sending = (
        f"({_backlog(s, queue='inflight')} and "
        f"({_waiting(s, queue='inflight')} > {_waiting(s, queue='waiting')} or {tight}))"
    )
    upstream = f"{s.now(queues.QUEUED, role='prefill')} unless on ({MODEL}) {sending}"
    return {
        Limit.PREFILL: f"({prefill} unless {sending})"
        f" or (({decode} and {starved} unless {no_slot}) and on ({MODEL}) ({upstream}))"
        f" or ({unified} and {running} < {SLOTS_FULL} * {slots} unless {tight})",
        Limit.KV_TRANSFER: sending,
        Limit.DECODE: f"({decode} or {unified}) and {no_slot}",
        Limit.KV_MEMORY: f"(({decode} and {usage} >= {DECODE_POOL_TIGHT} unless {starved})"
        f" or ({unified} and {tight})) unless {no_slot}",
    }
