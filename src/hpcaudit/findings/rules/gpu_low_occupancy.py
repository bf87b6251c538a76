"""A kernel's registers, shared memory or block size leave too few warps resident to hide latency."""

from collections.abc import Iterator

import polars as pl

from hpcaudit.findings.evidence import Evidence, find_hottest_site, get_location
from hpcaudit.findings.gpu_time import IS_LONG_COMPUTE_KERNEL
from hpcaudit.findings.rules import register_rule
from hpcaudit.model.finding import Finding
from hpcaudit.model.formatting import format_bytes, format_duration, format_percent
from hpcaudit.model.naming import truncate_middle

# Above about half of the maximum, more warps rarely help (CUDA C++ Best Practices Guide, "Occupancy").
_MAX_OCCUPANCY, _TARGET_OCCUPANCY = 0.25, 0.5
# These libraries trade occupancy for registers and shared memory deliberately.
_TUNED_KERNELS = r"(?i)gemm|cutlass|nvjet|xmma|cudnn|cublas|cusolver|cusparse|fft|flash|fmha|^triton_|^(cub|magma)"
_NEXT_STEPS = {
    "registers": "Cap the registers with __launch_bounds__ or -maxrregcount, or split the kernel.",
    "shared_memory": "Use smaller tiles in shared memory, or more threads per block for the same tile.",
    "block_size": "Use blocks of 128 to 256 threads.",
}


@register_rule("Low occupancy")
def find_gpu_low_occupancy(evidence: Evidence) -> Iterator[Finding]:
    if (gpu := evidence.gpu_time) is None:
        return
    # With at most one wave, all blocks are resident already.
    limited = gpu.work.filter(
        IS_LONG_COMPUTE_KERNEL,
        pl.col("occupancy") <= _MAX_OCCUPANCY,
        pl.col("waves") > 1,
        ~pl.col("name").str.contains(_TUNED_KERNELS),
    )
    if limited.is_empty():
        return
    site = find_hottest_site(limited, "name", column="kernel_s")
    rows = limited.filter(name=site["name"])
    kernel, time_s = rows.sort("time_s").row(-1, named=True), float(rows["kernel_s"].sum())
    speedup = min(_TARGET_OCCUPANCY / kernel["occupancy"], kernel["waves"], 2)
    yield Finding(
        kind="gpu_low_occupancy",
        **get_location(site),
        gain_s=gpu.cap_gain_s(time_s * (1 - 1 / speedup)),
        gain_if=f"the kernel is latency-bound and had {speedup:.2g} times as many resident warps",
        text=f"Low occupancy in {truncate_middle(kernel['name'], 60)}",
        evidence=[
            f"Its theoretical occupancy is {format_percent(kernel['occupancy'])}, limited by "
            f"{kernel['occupancy_limit'].replace('_', ' ')}. On rank {gpu.rank} it takes {format_duration(time_s)}.",
            f"A block has {kernel['block'].removesuffix('x1x1')} threads of {kernel['registers']} registers, and "
            f"{format_bytes(kernel['shared_bytes'])} of shared memory.",
        ],
        next_step=_NEXT_STEPS[kernel["occupancy_limit"]],
    )
