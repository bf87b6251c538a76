"""File I/O by file, by call site and by request size."""

from collections.abc import Iterator

from hpcaudit.model.formatting import format_bytes, format_duration, pluralise
from hpcaudit.report.blocks import Block, JsonValue, Properties
from hpcaudit.report.columns import (
    BYTES,
    BYTES_PER_S,
    CALL,
    CALLS,
    COUNT,
    FUNCTION,
    NAME,
    SIZE_HISTOGRAM,
    SOURCE,
    TIME,
    build_fraction_column,
)
from hpcaudit.report.model import Report
from hpcaudit.report.sections import Section
from hpcaudit.report.table import Column, Table


def build_blocks(report: Report) -> Iterator[Block]:
    io = report.io
    yield JsonValue("io", io)
    if not io or io.files.is_empty():
        return
    totals = [
        build_fraction_column(report.run.elapsed_s),
        TIME,
        CALLS,
        Column("Read", "read_bytes", BYTES),
        Column("Written", "written_bytes", BYTES),
    ]
    file_columns = [
        Column("File", "path", NAME),
        *totals,
        Column("Bandwidth", "bytes_per_s", BYTES_PER_S, "all bytes / the slowest rank's time"),
        Column("Ranks", "ranks", COUNT, "that accessed the file"),
    ]
    yield Table("io.files", "Files", io.files, file_columns, summary_rows=3)
    yield Table("io.sites", "I/O call sites", io.sites, [CALL, FUNCTION, SOURCE, *totals], is_detail=True, html_rows=30)
    yield Table("io.sizes", "I/O request sizes", io.sizes, SIZE_HISTOGRAM, is_detail=True)
    volume = f"{format_bytes(io.read_bytes)} read, {format_bytes(io.written_bytes)} written"
    yield Properties({"I/O": f"{volume}, {pluralise(io.files.height, 'file')}, {format_duration(io.time_s)}"})


SECTION = Section("io", "I/O", 110, build_blocks)
