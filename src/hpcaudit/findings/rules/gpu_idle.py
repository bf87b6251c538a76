"""The GPU is idle while the host works."""

from collections.abc import Iterator

import polars as pl

from hpcaudit.analysis.selection import MAIN_THREAD
from hpcaudit.findings.evidence import Evidence
from hpcaudit.findings.rules import CPU_SHARING_KINDS, register_rule
from hpcaudit.model.finding import Finding
from hpcaudit.model.formatting import format_duration, format_percent
from hpcaudit.model.gpu import IN_GPU_RUNTIME

# Every program has some work for the host, such as reading its input.
_MIN_IDLE_FRACTION = 0.25
# A function must explain this fraction of the loss to be named. A host that sleeps, as for a data loader, has none.
_MIN_EXPLAINED_FRACTION = 0.2
# Time in these calls may leave the device idle too, but it is not the host's own work.
_OVERHEAD_CALL_KINDS = ("launch", "allocate", "free", "other")


@register_rule("An idle GPU", causes=CPU_SHARING_KINDS)
def find_gpu_idle(evidence: Evidence) -> Iterator[Finding]:
    if (gpu := evidence.gpu_time) is None or not gpu.idle_s:
        return
    mpi_s, outside_mpi_s = evidence.ranks.filter(rank=gpu.rank).select(pl.sum("mpi_s", "outside_s")).row(0)
    self_times = evidence.self_times.filter(rank=gpu.rank)
    # `self_times` lacks the time without a call path, which is all of it in rocprofv3's trace.
    in_runtime = evidence.select_window_rows("profile").filter(MAIN_THREAD, IN_GPU_RUNTIME, rank=gpu.rank)
    runtime_s = in_runtime.select(pl.sum("self_s")).collect().item()
    host_s = outside_mpi_s - runtime_s
    # The driver starts before any call can be timed, so only samples show that.
    start_s = max(runtime_s - gpu.calls.filter(MAIN_THREAD)["time_s"].sum(), 0)
    overhead_s = start_s + gpu.calls.filter(pl.col("kind").is_in(_OVERHEAD_CALL_KINDS))["time_s"].sum()
    gain_s = min(gpu.idle_s - mpi_s - overhead_s, host_s)
    if gain_s < _MIN_IDLE_FRACTION * evidence.window_s:
        return
    by_function = self_times.filter(~IN_GPU_RUNTIME).group_by("function").agg(pl.sum("time_s"))
    functions = by_function.sort("time_s", "function", descending=True).head(3)
    function = next(
        (name for name, time_s in functions.iter_rows() if time_s >= _MIN_EXPLAINED_FRACTION * gain_s), None
    )
    hottest = ", ".join(f"{name} ({format_duration(time_s)})" for name, time_s in functions.iter_rows())
    yield Finding(
        kind="gpu_idle",
        **evidence.find_hottest_line(function),
        gain_s=gain_s,
        gain_if="the GPU never waited for the host's own work",
        text=f"The GPU is idle while the host works{f' in {function}' if function else ''}",
        evidence=[
            f"The GPU of rank {gpu.rank} is idle for {format_duration(gpu.idle_s)}, "
            f"{format_percent(gpu.idle_s / evidence.window_s)} of the time.",
            f"Rank {gpu.rank} spends {format_duration(host_s)} outside MPI and GPU calls"
            + (f"; its hottest code there is {hottest}." if hottest else "."),
        ],
        next_step=f"Move {function or 'that work'} to the GPU, or launch the next kernels before it and synchronise "
        "after it. If it is start-up, measure a longer run or use --focus.",
    )
