"""The part of a run that is analysed: the whole run, its MPI window, or one region."""

import difflib
from collections.abc import Callable
from functools import cached_property

import polars as pl

from hpcaudit.errors import HpcauditError
from hpcaudit.model.naming import format_list
from hpcaudit.model.run import RANKS_PER_SHARD, Run

MAIN_THREAD = pl.col("thread") == 0
NOT_PAUSED = pl.col("phase") != "paused"
# Identify a call site. Addresses on one source line form one site; without line information, each address does.
SITE_COLUMNS = ["function", "file", "line", "module", "offset"]
# Sorting ignores the digits beyond these, which depend on the order of a parallel floating-point sum.
SORTING_DIGITS = 10


class Selection:
    def __init__(
        self, run: Run, focus: str | None = None, whole: bool = False, collective_waits: pl.DataFrame | None = None
    ) -> None:
        """`collective_waits` has rank, thread, name and wait_s, as measured by a trace of the whole selection."""
        self.run = run
        self.focus = focus
        self.is_whole_requested = whole
        self.ranks = run.get_table("ranks").sort("rank").collect()
        self.rank_count = self.ranks.height
        has_window = not run.get_table("scopes").filter(phase="window").head(1).collect().is_empty()
        self.is_whole = whole or focus is not None or not has_window
        self.collective_waits = collective_waits
        self._contexts = None if focus is None else self._find_contexts(focus)

    def _find_contexts(self, name: str) -> pl.LazyFrame:
        regions = self.run.get_table("regions").filter(kind="user").collect()
        names = regions["name"].sort().to_list()
        if not self.run.is_native and name not in names:
            raise HpcauditError(f"--focus needs a run that hpcaudit recorded, not a file of {self.run.source.tool}.")
        if name not in names:
            close_matches = difflib.get_close_matches(name, names, n=1)
            advice = (
                f"Did you mean {close_matches[0]!r}?"
                if close_matches
                else f"It has {format_list(map(repr, names)) or 'none'}."
            )
            raise HpcauditError(f"the run has no region {name!r}. {advice}")
        return self.run.get_table("contexts").join(regions.lazy().filter(name=name), on="region").select("context")

    def select_rows(self, table: str) -> pl.LazyFrame:
        """The rows of a table with a `context` column that lie inside the focus region."""
        rows = self.run.get_table(table)
        return rows if self._contexts is None else rows.join(self._contexts, on="context", how="semi")

    def summarise_shards(self, rows: pl.LazyFrame, summarise: Callable[[pl.LazyFrame], pl.LazyFrame]) -> pl.DataFrame:
        """Applies `summarise` to each shard of `rows` and concatenates the results. No rank spans two shards.

        The shards run on the run's executor. Without one, all rows form a single shard.
        """
        ranks = self.ranks["rank"]
        if not self.run.executor or len(ranks) <= RANKS_PER_SHARD:
            return summarise(rows).collect()
        shards = (ranks[start : start + RANKS_PER_SHARD] for start in range(0, len(ranks), RANKS_PER_SHARD))
        queries = (summarise(rows.filter(pl.col("rank").is_between(shard[0], shard[-1]))) for shard in shards)
        return pl.concat(self.run.executor.map(_collect_query, queries))

    @property
    def in_window(self) -> pl.Expr:
        """The phases that efficiencies cover."""
        return NOT_PAUSED if self.is_whole else pl.col("phase") == "window"

    @cached_property
    def is_sync_estimated(self) -> bool:
        """Whether the time in group MPI_SYNC is estimated, since neither a trace nor the imported file measured it."""
        return self.collective_waits is None and (
            self.run.is_native or self.calls.filter(group="MPI_SYNC").head(1).collect().is_empty()
        )

    @cached_property
    def calls(self) -> pl.LazyFrame:
        return self.select_rows("calls").filter(NOT_PAUSED)

    @cached_property
    def locations(self) -> pl.DataFrame:
        return self.run.get_table("locations").collect()

    @cached_property
    def sites(self) -> pl.LazyFrame:
        """`location` and the `SITE_COLUMNS`."""
        has_no_line = pl.col("line").is_null()
        return self.locations.lazy().select(
            "location", "function", "file", "line", pl.when(has_no_line).then(pl.col("module", "offset"))
        )

    @cached_property
    def paths(self) -> pl.DataFrame:
        """The `paths` table, with the function and group of each path's innermost frame."""
        return (
            self.run.get_table("paths")
            .collect()
            .join(self.locations.select("location", "function", "group"), on="location")
        )

    def average_over_ranks(self, column: str) -> pl.Expr:
        """The mean over all ranks, with 0 for those that have no row."""
        return pl.col(column).sum() / self.rank_count


def _collect_query(query: pl.LazyFrame) -> pl.DataFrame:
    return query.collect()


def sort_descending(table: pl.LazyFrame, column: str = "time_s") -> pl.DataFrame:
    """Ties are ordered by the other columns, so that reports are deterministic."""
    schema = table.collect_schema()
    keys = [
        pl.col(name).round_sig_figs(SORTING_DIGITS) if schema[name].is_float() else pl.col(name)
        for name in (column, *(name for name, dtype in schema.items() if name != column and not dtype.is_nested()))
    ]
    return table.sort(keys, descending=[True, *[False] * (len(keys) - 1)], nulls_last=True).collect()
