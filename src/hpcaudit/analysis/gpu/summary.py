"""The `gpu` section of a report. docs/gpu.md describes each member."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import polars as pl

from hpcaudit.analysis.gpu.call_sites import add_call_sites
from hpcaudit.analysis.gpu.collectives import add_collective_waits, build_collective_table
from hpcaudit.analysis.gpu.efficiency import DeviceEfficiency, build_device_table, compute_device_efficiency
from hpcaudit.analysis.gpu.occupancy import OCCUPANCY_COLUMNS, add_occupancy
from hpcaudit.analysis.selection import NOT_PAUSED, SITE_COLUMNS, Selection, sort_descending
from hpcaudit.model.gpu import IN_GPU_RUNTIME, SHAPE_COLUMNS, sum_or_null

# If a larger fraction of the operations is lost, the device's idle time is unreliable.
_MAX_LOST_FRACTION = 0.01
_IS_KERNEL = pl.col("kind") == "kernel"
_IS_MIGRATION = pl.col("kind") == "migration"


@dataclass(frozen=True)
class GpuSummary:
    """Times are seconds, averaged over ranks, except those of `devices` and of single operations."""

    kernels: pl.DataFrame
    collectives: pl.DataFrame
    copies: pl.DataFrame
    migrations: pl.DataFrame
    copy_in_bytes: int | None
    copy_out_bytes: int | None
    functions: pl.DataFrame
    calls: pl.DataFrame
    regions: pl.DataFrame
    devices: pl.DataFrame
    efficiency: DeviceEfficiency
    dropped_records: int | None
    untimed_records: int | None
    work: pl.DataFrame = field(repr=False, compare=False)
    """`gpu_work` within the focus, without migrations, and with call sites, occupancy and collectives' waits."""
    warnings: list[str] = field(repr=False)


def summarise_gpu(selection: Selection, threads: pl.DataFrame) -> GpuSummary | None:
    """None for a run that did no work on a GPU. `threads` are the working threads."""
    run = selection.run
    losses = run.get_table("gpu_losses").collect()
    has_work = not run.get_table("gpu_work").head(1).collect().is_empty()
    if not has_work and not losses["dropped"].sum():
        return None
    selected = selection.select_rows("gpu_work").filter(NOT_PAUSED)
    submitted = add_call_sites(selection, selected.filter(_IS_MIGRATION.ne_missing(True)))
    work = add_collective_waits(selection, add_occupancy(submitted, run.get_table("gpu_devices")).collect())
    calls = add_call_sites(selection, selection.calls.filter(IN_GPU_RUNTIME))
    devices = build_device_table(selection)
    efficiency = compute_device_efficiency(selection, devices, threads)
    dropped, untimed = losses.select(sum_or_null("dropped"), sum_or_null("untimed")).row(0)
    operation_count = run.get_table("gpu_work").filter(~_IS_MIGRATION).select(pl.sum("calls")).collect().item()
    was_stopped = not run.get_table("notes").filter(topic="gpu").head(1).collect().is_empty()
    if was_stopped or (dropped or 0) + (untimed or 0) > _MAX_LOST_FRACTION * (operation_count + (dropped or 0)):
        efficiency = DeviceEfficiency(None if was_stopped else efficiency.offload)
    # A file that lists only kernels leaves the copied bytes unknown, not 0.
    has_copy_records = losses.height > 0 or work["direction"].is_not_null().any()
    copy_in, copy_out = (
        work.select(_sum_copied_bytes("in"), _sum_copied_bytes("out")).row(0) if has_copy_records else (None, None)
    )
    estimated_s = losses.select(selection.average_over_ranks("estimated_s")).item()
    # Some tools report these metrics in place of the operations that they were computed from.
    reported_metrics: dict[str, Any] = run.source.gpu_efficiency
    reported_functions = [pl.DataFrame([vars(function)]) for function in run.source.gpu_functions]
    functions = _build_function_table(selection, work.lazy(), calls, has_copy_records)
    if reported_functions:
        functions = pl.concat([functions.clear(), *reported_functions], how="diagonal_relaxed")
    return GpuSummary(
        kernels=_build_kernel_table(selection, work.lazy()),
        collectives=build_collective_table(selection, work),
        copies=_build_copy_table(selection, work.lazy().filter(~_IS_KERNEL)),
        migrations=_build_copy_table(selection, selected.filter(_IS_MIGRATION)).drop("kind", "pageable"),
        copy_in_bytes=copy_in,
        copy_out_bytes=copy_out,
        functions=functions,
        calls=sort_descending(
            calls.group_by("call", "kind", *SITE_COLUMNS).agg(
                sum_or_null("calls"),
                _average_over_ranks(selection, "time_s"),
                allocated_bytes=pl.when(pl.sum("sent_bytes") > 0).then(pl.sum("sent_bytes")),
            )
        ),
        regions=_build_region_table(selection, work.lazy()),
        # A null rank is a mean over ranks, which does not say which devices they used.
        devices=devices.filter(~pl.col("ranks").list.contains(None)).drop("max_rank_active_s"),
        efficiency=replace(efficiency, **reported_metrics),
        dropped_records=dropped,
        untimed_records=untimed,
        work=work,
        warnings=list(_list_warnings(dropped, untimed, estimated_s, efficiency)),
    )


