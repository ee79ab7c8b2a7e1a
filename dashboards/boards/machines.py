"""The wall's tiles for workers, GPUs and exporters."""

from dashboards import colours, findings, fleet
from dashboards.boards.common import NO_DATA, NO_GPU, SMALL
from dashboards.fleet import CARD
from dashboards.panels import Panel, tiles
from dashboards.queries import Scope, first, labelled, total
from exporter.config.thresholds import Thresholds
from exporter.signals import gpu, health, palette
from exporter.signals.findings import FINDINGS
from exporter.signals.states import STATES, WELL

# Beyond these counts a tile each is too small to read, and the healthy ones share tiles.
MOST_WORKERS, MOST_GPUS = 8, 16


def workers(s: Scope) -> Panel:
    codes, leaders = fleet.codes(s), fleet.codes(s, follower="false")  # a follower is not counted
    prefill = fleet.codes(s, role="prefill")  # which comes first
    crowd = f"on () count({codes}) > {MOST_WORKERS}"
    well = [state.code for state in WELL]
    shared = " or ".join(
        labelled(
            f'count_values by (role) ("n", count by (role) ({leaders} == {code})) * {code}',
            "state",
            str(code),
        )
        for code in well
    )
    counted = f'label_replace(({shared}) and {crowd}, "name", "($1)", "n", "(.*)")'
    each = total(f"{prefill} or {codes} or {fleet.lost_codes(s)}", "role, host, worker", "max")
    # Unless it is crowded, the second half keeps them all.
    alone = f"({each}) != {' != '.join(map(str, well))} or ({each} unless {crowd})"
    named = f'label_join({fleet.with_port(alone)}, "name", ":", "host", "port")'
    return tiles(
        "Workers",
        "".join(f"{s.capitalize()}: {row.meaning}. " for s, row in STATES.items() if not s.is_well)
        + "No data: its exporter is gone. `sglang-exporter status` gives the evidence. "
        f"Beyond {MOST_WORKERS} workers, serving and idle ones are counted by role.",
        {"{{role}} {{name}}": f"{counted} or {named}"},
        unit="none",
        words=colours.STATES,
        empty="No worker is being watched",
        span=12,
        size=SMALL,
        explained="gpus",
    )


def exporter_faults(s: Scope) -> dict[tuple[str, str], str]:
    """By their words and colours. Each makes other figures wrong, with or without the alerts."""
    return {
        ("Gone", palette.BAD): fleet.lost_exporters(s.only()),
        ("Label clash", palette.BAD): fleet.renamed_labels(),
        ("Overlap", palette.WARN): fleet.watched_twice(s.only("deployment")),
        ("Mismatch", palette.WARN): f"{s.only('deployment').now(health.MISMATCH)} == 1",
    }


def busy(s: Scope) -> Panel:
    # A GPU's tile keeps its place, because all come from the one series that it always has.
    up, roles = s.now(gpu.UP), fleet.gpu_roles(s)
    share = first(f"{up} - 1 < 0", s.now(gpu.UTILIZATION), f"{up} * -2", on=CARD)
    with_role = f"* on ({CARD}) group_left (role) {roles}"
    each = f"({total(up, CARD, 'group')} * {total(share, CARD, 'max')}) {with_role}"
    crowd = f"on () count({roles}) > {MOST_GPUS}"
    hosts = f"on () count({total(up, 'host', 'group')}) > 1"
    # The host's name takes most of a tile, so it is shown only where there are several.
    places = first(
        f'label_replace({total(up, "host", "group")}, "place", "$1 ", "host", "(.*)") and {hosts}',
        total(up, "host", "group"),
        on="host",
    )
    alone = f"({each} unless on ({CARD}) ({up} == 1 and {crowd}))"
    placed = f"{alone} * on (host) group_left (place) ({places})"
    named = f'label_join({placed}, "name", "#", "place", "gpu")'
    means = total(f"{s.now(gpu.UTILIZATION)} {with_role}", "role", "avg")
    return tiles(
        "GPUs busy",
        "The share of time in which a kernel ran, in the colour of the GPU's role. A "
        "deadlocked GPU reads 100% too, but draws little power. Lost: it no longer answers. "
        f"Beyond {MOST_GPUS} GPUs, a tile is the mean of a role.",
        {"{{role}} {{name}}": f"{means} and {crowd} or {named}"},
        unit="percentunit",
        decimals=0,
        colour=palette.UNKNOWN,
        named=colours.ROLES,
        words={-1: ("Lost", palette.BAD), -2: ("n/a", palette.UNKNOWN)},
        empty=NO_GPU,
        span=20,
        size=SMALL,
        explained="gpus",
    )


def gpu_health(s: Scope, t: Thresholds) -> Panel:
    of_cards = {
        **findings.gpu_faults(s),
        ("Hot", palette.WARN): fleet.hot_gpus(s, t.gpu_margin_celsius, t.gpu_temperature_celsius),
    }
    ranked = first(
        *(f"group by ({CARD}) ({seen}) * {n}" for n, seen in enumerate(of_cards.values())), on=CARD
    )
    others = {
        ("No driver", palette.BAD): findings.holding(s, FINDINGS["gpu_driver"]),
        ("No data", palette.UNKNOWN): fleet.lost_exporters(s),
        ("Healthy", palette.GOOD): fleet.gpu_roles(s),
    }
    driver, *rest = (
        f"group({seen}) * {n}" for n, seen in enumerate(others.values(), len(of_cards))
    )
    return tiles(
        "GPU health",
        "The worst finding on any GPU: an unreadable driver, a lost card, an uncorrected "
        "memory error or an Xid in the last 15 minutes, slowed clocks, or heat.",
        {"": first(driver, f"min(({ranked}) and on ({CARD}) {fleet.gpu_roles(s)})", *rest)},
        unit="none",
        words=dict(enumerate([*of_cards, *others])),
        empty=NO_DATA,
        span=4,
        size=SMALL,
        explained="gpus",
    )
