"""The units and columns that several tables share."""

from pathlib import PurePath

from hpcaudit.model.formatting import format_bytes, format_count, format_duration, format_percent
from hpcaudit.model.naming import format_ranges
from hpcaudit.report.table import Cell, Column, Row, Style, Unit

_MIN_GOOD_EFFICIENCY = 0.8  # POP's rule of thumb
_MIN_FAIR_EFFICIENCY = 0.6


def rate_efficiency(fraction: float | None) -> Style:
    if fraction is None:
        return ""
    return "good" if fraction >= _MIN_GOOD_EFFICIENCY else "fair" if fraction >= _MIN_FAIR_EFFICIENCY else "poor"


def format_source_line(file: str | None, line: int | None) -> str:
    return f"{PurePath(file).name}:{line}" if file and line else ""


def format_location(row: Row) -> str:
    """The source line, or without debug information the module and offset, unless `function` already gives them."""
    if row.get("line") or not row.get("module") or row.get("offset") is None:
        return format_source_line(row.get("file"), row.get("line"))
    module = PurePath(row["module"]).name
    address = f"{module}+{row['offset']:#x}"
    return "" if address == row["function"] else address


def format_size_class(row: Row) -> str:
    lower, upper = format_bytes(row["min_bytes"]), format_bytes(row["max_bytes"])
    return f"{lower} to {upper}" if row["min_bytes"] > 1 else lower


def build_fraction_column(
    total_s: float | None, key: str = "time_s", description: str = "of the elapsed time"
) -> Column:
    """The "Time%" column: the row's `key` as a fraction of `total_s`."""

    def get_fraction(row: Row) -> float | None:
        return row[key] / total_s if total_s and row[key] is not None else None

    return Column("Time%", get_fraction, FRACTION_BAR, description)


TEXT = Unit(None)
NAME = Unit(None, is_unbounded=True)
RANGES = Unit(None, format_ranges)
INDEX = Unit("index")
COUNT = Unit("count", format_count)
SECONDS = Unit("s", format_duration)
BYTES = Unit("B", format_bytes)
BYTES_PER_S = Unit("B/s", lambda value: f"{format_bytes(value)}/s")
FRACTION = Unit("fraction", format_percent)
FRACTION_BAR = Unit("fraction", format_percent, has_bar=True)
EFFICIENCY = Unit("fraction", format_percent, rate_efficiency)
EFFICIENCY_BAR = Unit("fraction", format_percent, rate_efficiency, has_bar=True)

TIME = Column("Time", "time_s", SECONDS, "mean over ranks")
CALLS = Column("Calls", "calls", COUNT, "sum over ranks")
CALL = Column("Call", "call", NAME)
FUNCTION = Column("Function", "function", NAME)
SOURCE = Column("Source", format_location, NAME)
# The first and last column of a table with `is_tree` whose rows are metrics.
METRIC = Column("Metric", "name", TEXT, "each efficiency is the product of those indented below it")
DEFINITION = Column("Definition", "definition", Unit(None, rate=lambda _: "dim"))
SIZE_HISTOGRAM = (
    Column("Call", "call", TEXT),
    Column("Size", lambda row: Cell(format_size_class(row), row["min_bytes"]), BYTES, "classes are powers of two"),
    Column("Count", "count", COUNT, "sum over ranks"),
    Column("Bytes", "bytes", BYTES),
    TIME,
)
