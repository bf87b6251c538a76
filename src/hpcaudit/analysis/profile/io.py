"""File I/O: POSIX, stdio and MPI-IO."""

from dataclasses import dataclass

import polars as pl

from hpcaudit.analysis.profile.messages import build_site_table, build_size_table
from hpcaudit.analysis.selection import Selection, sort_descending

_BYTE_COLUMN_NAMES = {"received_bytes": "read_bytes", "sent_bytes": "written_bytes"}


@dataclass(frozen=True)
class IoSummary:
    read_bytes: int
    written_bytes: int
    time_s: float
    files: pl.DataFrame
    sites: pl.DataFrame
    sizes: pl.DataFrame


def summarise_io(selection: Selection) -> IoSummary:
    calls = selection.calls.filter(pl.col("data_file").is_not_null())
    total_bytes = pl.col("read_bytes") + pl.col("written_bytes")
    files = sort_descending(
        calls.rename(_BYTE_COLUMN_NAMES)
        .group_by("rank", path="data_file")
        .agg(
            pl.sum("read_bytes", "written_bytes", "time_s", "calls"),
            reads=pl.col("transfers").filter(pl.col("read_bytes") > 0).sum(),
            writes=pl.col("transfers").filter(pl.col("written_bytes") > 0).sum(),
        )
        .group_by("path")
        .agg(
            pl.sum("read_bytes", "written_bytes"),
            selection.average_over_ranks("time_s"),
            pl.sum("calls", "reads", "writes"),
            max_s=pl.max("time_s"),
            ranks=pl.len(),
        )
        # Ranks do I/O concurrently, so the slowest determines the bandwidth, as in Darshan's estimate.
        .with_columns(bytes_per_s=pl.when(pl.col("max_s") > 0, total_bytes > 0).then(total_bytes / pl.col("max_s")))
    )
    return IoSummary(
        read_bytes=int(files["read_bytes"].sum()),
        written_bytes=int(files["written_bytes"].sum()),
        time_s=float(files["time_s"].sum()),
        files=files,
        sites=build_site_table(selection, calls).rename(_BYTE_COLUMN_NAMES),
        sizes=build_size_table(selection, calls),
    )
