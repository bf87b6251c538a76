"""The `export` command's work: runs the analysis that a format needs, and passes the result to its exporter."""

import importlib
import shlex
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl

from hpcaudit.analysis.imported_roofline import place_imported_points
from hpcaudit.analysis.profile.tracing import build_missing_trace_error, open_trace
from hpcaudit.analysis.profile.trees import iterate_stacks
from hpcaudit.analysis.run_analysis import RunAnalysis, analyse_run
from hpcaudit.analysis.selection import Selection
from hpcaudit.errors import HpcauditError
from hpcaudit.execution.output_file import create_output_file
from hpcaudit.exporters import tables
from hpcaudit.model.naming import format_ranks
from hpcaudit.model.plot_formats import PLOT_FORMATS
from hpcaudit.model.progress import ProgressCallback
from hpcaudit.model.run import Run
from hpcaudit.model.stacks import StackTime

if TYPE_CHECKING:
    from hpcaudit.model.trace_timeline import TraceTimeline

_TABLE_WRITERS = {"csv": tables.write_csv, "parquet": tables.write_parquet}
_PROFILE_FORMATS = ("callgrind", "speedscope")
_TRACE_TABLES = ("events", "messages")
_POINT_COLUMNS = (
    *("function", "time_s", "flops", "flops_source", "dram_bytes", "bytes_source"),
    *("gflops", "dram_gb_per_s", "dram_intensity", "bound", "roof_share"),
)


@dataclass(frozen=True)
class ExportFilter:
    ranks: list[range] | None = None
    from_s: float = 0
    until_s: float | None = None


def export_run(
    run: Run,
    format_name: str,
    path: Path,
    export_filter: ExportFilter,
    table: str | None,
    progress: ProgressCallback | None,
) -> None:
    if table and format_name not in _TABLE_WRITERS:
        raise HpcauditError(f"--table is for csv and parquet; {format_name} holds everything that it can.")
    if format_name in _TABLE_WRITERS:
        with create_output_file(path) as temporary_path:
            table = table or ("events" if run.read_trace else "functions")
            _TABLE_WRITERS[format_name](_iter_table_batches(run, table, export_filter, progress), temporary_path)
        return
    if format_name in PLOT_FORMATS:
        _draw_roofline(run, format_name, path, export_filter)
        return
    exporter = importlib.import_module(f"hpcaudit.exporters.{format_name}")
    with create_output_file(path, getattr(exporter, "SIDE_FILES", ())) as temporary_path:
        if format_name in _PROFILE_FORMATS:
            stacks = [
                StackTime(tuple(frame for frame in frames if not frame.inlined), time_s)
                for frames, time_s in iterate_stacks(Selection(_filter_profile(run, export_filter, format_name)))
            ]
            if run.imported and not stacks:
                raise HpcauditError(f"{format_name} needs times by function, and {run.path} has none. Try --to csv.")
            exporter.write_profile(stacks, shlex.join(run.command), temporary_path)
        else:
            exporter.write_timeline(_build_timeline(run, export_filter, format_name, progress), temporary_path)


def _draw_roofline(run: Run, format_name: str, path: Path, export_filter: ExportFilter) -> None:
    from hpcaudit.report.plots.roofline import plot_panels, save_plot
    from hpcaudit.report.plots.roofline_panels import build_imported_panels, build_run_panels

    if export_filter != ExportFilter():
        raise HpcauditError("a roofline is for the whole run. Leave out --ranks, --from and --until.")
    panels = build_run_panels(run.roofline) if run.roofline else []
    if not run.is_native:
        panels = build_imported_panels(run.source.ceilings, place_imported_points(run.source)[0], run.path.name)
    if not panels:
        raise HpcauditError(f"{format_name} draws a roofline, and {run.path} has no roofs. Use `hpcaudit roofline`.")
    with create_output_file(path) as temporary_path:
        save_plot(plot_panels(panels), temporary_path, format_name)


def _iter_table_batches(
    run: Run, table: str, export_filter: ExportFilter, progress: ProgressCallback | None
) -> Iterator[pl.DataFrame]:
    if table in _TRACE_TABLES:
        from hpcaudit.exporters import trace_tables

        timeline = _build_timeline(run, export_filter, f"the table of {table}", progress)
        return (
            trace_tables.iter_event_batches(timeline)
            if table == "events"
            else trace_tables.iter_message_batches(timeline)
        )
    if table == "waits" and export_filter.ranks:
        raise HpcauditError("the table of waits is for all ranks together. Leave out --ranks.")
    report = analyse_run(_filter_profile(run, export_filter, f"the table of {table}"), progress=progress)
    if table == "waits":
        if report.trace is None:
            raise build_missing_trace_error(run, "the table of waits")
        from hpcaudit.analysis.trace.waits import WaitState

        return iter([pl.DataFrame(list(map(asdict, report.trace.waits)), WaitState.__annotations__)])
    if table == "functions" and (imported_table := _select_imported_table(report)) is not None:
        return iter([imported_table])
    if (frame := getattr(report, table)) is None:
        raise HpcauditError(
            f"this run has no {table}: {report.not_measured.get(table) or report.not_measured['efficiency']}."
        )
    return iter([frame])


def _select_imported_table(analysis: RunAnalysis) -> pl.DataFrame | None:
    """Returns the main table of an imported file that has no times by function, or else None."""
    if analysis.is_native:
        return None
    if analysis.counts:
        return analysis.counts.functions.drop("self").unnest("events")
    points = [{key: getattr(point, key) for key in _POINT_COLUMNS} for point in analysis.imported_points or ()]
    if rows := points or list(map(vars, analysis.ceilings or ())):
        return pl.DataFrame(rows, infer_schema_length=None)
    return analysis.gpu.kernels.drop("streams") if analysis.gpu and analysis.functions.is_empty() else None


def _select_ranks(run: Run, export_filter: ExportFilter) -> list[int]:
    ranks: list[int] = run.get_table("ranks").sort("rank").collect()["rank"].to_list()
    selected = [
        rank
        for rank in ranks
        if export_filter.ranks is None or any(rank in rank_range for rank_range in export_filter.ranks)
    ]
    if not selected:
        raise HpcauditError(f"the run has none of these ranks, only {format_ranks(ranks)}.")
    return selected


def _build_timeline(
    run: Run, export_filter: ExportFilter, purpose: str, progress: ProgressCallback | None
) -> TraceTimeline:
    ranks = set(_select_ranks(run, export_filter))
    if not (analysis := open_trace(run, progress)):
        raise build_missing_trace_error(run, purpose)
    return analysis.build_timeline(ranks, export_filter.from_s, export_filter.until_s)


def _filter_profile(run: Run, export_filter: ExportFilter, purpose: str) -> Run:
    if export_filter.from_s or export_filter.until_s:
        raise HpcauditError(
            f"{purpose} aggregates the whole run, and cannot be filtered by time. Leave out --from and --until."
        )
    if export_filter.ranks is None:
        return run
    if run.imported and run.get_table("profile").select(pl.col("rank").is_null().any()).collect().item():
        raise HpcauditError(f"{run.path} has only sums over all ranks. Leave out --ranks.")
    is_selected = pl.col("rank").is_in(_select_ranks(run, export_filter))
    filtered_tables = {
        name: rows.filter(is_selected) for name, rows in run.tables.items() if "rank" in rows.collect_schema()
    }
    return replace(run, tables={**run.tables, **filtered_tables}, read_trace=None)
