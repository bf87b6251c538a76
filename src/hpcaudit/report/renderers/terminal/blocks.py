"""Draws blocks in the terminal."""

import textwrap
from collections.abc import Iterable, Iterator, Sequence

from rich.console import Console
from rich.text import Text

from hpcaudit.model.naming import truncate_middle
from hpcaudit.report.blocks import Block, FindingList, Note, Properties
from hpcaudit.report.renderers.terminal.style import escape_text, make_table, print_heading
from hpcaudit.report.table import Column, Row, Table

_STYLES = {
    "good": "green",
    "fair": "yellow",
    "poor": "red",
    "dim": "dim",
    "hint": "dim",
    "warning": "yellow",
    "error": "red",
}
# A table whose text columns would get less than the minimum is split instead.
_MIN_NAME_LENGTH, _MAX_NAME_LENGTH = 16, 72
_COLUMN_GAP = 2
_MAX_INDENT_DEPTH = 30
_FINDING_INDENT = "   "


def print_blocks(console: Console, blocks: Iterable[Block], show_all: bool = False) -> None:
    """Without `show_all`, prints the summary: no detail blocks or columns, and only the top rows of each table."""
    is_after_properties = False
    for block in blocks:
        match block:
            case Table() | Properties() | Note() if block.is_detail and not show_all:
                continue
            case Table() if rows := list(
                block.iterate_rows(block.terminal_rows) if show_all else block.select_summary_rows()
            ):
                _print_table(console, block, rows, show_all)
            case Properties() if any(block.items.values()):
                _print_properties(console, block, is_after_properties)
            case Note() if block.title:
                print_heading(console, block.title, block.text)
            case Note() if block.text:
                console.print(escape_text(block.text, _STYLES.get(block.level, "")))
            case FindingList():
                _print_findings(console, block, None if show_all else block.summary_count)
            case _:
                continue
        is_after_properties = isinstance(block, Properties) and not block.title


def _print_table(console: Console, table: Table, rows: list[Row], show_all: bool) -> None:
    truncation = f"top {len(rows):,} of {table.row_count:,}" * (len(rows) < table.row_count and not table.is_tree)
    print_heading(console, table.title, "; ".join(filter(None, (truncation, table.description))))
    columns = [column for column in table.visible_columns if show_all or not column.is_detail]
    texts = {column: [_format_cell(table, column, row) for row in rows] for column in columns}
    for index, part in enumerate(_split_columns(texts, console.width)):
        part.sort(key=lambda column: column.unit.is_unbounded)
        cells_by_column = {column: texts[column] for column in part}
        grid = make_table(*(f"{'' if column.unit.name else '<'}{escape_text(column.header).plain}" for column in part))
        for cells in zip(
            *(cells_by_column.values() if show_all else _truncate_names(cells_by_column, console.width)), strict=True
        ):
            grid.add_row(*cells)
        if index:
            console.print()
        console.print(grid)
    if show_all and (legend := [f"{column.header}: {column.description}." for column in columns if column.description]):
        _print_wrapped(console, " ".join(legend), style="dim")


def _format_cell(table: Table, column: Column, row: Row) -> Text:
    cell = column.get_cell(row)
    text = cell.text
    if table.is_tree and column is table.columns[0]:
        depth = row["depth"]
        text = "  " * min(depth, _MAX_INDENT_DEPTH) + f"[{depth}] " * (depth > _MAX_INDENT_DEPTH) + text
    return escape_text(text, _STYLES.get(cell.style, ""))


def _measure_column(column: Column, cells: list[Text]) -> int:
    return max(len(column.header), *(cell.cell_len for cell in cells))


def _truncate_names(texts: dict[Column, list[Text]], max_width: int) -> Iterator[list[Text]]:
    """Shortens the cells of unbounded columns to a common limit, the largest at which no row wraps."""
    widths = {column: _measure_column(column, cells) for column, cells in texts.items()}

    def measure_row(limit: int) -> int:
        capped_widths = (min(width, limit) if column.unit.is_unbounded else width for column, width in widths.items())
        return sum(capped_widths) + _COLUMN_GAP * (len(widths) - 1)

    limit = max(
        (limit for limit in range(_MIN_NAME_LENGTH, _MAX_NAME_LENGTH + 1) if measure_row(limit) <= max_width),
        default=_MIN_NAME_LENGTH,
    )
    for column, cells in texts.items():
        yield (
            [Text(truncate_middle(cell.plain, limit), cell.style) for cell in cells]
            if column.unit.is_unbounded
            else cells
        )


def _split_columns(texts: dict[Column, list[Text]], max_width: int) -> Iterator[list[Column]]:
    """Splits a table that is wider than `max_width`, so that no number is truncated. Each part has the first column."""

    def measure_width(columns: Sequence[Column]) -> int:
        return sum(widths[column] + _COLUMN_GAP for column in columns) - _COLUMN_GAP

    widths = {}
    for column, cells in texts.items():
        width = _measure_column(column, cells)
        widths[column] = width if column.unit.name else min(width, _MIN_NAME_LENGTH)
    part: list[Column] = []
    for column in texts:
        if len(part) > 1 and measure_width([*part, column]) > max_width:
            yield list(part)
            del part[1:]
        part.append(column)
    yield part


def _print_properties(console: Console, properties: Properties, is_continuation: bool) -> None:
    if properties.title:
        print_heading(console, properties.title, properties.description)
    elif not is_continuation:
        console.print()
    items = {label: text for label, text in properties.items.items() if text}
    grid = make_table("<", "<")
    grid.show_header, grid.box = False, None
    for label, text in items.items():
        grid.add_row(escape_text(f"{label:<8} ", "bold"), escape_text(text))
    console.print(grid)


def _print_findings(console: Console, findings: FindingList, limit: int | None) -> None:
    entries = findings.entries[:limit]
    truncation = f"top {len(entries)} of {len(findings.entries)}; " * (len(entries) < len(findings.entries))
    print_heading(console, "Findings", f"{truncation}gains are estimates")
    for number, entry in enumerate(entries, 1):
        gain = (f"{entry.gain} ({entry.gain_fraction:.0%})  ", "bold red")
        location = escape_text(f"  {entry.location}".rstrip(), "dim")
        console.print(Text.assemble(f"{number}. ", gain, escape_text(entry.text, "bold"), location))
        if limit is None:
            _print_wrapped(console, " ".join([*entry.evidence, entry.assumption]), _FINDING_INDENT)
        _print_wrapped(console, f"Next: {entry.next_step}", _FINDING_INDENT)


def _print_wrapped(console: Console, text: str, indent: str = "", style: str = "") -> None:
    for line in textwrap.wrap(escape_text(text).plain, max(console.width - len(indent), 1)):
        console.print(escape_text(indent + line, style))
