"""NCCL and RCCL operations by call site, with their time split into transfer and waiting for the slowest rank.

The rank that arrives last at a collective waits for no one, so the shortest of the ranks' kernels is the transfer
time, and the rest of each other kernel is waiting. This compares durations only, and needs no common clock.
"""

import polars as pl

from hpcaudit.analysis.selection import NOT_PAUSED, SITE_COLUMNS, Selection, sort_descending
from hpcaudit.model.gpu import IS_COLLECTIVE, sum_or_null

_COLLECTIVE_KEYS = ("operation", "communicator")
# Bytes over the busiest link per byte of NCCL's `count` argument, as nccl-tests defines bus bandwidth.
_MEMBER_COUNT = pl.when(pl.col("communicator") != 0, pl.col("member_count") > 1).then("member_count")
_BUS_FACTOR = (
    pl.when(operation="AllReduce")
    .then(2 * (_MEMBER_COUNT - 1) / _MEMBER_COUNT)
    .when(pl.col("operation").is_in(["AllGather", "ReduceScatter", "AlltoAll", "Gather", "Scatter"]))
    .then(_MEMBER_COUNT - 1)
    .when(pl.col("operation").is_in(["Broadcast", "Reduce", "SendRecv"]))
    .then(1)
)


def add_collective_waits(selection: Selection, work: pl.DataFrame) -> pl.DataFrame:
    """Adds `wait_s`, `is_wait_estimate` and `bus_bytes` to `work`, the selected rows of `gpu_work`.

    The mean transfer time of a site's sampled calls is extrapolated to all its calls. Their total time is exact.
    """
    members = _count_members(selection)
    samples = selection.select_rows("gpu_collective_samples").filter(NOT_PAUSED)
    keys = ("rank", "device", "phase", "location", *_COLLECTIVE_KEYS)
    transfers = (
        samples.join(_find_transfer_times(selection, members), on=[*_COLLECTIVE_KEYS, "sequence"])
        .group_by(keys)
        .agg(pl.mean("transfer_s"), sample_count=pl.len())
    )
    site_calls, site_time_s = pl.sum("calls").over(keys), pl.sum("time_s").over(keys)
    wait_fraction = (1 - pl.col("transfer_s") * site_calls / site_time_s).clip(0).fill_nan(0)
    return (
        work.lazy()
        .join(transfers, on=keys, how="left", nulls_equal=True, maintain_order="left")
        .join(members, on=_COLLECTIVE_KEYS, how="left", maintain_order="left")
        .with_columns(
            wait_s=pl.col("time_s") * wait_fraction,
            bus_bytes=pl.col("bytes") * _BUS_FACTOR,
            is_wait_estimate=pl.col("sample_count") < site_calls,
        )
        .drop("transfer_s", "sample_count", "member_count", "has_equal_calls")
        .collect()
    )


def _count_members(selection: Selection) -> pl.LazyFrame:
    return (
        selection.run.get_table("gpu_work")
        .filter(IS_COLLECTIVE)
        .group_by("rank", "device", *_COLLECTIVE_KEYS)
        .agg(pl.sum("calls"))
        .group_by(_COLLECTIVE_KEYS)
        .agg(member_count=pl.len(), has_equal_calls=pl.col("calls").n_unique() == 1)
    )


def _find_transfer_times(selection: Selection, members: pl.LazyFrame) -> pl.LazyFrame:
    """`transfer_s` for each collective call whose kernel was sampled on every member."""
    # Point-to-point calls pair up by peer. Without a communicator ID, only equal counts suggest that calls pair up.
    is_pairable = (pl.col("operation") != "SendRecv") & ((pl.col("communicator") != 0) | pl.col("has_equal_calls"))
    return (
        selection.run.get_table("gpu_collective_samples")
        .group_by(*_COLLECTIVE_KEYS, "sequence")
        .agg(transfer_s=pl.min("time_s"), kernel_count=pl.len())
        .join(members.filter(is_pairable, pl.col("member_count") > 1), on=_COLLECTIVE_KEYS)
        .filter(pl.col("kernel_count") == pl.col("member_count"))
        .select(*_COLLECTIVE_KEYS, "sequence", "transfer_s")
    )


def build_collective_table(selection: Selection, work: pl.DataFrame) -> pl.DataFrame:
    """`work` is the result of `add_collective_waits`."""
    transfer_s = (pl.col("time_s") - pl.col("wait_s").fill_null(0)).filter(pl.col("bus_bytes").is_not_null()).sum()
    return sort_descending(
        work.lazy()
        .filter(IS_COLLECTIVE)
        .group_by(pl.col("operation").alias("name"), *SITE_COLUMNS)
        .agg(
            sum_or_null("calls"),
            sum_or_null("bytes"),
            sum_or_null("time_s") / selection.rank_count,
            sum_or_null("wait_s") / selection.rank_count,
            pl.any("is_wait_estimate"),
            bus_bytes_per_s=pl.when(transfer_s > 0).then(pl.sum("bus_bytes") / transfer_s),
        )
    )
