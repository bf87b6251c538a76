"""In one of the program's regions, or in all of it, the GPU spends longer on copies than on kernels."""

from collections.abc import Iterator

import polars as pl

from hpcaudit.analysis.profile.regions import join_open_regions
from hpcaudit.findings.evidence import Evidence, find_hottest_site, get_location
from hpcaudit.findings.gpu_time import CROSSES_LINK, EXPOSED_S, MIN_REPEATED_COPIES
from hpcaudit.findings.rules import register_rule
from hpcaudit.model.finding import Finding
from hpcaudit.model.formatting import format_bytes, format_count, format_duration

# The finding names the smallest region whose loss is at least this fraction of the largest loss.
_MIN_LOSS_FRACTION = 0.8
_IS_REPEATED = pl.col("calls").sum().over("region_name", "location") >= MIN_REPEATED_COPIES


@register_rule("Copies to and from the GPU", causes=("gpu_pageable_copies",))
def find_gpu_copy_bound(evidence: Evidence) -> Iterator[Finding]:
    if (gpu := evidence.gpu_time) is None:
        return
    names = evidence.selection.run.get_table("regions").select(key="region", region_name="name")
    by_region = join_open_regions(evidence.selection, gpu.work.lazy(), "user").join(names, on="key").collect()
    rows = pl.concat([by_region, gpu.work], how="diagonal").with_columns(is_avoidable=CROSSES_LINK & _IS_REPEATED)
    regions = (
        rows.group_by("region_name")
        .agg(
            pl.sum("kernel_s", "active_s"),
            loss_s=pl.min_horizontal(EXPOSED_S, pl.col("time_s").filter("is_avoidable").sum()),
        )
        .filter(pl.col("loss_s") > pl.col("kernel_s"))
        .filter(pl.col("loss_s") >= _MIN_LOSS_FRACTION * pl.max("loss_s"))
        .sort(pl.col("active_s").round(6), "region_name", nulls_last=True)
    )
    if regions.is_empty():
        return
    name, kernel_s, _, loss_s = regions.row(0)
    copies = rows.filter("is_avoidable", pl.col("region_name").eq_missing(name))
    site = find_hottest_site(copies)
    moved = f"move {format_bytes(float(copies['bytes'].sum()))}" if copies["bytes"].count() else "go"
    yield Finding(
        kind="gpu_copy_bound",
        **get_location(site),
        gain_s=loss_s,
        gain_if="the data stayed on the GPU",
        text=f"Copies take longer than kernels{f' in the region {name}' if name else ''}",
        evidence=[
            f"On rank {gpu.rank}, {format_count(float(copies['calls'].sum()))} copies {moved} "
            "between the host and the GPU.",
            f"No kernel runs during {format_duration(loss_s)} of them. The kernels take {format_duration(kernel_s)}.",
        ],
        next_step="Keep the arrays on the GPU from step to step and copy only what changed, or overlap the copies "
        "with kernels on a second stream.",
    )
