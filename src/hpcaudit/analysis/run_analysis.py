"""Runs every analysis of one run. docs/report.md describes each field of the result."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from hpcaudit.analysis.gpu.summary import GpuSummary, summarise_gpu
from hpcaudit.analysis.imported_roofline import place_imported_points
from hpcaudit.analysis.profile import functions, messages, placement, regions, resources, tracing, trees
from hpcaudit.analysis.profile.coverage_gaps import find_coverage_gaps
from hpcaudit.analysis.profile.efficiency import (
    Efficiency,
    build_reported_efficiency,
    compute_efficiencies,
    find_working_threads,
)
from hpcaudit.analysis.profile.io import IoSummary, summarise_io
from hpcaudit.analysis.profile.reported_functions import build_call_count_table, merge_reported_values
from hpcaudit.analysis.selection import MAIN_THREAD, Selection, sort_descending
from hpcaudit.model.imported import EventCounts, ImportedCeiling, ImportedData
from hpcaudit.model.launch import Launch
from hpcaudit.model.progress import ProgressCallback
from hpcaudit.model.roofline import Point
from hpcaudit.model.run import Run

if TYPE_CHECKING:
    from hpcaudit.analysis.trace.analyse import Scenario, TraceResult


@dataclass(frozen=True)
class RunMetadata:
    command: list[str]
    ranks: int
    elapsed_s: float | None
    """The mean over ranks of the process lifetime, or of the time in the focus region. None if not recorded."""
    complete: bool
    exit_code: int | None
    nodes: int | None
    threads: int
    """The maximum over ranks of the number of working threads."""
    uses_mpi: bool
    window: str
    """What the efficiencies cover: "mpi", from MPI_Init to MPI_Finalize, or "whole"."""
    focus: str | None
    startup_s: float | None
    """Until MPI_Init returned."""
    path: Path


@dataclass(frozen=True)
class RunAnalysis:
    """Times are seconds, averaged over ranks; counts and bytes are sums. None means not measured."""

    run: RunMetadata
    efficiency: Efficiency
    groups: pl.DataFrame
    functions: pl.DataFrame
    thread_functions: pl.DataFrame | None
    lines: pl.DataFrame
    mpi_sites: pl.DataFrame | None
    message_sizes: pl.DataFrame | None
    rank_pairs: pl.DataFrame | None
    openmp_regions: pl.DataFrame | None
    openmp_serial_s: float | None
    regions: list[regions.RegionSummary]
    io: IoSummary | None
    memory: resources.MemorySummary
    sensors: pl.DataFrame | None
    counters: resources.CounterSummary | None
    placement: pl.DataFrame
    roofline: tuple[Point, ...] | None
    not_measured: dict[str, str]
    """Why a field is None or incomplete, by its name."""
    warnings: list[str]
    selection: Selection = field(repr=False, compare=False)
    gpu: GpuSummary | None = None
    trace: TraceResult | None = field(default=None, repr=False, compare=False)
    """Wait states, the critical path and replays."""
    imported_points: tuple[Point, ...] | None = None
    """The roofline points of an imported file, placed under its ceilings."""

    @property
    def launches(self) -> tuple[Launch, ...]:
        return self.selection.run.launches

    @property
    def ceilings(self) -> list[ImportedCeiling] | None:
        return self.source.ceilings or None

    @property
    def source(self) -> ImportedData:
        return self.selection.run.source

    @property
    def is_native(self) -> bool:
        return self.selection.run.is_native

    @property
    def counts(self) -> EventCounts | None:
        return self.source.counts

    @property
    def start_unix_s(self) -> float | None:
        return min(self.selection.ranks["start_unix_s"].drop_nulls(), default=None)

    @cached_property
    def calltree(self) -> list[trees.CallTreeNode]:
        return trees.build_call_tree(self.selection)

    @cached_property
    def callers(self) -> list[trees.CallTreeNode]:
        return trees.build_caller_tree(self.selection)


def analyse_run(
    run: Run,
    *,
    focus: str | None = None,
    whole: bool = False,
    what_if: Sequence[Scenario] = (),
    progress: ProgressCallback | None = None,
) -> RunAnalysis:
    selection = Selection(run, focus, whole)
    trace = tracing.analyse_trace(selection, what_if, progress)
    if trace and tracing.covers_selection(selection, trace):
        selection = Selection(run, focus, whole, trace.collective_waits)
    gaps, working_threads = find_coverage_gaps(selection), find_working_threads(selection)

    def compute_scope_efficiencies(scopes: pl.LazyFrame) -> dict[int, Efficiency]:
        if not gaps.has_rank_efficiency:
            return {}
        return compute_efficiencies(selection, working_threads, scopes, gaps.has_thread_efficiency)

    def build_if_recorded[Result](name: str, build: Callable[..., Result], *arguments: Any) -> Result | None:
        return None if name in gaps.unrecorded else build(selection, *arguments)

    window_scopes = selection.select_rows("scopes").filter(selection.in_window).with_columns(key=0)
    efficiency = build_reported_efficiency(run.source.efficiency) or tracing.split_communication(
        compute_scope_efficiencies(window_scopes).get(0, Efficiency()), selection, trace
    )
    user_regions = regions.summarise_user_regions(selection, compute_scope_efficiencies)
    openmp_regions = build_if_recorded("openmp_regions", regions.build_openmp_table)
    times, path_times = functions.sum_time_by_worker(selection), functions.sum_time_by_path(selection)
    mpi_calls = selection.calls.filter(group="MPI")
    thread_placement = placement.build_placement_table(selection, working_threads)
    sensors, counters = resources.build_sensor_table(selection), resources.summarise_counters(selection)
    gpu = summarise_gpu(selection, working_threads)
    imported_points, roofline_warnings = place_imported_points(run.source)
    optional_results = {"efficiency": efficiency.elapsed_s, "counters": counters, "sensors": sensors}
    return RunAnalysis(
        run=_build_run_metadata(selection, times, working_threads),
        efficiency=efficiency,
        groups=sort_descending(functions.build_imbalance_table(times, ["group"], selection.rank_count), "self_s"),
        functions=_build_main_function_table(selection, times, path_times),
        thread_functions=_build_thread_function_table(selection, working_threads),
        lines=functions.build_line_table(selection, path_times),
        mpi_sites=build_if_recorded("mpi_sites", messages.build_site_table, mpi_calls),
        message_sizes=build_if_recorded(
            "message_sizes", messages.build_size_table, mpi_calls.filter(pl.col("kind") != "io")
        ),
        rank_pairs=None if focus else build_if_recorded("rank_pairs", messages.build_pair_table),
        openmp_regions=openmp_regions,
        openmp_serial_s=None
        if openmp_regions is None or openmp_regions.is_empty()
        else regions.compute_serial_s(selection),
        regions=user_regions,
        io=build_if_recorded("io", summarise_io),
        memory=resources.summarise_memory(selection),
        sensors=sensors,
        counters=counters,
        placement=thread_placement,
        gpu=gpu,
        roofline=run.roofline.roofline if run.roofline and not focus else None,
        imported_points=imported_points or None,
        not_measured=gaps.reasons
        | {name: reason for name, reason in gaps.reasons_if_empty.items() if optional_results[name] is None},
        warnings=[
            *run.warnings,
            *gaps.warnings,
            *(gpu.warnings if gpu else []),
            *tracing.get_trace_warnings(selection, trace),
            *regions.get_region_warnings(user_regions),
            *placement.get_placement_warnings(thread_placement),
            *roofline_warnings,
        ],
        selection=selection,
        trace=trace,
    )


def _build_main_function_table(selection: Selection, times: pl.DataFrame, path_times: pl.DataFrame) -> pl.DataFrame:
    source = selection.run.source
    table = functions.build_function_table(selection, times, path_times, MAIN_THREAD, selection.rank_count)
    if source.counts:
        return build_call_count_table(source.counts, table.schema)
    return merge_reported_values(table, source.functions)


def _build_thread_function_table(selection: Selection, working_threads: pl.DataFrame) -> pl.DataFrame | None:
    workers = working_threads.filter(~MAIN_THREAD)
    if workers.is_empty():
        return None
    thread_id = pl.col("rank").cast(pl.Int64) * 2**20 + pl.col("thread")
    is_worker = thread_id.is_in(workers.select(thread_id).to_series().implode())
    times, path_times = (
        functions.sum_time_by_worker(selection, is_worker),
        functions.sum_time_by_path(selection, is_worker),
    )
    table = functions.build_function_table(selection, times, path_times, is_worker, workers.height)
    return merge_reported_values(table, selection.run.source.thread_functions)


def _build_run_metadata(selection: Selection, times: pl.DataFrame, working_threads: pl.DataFrame) -> RunMetadata:
    run, source, uses_mpi = selection.run, selection.run.source, selection.ranks["uses_mpi"].any()
    startup_scopes = run.get_table("scopes").filter(MAIN_THREAD, phase="startup")
    startup_s = startup_scopes.select(selection.average_over_ranks("elapsed_s")).collect().item() if uses_mpi else None
    # A focus region that only worker threads entered has a main-thread time of 0, which is a measurement.
    has_elapsed_time = times.height > 0 or selection.focus is not None
    return RunMetadata(
        command=list(run.command),
        ranks=selection.rank_count,
        elapsed_s=times.select(selection.average_over_ranks("self_s")).item() if has_elapsed_time else None,
        complete=run.complete,
        exit_code=run.exit_code,
        nodes=source.nodes or selection.ranks["host"].drop_nulls().n_unique() or None,
        threads=source.threads or working_threads.group_by("rank").len().select(pl.max("len")).item() or 1,
        uses_mpi=uses_mpi,
        window="mpi" if uses_mpi and (not selection.is_whole or "whole" in source.missing_fields) else "whole",
        focus=selection.focus,
        startup_s=startup_s or None,
        path=run.path,
    )
