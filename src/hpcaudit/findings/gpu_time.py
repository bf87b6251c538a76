"""The work of the GPU that bounds the job's runtime. Gains are estimated on that device."""

from dataclasses import dataclass

import polars as pl

from hpcaudit.analysis.gpu.call_sites import add_call_sites
from hpcaudit.analysis.gpu.summary import GpuSummary
from hpcaudit.analysis.selection import Selection
from hpcaudit.model.gpu import IN_GPU_RUNTIME, IS_COLLECTIVE

# Fewer copies than this load the input or fetch the result, which no program can avoid.
MIN_REPEATED_COPIES = 10
# The time in which the device had work, but only copies and memsets.
EXPOSED_S = pl.sum("active_s") - pl.sum("any_kernel_s")
CROSSES_LINK = pl.col("direction").is_in(["in", "out"])
# A launch takes the host from 2 to 10 microseconds, so a shorter kernel is bound by its launch.
MAX_TINY_KERNEL_S = 10e-6
IS_LONG_COMPUTE_KERNEL = (
    (pl.col("kind") == "kernel") & ~IS_COLLECTIVE & (pl.col("time_s") >= MAX_TINY_KERNEL_S * pl.col("calls"))
)
# Waiting in collectives below this fraction of the busy time is jitter, and does not identify a slowest device.
_MIN_WAIT_FRACTION = 0.05


@dataclass(frozen=True)
class GpuTime:
    rank: int
    work: pl.DataFrame
    """Its rows of `gpu_work` on that device, with their call sites."""
    calls: pl.DataFrame
    """Its threads' rows of `calls` for the GPU's runtime, with their call sites."""
    idle_s: float
    """Idle time of that device. It is 0 if unknown, so that no finding claims a gain from it."""

    def cap_gain_s(self, device_gain_s: float) -> float:
        """Shorter work on the device saves at most the time that the host spends in GPU calls, if that is known."""
        return min(device_gain_s, float(self.calls["time_s"].sum())) if self.calls.height else device_gain_s


def find_gpu_time(selection: Selection, gpu: GpuSummary) -> GpuTime | None:
    work = gpu.work.filter(selection.in_window, pl.col("time_s") > 0).drop_nulls("rank")
    if work.is_empty():
        return None
    devices = work.group_by("rank", "device").agg(pl.sum("active_s", "wait_s"))
    # A device that spins in a collective looks busy. The others wait for the one that waits least.
    has_waits = devices.select(pl.sum("wait_s") > _MIN_WAIT_FRACTION * pl.sum("active_s")).item()
    bottleneck = -pl.col("wait_s") if has_waits else pl.col("active_s")
    rank, device, active_s, _ = devices.sort(bottleneck, "rank", "device").row(-1)
    calls = selection.calls.filter(selection.in_window, IN_GPU_RUNTIME, rank=rank)
    calls_with_sites = add_call_sites(selection, calls).collect()
    busy_fraction, elapsed_s = gpu.efficiency.orchestration, gpu.efficiency.elapsed_s
    idle_s = 0.0
    if busy_fraction is not None and elapsed_s is not None:
        idle_s = max(elapsed_s - active_s, 0) if has_waits else (1 - busy_fraction) * elapsed_s
    return GpuTime(rank, work.filter(rank=rank, device=device), calls_with_sites, idle_s)


def compute_steady_state_s(calls: pl.DataFrame) -> float:
    """The time of `calls` minus the longest call at each site, which may have initialised CUDA or loaded a kernel."""
    return float(calls.select((pl.col("time_s") - pl.col("max_s")).sum()).item())
