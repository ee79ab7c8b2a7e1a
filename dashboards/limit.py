"""What limits a deployment, over all its exporters. Each has charged its workers' backlogs."""

from dashboards import fleet
from dashboards.queries import Scope, first, labelled
from exporter.signals import health
from exporter.signals.limit import (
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

    jams = {limit: held(limit.cause) for limit in JAMS}
    busy = s.now(PREFILL_IS_BUSY, **model)
    owed = f"{held(UPSTREAM)} unless on () {jams[Bottleneck.KV_TRANSFER]}"
    computing = f"({jams[Bottleneck.PREFILL]} or {busy} == 1)"
    jams[Bottleneck.PREFILL] += f" or ({owed} and on () {computing})"
    jams[Bottleneck.KV_TRANSFER] += f" or ({owed} unless on () {computing} and on () {busy})"
    # The code rides in the last digit, so that max() picks the cause with the most requests.
    charges = " or ".join(
        labelled(f"round(sum({requests})) * 10 + {limit.value}", "n", str(limit.value))
        for limit, requests in jams.items()
    )
    by_queues = first(
        f"max({charges}) % 10",
        say(Bottleneck.UNCLEAR, f"{held(Bottleneck.UNCLEAR.cause)} or {held(UPSTREAM)}"),
        say(Bottleneck.STARTING),
        say(Bottleneck.ROLE_MISSING, fleet.lone_role(s)),
        say(Bottleneck.NOTHING),
    )
    lost = f"{s.over('1h').during('last_over_time', health.UP)} and on (job, instance) up == 0"
    return first(*map(say, FAULTS), f"({by_queues}) unless on () ({held(NOT_KNOWN)} or {lost})")
