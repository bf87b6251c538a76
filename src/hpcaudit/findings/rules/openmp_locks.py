"""Threads contend for a critical section or a lock."""

from collections.abc import Iterator

from hpcaudit.findings.evidence import Evidence, get_location, list_rows
from hpcaudit.findings.rules import CPU_SHARING_KINDS, register_rule
from hpcaudit.model.finding import Finding
from hpcaudit.model.formatting import format_duration


@register_rule("Lock contention", causes=CPU_SHARING_KINDS, is_additive=True)
def find_lock_contention(evidence: Evidence) -> Iterator[Finding]:
    for region in list_rows(evidence.analysis.openmp_regions):
        if not region["lock_s"]:
            continue
        # A thread that gets the lock more often finishes early, and then waits at the barrier instead.
        at_barrier_s = min(region["lock_s"], max(region["barrier_s"] - region["imbalance_s"], 0))
        yield Finding(
            kind="openmp_locks",
            **get_location(region),
            gain_s=region["lock_s"] + at_barrier_s,
            gain_if="the lock had no contention",
            text=f"Lock contention in {region['function']}",
            evidence=[
                f"A thread waits for locks for {format_duration(region['lock_s'])} of "
                f"{format_duration(region['time_s'])}."
            ],
            next_step="Do the work outside the critical section, or give each thread a private copy with `reduction`.",
        )
