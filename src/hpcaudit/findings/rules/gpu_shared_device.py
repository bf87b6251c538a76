"""Several ranks use one GPU, while another GPU of their node has no work."""

from collections.abc import Iterator

import polars as pl

from hpcaudit.findings.evidence import Evidence
from hpcaudit.findings.rules import register_rule
from hpcaudit.model.finding import Finding
from hpcaudit.model.formatting import format_duration, pluralise
from hpcaudit.model.naming import format_ranks


@register_rule("Ranks that share a GPU")
def find_gpu_shared_device(evidence: Evidence) -> Iterator[Finding]:
    if (gpu := evidence.analysis.gpu) is None:
        return
    rank_count = pl.col("ranks").list.len()
    shared = (
        gpu.devices.with_columns(unused=(rank_count == 0).sum().over("host"))
        .filter(rank_count > 1, pl.col("unused") > 0, pl.col("active_s") > 0)
        .sort("active_s", "host", "device")
    )
    if shared.is_empty():
        return
    device = shared.row(-1, named=True)
    usable_gpu_count = min(len(device["ranks"]), 1 + device["unused"])
    busy_s = min(device["active_s"], evidence.window_s)
    node_count = shared["host"].n_unique()
    yield Finding(
        kind="gpu_shared_device",
        gain_s=busy_s * (1 - 1 / usable_gpu_count),
        gain_if=f"that GPU's work were spread over {usable_gpu_count}",
        text="Ranks share one GPU while another is unused",
        evidence=[
            f"On {device['host']}, {format_ranks(device['ranks'])} keep one GPU busy "
            f"for up to {format_duration(busy_s)}.",
            f"No rank of this run uses {pluralise(device['unused'], 'other GPU')} there.",
            *([f"{pluralise(node_count, 'node')} are affected."] if node_count > 1 else []),
        ],
        next_step="Call cudaSetDevice with the node-local rank, or let the launcher choose: srun --gpus-per-task=1.",
    )
