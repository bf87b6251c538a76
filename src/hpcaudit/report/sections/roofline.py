"""The roofline: the points of a native or imported run, and the ceilings of an imported file."""

import base64
import io
from collections.abc import Callable, Iterator, Sequence

import msgspec

from hpcaudit.model.formatting import format_bytes, format_duration
from hpcaudit.model.roofline import Point, Roofline, is_dominant_loop, number_points
from hpcaudit.report.blocks import Block, JsonValue, Note, Plot
from hpcaudit.report.columns import COUNT, INDEX, NAME, SECONDS, TEXT
from hpcaudit.report.machine import format_rate
from hpcaudit.report.model import Report
from hpcaudit.report.sections import Section
from hpcaudit.report.table import Cell, Column, Row, Table, Unit

_BOUND_NAMES = {"compute": "compute", "l1": "L1", "dram": "DRAM"}
_SOURCE_MARKS = {"lower bound": ">", "modelled": "~"}
_MIN_SHOWN_TIME_ERROR = 0.05
# Code without FLOPs, such as a copy loop, is listed under the roofs only if it reaches this fraction of one.
_MIN_ROOF_FRACTION = 0.1
_MAX_IMPORTED_ROWS = 15
_PERCENT = Unit("fraction", lambda fraction: f"{fraction:.0%}")


def _build_marked_column(
    header: str, key: str, source_key: str, unit: str, format_value: Callable[[float], str], description: str
) -> Column:
    """A column whose values are prefixed with the mark of the row's `source_key`, such as "~" for modelled."""

    def get_cell(row: Row) -> Cell | None:
        mark, text = _SOURCE_MARKS.get(row[source_key], ""), "" if row[key] is None else format_value(row[key])
        # A lower bound on the bytes is an upper bound on the intensity.
        mark = mark.replace(">", "<") if key == "dram_intensity" else mark
        return Cell(text if text.startswith("<") else mark + text, row[key]) if text else None

    return Column(header, get_cell, Unit(unit), description)


def _get_time_cell(row: Row) -> Cell | None:
    error = f" ±{row['time_error']:.0%}" if (row["time_error"] or 0) >= _MIN_SHOWN_TIME_ERROR else ""
    return None if row["time_s"] is None else Cell(format_duration(row["time_s"]) + error, row["time_s"])


def _has_unknown_traffic(row: Row) -> bool:
    """Whether DRAM may be the limiting roof although another is reported."""
    return row["bound"] not in ("dram", None) and row["bytes_source"] in (None, "lower bound")


def _get_roof_fraction_cell(row: Row) -> Cell | None:
    if (fraction := row["roof_share"]) is None:
        return None
    if row["above_roof"]:
        return Cell(f"{fraction:.0%} !", fraction, "poor")
    return Cell(">" * (_has_unknown_traffic(row) or row["flops_source"] == "lower bound") + f"{fraction:.0%}", fraction)


_CODE = Column("Code", lambda row: row["label"], NAME)
_WORK_COLUMNS = (
    Column("#", lambda row: row["number"], INDEX),
    _CODE,
    Column("Time", _get_time_cell, SECONDS, "mean over threads, with its sampling error if that is 5% or more"),
    _build_marked_column(
        "GFLOP", "flops", "flops_source", "FLOP", lambda flops: format_rate(flops / 1e9), "sum over ranks"
    ),
    Column("Source", "flops_source", TEXT),
    Column(
        "Width",
        lambda row: row["vector_bits"] and f"{row['vector_bits'] // row['precision_bits']} x FP{row['precision_bits']}",
        TEXT,
        "the lanes and precision of most FLOPs",
    ),
    Column("FMA", "fma_share", _PERCENT, "fraction of the FLOPs"),
    _build_marked_column("L1", "l1_bytes", "flops_source", "B", format_bytes, "bytes loaded and stored"),
    _build_marked_column("DRAM", "dram_bytes", "bytes_source", "B", format_bytes, "traffic to and from main memory"),
)
_ROOF_COLUMNS = (
    _WORK_COLUMNS[0],
    _CODE,
    Column("Threads", "threads", COUNT),
    _build_marked_column("GFLOP/s", "gflops", "flops_source", "GFLOP/s", format_rate, "on one node"),
    _build_marked_column("GB/s", "dram_gb_per_s", "bytes_source", "GB/s", format_rate, "DRAM bandwidth on one node"),
    Column("At L1", "l1_intensity", Unit("FLOP/B", format_rate), "arithmetic intensity"),
    _build_marked_column("At DRAM", "dram_intensity", "bytes_source", "FLOP/B", format_rate, "arithmetic intensity"),
    Column("Bound by", lambda row: row["bound"] and _BOUND_NAMES[row["bound"]] + "?" * _has_unknown_traffic(row), TEXT),
    Column(
        "Roof", lambda row: row["roof_gflops"] or None, Unit("GFLOP/s", format_rate), "the limiting roof in GFLOP/s"
    ),
    Column("Reached", _get_roof_fraction_cell, _PERCENT, "fraction of that roof"),
)
_CEILING_COLUMNS = (
    Column("Ceiling", "name", TEXT),
    Column("Rate", "value", Unit("rate", lambda value: f"{value:,.0f}" if value >= 1000 else f"{value:.4g}")),
    Column("Unit", "unit", TEXT),
    Column("Threads", "threads", COUNT),
    Column("Note", lambda row: "" if row["measured"] else "data sheet, not measured", TEXT),
)


