"""Markdown and HTML. Every piece of text passes through the format's escaping."""

import re
from base64 import b64encode
from collections.abc import Sequence
from typing import NamedTuple
from urllib.parse import quote

from jinja2 import Environment, PackageLoader, StrictUndefined

from exporter.report.sections import Section
from exporter.words import printable

TITLE = "SGLang report"


def _plain(text: str) -> str:
    """Also keeps a name from becoming a link by itself."""
    return re.sub(r"[\\`*_\[\]<>|&~$#!@]|:(?=//)|(?<=www)\.", r"\\\g<0>", printable(text))


class ReportText(NamedTuple):
    subtitle: str
    headlines: Sequence[str]
    paragraphs: Sequence[str]
    sections: Sequence[Section]


def _points(marker: str, texts: Sequence[str]) -> list[str]:
    lines = (f"{marker.format(n)} {_plain(text)}" for n, text in enumerate(texts, 1))
    return ["\n".join(lines)] if texts else []


def markdown(document: ReportText, folder: str) -> str:
    blocks = [f"# {TITLE}", _plain(document.subtitle), *_points("{}.", document.headlines)]
    blocks += map(_plain, document.paragraphs)
    for section in document.sections:
        blocks += [f"## {_plain(section.title)}", *map(_plain, section.text)]
        blocks += _points("-", section.points)
        for header, *rows in section.tables:
            lines = [
                map(_plain, header),
                ["---"] * len(header),
                *(map(_plain, row) for row in rows),
            ]
            blocks.append("\n".join(f"| {' | '.join(cells)} |" for cells in lines))
        for chart in section.charts:
            title = _plain(chart.title)
            blocks += [f"### {title}", f"![{title}]({quote(folder)}/{chart.name}.svg)"]
    return "\n\n".join(blocks) + "\n"


def html(document: ReportText) -> str:
    templates = Environment(
        loader=PackageLoader("exporter.report", "."), autoescape=True, undefined=StrictUndefined
    )
    templates.filters["base64"] = lambda text: b64encode(text.encode()).decode()
    page = templates.get_template("report.html")
    return page.render(title=TITLE, **document._asdict())
