"""Classifies the intervals on an imported trace's GPU streams as kernels, copies and memsets."""

import re

import polars as pl

from hpcaudit.importers.builders.run_builder import RunBuilder
from hpcaudit.model.gpu import list_collective_samples, sum_gpu_operations

_DIRECTIONS = {"in": "HtoD|HostToDevice", "out": "DtoH|DeviceToHost", "device": "DtoD|DeviceToDevice", "peer": "PtoP"}


def parse_device_index(stream: str) -> int:
    """From a stream name: "CUDA [0:1:7]" or "GPU Dev:0 Str:7" (APEX), "CUDA-D1.S2" (Extrae), "GPU 0 stream 7"."""
    match = re.search(r"(?:\[|Dev: ?|GPU |CUDA-D?)([0-9]{1,4})", stream)
    return int(match[1]) if match else 0


def add_device_work(run: RunBuilder, streams: list[pl.DataFrame]) -> pl.DataFrame | None:
    """Each frame has rank, device, stream, name, start_ns and end_ns. Copies are recognised by name."""
    name = pl.col("name")
    # Score-P and APEX fill a stream's gaps with regions of their own.
    work = [
        rows.filter(~name.str.contains(r"^COMPUTE IDLE$|Synchronize$"), pl.col("end_ns") >= pl.col("start_ns"))
        for rows in streams
    ]
    if not any(rows.height for rows in work):
        return None
    is_copy, is_memset = name.str.contains(r"(?i)^(memcpy\b|copy(host|device))"), name.str.contains(r"(?i)^memset\b")
    operations = pl.concat(work).with_columns(
        kind=pl.when(is_copy).then(pl.lit("copy")).when(is_memset).then(pl.lit("memset")).otherwise(pl.lit("kernel")),
        direction=pl.coalesce(
            pl.when(is_copy, name.str.contains(pattern)).then(pl.lit(direction))
            for direction, pattern in _DIRECTIONS.items()
        ),
        phase=pl.lit("window"),
    )
    named_kernels = operations.with_columns(name=pl.when(kind="kernel").then(name))
    run.add_frame("gpu_work", sum_gpu_operations(named_kernels))
    run.add_frame("gpu_collective_samples", list_collective_samples(named_kernels))
    return operations