def build_blocks(report: Report) -> Iterator[Block]:
    points, roofline = report.roofline or report.imported_points, report.selection.run.roofline
    yield JsonValue("roofline", report.roofline if report.is_native else points)
    yield Plot("roofline", lambda: _draw_image(roofline))
    yield Table("ceilings", "Ceilings", report.source.ceilings or None, _CEILING_COLUMNS)
    if points and roofline:
        yield from build_roofline_blocks(roofline)
    elif points:
        yield from _build_point_blocks(number_points(points), "", _MAX_IMPORTED_ROWS)


def build_roofline_blocks(roofline: Roofline) -> Iterator[Block]:
    """Also the output of the `roofline` command."""
    coverage = f"counted functions cover {roofline.covered_share:.0%} of the compute time" * bool(
        roofline.covered_share
    )
    yield from _build_point_blocks(number_points(roofline.roofline, roofline.together), coverage)
    yield from (Note(warning, "warning") for warning in roofline.warnings)


def _build_point_blocks(points: dict[str, Point], description: str, max_rows: int | None = None) -> Iterator[Block]:
    rows = [
        {"number": number, "label": "  " * (point.kind == "loop") + point.label} | msgspec.structs.asdict(point)
        for number, point in points.items()
        if point.kind != "loop" or _is_worth_placing(point)
    ]
    distinct_rows = [row for row in rows if not is_dominant_loop(row["number"], points)]
    roof_rows = [row for row in distinct_rows if _is_worth_placing(points[row["number"]])]
    yield Table("roofline", "Work", rows, _WORK_COLUMNS, description, summary_rows=max_rows, html_rows=200)
    description = "per node; GB/s at DRAM; intensities in FLOP/byte"
    yield Table(
        "roofline.roofs", "Roofline", roof_rows, _ROOF_COLUMNS, description, summary_rows=max_rows, html_rows=200
    )
    yield from map(Note, _list_legend_lines(rows))
    for row in distinct_rows:
        if row["note"]:
            yield Note(f"{row['number']} {row['label'].strip()}: {row['note']}.", "warning")


def _is_worth_placing(point: Point) -> bool:
    return (
        bool(point.gflops)
        or (point.roof_share or 0) >= _MIN_ROOF_FRACTION
        or (point.kind is None and bool(point.dram_gb_per_s))
    )


def _list_legend_lines(rows: Sequence[Row]) -> list[str]:
    sources = {row[key] for row in rows for key in ("flops_source", "bytes_source")}
    lines = {
        "~ modelled: DRAM traffic comes from a cache simulation. Bytes at L1 are counted.": "modelled" in sources,
        "A region's declared bytes are assumed to be DRAM traffic.": any(
            row["kind"] == "region" and row["bytes_source"] == "declared" for row in rows
        ),
        "> lower bound, < upper bound.": "lower bound" in sources,
        "? The DRAM traffic is not fully known, so DRAM may be the limiting roof.": any(
            row["flops"] and _has_unknown_traffic(row) for row in rows
        ),
        "The compute roof is that of the code's own vector width and FMA fraction; wider vectors would raise it.": any(
            row["bound"] == "compute" and row["vector_bits"] for row in rows
        ),
    }
    return [line for line, is_needed in lines.items() if is_needed]


def _draw_image(roofline: Roofline | None) -> dict[str, str] | None:
    """SVG in Base64. Embedded as an image, it cannot run scripts."""
    if roofline is None:
        return None
    from hpcaudit.report.plots.roofline import plot_roofline  # imports Matplotlib

    image = io.BytesIO()
    plot_roofline(roofline).savefig(image, format="svg")
    return {"svg_base64": base64.b64encode(image.getvalue()).decode()}


SECTION = Section("roofline", "Roofline", 130, build_blocks)
