"""Reads the findings in what Prometheus stored of version 0.1.0, which exported only states and
kinds of GPU fault. Each query is silent wherever an exporter gives its findings itself."""

from collections.abc import Iterator

from dashboards import findings, fleet
from dashboards.queries import WORKER, Scope, first, highest, labelled
from exporter.signals import gpu, health, router
from exporter.signals.findings import FINDING, FINDINGS, About, Origin

_OLD = f"unless on (job, instance) {FINDING.name}"


def queries(s: Scope, wide: Scope) -> Iterator[tuple[str, str]]:
    """Each comes with its clue. It has the label `finding`, and says when that began."""
    dates = {"hang": f"time() - {s.now(health.LOOP_SILENCE)}", "start": s.now(health.START_TIME)}
    for row in findings.rows_from(Origin.STATE):
        if not (states := "|".join(findings.states_of(row))):
            continue
        if row.about is About.ROUTER:
            mute = f"{s.only('deployment').now(router.STATE, state=f'~{states}')} == 1 {_OLD}"
            expr = f"{highest(mute, 'deployment, host, router')} * time()"
            metrics = [router.STATE]
        else:
            held = highest(f"{s.nodes(health.STATE, state=f'~{states}')} == 1 {_OLD}", WORKER)
            held = fleet.of_model(s, held)
            expr = f"({held}) * time()"
            if date := dates.get(row.name):
                expr = first(f"{highest(date, WORKER)} and on ({WORKER}) ({held})", expr, on=WORKER)
            metrics = [health.STATE, health.FOLLOWER[health.STATE]]
        seen = (f"{wide.during('max_over_time', m, state=f'~{states}')} == 1" for m in metrics)
        yield labelled(f"({expr})", "finding", row.name), " or ".join(seen)
    # Of two rows with one label, the first is taken.
    rows = {row.gpu_fault: row for row in reversed(FINDINGS.values()) if row.gpu_fault}
    faults = (
        labelled(
            f"({highest(f'{s.now(gpu.FAULT, fault=label)} {_OLD}', fleet.CARD)} * time())",
            "finding",
            row.name,
        )
        for label, row in rows.items()
    )
    yield " or ".join(faults), wide.during("max_over_time", gpu.FAULT)
    failing = f"{s.now(gpu.NVML_PROBLEM, reason='!no_library')} {_OLD}"
    dated = f"{highest(failing, 'host, reason')} * time()"
    coded = f'label_replace({dated}, "code", "$1", "reason", "(.*)")'
    clue = wide.during("max_over_time", gpu.NVML_PROBLEM, reason="!no_library")
    yield labelled(coded, "finding", "gpu_driver"), clue
