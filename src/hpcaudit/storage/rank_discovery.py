"""Finds the launches in a run directory, the rank files of each, and the ranks that are missing or ended abnormally."""

import itertools
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass

import polars as pl

from hpcaudit.model.formatting import pluralise
from hpcaudit.model.launch import Launch
from hpcaudit.model.naming import format_list, format_ranks
from hpcaudit.model.run import RANKS_PER_SHARD, map_tasks
from hpcaudit.storage import launch_grouping as grouping
from hpcaudit.storage.launch_grouping import CPU_S, ENDED_IN_EXEC, HAS_WORLD_RANK, LIFETIME_NS
from hpcaudit.storage.rank_file import RankFile, decode_table, read_rank_file
from hpcaudit.storage.raw_files import RawFile

_DISCOVERY_TABLES = ("process", "launches", "command", "cpus", "trace", "gpu_work")
_ABNORMAL_EXITS = {
    "called MPI_Abort": pl.col("ending") == "abort",
    "ended without MPI_Finalize": pl.col("ending").is_in(["exit", "exec"])
    & (pl.col("mpi_state") == grouping.MPI_INITIALIZED),
    "left only a checkpoint (killed, crashed, still running, or out of disk space)": pl.col("ending") == "",
}


@dataclass(frozen=True)
class DiscoveredLaunch:
    launch: Launch
    rank_files: dict[int, str]
    warnings: list[str]
    priority: tuple[bool, float]
    """A report is on the launch with the highest: the longest MPI launch, or else the one with the most CPU time."""


@dataclass(frozen=True)
class Discovery:
    launches: list[DiscoveredLaunch]
    warnings: list[str]
    node_files: list[str]
    """The files that hold a node's topology and sensors. Their processes need not be ranks."""
    is_traced: bool = False
    has_ended: bool = False
    """Every process has written its final summary."""
    max_lifetime_s: float = 0

    @property
    def main_launch(self) -> DiscoveredLaunch:
        return max(self.launches, key=lambda launch: launch.priority)


def discover_launches(raw_files: Sequence[RawFile], executor: Executor | None) -> Discovery:
    batches = itertools.batched(raw_files, RANKS_PER_SHARD, strict=False)
    summaries = list(itertools.chain.from_iterable(map_tasks(executor, _read_discovery_tables, batches)))
    corrupt_names = [raw_file.name for raw_file, summary in zip(raw_files, summaries, strict=True) if not summary]
    files = [summary for summary in summaries if summary]
    warnings = [format_corruption_warning(corrupt_names)] if corrupt_names else []
    if (processes := grouping.decode_processes(files)).is_empty():
        return Discovery([], warnings, [])
    groups = grouping.group_launches(processes)
    omission_warnings = _get_omission_warnings(processes, pl.concat(ranks["source"] for ranks in groups))
    return Discovery(
        launches=[
            _describe_launch(number, ranks, files, omission_warnings, has_corrupt_files=bool(corrupt_names))
            for number, ranks in enumerate(groups, 1)
        ],
        warnings=warnings,
        node_files=[file.path.name for file in files if "cpus" in file.tables],
        is_traced=any("trace" in file.tables for file in files),
        has_ended=not (corrupt_names or any(map(_find_missing_ranks, groups)) or "" in processes["ending"]),
        max_lifetime_s=processes.select(LIFETIME_NS.max()).item() / 1e9,
    )


def format_corruption_warning(names: Sequence[str]) -> str:
    return f"Corrupt or unreadable, and left out: {format_list(names)}."


def _read_discovery_tables(raw_files: Sequence[RawFile]) -> list[RankFile | None]:
    return [
        file and RankFile(file.path, {name: file.tables[name] for name in _DISCOVERY_TABLES if name in file.tables})
        for file in map(read_rank_file, raw_files)
    ]


def _find_missing_ranks(ranks: pl.DataFrame) -> list[int]:
    return sorted(set(range(ranks["size"][0])) - set(ranks["rank"]))


def _describe_launch(
    number: int, ranks: pl.DataFrame, files: Sequence[RankFile], run_warnings: list[str], *, has_corrupt_files: bool
) -> DiscoveredLaunch:
    first = ranks.row(0, named=True)
    warnings = [
        f"Partial run: {format_ranks(affected_ranks)} {reason}."
        for reason, condition in _ABNORMAL_EXITS.items()
        if (affected_ranks := ranks.filter(condition)["rank"].to_list())
    ]
    if missing_ranks := _find_missing_ranks(ranks):
        description = f"{format_ranks(missing_ranks)} (of {first['size']})"
        warnings.insert(0, f"The .rank file of {description} is missing or corrupt, so it is left out.")
    start_unix_s, elapsed_s, cpu_s, uses_mpi = ranks.select(
        start=pl.min("start_unix_ns") / 1e9, elapsed=LIFETIME_NS.max() / 1e9, cpu=CPU_S.max(), mpi=HAS_WORLD_RANK.any()
    ).row()
    launch = Launch(
        number=number,
        command=decode_table([files[first["source"]]], "command", "$word")["word"].to_list(),
        ranks=ranks.height,
        launcher=first["launcher"],
        spawned=bool(first["is_spawned"]),
        start_unix_s=start_unix_s,
        elapsed_s=elapsed_s,
        complete=not (warnings or has_corrupt_files),
    )
    if first["is_ambiguous"]:
        warnings.append(
            f"Launches of {first['size']} ranks ran at the same time, and no distinct launch ID was recorded for "
            "them. Their ranks were matched by start order, and may be mixed."
        )
    rank_files = {rank: files[source].path.name for rank, source in ranks.select("rank", "source").iter_rows()}
    return DiscoveredLaunch(launch, rank_files, warnings + run_warnings, (uses_mpi, elapsed_s if uses_mpi else cpu_s))


def _get_omission_warnings(processes: pl.DataFrame, rank_sources: pl.Series) -> list[str]:
    is_rank = pl.col("source").is_in(rank_sources.implode())
    others = processes.filter(~is_rank, ~ENDED_IN_EXEC)
    other_cpu_s, rank_cpu_s = (rows.select(CPU_S.sum()).item() for rows in (others, processes.filter(is_rank)))
    if other_cpu_s <= max(1, grouping.NEGLIGIBLE_FRACTION * rank_cpu_s):
        return []
    return [f"Left out: {pluralise(others.height, 'other process')} with {other_cpu_s:,.1f} s of CPU time."]
