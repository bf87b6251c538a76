"""Groups a run's processes into launches, and chooses the process that represents each rank.

probe/core/launch_identity.c records the launch IDs. Files of 0.1.0 and 0.2.0 have none, which reads as one shared ID.
"""

from collections.abc import Sequence

import polars as pl

from hpcaudit.storage.rank_file import RankFile, decode_table

PROCESS_COLUMNS = (
    "pid start_unix_ns start_ticks start_ns end_ticks end_ns user_us system_us peak_memory_bytes minor_faults "
    "major_faults voluntary_switches involuntary_switches launcher_rank_plus_1 launcher_size_plus_1 mpi_state "
    "mpi_rank mpi_size $host $ending"
)
# The values of `mpi_state`; see probe/mpi/world.h.
MPI_UNUSED, MPI_IN_SESSION, MPI_INITIALIZED, MPI_FINALIZED = range(4)

CPU_S = (pl.col("user_us") + pl.col("system_us")) / 1e6
LIFETIME_NS = pl.col("end_ns") - pl.col("start_ns")
HAS_WORLD_RANK = pl.col("mpi_state") >= MPI_INITIALIZED
ENDED_IN_EXEC = pl.col("ending") == "exec"
# Processes whose total CPU time is below this fraction of the ranks' are omitted without a warning.
NEGLIGIBLE_FRACTION = 0.05

_LAUNCH_KEY = ("id", "is_spawned", "size")


def decode_processes(files: Sequence[RankFile]) -> pl.DataFrame:
    """One row for each file, in order of start time, with the process's innermost launch."""
    launches = decode_table(files, "launches", "depth is_spawned task $launcher $id")
    launches = launches.with_columns(id=pl.when(pl.col("id") != "").then("id").otherwise("launcher"))
    enclosing_ids = launches.filter(pl.col("depth") > 0, pl.col("id") != pl.first("id").over("source"))["id"]
    gpu_sources = [
        source for source, file in enumerate(files) if (work := file.tables.get("gpu_work")) and work.numbers
    ]
    return (
        decode_table(files, "process", PROCESS_COLUMNS)
        .join(launches.filter(depth=0), on="source", how="left")
        .with_columns(
            pl.col("id").fill_null(""),
            pl.col("is_spawned", "task").fill_null(0),
            encloses_launch=pl.col("id").is_in(enclosing_ids.implode()).fill_null(False),
            uses_gpu=pl.col("source").is_in(gpu_sources),
            rank=pl.when(HAS_WORLD_RANK).then("mpi_rank").otherwise(pl.col("launcher_rank_plus_1") - 1),
            size=pl.when(HAS_WORLD_RANK).then("mpi_size").otherwise(pl.col("launcher_size_plus_1") - 1),
            is_ambiguous=False,
        )
        .sort("start_unix_ns", "source")
    )


def group_launches(processes: pl.DataFrame) -> list[pl.DataFrame]:
    """Each launch's ranks, sorted by `rank`, with its expected rank count in `size`. Ordered by start time."""
    mpi_ranks = processes.filter(HAS_WORLD_RANK)
    # The other processes of an MPI launch are its ranks' wrappers and children. Those of a launch that encloses
    # another, such as the `torchrun` agents that `srun` starts, are launchers.
    launched = processes.filter(pl.col("rank") >= 0, ~pl.col("encloses_launch")).join(
        mpi_ranks, on=["id", "is_spawned"], how="anti", maintain_order="left"
    )
    launches = [*_group_mpi_ranks(mpi_ranks), *_group_launched_processes(launched)] or [_number_processes(processes)]
    return sorted((ranks.sort("rank") for ranks in launches), key=lambda ranks: ranks["start_unix_ns"].to_numpy().min())


def _group_mpi_ranks(ranks: pl.DataFrame) -> list[pl.DataFrame]:
    """Where worlds share an ID and a size, the nth process with a given rank belongs to the nth world."""
    # Hydra gives all worlds of MPI_Comm_spawn one ID, but forks them one after another.
    is_in_fork_order = (pl.col("is_spawned") > 0) & (pl.col("host").n_unique().over(_LAUNCH_KEY) == 1)
    previous_end_ns = (pl.col("start_unix_ns") + LIFETIME_NS).shift().over(*_LAUNCH_KEY, "rank")
    return (
        ranks.sort(pl.when(is_in_fork_order).then("pid").otherwise("start_unix_ns"), maintain_order=True)
        .with_columns(
            occurrence=pl.int_range(pl.len()).over(*_LAUNCH_KEY, "rank"),
            is_ambiguous=(pl.col("start_unix_ns") < previous_end_ns) & (pl.col("size") > 1) & ~is_in_fork_order,
        )
        .with_columns(pl.col("is_ambiguous").any().over(_LAUNCH_KEY))
        .partition_by(*_LAUNCH_KEY, "occurrence")
    )


def _group_launched_processes(processes: pl.DataFrame) -> list[pl.DataFrame]:
    """A rank may run several programs. The one that uses a GPU, or else the most CPU time, represents it."""
    size = pl.when(pl.col("size") < 0).then(pl.max("rank").over("id") + 1).otherwise("size")
    return (
        processes.with_columns(size=size, task_start_ns=pl.min("start_unix_ns").over("id", "rank", "host", "task"))
        .with_columns(occurrence=pl.col("task_start_ns").rank("dense").over(*_LAUNCH_KEY, "rank"))
        .sort(ENDED_IN_EXEC, ~pl.col("uses_gpu"), -CPU_S)
        .unique([*_LAUNCH_KEY, "occurrence", "rank"], keep="first")
        .partition_by(*_LAUNCH_KEY, "occurrence")
    )


def _number_processes(processes: pl.DataFrame) -> pl.DataFrame:
    """Without a launcher, every significant process is a rank."""
    # A short process that ends in exec, such as a forked child or an interpreter's wrapper, is not a program.
    programs = processes.filter(~ENDED_IN_EXEC | (LIFETIME_NS.max() / 10 <= LIFETIME_NS))
    # Means over a GPU program and its data loaders would understate every GPU metric.
    ranks = programs.filter("uses_gpu") if programs["uses_gpu"].any() else _drop_negligible_processes(programs)
    return ranks.with_columns(rank=pl.int_range(pl.len()), size=pl.len())


def _drop_negligible_processes(processes: pl.DataFrame) -> pl.DataFrame:
    """Drops those that together add almost no CPU time, and almost no wall time outside the busiest one's lifetime."""
    start_ns, busiest = pl.col("start_unix_ns"), CPU_S.arg_max()
    end_ns = start_ns + LIFETIME_NS
    overlap_ns = pl.min_horizontal(end_ns, end_ns.get(busiest)) - pl.max_horizontal(start_ns, start_ns.get(busiest))
    added_s = CPU_S + (LIFETIME_NS - overlap_ns.clip(0)) / 1e9
    negligible = processes.sort(added_s).filter(added_s.cum_sum() < NEGLIGIBLE_FRACTION * CPU_S.max())
    return processes.join(negligible, on="source", how="anti", maintain_order="left")
