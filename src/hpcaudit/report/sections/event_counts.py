"""An imported profile that counts events instead of time, such as Callgrind's."""

from collections.abc import Iterator

from hpcaudit.model.formatting import format_count
from hpcaudit.report.blocks import Block, JsonValue
from hpcaudit.report.columns import CALLS, COUNT, FRACTION_BAR, NAME
from hpcaudit.report.model import Report
from hpcaudit.report.sections import Section
from hpcaudit.report.table import Column, Table

_SUMMARY_EVENTS, _MAX_EVENTS = 2, 8


def build_blocks(report: Report) -> Iterator[Block]:
    yield JsonValue("counts", report.counts)
    if not report.counts:
        return
    (event, total), *other_events = report.counts.totals.items()
    columns = [
        Column("Function", "name", NAME),
        Column(
            "Exclusive%", lambda row: row["self"] / total if total and row["self"] is not None else None, FRACTION_BAR
        ),
        Column("Exclusive", "self", COUNT, f"{event} in the function itself"),
        Column("Inclusive", "total", COUNT, "with its callees; unknown for a recursive function"),
        *(
            _build_event_column(name, index >= _SUMMARY_EVENTS)
            for index, (name, _) in enumerate(other_events[:_MAX_EVENTS])
        ),
        CALLS,
    ]
    description = f"{format_count(total)} {event} in total; the file has no times"
    yield Table(
        "counts.functions", "Functions", report.counts.functions, columns, description, summary_rows=15, html_rows=200
    )


def _build_event_column(event: str, is_detail: bool) -> Column:
    return Column(event, lambda row: row["events"][event], COUNT, is_detail=is_detail)


SECTION = Section("counts", "Event counts", 45, build_blocks)
