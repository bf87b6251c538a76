"""Converts one launch's rank files to tables, a shard of ranks at a time, in this process or on an executor."""

import copy
from collections import defaultdict
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import polars as pl

from hpcaudit.errors import HpcauditError
from hpcaudit.model.progress import ProgressCallback
from hpcaudit.model.run import RANKS_PER_SHARD, map_tasks
from hpcaudit.storage.rank_discovery import DiscoveredLaunch, Discovery
from hpcaudit.storage.rank_file import RankFile, read_rank_file
from hpcaudit.storage.raw_files import RawFile
from hpcaudit.storage.shard import build_node_tables, build_rank_tables
from hpcaudit.symbols.cache import SymbolCache

Tables = dict[str, pl.LazyFrame]

_ANY_FLAG = pl.col("overlapped", "unstopped", "unstarted").any()


@dataclass(frozen=True)
class Ingest:
    discovery: Discovery
    launch: DiscoveredLaunch
    raw_files: Mapping[str, RawFile]
    symbols: SymbolCache
    executor: Executor | None
    progress: ProgressCallback | None

    def build_tables(self, scratch_directory: Path | None) -> Tables:
        """Each shard's rows are spilled to `scratch_directory`, or kept in memory if it is None."""
        ranks = [(rank, self.raw_files[name]) for rank, name in self.launch.rank_files.items()]
        starts = range(0, len(ranks), RANKS_PER_SHARD)
        # A generator, so that without an executor each shard reuses the symbols that earlier shards resolved.
        tasks = ((ranks[start : start + RANKS_PER_SHARD], copy.copy(self.symbols)) for start in starts)
        ingest_shard = partial(_ingest_shard, scratch_directory if len(starts) > 1 else None)
        parts: defaultdict[str, list[pl.LazyFrame]] = defaultdict(list)
        for shard_count, (shard, symbols) in enumerate(map_tasks(self.executor, ingest_shard, tasks), 1):
            self.symbols.merge(symbols)
            for name, table in shard.items():
                parts[name].append(table)
            if self.progress and shard_count < len(starts):
                self.progress("Reading the ranks", shard_count / len(starts))
        tables = {name: pl.concat(frames) for name, frames in parts.items()}
        # A call path or region appears in every shard that has a rank with it.
        tables["paths"], tables["contexts"] = tables["paths"].unique("path"), tables["contexts"].unique()
        tables["regions"] = tables["regions"].group_by("region").agg(pl.first("kind", "name", "location"), _ANY_FLAG)
        run_tables = build_node_tables([self._read_node_file(name) for name in self.discovery.node_files])
        run_tables |= {"locations": self.symbols.locations, "frames": self.symbols.frames}
        return tables | {name: table.lazy() for name, table in run_tables.items()}

    def _read_node_file(self, name: str) -> RankFile:
        """Sensor readings span the lifetime of the process that took them, so they say nothing of another launch."""
        file = _read_discovered_file(self.raw_files[name])
        has_valid_sensors = len(self.discovery.launches) == 1 or name in self.launch.rank_files.values()
        table_names = {"process", "cpus", *["sensors"] * has_valid_sensors} & file.tables.keys()
        return RankFile(file.path, {table_name: file.tables[table_name] for table_name in table_names})


def _read_discovered_file(raw_file: RawFile) -> RankFile:
    if not (file := read_rank_file(raw_file)):
        raise HpcauditError(f"{raw_file} became unreadable while the run was being read. Try again.")
    return file


def _ingest_shard(
    scratch_directory: Path | None, task: tuple[Sequence[tuple[int, RawFile]], SymbolCache]
) -> tuple[Tables, SymbolCache]:
    ranks, symbols = task
    files = [_read_discovered_file(raw_file) for _, raw_file in ranks]
    tables = {}
    for name, table in build_rank_tables([rank for rank, _ in ranks], files, symbols).items():
        tables[name] = table.lazy()
        if scratch_directory and table.height:
            table.write_parquet(path := scratch_directory / f"{name}-{ranks[0][0]}.parquet", compression="lz4")
            tables[name] = pl.scan_parquet(path, glob=False, hive_partitioning=False)
    return tables, symbols
