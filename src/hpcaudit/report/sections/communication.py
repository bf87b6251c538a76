"""MPI by call site, by message size and by pair of ranks."""

from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from hpcaudit.analysis.rank_bins import build_traffic_grid
from hpcaudit.model.formatting import format_bytes, format_count
from hpcaudit.report.blocks import Block, Plot, Properties
from hpcaudit.report.columns import (
    BYTES,
    CALL,
    CALLS,
    COUNT,
    FUNCTION,
    INDEX,
    SECONDS,
    SIZE_HISTOGRAM,
    SOURCE,
    TIME,
    build_fraction_column,
    format_size_class,
)
from hpcaudit.report.model import Report
from hpcaudit.report.plots.heat_map import build_traffic_heat_map
from hpcaudit.report.sections import Section
from hpcaudit.report.table import MIN_SUMMARY_FRACTION, Column, Row, Table

_PAIR_COLUMNS = (
    Column("Sender", "sender", INDEX),
    Column("Receiver", "receiver", INDEX),
    Column("Messages", "messages", COUNT),
    Column("Bytes", "sent_bytes", BYTES),
)


def build_blocks(report: Report) -> Iterator[Block]:
    yield Plot("traffic_heat_map", lambda: build_traffic_heat_map(build_traffic_grid(report)))
    yield _build_site_table(report)
    yield Properties({"Messages": _describe_messages(report.message_sizes, report.rank_pairs)})
    yield Table("message_sizes", "Message sizes", report.message_sizes, SIZE_HISTOGRAM, is_detail=True)
    yield Table("rank_pairs", "Rank pairs", report.rank_pairs, _PAIR_COLUMNS, is_detail=True, terminal_rows=1000)


def _build_site_table(report: Report) -> Table:
    min_time_s = MIN_SUMMARY_FRACTION * (report.run.elapsed_s or 0)

    def is_actionable(row: Row) -> bool:
        """No change to the program shortens MPI_Init or MPI_Finalize, which the function table already shows."""
        return (row["time_s"] or 0) >= min_time_s and not row["call"].startswith(("MPI_Init", "MPI_Finalize"))

    columns = [
        CALL,
        FUNCTION,
        SOURCE,
        build_fraction_column(report.run.elapsed_s),
        replace(TIME, header="Mean"),
        Column("Min", "min_s", SECONDS, "of the ranks that make the call"),
        Column("Max", "max_s", SECONDS, "likewise; the excess over Min is mostly waiting"),
        CALLS,
        Column("Sent", "sent_bytes", BYTES),
        Column("Received", "received_bytes", BYTES, is_detail=True),
    ]
    return Table("mpi_sites", "MPI call sites", report.mpi_sites, columns, summary_rows=5, summary_filter=is_actionable)


def _describe_messages(sizes: pl.DataFrame | None, pairs: pl.DataFrame | None) -> str | None:
    if sizes is None or (sends := sizes.filter(kind="send")).is_empty():
        return None
    message_count, total_bytes = sends.select(pl.sum("count", "bytes")).row(0)
    mode = sends.group_by("min_bytes", "max_bytes").agg(pl.sum("count")).sort("count", "min_bytes").row(-1, named=True)
    text = f"{format_count(message_count)} sent, {format_bytes(total_bytes)}; most often {format_size_class(mode)}"
    if pairs is not None and pairs.height:
        pair = pairs.row(0, named=True)
        text += f"; most from rank {pair['sender']} to {pair['receiver']} ({format_bytes(pair['sent_bytes'])})"
    return text


SECTION = Section("communication", "MPI", 90, build_blocks)
