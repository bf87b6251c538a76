"""Reads one directory of rank files. They are converted to tables once, and again whenever they change."""

from concurrent.futures import Executor
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from hpcaudit.errors import HpcauditError
from hpcaudit.execution.manifest import MANIFEST_NAME, Manifest, read_manifest
from hpcaudit.execution.settings import get_utf8_path
from hpcaudit.model.progress import ProgressCallback
from hpcaudit.model.roofline import ROOFLINE_FILE, Roofline
from hpcaudit.model.run import Run
from hpcaudit.storage.ingest import Ingest, Tables
from hpcaudit.storage.pack_policy import pack_if_due
from hpcaudit.storage.rank_discovery import DiscoveredLaunch, discover_launches, format_corruption_warning
from hpcaudit.storage.raw_files import list_raw_files
from hpcaudit.storage.roofline_file import read_roofline
from hpcaudit.storage.table_cache import get_cache_path, read_cached_discovery, read_cached_tables, write_cached_tables
from hpcaudit.storage.unmeasured import find_unmeasured_warnings
from hpcaudit.symbols.cache import SymbolCache

if TYPE_CHECKING:
    from hpcaudit.model.trace import Trace


class Recording:
    """The directory of `hpcaudit run`, or one `launch-*` directory of `hpcaudit prefix`."""

    def __init__(self, directory: Path, executor: Executor | None) -> None:
        self.directory, self._executor = directory, executor
        # Workers and notebooks may have another working directory.
        self._absolute_directory = get_utf8_path(directory.resolve())
        self._raw_files, self._corrupt_packs = list_raw_files(self._absolute_directory)
        self._warnings = [format_corruption_warning(self._corrupt_packs)] if self._corrupt_packs else []
        if self._corrupt_packs and not self._raw_files:
            raise HpcauditError(f"{directory}: {self._warnings[0]} Copy the run again.")
        self._warnings += find_unmeasured_warnings(directory)
        self._is_pack_checked = False
        self._manifest, self._roofline = self._read_manifest(), self._read_roofline()
        raw_files = list(self._raw_files.values())
        self._cache = get_cache_path(self._absolute_directory, [file.state for file in raw_files])
        self.discovery = read_cached_discovery(self._cache) or discover_launches(raw_files, executor)
        if not self.discovery.launches:
            raise HpcauditError(
                " ".join(self.discovery.warnings + self._warnings)
                or f"nothing was recorded in {self._absolute_directory}. The program may be static, only a shell "
                "script, or killed in its first 0.1 s;\nor that directory was full, read-only or not mounted on the "
                "nodes. `hpcaudit doctor` checks."
            )

    def open_launch(self, launch: DiscoveredLaunch, progress: ProgressCallback | None) -> Run:
        tables, symbol_warnings, executor = self._load_tables(launch, progress)
        return Run(
            path=self.directory,
            command=tuple(self._manifest.command if self._manifest else launch.launch.command),
            exit_code=self._manifest.exit_code if self._manifest else None,
            complete=launch.launch.complete and not self._corrupt_packs,
            warnings=(*self.discovery.warnings, *launch.warnings, *symbol_warnings, *self._warnings),
            tables=tables,
            read_trace=partial(_read_trace, self._absolute_directory, tables) if self.discovery.is_traced else None,
            roofline=self._roofline if launch is self.discovery.main_launch else None,
            executor=executor,
        )

    def pack(self, *, force: bool) -> None:
        if not self._is_pack_checked:
            pack_if_due(self._cache, self._raw_files.values(), self.discovery, self._manifest, force=force)
        self._is_pack_checked = True

    def _load_tables(
        self, launch: DiscoveredLaunch, progress: ProgressCallback | None
    ) -> tuple[Tables, list[str], Executor | None]:
        """The executor is None if the tables could not be cached, because workers read them from the cache."""
        cache = self._cache
        if launch is not self.discovery.main_launch:
            if not cache.exists():  # the main launch's tables create it
                self._load_tables(self.discovery.main_launch, progress)
            cache /= f"launch-{launch.launch.number}"
        if result := read_cached_tables(cache):
            return *result, self._executor
        symbols = SymbolCache(self._absolute_directory / "symbols", self._manifest.command if self._manifest else ())
        ingest = Ingest(self.discovery, launch, self._raw_files, symbols, self._executor, progress)
        if result := write_cached_tables(cache, ingest):
            return *result, self._executor
        tables = {name: table.collect().lazy() for name, table in ingest.build_tables(None).items()}
        return tables, symbols.warnings, None

    def _read_manifest(self) -> Manifest | None:
        try:
            return read_manifest(self.directory)
        except ValueError:
            self._warnings.append(f"{MANIFEST_NAME} is corrupt, so the exit code is unknown.")
            return None

    def _read_roofline(self) -> Roofline | None:
        try:
            return read_roofline(self.directory) if (self.directory / ROOFLINE_FILE).exists() else None
        except HpcauditError as error:
            self._warnings.append(str(error))
            return None


def _read_trace(directory: Path, tables: Tables, progress: ProgressCallback | None) -> Trace | None:
    from hpcaudit.storage.trace_reader import read_trace  # Numba is slow to import.

    return read_trace(directory, tables, progress)
