"""One recorded run."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl

from hpcaudit.model.imported import ImportedData
from hpcaudit.model.launch import Launch
from hpcaudit.model.progress import ProgressCallback
from hpcaudit.model.roofline import Roofline
from hpcaudit.model.tables import SCHEMAS

if TYPE_CHECKING:
    from hpcaudit.model.trace import Trace

# The unit of work for one worker. It bounds the memory used to convert rank files to tables.
RANKS_PER_SHARD = 256
_NATIVE_SOURCE = ImportedData("hpcaudit")


def map_tasks[Task, Result](
    executor: Executor | None, function: Callable[[Task], Result], tasks: Iterable[Task]
) -> Iterator[Result]:
    return executor.map(function, tasks) if executor else map(function, tasks)


@dataclass(frozen=True)
class Run:
    """A lazy view of a run's tables, which `model.tables` describes. A table that was not measured is absent."""

    path: Path
    command: tuple[str, ...]
    exit_code: int | None
    complete: bool
    warnings: tuple[str, ...]
    tables: Mapping[str, pl.LazyFrame]
    read_trace: Callable[[ProgressCallback | None], Trace | None] | None = None
    """None if the run was not traced. Each call reads the trace again, and returns None if it is empty."""
    roofline: Roofline | None = None
    imported: ImportedData | None = None
    """Present if the run was read from another tool's file."""
    executor: Executor | None = None
    """Summarises shards of the tables in parallel. Its workers must be able to read the tables' files."""
    launch: Launch | None = None
    """The launch that the tables describe, among all `launches` of the recorded command."""
    launches: tuple[Launch, ...] = ()
    open_launch: Callable[[int], Run] | None = None
    """Opens a launch by number. Set only in the main launch of a run that has several."""

    @property
    def source(self) -> ImportedData:
        """The tool that recorded the run, and the values that it reported beside the tables."""
        return self.imported or _NATIVE_SOURCE

    @property
    def is_native(self) -> bool:
        """Whether hpcaudit's own probe recorded the run."""
        return self.imported is None

    def get_table(self, name: str) -> pl.LazyFrame:
        """The table, with no rows if it was not measured."""
        return self.tables[name] if name in self.tables else pl.LazyFrame(schema=SCHEMAS[name])
