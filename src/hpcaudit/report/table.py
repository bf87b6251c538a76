"""The table specification: JSON key, columns, units and descriptions, declared once for all renderers."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING, Any, Literal

from hpcaudit.model.formatting import NOT_MEASURED

if TYPE_CHECKING:  # `bench` must start without importing Polars
    import polars as pl

type Row = Mapping[str, Any]
type Style = Literal["", "good", "fair", "poor", "dim"]

# Rows with a smaller fraction of the time are left out of the terminal's summary, and start collapsed in HTML.
MIN_SUMMARY_FRACTION = 0.01
# Rows are sorted by importance, so the search for summary rows stops after skipping this many.
_MAX_SKIPPED_ROWS = 1000
_MIN_EXPANDED_ROWS, _DETAIL_EXPANDED_ROWS = 3, 6


@dataclass(frozen=True)
class Unit:
    name: str | None
    """The unit of the raw value, as JSON states it. None for text."""
    format: Callable[[Any], str] = str
    rate: Callable[[Any], Style] = lambda _: ""
    has_bar: bool = False
    """The value is a fraction, which HTML also draws as a bar."""
    is_unbounded: bool = False
    """Text of any length, such as a function name. The terminal prints it last and may truncate it."""

    @property
    def is_rated(self) -> bool:
        return self.rate(0) == "poor"


@dataclass(frozen=True)
class Cell:
    text: str
    value: Any = None
    """The raw value. HTML sorts a numeric column by it."""
    style: Style = ""


@dataclass(frozen=True)
class Column:
    header: str
    value: str | Callable[[Row], Any]
    """A key of the row, or a function of the row. A function may return a `Cell` to override the unit's format."""
    unit: Unit
    description: str = ""
    is_detail: bool = False
    """The terminal prints it only with --all."""

    def get_cell(self, row: Row) -> Cell:
        value = self.value(row) if callable(self.value) else row.get(self.value)
        if isinstance(value, Cell):
            return value
        if value is None:
            return Cell(NOT_MEASURED if self.unit.name else "")
        return Cell(self.unit.format(value), value, self.unit.rate(value))


@dataclass(frozen=True)
class Table:
    key: str
    """The JSON key of `rows`. With a dot, as in "io.files", it is the path into a `JsonValue` that holds them.

    The path ends at the first list, so "roofline.work" names a second table of the rows at "roofline".
    """
    title: str
    rows: pl.DataFrame | Sequence[Any] | None
    """Mappings or dataclass instances, most important first. None if not measured. An empty table is not drawn.

    HTML links a row that has a `file` and a `line` to its source code.
    """
    columns: Sequence[Column]
    description: str = ""
    _: KW_ONLY
    is_detail: bool = False
    """The terminal prints it only with --all."""
    is_tree: bool = False
    """The first column is indented by each row's `depth`, and the rows cannot be sorted."""
    summary_rows: int | None = None
    """Maximum number of rows in the terminal without --all. None prints every row."""
    summary_filter: Callable[[Row], bool] | None = None
    """Selects those rows. By default, they have at least `MIN_SUMMARY_FRACTION` in the first column with a bar."""
    html_rows: int = 100
    terminal_rows: int | None = None
    """Maximum number of rows in the terminal with --all."""

    @property
    def row_count(self) -> int:
        return 0 if self.rows is None else len(self.rows)

    @cached_property
    def visible_columns(self) -> list[Column]:
        """The columns that have a value in at least one row."""
        return [
            column
            for column in self.columns
            if any(column.get_cell(row).text not in ("", NOT_MEASURED) for row in self.iterate_rows())
        ]

    def iterate_rows(self, limit: int | None = None) -> Iterator[Row]:
        rows: Iterable[Any] = (
            self.rows or () if isinstance(self.rows, Sequence | None) else self.rows.iter_rows(named=True)
        )
        return (row if isinstance(row, Mapping) else vars(row) for row in islice(rows, limit))

    def select_summary_rows(self) -> list[Row]:
        bar = next((column for column in self.visible_columns if column.unit.has_bar), None)

        def is_significant(row: Row) -> bool:
            return not (bar and self.summary_rows) or (bar.get_cell(row).value or 0) >= MIN_SUMMARY_FRACTION

        candidates = self.iterate_rows(self.summary_rows and self.summary_rows + _MAX_SKIPPED_ROWS)
        return list(islice(filter(self.summary_filter or is_significant, candidates), self.summary_rows))

    def count_expanded_rows(self) -> int:
        """How many rows HTML shows until the reader expands the table."""
        if self.summary_rows is None and not self.is_detail:
            return self.row_count
        row_count = len(self.select_summary_rows()) if self.summary_rows else _DETAIL_EXPANDED_ROWS
        return max(row_count, _MIN_EXPANDED_ROWS)

    def build_frame(self) -> pl.DataFrame:
        """The raw values of all rows, under the headers that the report shows."""
        values = {
            column.header: [column.get_cell(row).value for row in self.iterate_rows()]
            for column in self.visible_columns
        }
        import polars as pl

        return pl.DataFrame(values, strict=False)
