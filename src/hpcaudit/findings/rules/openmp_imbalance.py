"""The threads of a parallel region have a load imbalance."""

from collections.abc import Iterator

from hpcaudit.findings.evidence import Evidence, get_location, list_rows
from hpcaudit.findings.rules import CPU_SHARING_KINDS, register_rule
from hpcaudit.model.finding import Finding
from hpcaudit.model.formatting import format_duration, format_percent


@register_rule("Imbalance among threads", causes=(*CPU_SHARING_KINDS, "openmp_locks"), is_additive=True)
def find_openmp_imbalance(evidence: Evidence) -> Iterator[Finding]:
    for region in list_rows(evidence.analysis.openmp_regions):
        useful_s = region["thread_useful_s"]
        if region["load_balance"] is None or not useful_s:
            continue
        yield Finding(
            kind="openmp_imbalance",
            **get_location(region),
            gain_s=region["imbalance_s"],
            gain_if="all threads had the same work",
            text=f"Load imbalance among the threads in {region['function']}",
            evidence=[
                f"Load balance is {format_percent(region['load_balance'])}: thread {useful_s.index(max(useful_s))} "
                "computes for "
                f"{format_duration(max(useful_s))}, and thread {useful_s.index(min(useful_s))} for "
                f"{format_duration(min(useful_s))}."
            ],
            next_step="Try schedule(dynamic) or schedule(guided), and collapse(2) if the loop has few iterations.",
        )
