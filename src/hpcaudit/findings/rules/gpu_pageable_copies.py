"""Copies go through the driver's staging buffer, because the host's memory is not pinned."""

from collections.abc import Iterator

import polars as pl

from hpcaudit.findings.evidence import Evidence, find_hottest_site, get_location
from hpcaudit.findings.gpu_time import CROSSES_LINK, EXPOSED_S, MIN_REPEATED_COPIES
from hpcaudit.findings.rules import register_rule
from hpcaudit.model.finding import Finding
from hpcaudit.model.formatting import format_bytes, format_count, format_duration

# A smaller copy's time is mostly latency, which pinning does not reduce.
_MIN_COPY_BYTES = 256 << 10
# Staging is done by one core. A faster copy was not staged, as where the host and the device share their memory.
_MAX_STAGED_BYTES_PER_S = 25e9


@register_rule("Copies of pageable memory")
def find_gpu_pageable_copies(evidence: Evidence) -> Iterator[Finding]:
    if (gpu := evidence.gpu_time) is None:
        return
    copies = gpu.work.filter("pageable", CROSSES_LINK).filter(
        pl.sum("calls").over("location") >= MIN_REPEATED_COPIES,
        pl.col("bytes") >= _MIN_COPY_BYTES * pl.col("calls"),
        pl.col("bytes") < _MAX_STAGED_BYTES_PER_S * pl.col("time_s"),
    )
    if copies.is_empty():
        return
    site = find_hottest_site(copies)
    calls, copied_bytes, time_s = copies.select(pl.sum("calls", "bytes", "time_s")).row(0)
    yield Finding(
        kind="gpu_pageable_copies",
        **get_location(site),
        gain_s=min(time_s / 2, gpu.work.select(EXPOSED_S).item()),
        gain_if="pinned memory made them twice as fast",
        text=f"Copies of pageable memory in {site['function']}",
        evidence=[
            f"On rank {gpu.rank}, {format_count(calls)} of them move {format_bytes(copied_bytes)} "
            f"in {format_duration(time_s)}, "
            f"at {format_bytes(copied_bytes / time_s)}/s.",
            "`hpcaudit machine` measures the rate with pinned memory.",
        ],
        next_step="Allocate the host's buffer with cudaMallocHost, or pin it once with cudaHostRegister. "
        "In PyTorch, use pin_memory.",
    )
