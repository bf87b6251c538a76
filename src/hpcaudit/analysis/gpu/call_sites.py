"""Resolves GPU calls to their call sites in the program's source."""

import polars as pl

from hpcaudit.analysis.selection import Selection
from hpcaudit.model.tables import NO_LOCATION

UNKNOWN_FUNCTION = "(unknown caller)"


def add_call_sites(selection: Selection, rows: pl.LazyFrame) -> pl.LazyFrame:
    """Adds SITE_COLUMNS to rows that have a `location`."""
    sites = selection.sites.filter(pl.col("location") != NO_LOCATION).update(
        _find_launch_lines(selection), on="location"
    )
    return rows.join(sites, on="location", how="left").with_columns(pl.col("function").fill_null(UNKNOWN_FUNCTION))


def _find_launch_lines(selection: Selection) -> pl.LazyFrame:
    """nvcc inlines a stub with the kernel's name and line of definition. The launch is in the stub's caller."""

    def strip_qualifiers(column: str) -> pl.Expr:
        return pl.col(column).str.replace(r"<.*", "").str.replace(r".*::", "").alias("unqualified_name")

    frames, kernels = (
        selection.run.get_table("frames"),
        selection.run.get_table("gpu_work").select(strip_qualifiers("name")).unique(),
    )
    return (
        frames.filter(pl.col("depth") > 0)
        .with_columns(strip_qualifiers("function"))
        .join(kernels, on="unqualified_name")
        .group_by("location")
        .agg(pl.min("depth") - 1)
        .join(frames, on=["location", "depth"])
        .select("location", "file", "line")
    )
