"""MPI by call site, by message size, and by pair of ranks."""

import polars as pl

from hpcaudit.analysis.selection import SITE_COLUMNS, Selection, sort_descending
from hpcaudit.model.gpu import sum_or_null

_TOTALS = ("calls", "sent_bytes", "received_bytes")


def build_site_table(selection: Selection, calls: pl.LazyFrame) -> pl.DataFrame:
    """`min_s` and `max_s` are the extremes of the per-rank totals, over the `ranks` that made the call."""
    site, has_ranks = ["call", *SITE_COLUMNS], pl.col("rank").is_not_null().all()
    by_rank = selection.summarise_shards(
        calls,
        lambda rows: (
            rows.join(selection.sites, on="location")
            .group_by("rank", *site)
            .agg(pl.sum("time_s"), *map(sum_or_null, _TOTALS), longest_call_s=pl.max("max_s"))
        ),
    )
    return sort_descending(
        by_rank.lazy()
        .group_by(site)
        .agg(
            sum_or_null("calls"),
            selection.average_over_ranks("time_s"),
            *map(sum_or_null, _TOTALS[1:]),
            pl.max("longest_call_s"),
            min_s=pl.when(has_ranks).then(pl.min("time_s")),
            max_s=pl.when(has_ranks).then(pl.max("time_s")),
            ranks=pl.when(has_ranks).then(pl.len()),
        )
    )


def build_size_table(selection: Selection, calls: pl.LazyFrame) -> pl.DataFrame:
    """A histogram for each call, in powers of two."""
    size_class = pl.col("size_class").cast(pl.Int64)
    return (
        calls.filter(pl.col("transfers") > 0)
        .group_by("call", "kind", "size_class")
        .agg(
            selection.average_over_ranks("time_s"),
            count=pl.sum("transfers"),
            bytes=pl.max_horizontal(*_TOTALS[1:]).sum(),
        )
        .with_columns(
            min_bytes=pl.lit(2, pl.Int64).pow(size_class) // 2, max_bytes=pl.lit(2, pl.Int64).pow(size_class) - 1
        )
        .select("call", "kind", "min_bytes", "max_bytes", "count", "bytes", "time_s")
        .sort("call", "min_bytes")
        .collect()
    )


def build_pair_table(selection: Selection) -> pl.DataFrame:
    """Point-to-point and one-sided messages over the whole run."""
    return sort_descending(
        selection.run.get_table("peers").rename({"rank": "sender", "peer": "receiver"}), "sent_bytes"
    )
