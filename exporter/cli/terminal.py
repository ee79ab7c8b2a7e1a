"""Draws a status in a terminal. Everything is Text, so that no name is read as markup."""

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from exporter.snapshot import Status
from exporter.tables import CHIPS, tables
from exporter.words import printable


def draw(status: Status) -> RenderableType:
    parts: list[RenderableType] = [Text(f"{printable(status.banner)}\n")] if status.banner else []
    for table in tables(status):
        grid = Table(box=None, header_style="dim", pad_edge=False)
        for number, column in enumerate(table.columns):
            # An address or a figure must stay whole, so only words and headings are broken.
            cells = (word for row in table.rows for word in row.cells[number].split())
            whole = min(max(map(len, cells), default=0), 10 if column == "Model" else 30)
            grid.add_column(column, overflow="fold", min_width=whole)
        remarks = Table.grid(padding=(0, 1))
        remarks.add_column(no_wrap=True)
        remarks.add_column(overflow="fold")
        for row in table.rows:
            first, *rest = row.cells
            grid.add_row(
                Text(first, CHIPS[row.state].terminal if row.state else ""), *map(Text, rest)
            )
            if row.remark:
                remarks.add_row(
                    Text(f"{rest[0] if row.state else first}:", "dim"), Text(row.remark)
                )
        parts += [
            Text(table.title, "bold underline"),
            grid,
            Padding(remarks, (0, 0, 1, 0), expand=False),
        ]
    return Group(*parts, *(Text(printable(note), "dim") for note in status.notes))
