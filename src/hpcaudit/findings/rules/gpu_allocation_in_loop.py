"""GPU or pinned memory is allocated and freed repeatedly."""

from collections.abc import Iterator

import polars as pl

from hpcaudit.findings.evidence import Evidence, find_hottest_site, get_location
from hpcaudit.findings.gpu_time import compute_steady_state_s
from hpcaudit.findings.rules import register_rule
from hpcaudit.model.finding import Finding
from hpcaudit.model.formatting import format_count, format_duration

# One wrapper function may allocate all of a program's arrays, but rarely this many.
_MIN_CALL_COUNT = 100


@register_rule("GPU allocation in a loop")
def find_gpu_allocation_in_loop(evidence: Evidence) -> Iterator[Finding]:
    if (gpu := evidence.gpu_time) is None:
        return
    repeated = gpu.calls.filter(pl.sum("calls").over("call", "location") >= _MIN_CALL_COUNT)
    allocations, frees = repeated.filter(kind="allocate"), repeated.filter(kind="free")
    if allocations.is_empty() or frees.is_empty():
        return
    site = find_hottest_site(allocations, "call")
    time_s = compute_steady_state_s(allocations) + compute_steady_state_s(frees)
    yield Finding(
        kind="gpu_allocation_in_loop",
        **get_location(site),
        # Freeing waits for the device's work, and that part of its time would stay.
        gain_s=min(time_s, gpu.idle_s),
        gain_if="the memory were allocated once",
        text=f"{site['call']} in a loop in {site['function']}",
        evidence=[
            f"Rank {gpu.rank} makes {format_count(float(allocations['calls'].sum()))} allocations and "
            f"{format_count(float(frees['calls'].sum()))} frees, which take {format_duration(time_s)}."
        ],
        next_step="Allocate before the loop and reuse the memory, or take it from a pool, as cudaMallocAsync does.",
    )
