"""A hot, compute-intensive function uses scalar instructions. This rule needs a roofline."""

from collections.abc import Iterator

from hpcaudit.findings.evidence import Evidence
from hpcaudit.findings.rules import register_rule
from hpcaudit.model.finding import Finding
from hpcaudit.model.formatting import format_duration

_MAX_VECTOR_FRACTION = 0.25
# Far below its roof, something other than arithmetic takes the time.
_MIN_ROOF_FRACTION = 0.15


@register_rule("Unvectorised code", is_additive=True)
def find_unvectorised_functions(evidence: Evidence) -> Iterator[Finding]:
    for point in evidence.roofline_points:
        if point.vector_share is None or point.vector_share > _MAX_VECTOR_FRACTION:
            continue
        if point.bound == "dram" or (point.roof_share or 0) < _MIN_ROOF_FRACTION:
            continue
        yield Finding(
            kind="unvectorised",
            function=point.function,
            file=point.file,
            line=point.line,
            gain_s=(point.time_s or 0) / 2,
            gain_if="vectorisation made it twice as fast",
            text=f"{point.function} is not vectorised",
            evidence=[
                f"It takes {format_duration(point.time_s)}, and vector instructions do {point.vector_share:.0%} of its "
                "FLOPs.",
                f"It is not bound by DRAM bandwidth, and reaches {point.roof_share:.0%} of its roof.",
            ],
            next_step="Compile with -O3 -march=native, and check why the loop was not vectorised "
            "(-fopt-info-vec-missed). "
            "`restrict` or `omp simd` often enables it.",
        )
