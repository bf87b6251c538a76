"""Threads share a core as hardware threads, while other cores of the node stay idle."""

from collections.abc import Iterator

import polars as pl

from hpcaudit.analysis.profile.placement import find_worst_oversubscription
from hpcaudit.findings.evidence import Evidence
from hpcaudit.findings.rules import register_rule
from hpcaudit.model.finding import Finding
from hpcaudit.model.formatting import pluralise
from hpcaudit.model.naming import format_ranges

# Two hardware threads do about this much more than one (Marr et al., Intel Technology Journal 6(1), 2002: up to 30%).
_SHARED_CORE_THROUGHPUT = 1.3


@register_rule("Bad pinning")
def find_bad_pinning(evidence: Evidence) -> Iterator[Finding]:
    cpus = evidence.selection.run.get_table("cpus")
    core_counts = dict(cpus.group_by("host").agg(pl.n_unique("core")).collect().iter_rows())
    working_threads = evidence.analysis.placement.filter("competes", pl.col("cores").list.len() > 0)
    candidates = [
        (sharing[0] / len(sharing[1]), host, *sharing)
        for (host,), threads in working_threads.group_by("host")
        if threads.height <= core_counts[host]
        and not find_worst_oversubscription(threads["cpus"])
        and (sharing := find_worst_oversubscription(threads["cores"]))
    ]
    if not candidates:
        return
    threads_per_core, host, thread_count, cores = max(candidates)
    yield Finding(
        kind="bad_pinning",
        gain_s=evidence.window_s * max(1 - _SHARED_CORE_THROUGHPUT / threads_per_core, 0),
        gain_if=f"a shared core does {_SHARED_CORE_THROUGHPUT} times the work of one thread",
        text=f"Bad pinning: {thread_count} threads share {pluralise(len(cores), 'core')} while others are idle",
        evidence=[f"On {host}, which has {core_counts[host]} cores, they are bound to core {format_ranges(cores)}."],
        next_step="Bind to cores, not hardware threads: mpirun --bind-to core, srun --hint=nomultithread, "
        "OMP_PLACES=cores.",
    )
