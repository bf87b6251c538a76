"""The console, table style and headings that all terminal output shares."""

import sys
from collections.abc import Iterable
from typing import IO, cast

from rich import box
from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, RenderResult
from rich.segment import Segment
from rich.table import Table
from rich.text import Text

from hpcaudit.model.formatting import (
    escape_control_characters,
)

_FILE_WIDTH = 110


def make_console(stream: IO[str] | None = None) -> Console:
    """A console with markup disabled, so that names from the profiled program are printed literally."""
    stream = stream or sys.stdout
    width = None if stream.isatty() else _FILE_WIDTH
    return Console(file=stream, width=width, markup=False, emoji=False, highlight=False)


def escape_text(text: str, style: str = "") -> Text:
    """`text` with its control characters and non-UTF-8 bytes escaped."""
    return Text(escape_control_characters(text), style=style)


class _TrimmedTable(Table):
    """Strips trailing spaces, which would wrap into blank lines when pasted into an email."""

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        segments = cast("Iterable[Segment]", super().__rich_console__(console, options))  # there is no title
        for line in Segment.split_lines(segments):
            yield from Segment.adjust_line_length(line, cell_len("".join(segment.text for segment in line).rstrip()))
            yield Segment.line()


def make_table(*headers: str) -> Table:
    """Columns are numeric, right-aligned and never wrapped. A header that starts with `<` marks a text column."""
    table = _TrimmedTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0), header_style="")
    for header in headers:
        if header.startswith("<"):
            table.add_column(header[1:], overflow="fold")
        else:
            table.add_column(header, justify="right", no_wrap=True)
    return table


def print_heading(console: Console, title: str, description: str = "") -> None:
    console.print()
    console.print(
        Text.assemble(escape_text(title, "bold"), escape_text(f"  {description}" if description else "", "dim"))
    )
