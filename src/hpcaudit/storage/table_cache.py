"""Caches a launch's tables as Parquet files, so that only its first report reads the rank files."""

import contextlib
import shutil
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec
import polars as pl

import hpcaudit
from hpcaudit.atomic_files import hash_content, remove_unused_directories, replace_atomically
from hpcaudit.model.tables import SCHEMAS
from hpcaudit.storage.ingest import Ingest, Tables
from hpcaudit.storage.rank_discovery import Discovery
from hpcaudit.storage.raw_files import FileState

_INDEX_NAME, _DISCOVERY_NAME = "index.json", "discovery.json"
# A smaller file is read eagerly, which is faster than opening it for each query.
_MIN_LAZY_BYTES = 100_000


@dataclass(frozen=True)
class _CacheIndex:
    warnings: list[str]
    checksums: dict[str, int]


def get_cache_path(run_directory: Path, states: Sequence[FileState]) -> Path:
    """Holds the main launch's tables, and a subdirectory for each other launch that has been opened."""
    return run_directory / f"tables-{hash_content((hpcaudit.__version__, SCHEMAS, states))}"


def read_cached_discovery(cache: Path) -> Discovery | None:
    try:
        return msgspec.json.decode((cache / _DISCOVERY_NAME).read_bytes(), type=Discovery)
    except OSError, msgspec.MsgspecError:
        return None


def read_cached_tables(cache: Path) -> tuple[Tables, list[str]] | None:
    """The tables and the warnings of their ingest, or None if they are absent or corrupt."""
    try:
        index = msgspec.json.decode((cache / _INDEX_NAME).read_bytes(), type=_CacheIndex)
        tables = {}
        for name, checksum in index.checksums.items():
            content = (path := cache / f"{name}.parquet").read_bytes()
            if zlib.crc32(content) != checksum:
                return None
            is_small = len(content) < _MIN_LAZY_BYTES
            tables[name] = pl.read_parquet(content).lazy() if is_small else pl.scan_parquet(path, glob=False)
    except OSError, msgspec.MsgspecError:
        return None
    return tables, index.warnings


def write_cached_tables(cache: Path, ingest: Ingest) -> tuple[Tables, list[str]] | None:
    """Creates `cache` atomically. Returns None if the run directory is read-only or the disk is full."""
    # The final rename fails if another process was faster; its tables are then used.
    with contextlib.suppress(OSError, pl.exceptions.PolarsError), replace_atomically(cache) as temporary_directory:
        temporary_directory.mkdir()
        (scratch_directory := temporary_directory / "shards").mkdir()
        tables = ingest.build_tables(scratch_directory)
        for name, table in tables.items():
            table.sink_parquet(temporary_directory / f"{name}.parquet")
        shutil.rmtree(scratch_directory)
        ingest.symbols.save()
        checksums = {name: zlib.crc32((temporary_directory / f"{name}.parquet").read_bytes()) for name in tables}
        index = _CacheIndex(ingest.symbols.warnings, checksums)
        (temporary_directory / _INDEX_NAME).write_bytes(msgspec.json.encode(index))
        if ingest.launch is ingest.discovery.main_launch:
            (temporary_directory / _DISCOVERY_NAME).write_bytes(msgspec.json.encode(ingest.discovery))
        remove_stale_caches(cache, keep_recent=True)
        if cache.exists() and not read_cached_tables(cache):
            shutil.rmtree(cache)
    return read_cached_tables(cache)


def remove_stale_caches(cache: Path, *, keep_recent: bool) -> None:
    """Removes the caches of earlier states of the run, and the temporary directories of killed processes."""
    stale_caches = {*cache.parent.glob("tables-*"), *cache.parent.glob(".tables-*")} - {cache}
    remove_unused_directories(stale_caches, keep_recent=keep_recent)
