"""A hot function's DRAM traffic is close to the node's memory bandwidth. This rule needs a roofline."""

from collections.abc import Iterator

from hpcaudit.findings.evidence import Evidence
from hpcaudit.findings.rules import register_rule
from hpcaudit.model.finding import Finding
from hpcaudit.model.formatting import format_bytes, format_duration

_MIN_ROOF_FRACTION = 0.5


@register_rule("Memory bandwidth", is_additive=True)
def find_memory_bound_functions(evidence: Evidence) -> Iterator[Finding]:
    for point in evidence.roofline_points:
        if point.bound != "dram" or (point.roof_share or 0) < _MIN_ROOF_FRACTION:
            continue
        yield Finding(
            kind="memory_bound",
            function=point.function,
            file=point.file,
            line=point.line,
            gain_s=(point.time_s or 0) * (point.roof_share or 0) / 2,
            gain_if="it moved half as much data",
            text=f"{point.function} is bound by memory bandwidth",
            evidence=[
                f"It moves {format_bytes(point.dram_bytes)} ({point.bytes_source}) in {format_duration(point.time_s)}, "
                f"{point.roof_share:.0%} of the DRAM bandwidth.",
                "More threads on a node, or wider vectors, will not make it faster.",
            ],
            next_step="Reuse data while it is in the cache: fuse loops, use cache blocking, or use a smaller data "
            "type.",
        )
