"""A parallel region is so short that its fork and join overhead is significant."""

from collections.abc import Iterator

from hpcaudit.findings.evidence import Evidence, get_location, list_rows
from hpcaudit.findings.rules import CPU_SHARING_KINDS, register_rule
from hpcaudit.model.finding import Finding
from hpcaudit.model.formatting import format_count, format_duration

# Forking and joining take from one to several microseconds.
_MAX_WORK_PER_CALL_S = 20e-6
_MIN_CALLS = 1000


@register_rule("Tiny parallel regions", causes=CPU_SHARING_KINDS, is_additive=True)
def find_openmp_tiny_regions(evidence: Evidence) -> Iterator[Finding]:
    for region in list_rows(evidence.analysis.openmp_regions):
        calls = region["calls"] / evidence.analysis.run.ranks
        if calls < _MIN_CALLS or region["useful_s"] / calls > _MAX_WORK_PER_CALL_S:
            continue
        overhead_s = region["scheduling_s"] + max(region["barrier_s"] - region["imbalance_s"], 0)
        yield Finding(
            kind="openmp_tiny_regions",
            **get_location(region),
            gain_s=overhead_s,
            gain_if="one parallel region enclosed the outer loop",
            text=f"Tiny parallel region in {region['function']}",
            evidence=[
                f"It starts {format_count(calls)} times on a rank, for {format_duration(region['useful_s'] / calls)} "
                "of work each.",
                f"Forking and joining take {format_duration(overhead_s)} of its {format_duration(region['time_s'])}; "
                "this includes instrumentation overhead.",
            ],
            next_step="Move `omp parallel` to an outer loop, or merge neighbouring regions and use `nowait`.",
        )