def _average_over_ranks(selection: Selection, column: str) -> pl.Expr:
    return sum_or_null(column) / selection.rank_count


def _sum_copied_bytes(direction: str) -> pl.Expr:
    """Null if a copy in `direction` has an unknown size."""
    sizes = pl.col("bytes").filter(pl.col("direction") == direction)
    return pl.when(sizes.null_count() == 0).then(sizes.sum()).alias(f"copy_{direction}_bytes")


def _build_kernel_table(selection: Selection, work: pl.LazyFrame) -> pl.DataFrame:
    """The shape is that of the longest launch, and `function` is the host function with the most kernel time."""
    return sort_descending(
        work.filter(_IS_KERNEL)
        .sort("time_s", "function", descending=[True, False], nulls_last=True)
        .group_by("name")
        .agg(
            sum_or_null("calls"),
            _average_over_ranks(selection, "time_s"),
            pl.min("min_s"),
            pl.max("max_s"),
            pl.col(*SHAPE_COLUMNS, *OCCUPANCY_COLUMNS).sort_by("max_s", nulls_last=False).last(),
            mean_s=sum_or_null("time_s") / sum_or_null("calls"),
            streams=pl.col("stream").drop_nulls().unique().sort(),
            function=pl.first("function"),
        )
    )


def _build_copy_table(selection: Selection, work: pl.LazyFrame) -> pl.DataFrame:
    timed_bytes = pl.col("bytes").filter(pl.col("time_s") > 0).sum()
    return sort_descending(
        work.group_by("kind", "direction", "pageable").agg(
            sum_or_null("calls"),
            sum_or_null("bytes"),
            _average_over_ranks(selection, "time_s"),
            bytes_per_s=pl.when(timed_bytes > 0).then(timed_bytes / pl.sum("time_s")),
        )
    )


def _build_function_table(
    selection: Selection, work: pl.LazyFrame, calls: pl.LazyFrame, has_copy_records: bool
) -> pl.DataFrame:
    """CrayPat's accelerator table."""
    copied = (pl.when(has_copy_records).then(_sum_copied_bytes(direction)) for direction in ("in", "out"))
    on_device = work.group_by("function").agg(
        _average_over_ranks(selection, "time_s").alias("device_s"), *copied, sum_or_null("calls").alias("events")
    )
    on_host = calls.group_by("function").agg(host_s=_average_over_ranks(selection, "time_s"))
    table = on_host.join(on_device, on="function", how="full", coalesce=True)
    ordered = sort_descending(table.with_columns(time_s=pl.max_horizontal("host_s", "device_s")))
    return ordered.drop("time_s")


def _build_region_table(selection: Selection, work: pl.LazyFrame) -> pl.DataFrame:
    """The work submitted inside each user region, regardless of when it ran."""
    user_regions = selection.run.get_table("regions").filter(kind="user").select("region", region_name="name")
    return sort_descending(
        work.join(selection.run.get_table("contexts"), on="context")
        .join(user_regions, on="region")
        .group_by("region_name")
        .agg(
            _average_over_ranks(selection, "active_s"),
            _average_over_ranks(selection, "kernel_s"),
            _sum_copied_bytes("in"),
            _sum_copied_bytes("out"),
            events=pl.sum("calls"),
        )
        .rename({"region_name": "name"}),
        "active_s",
    )


def _list_warnings(
    dropped: int | None, untimed: int | None, estimated_s: float, efficiency: DeviceEfficiency
) -> Iterator[str]:
    if dropped:
        yield f"{dropped:,} records of GPU work were dropped, so its counts and times are too low."
    if untimed:
        yield f"{untimed:,} GPU operations have no times: they were unfinished at exit, or the GPU's memory was full."
    if efficiency.elapsed_s and estimated_s > _MAX_LOST_FRACTION * efficiency.elapsed_s:
        yield f"For {estimated_s:,.2f} s of GPU work that was reported late, its overlap with the rest is estimated."
