"""Merges rocprofv3's trace into the run that hpcaudit recorded of the same launch."""

from collections import defaultdict
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from hpcaudit.errors import HpcauditError
from hpcaudit.importers.parsing.input_file import InputFile
from hpcaudit.importers.rocprof.events import ContextTable, ProcessEvents, relate_records
from hpcaudit.importers.rocprof.files import identify_format, read_processes
from hpcaudit.importers.rocprof.records import RocprofProcess
from hpcaudit.importers.rocprof.statistics import is_statistics_file
from hpcaudit.importers.rocprof.tables import DURATION_S, build_process_tables, get_phase
from hpcaudit.model.gpu import IN_GPU_RUNTIME
from hpcaudit.model.naming import format_ranks
from hpcaudit.model.progress import ProgressCallback
from hpcaudit.model.run import Run
from hpcaudit.model.tables import OFF_CPU, SCHEMAS
from hpcaudit.storage.boot_clock import read_start_times_ns

if TYPE_CHECKING:
    from hpcaudit.model.trace import Trace

_OTHER_LAUNCH_ADVICE = "Record both in one launch: srun $(hpcaudit prefix -o RUN) rocprofv3 --runtime-trace -- PROGRAM."
_SCOPE = ["rank", "thread", "phase", "context"]


def merge_gpu_trace(run: Run, path: Path, progress: ProgressCallback | None = None) -> Run:
    """`run` with the GPU work and HIP calls of the rocprofv3 output at `path`, a file or a directory."""
    source = _open_source(run, path, progress)
    ranks = run.get_table("ranks").collect().join(read_start_times_ns(run), on="rank")
    processes = _match_processes(run, ranks, read_processes(source))
    start_times_ns = dict(ranks.select("rank", "start_ns").iter_rows())
    phase_starts_ns, contexts = _find_phase_starts_ns(run, ranks), ContextTable()
    events = {rank: relate_records(process, contexts) for rank, process in sorted(processes.items())}
    has_pauses = not run.get_table("scopes").filter(phase="paused").head(1).collect().is_empty()

    parts, runtime_times = defaultdict(list), []
    for rank, process_events in events.items():
        for name, rows in build_process_tables(process_events, rank, True, phase_starts_ns[rank]).items():
            parts[name].append(rows)
        phase = get_phase(pl.col("start_ns"), phase_starts_ns[rank])
        main_calls = process_events.calls.filter("is_outermost", thread=0)
        runtime_times.append(main_calls.group_by(phase=phase).agg(runtime_s=DURATION_S.sum()).with_columns(rank=rank))
        if reason := _get_efficiency_gap(process_events.process, has_pauses):
            parts["notes"].append(pl.DataFrame({"rank": [rank], "topic": "gpu", "text": reason}))
    for name, rows in contexts.build_tables().items():
        parts[name].append(rows)
    tables = {**run.tables, **_move_blocked_time(run, pl.concat(runtime_times))}
    for name, frames in parts.items():
        tables[name] = pl.concat([run.get_table(name), *(_conform(name, rows.lazy()) for rows in frames)])

    if untraced := sorted(start_times_ns.keys() - events.keys()):
        source.add_warning(
            f"{path} has no GPU work of {format_ranks(untraced)}. The GPU metrics cover the other ranks."
        )
    read_trace = run.read_trace and partial(_read_merged_trace, run, events, start_times_ns)
    return replace(run, tables=tables, warnings=(*run.warnings, *source.get_warnings()), read_trace=read_trace)


def _open_source(run: Run, path: Path, progress: ProgressCallback | None) -> InputFile:
    if not run.is_native:
        raise HpcauditError(
            f"--gpu-trace needs a run that hpcaudit recorded, and {run.path} is from {run.source.tool}."
        )
    if not run.get_table("gpu_work").head(1).collect().is_empty():
        raise HpcauditError(f"{run.path} already has GPU work, which hpcaudit recorded itself. Omit --gpu-trace.")
    if not (path.is_file() or path.is_dir()):
        raise HpcauditError(f"{path} is no file or directory. Give --gpu-trace the output of rocprofv3.")
    source = InputFile(path, progress=progress)
    if identify_format(source) == "csv" and is_statistics_file(source):
        raise source.build_error("has only statistics, and --gpu-trace needs timestamps. Give its directory.")
    return source


def _match_processes(run: Run, ranks: pl.DataFrame, processes: list[RocprofProcess]) -> dict[int, RocprofProcess]:
    """The process of each rank: it has the rank's host and PID, and ran during the rank's lifetime."""
    by_pid = defaultdict(list)
    for rank in ranks.iter_rows(named=True):
        by_pid[rank["pid"]].append(rank)
    matches: dict[int, RocprofProcess] = {}
    for process in processes:
        pids = {process.pid} if process.pid else process.thread_ids
        if not pids:
            raise HpcauditError(
                f"{process.path} names no process, so it cannot be matched. Give rocprofv3's whole output."
            )
        candidates = [
            rank for pid in pids for rank in by_pid[pid] if _is_same_host(process.host or rank["host"], rank["host"])
        ]
        identity = f"process {min(pids)}" + (f" on {process.host}" if process.host else "")
        if not candidates:
            problem = f"it traces {identity}, which is no rank of {run.path}"
        elif not (candidates := [rank for rank in candidates if _overlaps_lifetime(process, rank)]):
            problem = f"its {identity} ran at another time than that of {run.path}"
        else:
            rank = _select_rank(process, candidates)
            if (earlier := matches.setdefault(rank["rank"], process)) is not process:
                raise HpcauditError(f"{earlier.path} and {process.path} both trace rank {rank['rank']}. Remove one.")
            process.pid = rank["pid"]
            continue
        advice = "Choose the run's launch with --launch." if len(run.launches) > 1 else _OTHER_LAUNCH_ADVICE
        raise HpcauditError(f"{process.path} is from another launch: {problem}.\n{advice}")
    return matches


