"""Derived data that several rules share, computed once. A table that was not measured has no rows."""

from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypedDict

import polars as pl

from hpcaudit.analysis.run_analysis import RunAnalysis
from hpcaudit.analysis.selection import MAIN_THREAD, SORTING_DIGITS
from hpcaudit.findings.gpu_time import GpuTime, find_gpu_time
from hpcaudit.findings.mpi_time import MpiTime, split_mpi_time
from hpcaudit.model.audit import AuditMetadata
from hpcaudit.model.categories import SYSTEM_GROUPS
from hpcaudit.model.python import find_folded_paths
from hpcaudit.model.roofline import Point
from hpcaudit.model.tables import OFF_CPU

if TYPE_CHECKING:
    from hpcaudit.analysis.scaling import Scaling

Row = Mapping[str, Any]


class FindingLocation(TypedDict):
    function: str | None
    file: str | None
    line: int | None


UNKNOWN_LOCATION = FindingLocation(function=None, file=None, line=None)


def get_location(row: Row) -> FindingLocation:
    return FindingLocation(function=row["function"], file=row["file"], line=row["line"])


def list_rows(table: pl.DataFrame | None) -> list[dict[str, Any]]:
    return [] if table is None else table.to_dicts()


def find_hottest_site(rows: pl.DataFrame, *keys: str, column: str = "time_s") -> Row:
    """The source location, further split by `keys`, with the largest sum of `column`. `rows` must not be empty."""
    sites = rows.group_by("function", "file", "line", *keys).agg(pl.sum(column))
    return sites.sort(pl.col(column).round_sig_figs(SORTING_DIGITS), "function", "line").row(-1, named=True)


def _map_paths_to_user_code(paths: pl.DataFrame, locations: pl.DataFrame) -> pl.DataFrame:
    """Maps each call path to its `owner`: its longest prefix that ends outside the system libraries, or else itself."""
    callers = dict(paths.filter(pl.col("group").is_in(SYSTEM_GROUPS)).select("path", "parent").iter_rows())
    callers |= find_folded_paths(paths, locations)

    def find_user_path(path: int) -> int:
        owner = path
        while owner in callers:
            owner = callers[owner]
        return owner or path

    return paths.select("path", owner=pl.Series([find_user_path(path) for path in paths["path"]], dtype=pl.UInt64))


class Evidence:
    def __init__(
        self, analysis: RunAnalysis, scaling: Scaling | None = None, audit: AuditMetadata | None = None
    ) -> None:
        self.analysis, self.scaling, self.audit = analysis, scaling, audit
        self.selection = analysis.selection
        self.window_s = analysis.efficiency.elapsed_s or analysis.run.elapsed_s or 0
        # The MPI-level efficiencies, which ignore threads.
        self.mpi = analysis.efficiency.mpi or (analysis.efficiency if analysis.run.uses_mpi else None)

    def select_window_rows(self, table: str) -> pl.LazyFrame:
        return self.selection.select_rows(table).filter(self.selection.in_window)

    @cached_property
    def ranks(self) -> pl.DataFrame:
        """rank, host, and the main thread's `mpi_s` and `outside_s`; the busiest rank first."""
        return (
            self.select_window_rows("scopes")
            .filter(MAIN_THREAD)
            .group_by("rank")
            .agg(pl.sum("mpi_s"), outside_s=pl.sum("elapsed_s") - pl.sum("mpi_s"))
            .join(self.selection.ranks.lazy().select("rank", "host"), on="rank")
            .sort(pl.col("outside_s").round_sig_figs(SORTING_DIGITS), "rank", descending=[True, False])
            .collect()
        )

    @cached_property
    def calls(self) -> pl.DataFrame:
        """The main threads' timed calls, with their call sites."""
        sites = self.selection.sites.select("location", "function", "file", "line")
        return self.select_window_rows("calls").filter(MAIN_THREAD).join(sites, on="location", how="left").collect()

    @cached_property
    def file_calls(self) -> pl.DataFrame:
        return self.calls.filter(pl.col("data_file").is_not_null())

    @cached_property
    def mpi_time(self) -> MpiTime | None:
        if self.ranks.height < 2 or self.mpi is None:
            return None
        busiest, trace = self.ranks["rank"][0], self.analysis.trace
        transfer = trace.transfer if trace and trace.covers_run else None
        max_transfer_s = self.window_s * max(1 - (transfer or 0), 0)
        return split_mpi_time(self.calls.filter(group="MPI"), busiest, self.ranks.height, max_transfer_s)

    @cached_property
    def gpu_time(self) -> GpuTime | None:
        return None if self.analysis.gpu is None else find_gpu_time(self.selection, self.analysis.gpu)

    @cached_property
    def self_times(self) -> pl.DataFrame:
        """The main threads' exclusive time outside MPI, by rank, context and source line.

        Time in a system library is attributed to the user function that called it, which is what the user can change.
        `leaf` is the name that the time has in the function table.
        """
        paths = self.selection.paths.lazy()
        # Depth 0 is the line in the function itself, not in a function inlined there.
        lines = self.selection.run.get_table("frames").filter(depth=0).select("location", "file", "line")
        return (
            self.select_window_rows("profile")
            .filter(MAIN_THREAD, pl.col("name").is_null() | (pl.col("group") != "MPI"))
            .join(paths.select("path", leaf="function"), on="path")
            .join(_map_paths_to_user_code(self.selection.paths, self.selection.locations).lazy(), on="path")
            .join(paths.select("location", "function", owner="path"), on="owner")
            .join(lines, on="location", how="left")
            .group_by("rank", "context", "function", "file", "line", "group", leaf=pl.coalesce("name", "leaf"))
            .agg(time_s=pl.sum("self_s"))
            .collect()
        )

    @cached_property
    def preemption_s(self) -> float:
        """An upper bound on the waiting caused by another rank being off its CPU."""
        off_cpu = (
            self.select_window_rows("profile").filter(MAIN_THREAD, name=OFF_CPU).group_by("rank").agg(pl.sum("self_s"))
        )
        # Delays on two ranks add up, but those on many mostly coincide.
        return float(off_cpu.select(pl.col("self_s").top_k(2).sum()).collect().item())

    @cached_property
    def roofline_points(self) -> list[Point]:
        """The functions whose position under a roof can be trusted.

        A point above its roof has a wrong count or a wrong ceiling. A DRAM ceiling is too low for every function if it
        was measured on a busy node, or if one function exceeds it by more than the measurement error.
        """
        points = [point for point in self.analysis.roofline or () if point.kind == "function"]
        invalid_bounds = {point.bound for point in points if point.contradicts_roof}
        if (roofline := self.selection.run.roofline) and roofline.machine.is_disturbed:
            invalid_bounds.add("dram")
        return [point for point in points if not point.above_roof and point.bound not in invalid_bounds]

    def find_hottest_line(self, function: str | None) -> FindingLocation:
        rows = self.self_times.filter(pl.col("function").eq_missing(function))
        return (
            FindingLocation(function=function, file=None, line=None)
            if rows.is_empty()
            else get_location(find_hottest_site(rows))
        )
