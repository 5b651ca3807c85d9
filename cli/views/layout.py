"""The building blocks of terminal reports. All text passes through `plain`."""

import re
from collections.abc import Iterable, Sequence

from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from latprobe.cli.text import printable


def console() -> Console:
    return Console(markup=False, emoji=False, highlight=False)


def print_parts(parts: Iterable[RenderableType]) -> None:
    """Without the spaces that rich pads lines with."""
    out = console()
    with out.capture() as captured:
        for part in parts:
            out.print(part)
    print(re.sub(r" +((?:\x1b\[0m)*)$", r"\1", captured.get(), flags=re.MULTILINE), end="")


def plain(text: str, style: str = "") -> Text:
    return Text(printable(text), style)


def heading(text: str) -> Text:
    return Text("\n") + plain(text, "bold")


def remark(text: str) -> RenderableType:
    return Padding(plain(text, "dim"), (0, 0, 0, 2), expand=False)


def table(headers: Sequence[str], rows: Iterable[Sequence[str | Text]]) -> Table:
    """Columns align right, except the first and those whose header starts with `<`."""
    grid = Table(box=None, header_style="underline", padding=(0, 0, 0, 2))
    for position, header in enumerate(headers):
        left = position == 0 or header.startswith("<")
        grid.add_column(
            plain(header.removeprefix("<")),
            justify="left" if left else "right",
            no_wrap=not left,
            overflow="fold",
        )
    for row in rows:
        grid.add_row(*(cell if isinstance(cell, Text) else plain(cell) for cell in row))
    return grid


def bar(length: float, width: int, offset: float = 0.0) -> Text:
    """A bar in a field of `width` cells; `length` and `offset` are shares of the field."""
    start = min(int(offset * width), width - 1)
    cells = min(max(round(length * width), 1 if length > 0 else 0), width - start)
    return Text(" " * start + "#" * cells, "cyan", no_wrap=True)
