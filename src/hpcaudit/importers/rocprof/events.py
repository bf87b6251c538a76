"""Relates the records of one process: which host call launched each operation, and inside which ROCTx ranges."""

from dataclasses import dataclass

import polars as pl

from hpcaudit.errors import HpcauditError
from hpcaudit.importers.rocprof.records import RocprofProcess
from hpcaudit.model.gpu import COLLECTIVE_KERNEL_PATTERN

_MAX_OPEN_RANGES = 256
# Keeps the IDs of ROCTx contexts and regions apart from small integers and, in practice, from the probe's hashes.
_FIRST_ID = 1 << 62
_RCCL_OPERATION_PATTERN = r"^nccl(All|Reduce|Broadcast|Bcast|Gather|Scatter|Send|Recv)"
_SEGMENT_SCHEMA = {"thread": pl.Int32, "start_ns": pl.Int64, "context": pl.UInt64, "entries": pl.Int64}


@dataclass(frozen=True)
class ProcessEvents:
    """Every frame has the columns `thread`, which is 0 for the main thread, and `context`."""

    process: RocprofProcess
    work: pl.DataFrame
    """Also `call` and `launch_ns`, of the launching HIP call. These and `thread` are null if that is unknown."""
    calls: pl.DataFrame
    """HIP and RCCL calls, sorted by start. `is_outermost` is false for one inside another."""
    ranges: pl.DataFrame
    """ROCTx ranges. Only this frame has no `context`."""
    segments: pl.DataFrame
    """A thread's context from `start_ns` on. `entries` is 1 if a range opened there, and 0 if one closed."""


class ContextTable:
    """Assigns an ID to each sequence of open ROCTx ranges, across all processes."""

    def __init__(self) -> None:
        self._contexts: dict[tuple[str, ...], int] = {(): 0}

    def intern_context(self, names: tuple[str, ...]) -> int:
        return self._contexts.setdefault(names, _FIRST_ID + len(self._contexts))

    def build_tables(self) -> dict[str, pl.DataFrame]:
        regions: dict[str, int] = {}
        rows = [
            (context, regions.setdefault(name, _FIRST_ID + len(regions)), name == names[-1])
            for names, context in self._contexts.items()
            for name in dict.fromkeys(names)
        ]
        flags = dict.fromkeys(("overlapped", "unstopped", "unstarted"), False)
        region_rows = pl.DataFrame(
            {"name": list(regions), "region": list(regions.values())}, {"name": pl.String, "region": pl.UInt64}
        )
        return {
            "contexts": pl.DataFrame(
                rows, {"context": pl.UInt64, "region": pl.UInt64, "innermost": pl.Boolean}, orient="row"
            ),
            "regions": region_rows.with_columns(kind=pl.lit("user"), **flags),
        }


def relate_records(process: RocprofProcess, contexts: ContextTable) -> ProcessEvents:
    thread_ids = process.calls["thread_id"].fill_null(0).unique().sort().to_list()
    main_id = process.pid or next(iter(thread_ids), 0)
    threads = {thread_id: index for index, thread_id in enumerate(dict.fromkeys([main_id, *thread_ids]))}
    thread = pl.col("thread_id").fill_null(0).replace_strict(threads, return_dtype=pl.Int32)
    records = process.calls.with_columns(thread=thread).sort("start_ns", "end_ns", descending=[False, True])
    ranges = records.filter(domain="MARKER")
    segments = _find_segments(process, ranges, contexts)

    earlier_end_ns = pl.col("end_ns").cum_max().shift(fill_value=0).over("thread")
    calls = _join_latest(records.filter(pl.col("domain").is_in(["HIP", "RCCL"])), "start_ns", segments.drop("entries"))
    calls = calls.with_columns(pl.col("context").fill_null(0), is_outermost=pl.col("start_ns") >= earlier_end_ns)

    # If HSA is traced too, an operation may have the correlation ID of an HSA call inside the HIP call.
    correlated = records.filter(pl.col("domain") != "MARKER").select("correlation", "thread", time_ns="start_ns")
    work = process.work.join(correlated.unique("correlation"), on="correlation", how="left")
    hip_calls = calls.filter(domain="HIP").select("thread", "start_ns", "context", call="name", call_end_ns="end_ns")
    work = _join_latest(work, "time_ns", hip_calls.with_columns(launch_ns="start_ns"))
    is_inside = pl.col("time_ns") <= pl.col("call_end_ns")
    work = work.with_columns(pl.when(is_inside).then(pl.col("thread", "call", "launch_ns", "context")))
    # RCCL runs all operations through one generic kernel, which it may launch only at the end of a group.
    rccl_calls = calls.filter(pl.col("name").str.contains(_RCCL_OPERATION_PATTERN))
    work = _join_latest(work, "launch_ns", rccl_calls.select("thread", "start_ns", rccl_call="name"))
    is_collective = pl.col("name").str.contains(COLLECTIVE_KERNEL_PATTERN)
    call = pl.coalesce(pl.when(is_collective).then("rccl_call"), "call").alias("call")
    work = work.with_columns(call, pl.col("context").fill_null(0)).drop("time_ns", "call_end_ns", "rccl_call")
    return ProcessEvents(process, work, calls, ranges, segments)


def _join_latest(rows: pl.DataFrame, time_column: str, intervals: pl.DataFrame) -> pl.DataFrame:
    """Adds to each of `rows` the columns of its thread's last interval that started by `time_column`."""
    intervals = intervals.rename({"start_ns": "join_ns"}).sort("join_ns", maintain_order=True)
    return (
        rows.with_columns(join_ns=pl.col(time_column).fill_null(-1))
        .sort("join_ns", maintain_order=True)
        .join_asof(intervals, on="join_ns", by="thread", check_sortedness=False)
        .drop("join_ns")
    )


def _find_segments(process: RocprofProcess, ranges: pl.DataFrame, contexts: ContextTable) -> pl.DataFrame:
    ranges = ranges.with_row_index()
    boundaries = pl.concat(
        ranges.select("thread", "index", "name", time_ns=column, entries=entries)
        for column, entries in (("end_ns", 0), ("start_ns", 1))
    ).sort("thread", "time_ns", "entries", "index")
    open_ranges: dict[int, str] = {}
    rows = []
    for thread, index, name, time_ns, entries in boundaries.iter_rows():
        if entries:
            open_ranges[index] = name
        else:
            del open_ranges[index]
        if len(open_ranges) > _MAX_OPEN_RANGES:
            raise HpcauditError(f"{process.path} has over {_MAX_OPEN_RANGES} ROCTx ranges open at once on one thread.")
        rows.append((thread, time_ns, contexts.intern_context(tuple(open_ranges.values())), entries))
    return pl.DataFrame(rows, _SEGMENT_SCHEMA, orient="row")
