"""Reads the GPU blocks of a trace, whose format probe/trace/records.h defines."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from hpcaudit.model.gpu_trace import COPY_NAME_SUFFIXES, GPU_OPERATION, GPU_ORDERING, GpuTrace, GpuTrack, assign_tracks
from hpcaudit.model.trace import NONE, ThreadStream
from hpcaudit.model.trace_scratch import Array, ScratchAllocator
from hpcaudit.storage.gpu import read_gpu_work
from hpcaudit.storage.rank_file import decode_leb128, decode_table, read_rank_file
from hpcaudit.storage.raw_files import RawFile
from hpcaudit.storage.trace_blocks import TraceBlock, read_blocks, split_into_batches

GPU_THREAD = 1024

_HEADER_FIELD_COUNT = 6
_FIELDS = ("row", "launch", "start", "length", "bytes")


class GpuBlocks(NamedTuple):
    rank: int
    path: Path | RawFile
    blocks: Sequence[TraceBlock]
    start_ns: int
    ns_per_tick: float


def read_gpu_trace(
    processes: Sequence[GpuBlocks], streams: Sequence[ThreadStream], scratch: ScratchAllocator
) -> GpuTrace:
    """`processes` are sorted by rank."""
    if not (processes := [process for process in processes if process.blocks]):
        return GpuTrace()
    table = scratch.allocate_zeros(
        sum(map(_count_records, scratch.iterate_steps("Sizing the GPUs' trace", processes))), GPU_OPERATION
    )
    threads: dict[int, dict[int, int]] = {}
    for index, stream in enumerate(streams):
        threads.setdefault(stream.rank, {})[stream.thread] = index
    tracks: list[GpuTrack] = []
    names: dict[str, int] = {}
    row_count, orderings = 0, []
    for process in scratch.iterate_steps("Reading the GPUs' trace", processes):
        main_stream, descriptions = threads[process.rank][0], _describe_rows(process.path, threads[process.rank], names)
        first = row_count
        for batch in split_into_batches(process.blocks):
            records = _decode_records(process, batch)
            orderings.append(_extract_orderings(process, records, main_stream))
            operations = _extract_operations(process, records, descriptions)
            operations = operations.filter(pl.col("start_ns") < streams[main_stream].end_ns)
            for column in operations.columns:
                table[column][row_count : row_count + operations.height] = operations[column].to_numpy()
            row_count += operations.height
        rank_rows = table[first:row_count]
        rank_rows["stream"] = main_stream
        queues = [GpuTrack(process.rank, *queue) for queue in descriptions.select("device", "queue").iter_rows()]
        tracks += assign_tracks(rank_rows, queues, len(tracks))
    all_orderings = np.concatenate(orderings)
    all_orderings = all_orderings[np.lexsort((all_orderings["time_ns"], all_orderings["stream"]))]
    return GpuTrace(table[:row_count], tracks, list(names), all_orderings)


def _count_records(process: GpuBlocks) -> int:
    value_count = 0
    for batch in split_into_batches(process.blocks):
        data, bounds = read_blocks(process.path, batch)
        value_count += int(np.count_nonzero(data[: bounds[-1, 1]] < 0x80)) - _HEADER_FIELD_COUNT * len(batch)
    return value_count // len(_FIELDS)


def _describe_rows(path: Path | RawFile, threads: dict[int, int], names: dict[str, int]) -> pl.DataFrame:
    """The attributes of each `gpu_work` row. `track` is the index of the first row with the same device and queue."""
    table = partial(decode_table, list(filter(None, [read_rank_file(path)])))
    origins = table("gpu_origins", "origin thread call").join(table("calls", "call $group"), on=["source", "call"])
    is_kernel = pl.col("kind") == "kernel"
    copy = pl.concat_str(
        pl.lit("Memcpy"),
        pl.col("direction").replace_strict(COPY_NAME_SUFFIXES, default=None),
        pl.when("pageable").then(pl.lit(" (pageable)")),
        ignore_nulls=True,
    )
    rows = (
        read_gpu_work(table)
        .join(origins.filter(pl.col("group").is_in(["CUDA", "MPI"])), on=["source", "origin"], how="left")
        .select(
            "row",
            "device",
            pl.col("communicator").fill_null(0),
            queue=pl.col("stream").fill_null(NONE),
            name=pl.when(is_kernel).then("name").when(kind="memset").then(pl.lit("Memset")).otherwise(copy),
            from_stream=pl.col("thread").replace_strict(threads, default=NONE, return_dtype=pl.Int32),
            is_kernel=is_kernel,
            is_from_mpi=pl.col("group").eq_missing("MPI"),
        )
        .sort("device", "queue", "row")
        .with_row_index("track")
    )
    name_indices = pl.Series([names.setdefault(name, len(names)) for name in rows["name"]], dtype=pl.Int32)
    return rows.with_columns(pl.min("track").over("device", "queue"), name=name_indices)


def _decode_records(process: GpuBlocks, batch: Sequence[TraceBlock]) -> pl.DataFrame:
    data, bounds = read_blocks(process.path, batch)
    values = np.concatenate([decode_leb128(data[start:end].tobytes())[_HEADER_FIELD_COUNT:] for start, end in bounds])
    return pl.DataFrame(values.view(np.int64).reshape(-1, len(_FIELDS)), _FIELDS, orient="row")


def _convert_to_ns(process: GpuBlocks, ticks: pl.Expr) -> pl.Expr:
    return (ticks * process.ns_per_tick).cast(pl.Int64) + process.start_ns


def _extract_orderings(process: GpuBlocks, records: pl.DataFrame, main_stream: int) -> Array:
    """A record with row 0 is an ordering record, whose last three fields are its kind, stream plus 1 and event."""
    orderings = records.filter(pl.col("launch") > 0, row=0).select(
        time_ns=_convert_to_ns(process, pl.col("launch")),
        queue=pl.col("length") - 1,
        event="bytes",
        stream=main_stream,
        kind="start",
    )
    return orderings.to_numpy(structured=True).astype(GPU_ORDERING)


def _extract_operations(process: GpuBlocks, records: pl.DataFrame, descriptions: pl.DataFrame) -> pl.DataFrame:
    """Operations whose row is newer than the last complete summary have no name, and are dropped."""
    has_launch = (pl.col("launch") > 0) & (pl.col("from_stream") != NONE)
    launch, start = pl.when(has_launch).then("launch").otherwise("start"), pl.col("start")
    return records.join(descriptions, on="row").select(
        *("bytes", "track", "name", "communicator", "is_kernel", "is_from_mpi"),
        time_ns=_convert_to_ns(process, pl.min_horizontal(launch, start)),
        launch_ns=_convert_to_ns(process, launch),
        start_ns=_convert_to_ns(process, start),
        end_ns=_convert_to_ns(process, start + pl.col("length")),
        from_stream=pl.when(has_launch).then("from_stream").otherwise(NONE),
    )
