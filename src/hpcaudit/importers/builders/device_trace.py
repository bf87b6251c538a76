"""Converts imported GPU operations into the GPU part of a trace."""

import numpy as np
import polars as pl

from hpcaudit.model.gpu_trace import GPU_OPERATION, GpuTrace, GpuTrack, assign_tracks
from hpcaudit.model.trace import NONE, ThreadStream


def build_gpu_trace(work: pl.DataFrame, streams: list[ThreadStream]) -> GpuTrace:
    """`work` has rank, device, stream, kind, name, start_ns and end_ns; optionally bytes, launch_ns and from_stream."""
    names = work["name"].unique(maintain_order=True)
    work = work.with_columns(
        pl.coalesce("^bytes$", NONE).alias("bytes"),
        pl.coalesce("^from_stream$", NONE).alias("from_stream"),
        pl.coalesce("^launch_ns$", "start_ns").alias("launch_ns"),
        pl.col("name").cast(pl.Enum(names)).to_physical(),
        is_kernel=pl.col("kind") == "kernel",
    ).with_columns(time_ns=pl.min_horizontal("launch_ns", "start_ns"))
    parts, tracks = [np.zeros(0, GPU_OPERATION)], list[GpuTrack]()
    by_rank = work.partition_by("rank", as_dict=True)
    for main_stream, stream in enumerate(streams):
        if (rows := by_rank.pop((stream.rank,), None)) is None:
            continue
        queues, queue_indices = np.unique(rows.select("device", "stream").to_numpy(), axis=0, return_inverse=True)
        operations = np.zeros(rows.height, GPU_OPERATION)
        for column in ("time_ns", "launch_ns", "start_ns", "end_ns", "bytes", "from_stream", "name", "is_kernel"):
            operations[column] = rows[column]
        operations["stream"], operations["track"] = main_stream, queue_indices.ravel()
        tracks += assign_tracks(operations, [GpuTrack(stream.rank, *queue) for queue in queues.tolist()], len(tracks))
        parts.append(operations)
    return GpuTrace(np.concatenate(parts), tracks, names.to_list())
