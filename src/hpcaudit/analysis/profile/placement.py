"""The CPU affinity of threads, and warnings about oversubscription and missing binding."""

from collections import Counter

import polars as pl

from hpcaudit.analysis.selection import Selection
from hpcaudit.model.naming import format_list, format_ranges, format_ranks

# A non-OpenMP thread with less than this fraction of the CPU time of its rank's busiest thread needs no CPU of its own.
_MIN_COMPETING_FRACTION = 0.25


def build_placement_table(selection: Selection, working_threads: pl.DataFrame) -> pl.DataFrame:
    """Every thread with its cpus, cores and numa_nodes.

    `works` is false for mostly idle helper threads, and `competes` also for those that need no CPU of their own.
    """
    # Without MPI, processes may run sequentially. Only those alive at the midpoint of the longest one compete.
    start_s, lifetime_s = pl.col("start_unix_s"), pl.col("elapsed_s")
    midpoint_s = (start_s + lifetime_s / 2).sort_by(lifetime_s).last()
    is_alive = pl.col("uses_mpi") | pl.col("was_launched") | midpoint_s.is_between(start_s, start_s + lifetime_s)
    is_team = (pl.col("kind") == "openmp").any().over("rank") & (pl.col("kind") != "pthread")
    is_busy = is_team | (pl.col("cpu_s") >= _MIN_COMPETING_FRACTION * pl.max("cpu_s").over("rank"))
    threads = (
        selection.run.get_table("threads")
        .join(selection.ranks.lazy().select("rank", "host", is_alive=is_alive), on="rank")
        .join(working_threads.lazy().select("rank", "thread", works=True), on=["rank", "thread"], how="left")
        .with_columns(pl.col("works").fill_null(False))
        .with_columns(competes=pl.col("works") & (is_busy & pl.col("is_alive")).fill_null(True))
    )
    # Threads mostly share a few masks, so each is looked up once.
    masks = (
        threads.select("host", "cpus", cpu="cpus")
        .unique(["host", "cpus"])
        .explode("cpu", empty_as_null=True)
        .join(selection.run.get_table("cpus"), on=["host", "cpu"])
        .group_by("host", "cpus")
        .agg(cores=pl.col("core").unique().sort(), numa_nodes=pl.col("numa_node").drop_nulls().unique().sort())
    )
    return (
        threads.join(masks, on=["host", "cpus"], how="left")
        .select("rank", "thread", "host", "kind", "works", "competes", "cpus", "cores", "numa_nodes")
        .sort("rank", "thread")
        .collect()
    )


def get_placement_warnings(placement: pl.DataFrame) -> list[str]:
    competing = placement.filter("competes", pl.col("cpus").list.len() > 0)
    oversubscribed, shared_cores = [], []
    for (host,), threads in competing.group_by("host", maintain_order=True):
        if overload := find_worst_oversubscription(threads["cpus"]):
            oversubscribed.append(f"{overload[0]} threads share CPU {format_ranges(overload[1])} on {host}")
        elif overload := find_worst_oversubscription(threads["cores"].drop_nulls()):
            shared_cores.append(f"{overload[0]} threads share core {format_ranges(overload[1])} on {host}")
    warnings = []
    if oversubscribed:
        warnings.append(
            f"Oversubscribed: {format_list(oversubscribed, 2)}. Threads are time-sliced, which distorts every metric. "
            "Use fewer threads, or give each rank more cores (mpirun --map-by slot:PE=N, srun -c N)."
        )
    if shared_cores:
        warnings.append(
            f"Shared cores: {format_list(shared_cores, 2)}, as hardware threads. Each runs slower than alone."
        )
    unbound_ranks = competing.filter(pl.col("cores").list.len() > 1)["rank"].unique().sort().to_list()
    if unbound_ranks and competing.height > 1 and not oversubscribed:
        numa_remark = ", even between NUMA nodes" if (competing["numa_nodes"].list.len() > 1).any() else ""
        warnings.append(
            f"Unbound: threads of {format_ranks(unbound_ranks)} may move between cores{numa_remark}. "
            "Bind them (mpirun --bind-to core, srun --cpu-bind=cores, OMP_PROC_BIND=true)."
        )
    return warnings


def find_worst_oversubscription(masks: pl.Series) -> tuple[int, list[int]] | None:
    """The most oversubscribed set of CPUs or cores: how many threads are confined to it, and its members."""
    counts = Counter(frozenset(mask) for mask in masks.to_list())
    union_mask = frozenset().union(*counts)
    if sum(len(mask) * count for mask, count in counts.items()) == len(union_mask):  # the masks are disjoint
        return None
    candidates = [*counts, union_mask]
    loads = [(sum(count for mask, count in counts.items() if mask <= cpus), sorted(cpus)) for cpus in candidates]
    overloads = (load for load in loads if load[0] > len(load[1]))
    return max(overloads, key=lambda load: load[0] / len(load[1]), default=None)
