"""What limits a deployment, over all its exporters. Each has charged its workers' backlogs."""

import re

from dashboards import fleet
from dashboards.queries import Scope, labelled, total
from exporter.signals import health
from exporter.signals.limit import (
    DETOUR,
    FAULTS,
    JAMS,
    LIMITED,
    NOT_KNOWN,
    PREFILL_IS_BUSY,
    UPSTREAM,
    Bottleneck,
)


def verdict(s: Scope) -> str:
    """One `Bottleneck`, or nothing if it is not known. It follows `speed.limit.verdict`."""
    # One host's queues do not tell the cause. A worker whose model is not known may be the one.
    model = {"model": f"~{s.match['model']}|"} if "model" in s.match else {}
    s = s.only("deployment")

    def held(cause: str) -> str:
        return s.now(LIMITED, **model, cause=cause)

    def say(limit: Bottleneck, evidence: str = "") -> str:
        return f"group({evidence or held(limit.cause)}) * {limit.value}"

    def charge(limit: Bottleneck, more: str = "") -> str:
        """The code rides in the last digit, so that max() picks the one with the most requests."""
        own = held(limit.cause)
        requests = total(f"{own} or {more}") if more else total(own, "cause")
        return f"round({requests}) * 10 + {limit.value}"

    busy, transfer = f"max({s.now(PREFILL_IS_BUSY, **model)})", Bottleneck.KV_TRANSFER
    computing = f"{held(UPSTREAM)} and on () {busy} == 1 unless on () {held(transfer.cause)}"
    charges = {limit: charge(limit) for limit in JAMS} | {
        Bottleneck.PREFILL: charge(Bottleneck.PREFILL, computing),
        transfer: labelled(charge(transfer, f"{held(UPSTREAM)} and on () {busy} == 0"), "n", "1"),
    }
    by_queues = (
        f"max({' or '.join(charges.values())}) % 10",
        say(Bottleneck.UNCLEAR, held(f"~{Bottleneck.UNCLEAR.cause}|{UPSTREAM}")),
        say(Bottleneck.STARTING),
        say(Bottleneck.ROLE_MISSING, fleet.with_one_role(s)),
        say(Bottleneck.NOTHING, s.now(LIMITED, **model)),
    )
    lost = f"{s.over('1h').during('last_over_time', health.UP)} and on (job, instance) up == 0"
    known = f"({' or '.join(by_queues)}) unless on () ({held(NOT_KNOWN)} or {lost})"
    # Without its spare blanks, it keeps within the length that proxies allow a query.
    return re.sub(
        r" ?([,*+%]|==) |(?<=on|by) (?=\()",
        r"\1",
        " or ".join([*map(say, FAULTS), f"max({s.now(DETOUR, **model)})", known]),
    )
