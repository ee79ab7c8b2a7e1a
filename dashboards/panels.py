"""The house style over grafanalib. A panel is a title, what a bad reading means, and queries."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from string import ascii_uppercase
from typing import Any, Required, TypedDict, Unpack

from grafanalib import core as g

from dashboards import colours
from dashboards.queries import check
from exporter.signals import palette

Json = dict[str, Any]
Queries = Mapping[str, str]  # legend: PromQL
Words = Mapping[int, tuple[str, str]]  # value: text and colour
Steps = Sequence[tuple[float, str]]  # from this value on: colour

# Without these, a flat 0 is drawn on a scale of 0 to 100.
_LEAST_SCALE = {"percentunit": 0.05, "reqps": 0.1, "s": 0.01, "none": 0.1}


class Look(TypedDict, total=False):
    unit: Required[str]
    empty: Required[str]  # shown where there is no data: why that may be
    span: int  # its share of the row's width
    colour: str
    named: Mapping[str, str]  # pattern of a series' name: colour
    steps: Steps
    words: Words
    decimals: int
    top: float
    bottom: float  # where the axis starts unless values go lower; 0 without it
    renamed: Mapping[str, str]  # a series' name: the words to show for it
    retitled: Mapping[str, str]  # the same, for the names that a pattern matches
    explained: str  # the board that a click on it opens
    unjudged: str  # a pattern for the names that keep the panel's colour, whatever their value
    size: int  # of its figures, in pixels. Without one, Grafana fits them to the panel
    every: str  # the least time between two points


@dataclass(frozen=True)
class Panel:
    json: Json
    span: int = 1


@dataclass(frozen=True)
class Column:
    expr: str
    unit: str = "none"
    decimals: int = 0
    steps: Steps = ()
    words: Words = field(default_factory=dict)


def source() -> Json:
    return {"type": "prometheus", "uid": "${datasource}"}


def stat(title: str, about: str, queries: Queries, **look: Unpack[Look]) -> Panel:
    """Figures of this moment. The query is instant, so a series that ends leaves no number."""
    return _stat(title, about, queries, look, "value")


def tiles(title: str, about: str, queries: Queries, **look: Unpack[Look]) -> Panel:
    """As `stat`, with the colour as the background: for words, and for one tile a thing."""
    return _stat(title, about, queries, look, "background_solid")


def graph(
    title: str,
    about: str,
    queries: Queries,
    *,
    stack: bool = False,
    legend: bool = True,
    line: str = "",
    **look: Unpack[Look],
) -> Panel:
    """`line` names a series that stays out of the stack."""
    many = any("{{host}}" in name for name in queries)
    options = {
        "legend": {"showLegend": legend, "displayMode": "list", "placement": "bottom", "calcs": []},
        "tooltip": {"mode": "single" if many else "multi", "sort": "desc"},
    }
    custom: Json = {
        # In a stack, the line of a series at 0 would outline the one below in the wrong colour.
        "lineWidth": 0 if stack else 1 if many else 2,
        "fillOpacity": 80 if stack else 0,
        "showPoints": "never" if stack else "auto",  # or a lone sample is invisible
        "pointSize": 2,
        "spanNulls": False,
        "stacking": {"mode": "normal" if stack else "none", "group": "A"},
        "thresholdsStyle": {"mode": "dashed" if "steps" in look else "off"},
    }
    if "bottom" in look:
        custom["axisSoftMin"] = look["bottom"]
    if "top" not in look:
        custom["axisSoftMax"] = _LEAST_SCALE.get(look["unit"], 1)
    mode = {"mode": "fixed", "fixedColor": look["colour"]} if "colour" in look else None
    defaults = {"custom": custom, "color": mode or {"mode": "palette-classic"}}
    targets = _targets(queries, interval=look.get("every", ""))
    panel = _panel("timeseries", title, about, targets, look, options, defaults)
    if line:
        alone = {
            "custom.stacking": {"mode": "none"},
            "custom.fillOpacity": 0,
            "custom.lineWidth": 2,
        }
        panel.json["fieldConfig"]["overrides"].append(_override("byName", line, alone))
    return panel


def timeline(title: str, about: str, queries: Queries, **look: Unpack[Look]) -> Panel:
    options = {
        "mergeValues": True,
        "showValue": "never" if any("{{" in name for name in queries) else "auto",
        "rowHeight": 0.85,
        "legend": {"showLegend": True, "displayMode": "list", "placement": "bottom"},
    }
    # Coloured by thresholds, it would name bands of values instead of the words.
    colour = {"mode": "fixed", "fixedColor": palette.UNKNOWN}
    defaults = {"color": colour, "custom": {"fillOpacity": 90, "lineWidth": 0}}
    return _panel("state-timeline", title, about, _targets(queries), look, options, defaults)


def heatmap(title: str, about: str, buckets: str, **look: Unpack[Look]) -> Panel:
    options = {
        "calculate": False,
        "cellGap": 1,
        "color": {"mode": "scheme", "scheme": "Oranges", "steps": 64, "reverse": False},
        "filterValues": {"le": 1e-9},
        "yAxis": {"unit": look["unit"]},
        "cellValues": {"unit": "suffix:/s"},
        "legend": {"show": False},
    }
    targets = _targets({"{{le}}": buckets}, format="heatmap")
    return _panel("heatmap", title, about, targets, look, options)


def table(
    title: str,
    about: str,
    labels: Mapping[str, str],
    columns: Mapping[str, Column],
    *,
    empty: str,
    span: int = 1,
) -> Panel:
    """`labels` maps the labels that identify a row to their headings."""
    queries = {heading: column.expr for heading, column in columns.items()}
    targets = _targets(queries, instant=True, format="table")
    values = [f"Value #{target.refId}" for target in targets] if len(targets) > 1 else ["Value"]
    headings = {**labels, **dict(zip(values, columns, strict=True))}
    check(" ".join(queries.values()), "".join(f"{{{{{label}}}}}" for label in labels))
    options = {"showHeader": True, "cellHeight": "sm"}
    panel = _panel("table", title, about, targets, {"unit": "none", "empty": empty}, options)
    panel.json["fieldConfig"] = {
        "defaults": {"unit": "none", "noValue": empty, "custom": {"minWidth": 70}},
        "overrides": [
            _override("byRegexp", ".*", {"noValue": "-"}),
            _override("byName", "Role", _cell({role[:-2]: c for role, c in colours.ROLES.items()})),
            *(_override("byName", name, _column(column)) for name, column in columns.items()),
        ],
    }
    order = {"indexByName": {name: n for n, name in enumerate(headings)}, "renameByName": headings}
    panel.json["transformations"] = [
        {"id": "merge", "options": {}},
        {"id": "filterFieldsByName", "options": {"include": {"names": list(headings)}}},
        {"id": "organize", "options": order},
    ]
    return Panel(panel.json, span)


def _stat(title: str, about: str, queries: Queries, look: Look, coloured: str) -> Panel:
    options = {
        "reduceOptions": {"calcs": ["last"], "fields": "", "values": False},
        "textMode": "value_and_name" if any(queries) else "value",
        "colorMode": coloured,
        "graphMode": "none",
        "justifyMode": "center",
        "orientation": "auto",
        "wideLayout": False,
    }
    if size := look.get("size"):
        options["text"] = {"valueSize": size, "titleSize": 15}
    return _panel("stat", title, about, _targets(queries, instant=True), look, options)


def _targets(queries: Queries, **how: Any) -> list[g.Target]:
    for legend, expr in queries.items():
        check(expr, legend)
    return [
        g.Target(expr=expr, legendFormat=legend, refId=ref, intervalFactor=1, **how)
        for ref, (legend, expr) in zip(ascii_uppercase, queries.items(), strict=False)
    ]


def _panel(
    kind: str,
    title: str,
    about: str,
    targets: list[g.Target],
    look: Look,
    options: Json,
    more: Json | None = None,
) -> Panel:
    # Without a colour of its own, no data would take that of a good reading.
    nothing = {"match": "null+nan", "result": {"text": look["empty"], "color": palette.UNKNOWN}}
    mappings, colour = _words(look.get("words", {})), look.get("colour", palette.TEXT)
    if kind == "stat":
        mappings.append({"type": "special", "options": nothing})
    defaults: Json = {
        "unit": look["unit"],
        "noValue": look["empty"],
        "decimals": look.get("decimals"),
        "min": None if "bottom" in look else 0,
        "max": look.get("top"),
        "color": {"mode": "thresholds"},
        "thresholds": _steps(colour, look.get("steps", ())),
        "mappings": mappings,
    }
    # Shades tell the workers of one role apart; a judged figure keeps its warning colours.
    shade = "shades" if kind == "timeseries" and "{{host}}" in targets[0].legendFormat else "fixed"
    overrides = [
        _override("byRegexp", f"/^{name}$/", _paint(own, shade, kind, look.get("steps", ())))
        for name, own in look.get("named", {}).items()
    ]
    if like := look.get("unjudged"):
        overrides.append(_override("byRegexp", f"/^({like})$/", {"thresholds": _steps(colour, ())}))
    names = look.get("renamed", {}).items()
    overrides += [_override("byName", name, {"displayName": words}) for name, words in names]
    patterns = look.get("retitled", {}).items()
    overrides += [
        _override("byRegexp", f"/^{like}$/", {"displayName": words}) for like, words in patterns
    ]
    if name := look.get("explained"):
        url = f"/d/sglx-{name}?${{__all_variables}}&${{__url_time_range}}"
        defaults["links"] = [{"title": "The board that explains this", "url": url}]
    config = {"defaults": defaults | (more or {}), "overrides": overrides}
    base = g.Panel(
        title=title, description=about, dataSource=source(), targets=targets, maxDataPoints=None
    )
    json = base.panel_json({"type": kind, "options": options, "fieldConfig": config})
    return Panel(json, look.get("span", 1))


def _paint(colour: str, mode: str, kind: str, steps: Steps) -> Json:
    if steps and kind != "timeseries":
        return {"thresholds": _steps(colour, steps)}
    return {"color": {"mode": mode, "fixedColor": colour}}


def _steps(base: str, steps: Steps) -> Json:
    rest = [{"color": colour, "value": value} for value, colour in steps]
    return {"mode": "absolute", "steps": [{"color": base, "value": None}, *rest]}


def _words(words: Mapping[Any, tuple[str, str]]) -> list[Json]:
    options = {str(value): {"text": text, "color": c} for value, (text, c) in words.items()}
    return [{"type": "value", "options": options}] if words else []


def _cell(named: Mapping[str, str]) -> Json:
    words = {name: (name, colour) for name, colour in named.items()}
    return {
        "mappings": _words(words),
        "thresholds": _steps(palette.TEXT, ()),
        "custom.cellOptions": {"type": "color-text"},
    }


def _column(column: Column) -> Json:
    cell = {"type": "color-background", "mode": "basic"} if column.words else {"type": "color-text"}
    return {
        "unit": column.unit,
        "decimals": column.decimals,
        "mappings": _words(column.words),
        "thresholds": _steps("transparent" if column.words else palette.TEXT, column.steps),
        "custom.cellOptions": cell,
    }


def _override(matcher: str, name: str, properties: Json) -> Json:
    return {
        "matcher": {"id": matcher, "options": name},
        "properties": [{"id": key, "value": value} for key, value in properties.items()],
    }
