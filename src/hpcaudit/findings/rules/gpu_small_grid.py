"""Kernels have too few blocks to give each multiprocessor one."""

from collections.abc import Iterator

import polars as pl

from hpcaudit.findings.evidence import Evidence, find_hottest_site, get_location
from hpcaudit.findings.gpu_time import IS_LONG_COMPUTE_KERNEL
from hpcaudit.findings.rules import register_rule
from hpcaudit.model.finding import Finding
from hpcaudit.model.formatting import format_duration, format_percent
from hpcaudit.model.naming import truncate_middle

_MAX_SM_FRACTION = 0.5


@register_rule("Small grids")
def find_gpu_small_grid(evidence: Evidence) -> Iterator[Finding]:
    if (gpu := evidence.gpu_time) is None:
        return
    small = gpu.work.filter(IS_LONG_COMPUTE_KERNEL, pl.col("sm_fraction") <= _MAX_SM_FRACTION)
    # Concurrent kernels share the device: `kernel_s` counts their overlap once, and the work of each adds up.
    busy_s, full_device_s = small.select(pl.sum("kernel_s"), (pl.col("time_s") * pl.col("sm_fraction")).sum()).row(0)
    if full_device_s >= _MAX_SM_FRACTION * busy_s:
        return
    site = find_hottest_site(small, "name", "grid", "sm_fraction")
    yield Finding(
        kind="gpu_small_grid",
        **get_location(site),
        gain_s=gpu.cap_gain_s(busy_s - full_device_s),
        gain_if="the same work were spread over all multiprocessors",
        text=f"The grid of {truncate_middle(site['name'], 60)} is too small for the GPU",
        evidence=[
            f"Its grid of {site['grid']} blocks uses at most {format_percent(site['sm_fraction'])} of the "
            "multiprocessors.",
            f"On rank {gpu.rank}, kernels with such grids run for {format_duration(busy_s)}.",
        ],
        next_step="Launch more blocks with less work each, collapse nested loops, batch several problems into one "
        "launch, or run independent kernels on separate streams.",
    )
