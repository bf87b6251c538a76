"""Converts the counters of an instrumented function into FLOPs and bytes."""

from collections import defaultdict
from collections.abc import Iterable

from hpcaudit.model.roofline import FlopKind, Work
from hpcaudit.roofline.counting.plan import LINE_BYTES, ProcessCounts
from hpcaudit.roofline.counting.rewriter import BlockCounter
from hpcaudit.roofline.counting.x86 import LINES_PER_SAMPLE

# If more than this fraction of the FLOPs may be uncounted, the count is reported as a lower bound.
_MAX_MISSED_FRACTION = 0.005
# DRAM traffic is reported only if the blocks that the cache model observed make this fraction of the accesses.
_MIN_MODELLED_FRACTION = 0.9


def compute_work(counters: Iterable[BlockCounter], counts: ProcessCounts, is_incomplete: bool = False) -> Work:
    totals, observed = counts.totals, counts.observed
    flops: dict[FlopKind, float] = defaultdict(float)
    l1_bytes = dram_bytes = missable_flops = accessed_bytes = modelled_bytes = 0.0
    for counter in counters:
        if not (count := totals[counter.index]):
            continue
        for kind, flops_per_count in counter.flops.items():
            flops[kind] += count * flops_per_count
        l1_bytes += count * counter.l1_bytes
        dram_bytes += count * counter.non_temporal_bytes
        missable_flops += count * counter.missable_flops
        accessed_bytes += count * counter.modelled_bytes
        if counter.transfers is not None and observed[counter.index]:
            modelled_bytes += count * counter.modelled_bytes
            dram_bytes += observed[counter.transfers] * LINE_BYTES * LINES_PER_SAMPLE * count / observed[counter.index]
    total_flops = sum(flops.values())
    modelled = modelled_bytes >= _MIN_MODELLED_FRACTION * accessed_bytes
    return Work(
        flops=total_flops,
        flops_source="lower bound"
        if is_incomplete or missable_flops > _MAX_MISSED_FRACTION * total_flops
        else "counted",
        mix=tuple(sorted(flops.items(), key=lambda item: -item[1])),
        l1_bytes=l1_bytes,
        dram_bytes=dram_bytes if modelled else None,
        bytes_source="modelled" if modelled else None,
    )
