"""Turns rows of panels into a dashboard: the grid, the variables and the links."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise

from grafanalib import core as g

from dashboards import availability, findings
from dashboards.panels import Json, Panel, source
from dashboards.queries import Scope, check, le
from exporter.signals import health, palette
from exporter.signals.findings import Origin

COLUMNS = 24
TAG = "sglang-exporter"
VARIABLES = ("deployment", "model", "host", "worker")
PICKED = Scope("$__rate_interval", {name: f"${name}" for name in VARIABLES})

Row = tuple[int, Sequence[Panel]]  # the height, and the panels from left to right


def row(height: int, *panels: Panel) -> Row:
    return height, panels


def choice(name: str, label: str, seconds: Sequence[float], default: float) -> Json:
    """A variable that offers bucket bounds, spelled as the `le` label is."""
    values = [le(bound) for bound in seconds]
    return {
        "type": "custom",
        "name": name,
        "label": label,
        "query": ",".join(values),
        "current": {"text": le(default), "value": le(default)},
        "options": [{"text": v, "value": v, "selected": v == le(default)} for v in values],
    }


def board(
    name: str,
    title: str,
    about: str,
    *rows: Row | str,
    since: str = "1h",
    refresh: str = "30s",
    variables: Sequence[Json] = (),
    picked: Scope = PICKED,
) -> g.Dashboard:
    """A string among the rows is a heading. The labels that `picked` matches can be chosen."""
    return g.Dashboard(
        uid=f"sglx-{name}",
        title=f"SGLang / {title}",
        description=about,
        tags=[TAG],
        timezone="browser",
        time=g.Time(f"now-{since}", "now"),
        refresh=refresh,
        sharedCrosshair=True,
        graphTooltip=1,
        links=[g.DashboardLink(tags=[TAG], includeVars=True, title="SGLang")],
        annotations=g.Annotations(list(_marks(picked))),
        templating=g.Templating([*_variables(list(picked.match)), *variables]),
        panels=[panel | {"id": n} for n, panel in enumerate(_place(rows), start=1)],
    )


def _marks(picked: Scope) -> Iterator[Json]:
    """They are drawn on every chart. Over a week a step is many minutes, so each looks back over
    its whole step."""
    s = picked.only("deployment", "host", "worker").over("$__interval")

    def in_step(selector: str) -> str:
        return f"(max_over_time({selector}[{s.window}]) or {selector} + 0)"

    restarts = s.now(health.RESTARTS)
    faults = s.now(health.STATE, state="~" + "|".join(findings.grave_states()))
    own = [
        (
            row.noun,
            row.colour,
            f"{row.noun}: {{{{{row.about}}}}}",
            in_step(findings.holding(s, row)),
        )
        for row in findings.rows_from(Origin.OWN)
    ]
    for name, colour, text, expr in (
        (
            "Restarts",
            palette.MUTED,
            "{{worker}} on {{host}} restarted",
            f"{restarts} > ({restarts} offset {s.window} or min_over_time({restarts}[{s.window}]))",
        ),
        (
            "Incidents",
            palette.BAD,
            "{{worker}} on {{host}} is {{state}}",
            f"{in_step(faults)} == 1",
        ),
        (
            "No service",
            palette.BAD,
            "{{deployment}} is unavailable",
            f"({availability.unavailable(s)}) + 1 or ({availability.seconds_unavailable(s)}) > 0",
        ),
        *own,
    ):
        check(expr, text)
        shown = {"name": name, "enable": True, "hide": True, "iconColor": colour}
        yield shown | {"datasource": source(), "expr": expr, "step": "30s", "titleFormat": text}


def _place(rows: Sequence[Row | str]) -> Iterator[Json]:
    y = 0
    for each in rows:
        if isinstance(each, str):
            yield g.RowPanel(title=each, gridPos=g.GridPos(1, COLUMNS, 0, y)).to_json_data()
            y += 1
            continue
        height, panels = each
        sums = [0, *accumulate(panel.span for panel in panels)]
        edges = [round(COLUMNS * part / sums[-1]) for part in sums]
        for panel, (left, right) in zip(panels, pairwise(edges), strict=True):
            yield panel.json | {"gridPos": g.GridPos(height, right - left, left, y)}
        y += height


def _variables(names: Sequence[str]) -> Iterator[g.Template]:
    yield g.Template(
        name="datasource",
        label="Data source",
        type="datasource",
        query="prometheus",
        default="prometheus",
    )
    for n, name in enumerate(names):
        yield g.Template(
            name=name,
            label=name.capitalize(),
            dataSource=source(),
            query=f"label_values({PICKED.only(*names[:n]).nodes(health.INFO)}, {name})",
            refresh=g.REFRESH_ON_TIME_RANGE_CHANGE,
            multi=True,
            includeAll=True,
            allValue=".*",  # also what has appeared since the list was read, or lacks the label
            default="$__all",
        )
