"""Kernels are so short that the host cannot launch them as fast as the GPU runs them."""

from collections.abc import Iterator

import polars as pl

from hpcaudit.findings.evidence import Evidence, find_hottest_site, get_location
from hpcaudit.findings.gpu_time import MAX_TINY_KERNEL_S, compute_steady_state_s
from hpcaudit.findings.rules import register_rule
from hpcaudit.model.finding import Finding
from hpcaudit.model.formatting import format_count, format_duration
from hpcaudit.model.naming import truncate_middle

_MIN_LAUNCH_COUNT = 1000
_FUSION_FACTOR = 10


@register_rule("Tiny kernels")
def find_gpu_tiny_kernels(evidence: Evidence) -> Iterator[Finding]:
    if (gpu := evidence.gpu_time) is None:
        return
    # A CUDA graph is the fix, so kernels in graphs are excluded.
    is_outside_graph = ~pl.col("call").str.contains("Graph")
    launches = gpu.calls.filter(is_outside_graph, kind="launch")
    tiny = gpu.work.filter(is_outside_graph, pl.col("time_s") < MAX_TINY_KERNEL_S * pl.col("calls"), kind="kernel")
    calls, time_s = tiny.select(pl.sum("calls", "time_s")).row(0)
    if calls < _MIN_LAUNCH_COUNT or launches.is_empty():
        return
    launch_s = compute_steady_state_s(launches) / float(launches["calls"].sum())
    site = find_hottest_site(tiny, "name", column="calls")
    yield Finding(
        kind="gpu_tiny_kernels",
        **get_location(site),
        # The host also waits in a launch when the device's queue is full, and then the device is not idle.
        gain_s=min(calls * launch_s, gpu.idle_s) * (1 - 1 / _FUSION_FACTOR),
        gain_if=f"every {_FUSION_FACTOR} launches became one",
        text=f"Tiny kernels launched by {site['function']}",
        evidence=[
            f"Rank {gpu.rank} launches {format_count(calls)} kernels of {format_duration(time_s / calls)} on average. "
            f"A launch takes the host {format_duration(launch_s)}; that includes profiling overhead.",
            f"{format_count(site['calls'])} of them are {truncate_middle(site['name'], 80)}.",
        ],
        next_step="Fuse neighbouring kernels or give each more data, or capture the loop's body in a CUDA graph.",
    )
