"""Theoretical occupancy: how many warps of a kernel fit on a multiprocessor, by the rules of cuda_occupancy.h."""

import polars as pl

from hpcaudit.model.gpu import DEVICE_LIMITS

OCCUPANCY_COLUMNS = ("occupancy", "occupancy_limit", "waves", "sm_fraction")

_WARP_THREADS = 32
# Registers are allocated per warp in these units, from the register file of one of the multiprocessor's partitions.
_REGISTER_ALLOCATION_UNIT, _SM_PARTITIONS = 256, 4
# Earlier devices partition their registers and caches differently.
_MIN_COMPUTE_MAJOR = 7


def add_occupancy(work: pl.LazyFrame, devices: pl.LazyFrame) -> pl.LazyFrame:
    """Adds OCCUPANCY_COLUMNS to rows of `gpu_work`, for each row's longest launch. They are null without limits.

    `waves` is the grid's blocks over those that fit on the device at once. `sm_fraction` is the fraction of the
    multiprocessors that can get a block. The largest shared-memory carve-out is assumed.
    """
    limits = devices.select("rank", "device", *DEVICE_LIMITS).filter(
        pl.col("compute_major") >= _MIN_COMPUTE_MAJOR, pl.col("sm_blocks") > 0, pl.col("sm_count") > 0
    )
    block_warps = _round_up(_multiply_dimensions("block"), _WARP_THREADS) // _WARP_THREADS
    sm_warps = pl.col("sm_threads") // _WARP_THREADS
    warp_registers = _round_up(pl.col("registers") * _WARP_THREADS, _REGISTER_ALLOCATION_UNIT)
    shared_allocation_unit = pl.when(pl.col("compute_major") >= 8).then(128).otherwise(256)
    block_shared_bytes = _round_up(pl.col("shared_bytes") + pl.col("reserved_shared_bytes"), shared_allocation_unit)
    # Division by 0, for a resource that the kernel does not use, gives null.
    max_blocks = {
        "block_size": pl.min_horizontal(sm_warps // block_warps, "sm_blocks"),
        "registers": pl.col("sm_registers") // _SM_PARTITIONS // warp_registers * _SM_PARTITIONS // block_warps,
        "shared_memory": pl.col("sm_shared_bytes") // block_shared_bytes,
    }
    resident_blocks = pl.when(block_warps > 0).then(pl.min_horizontal(*max_blocks.values()).replace(0, None))
    occupancy = resident_blocks * block_warps / sm_warps
    limit = pl.coalesce(pl.when(blocks == resident_blocks).then(pl.lit(name)) for name, blocks in max_blocks.items())
    return (
        work.join(limits, on=["rank", "device"], how="left", maintain_order="left")
        .with_columns(
            occupancy=occupancy,
            occupancy_limit=pl.when(occupancy < 1).then(limit),
            waves=_multiply_dimensions("grid") / (resident_blocks * pl.col("sm_count")),
            sm_fraction=(_multiply_dimensions("grid") / pl.col("sm_count")).clip(0, 1),
        )
        .drop(DEVICE_LIMITS)
    )


def _multiply_dimensions(column: str) -> pl.Expr:
    x, y, z = (
        pl.col(column).str.split("x").list.get(i, null_on_oob=True).cast(pl.Int64, strict=False) for i in range(3)
    )
    return x * y * z


def _round_up(value: pl.Expr, unit: pl.Expr | int) -> pl.Expr:
    return (value + unit - 1) // unit * unit
