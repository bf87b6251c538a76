"""Time by group, by function and by source line."""

from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from hpcaudit.model.categories import CATEGORIES, SYSTEM_GROUPS
from hpcaudit.report.blocks import Block, JsonValue, Note, Properties
from hpcaudit.report.columns import CALLS, FUNCTION, NAME, SECONDS, SOURCE, TEXT, build_fraction_column
from hpcaudit.report.model import Report
from hpcaudit.report.sections import Section
from hpcaudit.report.table import Column, Row, Table, Unit

_EXCLUSIVE = Column(
    "Exclusive", "self_s", SECONDS, "time in the function itself; in Python, with the libraries that it calls"
)
_IMBALANCE = (
    Column("Imbalance", "imbalance_s", SECONDS, "max minus mean; for MPI_SYNC, mean minus min"),
    Column("Imb.%", "imbalance_pct", Unit("%", "{:.1f}%".format), "0% if evenly shared, 100% if one rank has it all"),
)

_PYTHON_SPLIT = (
    Column("Interpreter", "interpreter_s", SECONDS, "the part of a Python line's own time in the interpreter"),
    Column("Native", "native_s", SECONDS, "the part in NumPy, BLAS and other extensions"),
)


def build_blocks(report: Report) -> Iterator[Block]:
    fraction = build_fraction_column(report.run.elapsed_s, "self_s")
    system_functions = report.functions.filter(pl.col("group").is_in(SYSTEM_GROUPS)).select(function="name")
    user_lines = report.lines.join(system_functions, on="function", how="anti", maintain_order="left")
    yield JsonValue("functions", report.functions if report.functions.height or report.is_native else None)
    yield JsonValue("thread_functions", report.thread_functions)
    yield JsonValue("lines", report.lines)

    group_table = _build_group_table(report, fraction)
    top_groups = (
        f"{_label_group(report, row)} {fraction.get_cell(row).text}" for row in group_table.select_summary_rows()
    )
    if report.run.elapsed_s is not None:
        rows = _add_hottest_lines(report.functions, user_lines)
        description = "main thread, mean over ranks" + "; times without a call count are sampled" * report.is_native
        yield Table("functions", "Functions", rows, _list_columns(report), description, summary_rows=12, html_rows=200)
    yield Properties({"By group": ", ".join(top_groups)})
    yield group_table
    yield _build_thread_table(report)
    line_columns = [
        SOURCE,
        FUNCTION,
        fraction,
        Column("Time", "self_s", SECONDS, "sampled on the main thread"),
        Column("Inclusive", "total_s", SECONDS, "with everything that the line calls", is_detail=True),
        *_PYTHON_SPLIT,
    ]
    yield Table("lines", "Hot lines", user_lines, line_columns, summary_rows=3, html_rows=30)
    if report.lines.is_empty() and "USER" in report.groups["group"] and report.is_native:
        yield Note("build with -g to see source lines; it does not slow the program", title="Hot lines")


def build_thread_view(report: Report) -> Iterator[Block]:
    if report.thread_functions is None:
        yield Note("no other thread did any work", title="Other threads")
    yield replace(_build_thread_table(report), is_detail=False)


def _list_columns(report: Report) -> list[Column]:
    return [
        Column("Function", "name", NAME),
        build_fraction_column(report.run.elapsed_s, "self_s"),
        _EXCLUSIVE,
        Column("Inclusive", "total_s", SECONDS, "with its callees"),
        *(replace(column, is_detail=True) for column in _PYTHON_SPLIT),
        *_IMBALANCE,
        replace(CALLS, description="sum over ranks; none for a sampled function"),
        Column("Group", "group", TEXT),
        Column("Hottest line", SOURCE.value, NAME, is_detail=True),
    ]


def _add_hottest_lines(functions: pl.DataFrame, lines: pl.DataFrame) -> pl.DataFrame:
    # Python functions of one name are told apart by their file.
    python_file, keys = pl.when(pl.col("interpreter_s").is_not_null()).then("file"), ["name", "python_file"]
    hottest_lines = lines.select("file", "line", name="function", python_file=python_file).unique(keys, keep="first")
    functions = functions.with_columns(python_file=python_file).drop("file", "module")
    return functions.join(hottest_lines, keys, "left", maintain_order="left", nulls_equal=True)


def _build_thread_table(report: Report) -> Table:
    return Table(
        "thread_functions",
        "Other threads",
        report.thread_functions,
        _list_columns(report),
        "mean over all working threads except the main threads",
        is_detail=True,
        summary_rows=24,
        html_rows=200,
    )


def _label_group(report: Report, row: Row) -> str:
    return f"{row['group']}{' (estimate)' * (row['group'] == 'MPI_SYNC' and report.selection.is_sync_estimated)}"


def _build_group_table(report: Report, fraction: Column) -> Table:
    columns = [
        Column("Group", lambda row: _label_group(report, row), TEXT),
        fraction,
        Column("Time", "self_s", SECONDS, "main thread, mean over ranks"),
        *_IMBALANCE,
        Column("Contents", lambda row: (category := CATEGORIES.get(row["group"])) and category.description, TEXT),
    ]
    return Table("groups", "Groups", report.groups, columns, is_detail=True, summary_rows=len(CATEGORIES))


SECTION = Section("functions", "Functions", 40, build_blocks, {"threads": build_thread_view})
