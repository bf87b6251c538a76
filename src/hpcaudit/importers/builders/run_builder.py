"""Collects the rows of a run's tables. A column that the importer does not set is null."""

import shlex
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import polars as pl

from hpcaudit.importers.parsing.input_file import InputFile
from hpcaudit.model.imported import ImportedData
from hpcaudit.model.run import Run
from hpcaudit.model.tables import SCHEMAS, UNKNOWN_CODE

_DEFAULTS = {"thread": 0, "phase": "window", "context": 0, "path": 0}


class RunBuilder:
    def __init__(self, source: InputFile, tool: str) -> None:
        self.source = source
        self.imported = ImportedData(tool)
        self.command = ""
        self.exit_code: int | None = None
        self._rows: defaultdict[str, list[dict[str, Any]]] = defaultdict(list)
        self._frames: defaultdict[str, list[pl.DataFrame]] = defaultdict(list)
        self._locations: dict[tuple[Any, ...], int] = {}
        self._paths: dict[tuple[int, int], int] = {}

    def add_row(self, table: str, **row: Any) -> None:
        self._rows[table].append(_DEFAULTS | row)

    def add_frame(self, table: str, rows: pl.DataFrame) -> None:
        self._frames[table].append(
            rows.with_columns(
                pl.lit(_DEFAULTS.get(name)).alias(name) for name in SCHEMAS[table] if name not in rows.columns
            ).select(pl.col(name).cast(dtype) for name, dtype in SCHEMAS[table].items())
        )

    def add_ranks(self, ranks: Iterable[int], uses_mpi: bool, hosts: Mapping[int, str] | None = None) -> None:
        rows = pl.DataFrame({"rank": list(ranks)}, {"rank": pl.Int32}).with_columns(
            host=pl.col("rank").replace_strict(hosts, default=None, return_dtype=pl.String) if hosts else None,
            ending=pl.lit("exit"),
            was_launched=uses_mpi,
            loads_mpi=uses_mpi,
            uses_mpi=uses_mpi,
        )
        self.add_frame("ranks", rows)

    def intern_location(self, function: str, group: str, file: str | None = None, line: int | None = None) -> int:
        key = (function, group, file, line)
        if key not in self._locations:
            self._locations[key] = location = UNKNOWN_CODE + 1 + len(self._locations)
            columns = {
                "location": location,
                "function": function,
                "file": file,
                "line": line if file and line else None,
            }
            self.add_row("locations", **columns, group=group)
            self.add_row("frames", **columns, depth=0)
        return self._locations[key]

    def intern_path(self, location: int, parent: int = 0) -> int:
        if (parent, location) not in self._paths:
            self._paths[parent, location] = path = len(self._paths) + 1
            self.add_row("paths", path=path, parent=parent, location=location)
        return self._paths[parent, location]

    def mark_estimated(self, warning: str, *metrics: str) -> None:
        """Labels the JSON keys `metrics` as estimates. `warning` says how they were estimated."""
        self.imported.estimated += metrics
        self.source.add_warning(warning)

    def warn_of_unordered_profile(self) -> None:
        self.source.add_warning(
            "A profile has no timestamps, so work before MPI_Init or after MPI_Finalize counts as between them."
        )

    def build_run(self) -> Run:
        if "ranks" not in self._frames:
            self.add_ranks([0], False)
            self.imported.missing_fields.add("ranks")
        if not self.imported.threads:
            self.imported.missing_fields.add("threads")
        for name, rows in self._rows.items():
            self._frames[name].append(pl.from_dicts(rows, SCHEMAS[name]))
        try:
            command = shlex.split(self.command)
        except ValueError:
            command = self.command.split()
        return Run(
            path=Path(f"{self.source.path}#{self.source.report_number}")
            if self.source.report_number > 1
            else self.source.path,
            command=tuple(command),
            exit_code=self.exit_code,
            complete=self.source.complete,
            warnings=tuple(self.source.get_warnings()),
            tables={name: pl.concat(frames).lazy() for name, frames in self._frames.items()},
            imported=self.imported,
        )
