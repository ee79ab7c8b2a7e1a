"""The status page."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from exporter.snapshot import Status
from exporter.tables import tables

_TEMPLATES = Environment(
    loader=PackageLoader("exporter.web", "."), autoescape=True, undefined=StrictUndefined
)


def render(status: Status) -> str:
    return _TEMPLATES.get_template("status.html").render(status=status, tables=tables(status))
