"""OpenMP parallel regions, and the regions that the program marks itself."""

from collections.abc import Iterator

from hpcaudit.model.formatting import format_duration
from hpcaudit.report.blocks import Block, JsonValue
from hpcaudit.report.columns import (
    CALLS,
    COUNT,
    EFFICIENCY,
    FUNCTION,
    NAME,
    SECONDS,
    SOURCE,
    TIME,
    build_fraction_column,
)
from hpcaudit.report.model import Report
from hpcaudit.report.sections import Section
from hpcaudit.report.table import Column, Row, Table, Unit

_SUMMARY_ROWS = 5
_DURATIONS = Unit(None, lambda times_s: ", ".join(map(format_duration, times_s)), is_unbounded=True)
_FACTORS = {"Parallel eff.": "parallel", "Load balance": "load_balance", "Communication": "communication"}


def build_blocks(report: Report) -> Iterator[Block]:
    yield from build_openmp_blocks(report)
    columns = [
        Column("Region", _label_region, NAME),
        build_fraction_column(report.run.elapsed_s),
        TIME,
        CALLS,
        *(_build_factor_column(header, field) for header, field in _FACTORS.items()),
    ]
    is_native = report.is_native
    rows = report.regions if report.regions or is_native else None
    description = "--focus NAME reports on one" * is_native
    yield Table("regions", "User regions", rows, columns, description, summary_rows=_SUMMARY_ROWS)


def build_openmp_blocks(report: Report) -> Iterator[Block]:
    columns = [
        FUNCTION,
        SOURCE,
        build_fraction_column(report.run.elapsed_s),
        TIME,
        CALLS,
        Column("Load balance", "load_balance", EFFICIENCY, "mean / max useful time of the team's threads"),
        Column("Barrier", "barrier_s", SECONDS, "a thread's mean wait for the others"),
        Column("Locks", "lock_s", SECONDS, "its wait for locks"),
        Column("Scheduling", "scheduling_s", SECONDS, "fork and work distribution"),
        Column("Tasks", lambda row: row["tasks"] or None, COUNT),
        Column("Useful time by thread", "thread_useful_s", _DURATIONS, is_detail=True),
    ]
    description = f"{format_duration(report.openmp_serial_s)} of serial work between them"
    yield Table(
        "openmp_regions", "OpenMP regions", report.openmp_regions, columns, description, summary_rows=_SUMMARY_ROWS
    )
    yield JsonValue("openmp_serial_s", report.openmp_serial_s)


def _label_region(row: Row) -> str:
    return f"{row['name']} ({', '.join(row['flags'])})" if row["flags"] else str(row["name"])


def _build_factor_column(header: str, field: str) -> Column:
    return Column(header, lambda row: getattr(row["efficiency"], field, None), EFFICIENCY)


SECTION = Section("regions", "Regions", 100, build_blocks, {"threads": build_openmp_blocks})
