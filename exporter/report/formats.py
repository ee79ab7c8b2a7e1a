"""Markdown and HTML. Every piece of text passes through the format's escaping."""

import re
from base64 import b64encode
from collections.abc import Sequence
from urllib.parse import quote

from jinja2 import Environment, PackageLoader, StrictUndefined

from exporter.report.sections import Section
from exporter.words import printable

TITLE = "SGLang report"


def _plain(text: str) -> str:
    """Also keeps a name from becoming a link by itself."""
    return re.sub(r"[\\`*_\[\]<>|&~$#!@]|:(?=//)|(?<=www)\.", r"\\\g<0>", printable(text))


def markdown(span: str, summary: Sequence[str], sections: Sequence[Section], folder: str) -> str:
    blocks = [f"# {TITLE}", *map(_plain, (span, *summary))]
    for section in sections:
        blocks += [f"## {section.title}", *map(_plain, section.text)]
        for header, *rows in section.tables:
            lines = [
                map(_plain, header),
                ["---"] * len(header),
                *(map(_plain, row) for row in rows),
            ]
            blocks.append("\n".join(f"| {' | '.join(cells)} |" for cells in lines))
        for chart in section.charts:
            blocks += [f"### {chart.title}", f"![{chart.title}]({quote(folder)}/{chart.name}.svg)"]
    return "\n\n".join(blocks) + "\n"


def html(span: str, summary: Sequence[str], sections: Sequence[Section]) -> str:
    templates = Environment(
        loader=PackageLoader("exporter.report", "."), autoescape=True, undefined=StrictUndefined
    )
    templates.filters["base64"] = lambda text: b64encode(text.encode()).decode()
    page = templates.get_template("report.html")
    return page.render(title=TITLE, span=span, summary=summary, sections=sections)