def _select_rank(process: RocprofProcess, candidates: list[dict[str, Any]]) -> dict[str, Any]:
    """Nodes that booted together can give ranks equal PIDs, and only its directory names a CSV file's host."""
    if len(candidates) > 1:
        candidates = [rank for rank in candidates if _is_same_host(process.directory_host or "", rank["host"])]
    if len(candidates) != 1:
        raise HpcauditError(f"{process.path} fits several ranks. Put it in a directory named after its host.")
    return candidates[0]


def _is_same_host(first: str, second: str) -> bool:
    return first.partition(".")[0] == second.partition(".")[0]


def _overlaps_lifetime(process: RocprofProcess, rank: dict[str, Any]) -> bool:
    """Tests the median record, since a runtime may start before the probe does, and end after it."""
    starts_ns = (process.work if process.work.height else process.calls)["start_ns"].sort()
    age_s = (starts_ns[len(starts_ns) // 2] - rank["start_ns"]) / 1e9
    return bool(0 <= age_s <= rank["elapsed_s"])


def _get_efficiency_gap(process: RocprofProcess, has_pauses: bool) -> str | None:
    if process.has_counters:
        return "counter collection ran kernels one at a time, so the device efficiencies are not measured"
    if has_pauses:
        return "the GPU trace includes the time that MPI_Pcontrol paused, so the device efficiencies are not measured"
    return None


def _find_phase_starts_ns(run: Run, ranks: pl.DataFrame) -> dict[int, dict[str, int]]:
    """By rank: when MPI_Init returned and MPI_Finalize began, from the main thread's time in each phase."""
    scopes = run.get_table("scopes").filter(thread=0).group_by("rank", "phase").agg(pl.sum("elapsed_s")).collect()
    durations_ns = {(rank, phase): round(elapsed_s * 1e9) for rank, phase, elapsed_s in scopes.iter_rows()}
    starts_ns = {}
    for rank, start_ns in ranks.select("rank", "start_ns").iter_rows():
        starts_ns[rank] = {"startup": start_ns}
        if (rank, "window") in durations_ns:
            starts_ns[rank]["window"] = window_ns = start_ns + durations_ns.get((rank, "startup"), 0)
            starts_ns[rank]["shutdown"] = (
                window_ns + durations_ns[rank, "window"] + durations_ns.get((rank, "paused"), 0)
            )
    return starts_ns


def _move_blocked_time(run: Run, runtime_times: pl.DataFrame) -> dict[str, pl.LazyFrame]:
    """`profile` and `scopes`, with the time that main threads slept inside HIP calls moved to the group HIP.

    Samples see a thread that spins in HIP. For one that sleeps there, the probe records only off-CPU time.
    """
    profile, keys = run.get_table("profile"), ["rank", "phase"]
    is_blocked = (pl.col("thread") == 0) & pl.col("name").eq_missing(OFF_CPU)
    missing_s = pl.col("runtime_s") - pl.col("sampled_s")
    fractions = (
        profile.filter(thread=0)
        .group_by(keys)
        .agg(
            sampled_s=pl.col("self_s").filter(IN_GPU_RUNTIME).sum(), blocked_s=pl.col("self_s").filter(is_blocked).sum()
        )
        .filter(pl.col("blocked_s") > 0)
        .join(runtime_times.lazy(), on=keys)
        .select(*keys, fraction=(missing_s / pl.col("blocked_s")).clip(0, 1))
    )
    rows = profile.join(fractions, on=keys, how="left").with_columns(
        moved_s=pl.when(is_blocked).then(pl.col("self_s") * pl.col("fraction")).fill_null(0)
    )
    moved = rows.filter(pl.col("moved_s") > 0).with_columns(
        name=pl.lit("(blocked in HIP)"), group=pl.lit("HIP"), self_s="moved_s"
    )
    remaining = rows.with_columns(pl.col("self_s") - pl.col("moved_s")).filter(pl.col("self_s") > 0)
    scopes = (
        run.get_table("scopes")
        .join(moved.group_by(_SCOPE).agg(pl.sum("moved_s")), on=_SCOPE, how="left")
        .with_columns((pl.col("useful_s") - pl.col("moved_s").fill_null(0)).clip(0))
    )
    return {"profile": _conform("profile", pl.concat([remaining, moved])), "scopes": _conform("scopes", scopes)}


def _conform(table: str, rows: pl.LazyFrame) -> pl.LazyFrame:
    """`rows` with the columns and types of `table`. Absent columns are null."""
    present = rows.collect_schema()
    return rows.select(
        (pl.col(name) if name in present else pl.lit(None)).cast(kind).alias(name)
        for name, kind in SCHEMAS[table].items()
    )


def _read_merged_trace(
    run: Run, events: dict[int, ProcessEvents], start_times_ns: dict[int, int], progress: ProgressCallback | None
) -> Trace | None:
    from hpcaudit.importers.rocprof.trace import add_gpu_events  # Imports Numba.

    trace = run.read_trace(progress) if run.read_trace else None
    return trace and add_gpu_events(trace, events, start_times_ns)
