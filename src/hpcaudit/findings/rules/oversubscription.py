"""More busy threads are bound to a set of CPUs than the set has CPUs."""

from collections.abc import Iterator

import polars as pl

from hpcaudit.analysis.profile.placement import find_worst_oversubscription
from hpcaudit.findings.evidence import Evidence
from hpcaudit.findings.rules import register_rule
from hpcaudit.model.finding import Finding
from hpcaudit.model.formatting import pluralise
from hpcaudit.model.naming import format_ranges

# Threads that mostly sleep can share a CPU without harm.
_MIN_UTILISATION = 0.5


@register_rule("Oversubscription")
def find_oversubscription(evidence: Evidence) -> Iterator[Finding]:
    run = evidence.selection.run
    cpu_times = run.get_table("threads").select("rank", "thread", "cpu_s").collect()
    lifetimes = evidence.selection.ranks.select("rank", "elapsed_s")
    working_threads = (
        evidence.analysis.placement.filter("competes").join(cpu_times, on=["rank", "thread"]).join(lifetimes, on="rank")
    )
    cpu_counts = dict(run.get_table("cpus").group_by("host").len().collect().iter_rows())
    candidates = []
    for (host,), threads in working_threads.filter(pl.col("cpus").list.len() > 0).group_by("host"):
        if sharing := find_worst_oversubscription(threads["cpus"]):
            confined = threads.filter(pl.col("cpus").list.set_difference(sharing[1]).list.len() == 0)
            utilisation = confined.select(pl.sum("cpu_s") / pl.max("elapsed_s")).item() / len(sharing[1])
            if utilisation >= _MIN_UTILISATION:
                lost_fraction = (1 - len(sharing[1]) / sharing[0]) * min(utilisation, 1)
                candidates.append((lost_fraction, host, *sharing, threads.height))
    if not candidates:
        return
    lost_fraction, host, thread_count, cpus, host_thread_count = max(candidates)
    has_enough_cpus = host_thread_count <= cpu_counts.get(host, 0)
    yield Finding(
        kind="oversubscription",
        gain_s=evidence.window_s * lost_fraction,
        gain_if="each thread had a dedicated CPU",
        text=f"{'Bad pinning' if has_enough_cpus else 'Oversubscription'}: {thread_count} threads share "
        f"{pluralise(len(cpus), 'CPU')}",
        evidence=[
            f"On {host} they are bound to CPU {format_ranges(cpus)}"
            + (f", of {cpu_counts[host]}." if has_enough_cpus else "."),
            *([f"{pluralise(len(candidates), 'node')} are affected."] if len(candidates) > 1 else []),
            "This distorts every other metric, so fix it first.",
        ],
        next_step="Give each rank its own cores: mpirun --map-by slot:PE=THREADS, or srun -c THREADS --cpu-bind=cores."
        if has_enough_cpus
        else "Start fewer ranks or lower OMP_NUM_THREADS, so that ranks x threads is at most the number of cores.",
    )
