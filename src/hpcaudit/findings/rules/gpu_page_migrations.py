"""Unified memory migrates back and forth between the host and a GPU."""

from collections.abc import Iterator

import polars as pl

from hpcaudit.findings.evidence import Evidence, find_hottest_site, get_location
from hpcaudit.findings.rules import register_rule
from hpcaudit.model.finding import Finding
from hpcaudit.model.formatting import format_bytes, format_duration

# One transfer in and one out are unavoidable. Beyond this multiple of the allocated bytes, pages are thrashing.
_UNAVOIDABLE_TRANSFERS = 2


@register_rule("Unified-memory migrations")
def find_gpu_page_migrations(evidence: Evidence) -> Iterator[Finding]:
    if (gpu := evidence.analysis.gpu) is None or gpu.migrations.is_empty():
        return
    # The allocation may precede the focus.
    calls = evidence.selection.run.get_table("calls")
    managed = calls.filter(pl.col("call").str.ends_with("Managed"), kind="allocate")
    allocated_bytes = managed.select(pl.sum("sent_bytes")).collect().item()
    migrated_bytes, time_s = gpu.migrations.select(pl.sum("bytes", "time_s")).row(0)
    if not allocated_bytes or migrated_bytes <= _UNAVOIDABLE_TRANSFERS * allocated_bytes:
        return
    allocations = managed.join(evidence.selection.sites, on="location", how="left").collect()
    yield Finding(
        kind="gpu_page_migrations",
        **get_location(find_hottest_site(allocations, column="sent_bytes")),
        gain_s=time_s * (1 - _UNAVOIDABLE_TRANSFERS * allocated_bytes / migrated_bytes),
        gain_if="each page migrated to the GPU and back only once",
        text="Unified memory migrates repeatedly",
        evidence=[
            f"{format_bytes(migrated_bytes)} migrate for {format_bytes(allocated_bytes)} of managed allocations. "
            f"The transfers take {format_duration(time_s)} per rank, excluding the page faults.",
            "The source line is that of the largest managed allocation.",
        ],
        next_step="Move the host code that touches these arrays between kernels to the GPU, or prefetch them with "
        "cudaMemPrefetchAsync. Mark read-only data with cudaMemAdviseSetReadMostly.",
    )
