"""Some GPUs have more compute work than others, which wait for them."""

from collections.abc import Iterator

import polars as pl

from hpcaudit.findings.evidence import Evidence, find_hottest_site, get_location
from hpcaudit.findings.rules import register_rule
from hpcaudit.model.finding import Finding
from hpcaudit.model.formatting import format_duration, format_percent
from hpcaudit.model.gpu import IS_COLLECTIVE
from hpcaudit.model.naming import format_ranks, truncate_middle


@register_rule("GPU load imbalance")
def find_gpu_load_imbalance(evidence: Evidence) -> Iterator[Finding]:
    if (gpu := evidence.analysis.gpu) is None or gpu.efficiency.load_balance in (None, 1):
        return
    devices = gpu.devices.filter(pl.col("ranks").list.len() > 0).sort("kernel_s", "host", "device")
    # An imported summary may report the load balance without the devices' times.
    if devices.height < 2 or devices["kernel_s"].has_nulls():
        return
    idlest, busiest = devices.row(0, named=True), devices.row(-1, named=True)
    work = gpu.work.filter(evidence.selection.in_window)
    kernels = work.filter(~IS_COLLECTIVE, pl.col("time_s") > 0, kind="kernel")
    if kernels.is_empty():
        return
    is_on_busiest = pl.col("rank").is_in(busiest["ranks"]) & (pl.col("device") == busiest["device"])
    excess = kernels.with_columns(time_s=pl.col("time_s") * (is_on_busiest.cast(pl.Float64) - 1 / devices.height))
    site = find_hottest_site(excess, "name")
    wait_s = work.select(pl.sum("wait_s")).item() / devices.height
    yield Finding(
        kind="gpu_load_imbalance",
        **get_location(site),
        gain_s=min(busiest["kernel_s"], evidence.window_s) * (1 - (gpu.efficiency.load_balance or 1)),
        gain_if="every GPU had the same kernel time",
        text=f"Load imbalance between GPUs in {truncate_middle(site['name'] or 'kernels', 60)}",
        evidence=[
            f"The GPU of {format_ranks(busiest['ranks'])} computes for {format_duration(busiest['kernel_s'])}, and "
            f"that of {format_ranks(idlest['ranks'])} for {format_duration(idlest['kernel_s'])}. "
            f"Device load balance is {format_percent(gpu.efficiency.load_balance)}.",
            *([f"A GPU waits {format_duration(wait_s)} in collectives, on average."] if wait_s else []),
        ],
        next_step="Partition the data so that this kernel takes equally long on every GPU. If the work is already "
        "equal, check the slow GPU's clocks and temperature with nvidia-smi or amd-smi.",
    )
