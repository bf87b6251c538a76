"""Detects a counting run that did different work from the profiled run, as after a restart from a checkpoint.

FLOPs from one run over times from the other would then be wrong. The profiled run has no counts to compare with, so
the test uses user CPU time, which unlike wall time does not depend on launchers, disks or other processes.
"""

from collections.abc import Sequence

import polars as pl

from hpcaudit.model.formatting import format_duration
from hpcaudit.model.run import Run
from hpcaudit.roofline.hot_code import HotFunction

# Instrumentation only adds time, so these lower limits allow only for noise. Busy-waiting in MPI and OpenMP varies
# much more from run to run than computation does.
_MIN_COMPUTE_RATIO, _MIN_RUNTIME_RATIO = 0.7, 0.25
# The upper limits allow for the overhead of the counters, and of the cache model in bursts or running continuously.
_MAX_RATIO, _MAX_CONTINUOUS_RATIO = 3.0, 12.0
# The kernel splits CPU time into user and system time by sampling at its tick.
_TOLERANCE_S = 0.02


def describe_work_mismatch(
    run: Run,
    samples: pl.DataFrame,
    functions: Sequence[HotFunction],
    user_times_s: Sequence[float],
    is_continuous: bool,
) -> str:
    """A clause that follows "The counting run", or "" if the runs are consistent.

    `functions` are those that were counted, and `user_times_s` the CPU times of the processes that reported counts.
    """
    ranks = {rank for function in functions for rank in function.samples["rank"]}
    # The counts of a function that lacks some of its processes are already marked as a lower bound.
    if not ranks or len(user_times_s) < len(ranks):
        return ""
    # Processes that hardly executed the functions have counts but may have no samples in them.
    counting_s = sum(sorted(user_times_s)[-len(ranks) :])
    profiled_s = run.get_table("ranks").filter(pl.col("rank").is_in(ranks)).select(pl.sum("user_s")).collect().item()
    compute_s = min(float(samples.filter(pl.col("rank").is_in(ranks))["self_s"].sum()), profiled_s)
    min_s = _MIN_COMPUTE_RATIO * compute_s + _MIN_RUNTIME_RATIO * (profiled_s - compute_s)
    max_s = (_MAX_CONTINUOUS_RATIO if is_continuous else _MAX_RATIO) * (profiled_s + _TOLERANCE_S)
    if min_s - _TOLERANCE_S <= counting_s <= max_s:
        return ""
    return f"used {format_duration(counting_s)} of CPU time where the profiled run used {format_duration(profiled_s)}"
