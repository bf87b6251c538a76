"""The device metrics of DLB's TALP (its manual, "TALP metrics").

With K the time that a device ran compute kernels, A the time that it ran any kernel or copy, and E the elapsed time:

    parallel = mean(K) / E    load balance = mean(K) / max(K)    communication = max(K) / max(A)
    orchestration = max(A) / E

Offload is the fraction of the threads' time outside MPI that they did not spend in the GPU's runtime.
"""

from dataclasses import dataclass

import polars as pl

from hpcaudit.analysis.selection import MAIN_THREAD, Selection
from hpcaudit.model.gpu import IN_GPU_RUNTIME, sum_or_null

# A thread with less than this fraction of its rank's longest time in the runtime does not drive the GPU.
_MIN_RUNTIME_FRACTION = 0.05
# Work is charged to the window in which it was launched. Above this ratio, much of it ran after the window ended.
_MAX_ACTIVE_TO_ELAPSED_RATIO = 1.05


@dataclass(frozen=True)
class DeviceEfficiency:
    offload: float | None = None
    parallel: float | None = None
    load_balance: float | None = None
    communication: float | None = None
    orchestration: float | None = None
    elapsed_s: float | None = None
    is_estimate: bool = False
    """Ranks shared a device. Their times on it are added, as if they never overlapped, which is an upper bound."""


def compute_window_s(selection: Selection) -> float | None:
    spans = (
        selection.select_rows("scopes")
        .filter(selection.in_window, MAIN_THREAD)
        .group_by("rank")
        .agg(pl.sum("elapsed_s"))
    )
    max_elapsed_s: float | None = spans.select(pl.max("elapsed_s")).collect().item()
    return max_elapsed_s or None


def build_device_table(selection: Selection) -> pl.DataFrame:
    """A row for each physical device, with its times within the analysis window."""
    in_window = (
        pl.when(selection.in_window).then(name).otherwise(pl.col(name) * 0) for name in ("kernel_s", "active_s")
    )
    used_devices = (
        selection.select_rows("gpu_work")
        .with_columns(in_window)
        .group_by("rank", "device")
        .agg(sum_or_null("kernel_s"), sum_or_null("active_s"), is_used=True)
    )
    is_used = pl.col("is_used").fill_null(False)
    return (
        selection.run.get_table("gpu_devices")
        .join(used_devices, on=["rank", "device"], how="full", coalesce=True)
        .join(selection.ranks.lazy().select("rank", "host"), on="rank", how="left")
        .sort("rank", "device")
        .group_by("host", key=pl.coalesce("identity", pl.format("{} {}", "rank", "device")), maintain_order=True)
        .agg(
            pl.first("device", "identity", "name", "memory_bytes"),
            sum_or_null("kernel_s"),
            sum_or_null("active_s"),
            ranks=pl.col("rank").filter(is_used),
            max_rank_active_s=pl.max("active_s"),
        )
        .drop("key")
        .collect()
    )


def compute_device_efficiency(selection: Selection, devices: pl.DataFrame, threads: pl.DataFrame) -> DeviceEfficiency:
    """`threads` are the working threads."""
    used_devices, elapsed_s = devices.filter(pl.col("ranks").list.len() > 0), compute_window_s(selection)
    offload = _compute_offload(selection, threads)
    if not elapsed_s or used_devices.is_empty() or used_devices["active_s"].has_nulls():
        return DeviceEfficiency(offload)
    if (used_devices["max_rank_active_s"] > _MAX_ACTIVE_TO_ELAPSED_RATIO * elapsed_s).any():
        return DeviceEfficiency(offload)
    kernel_s, active_s = pl.col("kernel_s").clip(0, elapsed_s), pl.col("active_s").clip(0, elapsed_s)
    mean_kernel_s, max_kernel_s, max_active_s = used_devices.select(
        mean=kernel_s.mean(), max=kernel_s.max(), active=active_s.max()
    ).row(0)
    return DeviceEfficiency(
        offload=offload,
        parallel=min(mean_kernel_s / elapsed_s, 1),
        load_balance=min(mean_kernel_s / max_kernel_s, 1) if max_kernel_s else None,
        communication=min(max_kernel_s / max_active_s, 1) if max_active_s else None,
        orchestration=max_active_s / elapsed_s,
        elapsed_s=elapsed_s,
        is_estimate=bool((used_devices["ranks"].list.len() > 1).any()),
    )


def _compute_offload(selection: Selection, threads: pl.DataFrame) -> float | None:
    in_runtime = (
        selection.select_rows("profile")
        .filter(selection.in_window, IN_GPU_RUNTIME)
        .group_by("rank", "thread")
        .agg(runtime_s=pl.sum("self_s"))
        .filter(pl.col("runtime_s") >= _MIN_RUNTIME_FRACTION * pl.max("runtime_s").over("rank"))
    )
    teams = (
        in_runtime.join(threads.lazy().select("rank", "thread"), on=["rank", "thread"], how="full", coalesce=True)
        .group_by("rank")
        .agg(pl.sum("runtime_s"), team=pl.len())
    )
    runtime_s, outside_mpi_s = (
        selection.select_rows("scopes")
        .filter(selection.in_window, MAIN_THREAD)
        .group_by("rank")
        .agg(outside_s=(pl.col("elapsed_s") - pl.col("mpi_s").fill_null(0)).sum())
        .join(teams, on="rank")
        .select(pl.sum("runtime_s"), (pl.col("outside_s") * pl.col("team")).sum())
        .collect()
        .row(0)
    )
    return max(1 - runtime_s / outside_mpi_s, 0) if runtime_s and outside_mpi_s else None
