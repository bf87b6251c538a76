"""Reads rocprof's output as a run of its own, with one rank for each process."""

from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import TYPE_CHECKING

import polars as pl

from hpcaudit.importers.builders.run_builder import RunBuilder
from hpcaudit.importers.parsing.input_file import InputFile
from hpcaudit.importers.rocprof.events import ContextTable, ProcessEvents, relate_records
from hpcaudit.importers.rocprof.files import identify_format, read_processes
from hpcaudit.importers.rocprof.records import RocprofProcess
from hpcaudit.importers.rocprof.statistics import is_statistics_file, read_statistics_file
from hpcaudit.importers.rocprof.tables import DURATION_S, build_process_tables
from hpcaudit.model.imported import NOT_LISTED
from hpcaudit.model.progress import ProgressCallback
from hpcaudit.model.run import Run

if TYPE_CHECKING:
    from hpcaudit.model.trace import Trace


def read_rocprof_output(source: InputFile) -> Run:
    if identify_format(source) == "csv" and is_statistics_file(source):
        return read_statistics_file(source)
    processes = read_processes(source)
    for process in processes if source.path.is_dir() else ():
        process.host = process.host or process.directory_host
    processes.sort(key=lambda process: (process.host or "", process.pid or 0))
    _check_single_launch(source, processes)

    run, contexts = RunBuilder(source, "rocprof"), ContextTable()
    run.command = processes[0].command
    events = [relate_records(process, contexts) for process in processes]
    has_counters = any(process.has_counters for process in processes)
    for rank, process_events in enumerate(events):
        tables = build_process_tables(process_events, rank, bool(processes[rank].host), {"window": 0})
        for name, rows in (tables | ({} if has_counters else _build_host_tables(process_events, rank))).items():
            run.add_frame(name, rows)
    for name, rows in contexts.build_tables().items():
        run.add_frame(name, rows)
    if source.path.is_dir() or len(processes) > 1:
        hosts = {rank: process.host for rank, process in enumerate(processes) if process.host}
        run.add_ranks(range(len(processes)), False, hosts)

    _describe_coverage(run, processes)
    # The waits between processes are in MPI, which rocprof does not trace.
    if len(processes) > 1 or has_counters or events[0].work["launch_ns"].is_null().all():
        run.imported.missing_fields.add("waits")
    return replace(run.build_run(), read_trace=partial(_build_trace, events))


def _describe_coverage(run: RunBuilder, processes: list[RocprofProcess]) -> None:
    kinds = {kind for process in processes for kind in process.work["kind"].unique()}
    if any(process.has_counters for process in processes):
        run.source.add_warning("Counter collection runs kernels one at a time, so device efficiency is not measured.")
        return
    if not all(process.lifetime_ns for process in processes):
        run.source.add_warning(
            "The elapsed time is from the first record to the last, and omits the rest of the process."
        )
    if kinds == {"copy"}:
        run.imported.gpu_efficiency = dict.fromkeys(("parallel", "load_balance", "communication", "orchestration"))
    elif kinds == {"kernel"}:
        warning = "The trace has no copies. If they were not traced, their time counts as an idle device."
        run.mark_estimated(warning, "gpu.efficiency.communication", "gpu.efficiency.orchestration")


def _build_trace(events: list[ProcessEvents], _: ProgressCallback | None) -> Trace:
    from hpcaudit.importers.rocprof.trace import build_standalone_trace  # Imports Numba.

    return build_standalone_trace(events)


def _check_single_launch(source: InputFile, processes: list[RocprofProcess]) -> None:
    """The processes of one launch overlap in time. Only those of one host have comparable clocks."""
    for host, host_processes in groupby(processes, lambda process: process.host):
        extents = [(*process.extent_ns, process.path.name) for process in host_processes]
        first, last = min(extents, key=lambda extent: extent[1]), max(extents)
        if host and last[0] > first[1]:
            raise source.build_error(
                f"holds more than one launch: on {host}, {first[2]} ends before {last[2]} begins. "
                "Give a directory with the files of one launch, or one file."
            )


def _build_host_tables(events: ProcessEvents, rank: int) -> dict[str, pl.DataFrame]:
    """Of the host's time, only that in HIP and RCCL is known. Whether the rest is useful is not, since MPI is in it."""
    begin_ns, end_ns = events.process.extent_ns
    first_segment = pl.DataFrame([(0, begin_ns, 0, 1)], events.segments.schema, orient="row")
    scopes = (
        pl.concat([first_segment, events.segments])
        .with_columns(end_ns=pl.col("start_ns").shift(-1).over("thread").fill_null(end_ns))
        .filter((pl.col("thread") == 0) | (pl.col("context") != 0))
        .group_by("thread", "context")
        .agg(pl.sum("entries"), elapsed_s=DURATION_S.sum())
    )
    timed = events.calls.filter("is_outermost").group_by("thread", "context", "name").agg(self_s=DURATION_S.sum())
    remainder = (
        scopes.filter(thread=0)
        .join(timed.group_by("thread", "context").agg(pl.sum("self_s")), on=["thread", "context"], how="left")
        .select(
            "thread", "context", name=pl.lit(NOT_LISTED), self_s=pl.col("elapsed_s") - pl.col("self_s").fill_null(0)
        )
    )
    profile = pl.concat([timed.with_columns(group=pl.lit("HIP")), remainder.with_columns(group=pl.lit("ETC"))])
    return {
        "scopes": scopes.with_columns(rank=rank),
        "profile": profile.filter(pl.col("self_s") > 0).with_columns(rank=rank),
    }
