"""Collective kernels transfer data while no compute kernel runs."""

from collections.abc import Iterator

import polars as pl

from hpcaudit.findings.evidence import Evidence, find_hottest_site, get_location
from hpcaudit.findings.rules import register_rule
from hpcaudit.model.finding import Finding
from hpcaudit.model.formatting import format_count, format_duration
from hpcaudit.model.gpu import IS_COLLECTIVE

# Fewer calls than this set up the run, and have nothing to overlap with.
_MIN_CALL_COUNT = 10


@register_rule("Exposed GPU communication")
def find_gpu_exposed_communication(evidence: Evidence) -> Iterator[Finding]:
    if (gpu := evidence.gpu_time) is None:
        return
    collectives = gpu.work.filter(IS_COLLECTIVE)
    call_count, time_s, wait_s = collectives.select(pl.sum("calls", "time_s", "wait_s")).row(0)
    compute_s, any_kernel_s = gpu.work.select(pl.sum("kernel_s", "any_kernel_s")).row(0)
    # Waiting for the slowest rank is imbalance, which overlap does not remove.
    exposed_s = any_kernel_s - compute_s - wait_s
    if call_count < _MIN_CALL_COUNT or exposed_s <= 0:
        return
    site = find_hottest_site(collectives, "operation")
    yield Finding(
        kind="gpu_exposed_communication",
        **get_location(site),
        gain_s=gpu.cap_gain_s(min(exposed_s, compute_s)),
        gain_if="the collectives ran concurrently with the compute kernels",
        text=f"{site['operation']} does not overlap with compute",
        evidence=[
            f"On rank {gpu.rank}, {format_count(call_count)} collectives take {format_duration(time_s)}. "
            f"For {format_duration(exposed_s)} of that, no compute kernel runs"
            + (", not counting the wait for other ranks." if collectives["wait_s"].count() else "."),
            f"Compute kernels take {format_duration(compute_s)}.",
        ],
        next_step="Issue the collective on a second stream as soon as its data is ready, and launch independent "
        "kernels meanwhile. In PyTorch, use async_op=True or DistributedDataParallel's buckets.",
    )
