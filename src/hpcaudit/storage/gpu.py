"""Decodes the records of probe/gpu/ into the tables of `model.gpu`."""

from collections.abc import Callable

import polars as pl

from hpcaudit.model.gpu import DEVICE_LIMITS, GPU_SCHEMAS, IS_COLLECTIVE, classify_collectives
from hpcaudit.model.tables import NO_LOCATION, PHASES
from hpcaudit.storage.locations import LocationDecoder
from hpcaudit.symbols.groups import CUDA_STUB_FILE
from hpcaudit.symbols.kernel_names import name_kernel

ReadTable = Callable[[str, str], pl.DataFrame]

OTHER_KERNELS = "(other kernels)"
# In the order of `work_kind` in probe/gpu/common/work.h.
_KINDS = ("kernel", "memset", *["copy"] * 6, *["migration"] * 3)
_DIRECTIONS = (None, None, None, "in", "out", "device", "peer", "host", "in", "out", "peer")
# In the order of COLLECTIVE_OPERATIONS in probe/gpu/common/collectives.h.
_OPERATIONS = (
    None,
    "Group",
    "SendRecv",
    "AllReduce",
    "AllGather",
    "ReduceScatter",
    "Broadcast",
    "Reduce",
    "AlltoAll",
    "Gather",
    "Scatter",
)
_WORK_COLUMNS = (
    "row origin kernel phase device kind is_pageable stream_plus_1 calls time_ns min_ns_plus_1 max_ns bytes "
    "kernel_ns active_ns grid_x grid_y grid_z block_x block_y block_z registers shared_bytes"
)
_ORIGIN_COLUMNS = "origin frame thread phase context call calls ticks min_ticks_plus_1 max_ticks sent_bytes"
# Code between the program and the runtime: what nvcc and clang generate, and the libraries that launch for a program.
_STUB = r"__device_stub_|^__cuda|^__sti__"
_LAUNCHER = r"^(Kokkos|thrust|cub|RAJA|alpaka|amrex::(ParallelFor|launch|Gpu)|cuda::|std::|p?nccl[A-Z])"
_PHASE = pl.col("phase").replace_strict(dict(enumerate(PHASES)), return_dtype=pl.String)


def read_gpu_work(table: ReadTable) -> pl.DataFrame:
    """`gpu_work` with each process's `row` and `origin`, but without the origin's context, call and location."""
    symbols = table("gpu_kernels", "kernel $symbol").select("source", "kernel", "symbol")
    names = {symbol: name_kernel(symbol) for symbol in symbols["symbol"].unique()}
    is_kernel, was_timed = pl.col("kind") == 0, pl.col("min_ns_plus_1") > 0

    def format_shape(name: str) -> pl.Expr:
        return pl.when(is_kernel).then(pl.concat_str(f"{name}_x", f"{name}_y", f"{name}_z", separator="x"))

    # Only a process that launched collective kernels writes these two tables.
    details = table("gpu_work_details", "row collective compute_ns").select("source", "row", "collective", "compute_ns")
    collectives = table("gpu_collectives", "collective operation communicator").select(
        "source",
        "collective",
        "communicator",
        pl.col("operation").replace_strict(dict(enumerate(_OPERATIONS)), default=None, return_dtype=pl.String),
    )
    work = (
        table("gpu_work", _WORK_COLUMNS)
        .join(symbols, on=["source", "kernel"], how="left")
        .join(details, on=["source", "row"], how="left")
        .join(collectives, on=["source", "collective"], how="left")
        .with_columns(
            _PHASE,
            pl.when(is_kernel).then(pl.col("registers", "shared_bytes")),
            kernel_s=pl.coalesce("compute_ns", "kernel_ns") / 1e9,
            any_kernel_s=pl.col("kernel_ns") / 1e9,
            active_s=pl.col("active_ns") / 1e9,
            kind=pl.col("kind").replace_strict(dict(enumerate(_KINDS)), return_dtype=pl.String),
            direction=pl.col("kind").replace_strict(dict(enumerate(_DIRECTIONS)), return_dtype=pl.String),
            name=pl.when(is_kernel).then(pl.col("symbol").replace(names).replace("", None).fill_null(OTHER_KERNELS)),
            pageable=pl.when(pl.col("kind") > 1).then(pl.col("is_pageable") > 0),
            stream=pl.col("stream_plus_1").replace(0, None) - 1,
            grid=format_shape("grid"),
            block=format_shape("block"),
            bytes=pl.when(~is_kernel | pl.col("operation").is_not_null()).then("bytes"),
            time_s=pl.when(was_timed).then(pl.col("time_ns") / 1e9),
            min_s=pl.when(was_timed).then((pl.col("min_ns_plus_1") - 1) / 1e9),
            max_s=pl.when(was_timed).then(pl.col("max_ns") / 1e9),
        )
    )
    return classify_collectives(work.with_columns(call=pl.lit(None, pl.String))).drop("call")


class GpuRecords:
    """Must be constructed before symbols are resolved, since it registers its frames' addresses with `decoder`."""

    def __init__(self, table: ReadTable, decoder: LocationDecoder) -> None:
        self._table = table
        frames = table("gpu_frames", "frame callee module offset").select(
            "source", "frame", "callee", "module", "offset"
        )
        self._frames = decoder.add_locations(frames) if frames.height else frames

    def build_tables(
        self, contexts: pl.DataFrame, locations: pl.DataFrame
    ) -> tuple[dict[str, pl.DataFrame], pl.DataFrame]:
        """The GPU's tables, and the rows of `calls` for its runtime, each at its call site in user code."""
        origins = self._table("gpu_origins", _ORIGIN_COLUMNS)
        losses = self._table("gpu_losses", "dropped untimed estimated_ns")
        if losses.is_empty():
            return {name: pl.DataFrame(schema=schema) for name, schema in GPU_SCHEMAS.items()}, pl.DataFrame()
        work = read_gpu_work(self._table)
        calls = self._table("calls", "call $name $group $kind").select("source", "call", "name", "group", "kind")
        origins = (
            origins.rename({"context": "number"})
            .join(contexts.select("source", "number", "context"), on=["source", "number"], how="left")
            .join(calls, on=["source", "call"], how="left")
            .with_columns(_PHASE, pl.col("context").fill_null(0), call="name")
        )
        callers = self._find_call_sites(origins, locations, work["name"].drop_nulls().unique())
        origins = origins.join(callers, on=["source", "origin"], how="left").with_columns(
            pl.col("location").fill_null(NO_LOCATION)
        )
        submitters = origins.select("source", "origin", "context", "call", "location")
        work = work.join(submitters, on=["source", "origin"], how="left").with_columns(
            pl.col("context", "location").fill_null(0)
        )
        samples = self._table("gpu_collective_samples", "row sequence time_ns").select(
            "source", "row", "sequence", time_s=pl.col("time_ns") / 1e9
        )
        limits = self._table("gpu_limits", " ".join(("device", *DEVICE_LIMITS))).select(
            "source", "device", *DEVICE_LIMITS
        )
        devices = self._table("gpu_devices", "device memory_bytes $identity $name")
        tables = {
            "gpu_work": work,
            "gpu_collective_samples": samples.join(work.filter(IS_COLLECTIVE).drop("time_s"), on=["source", "row"]),
            "gpu_devices": devices.join(limits, on=["source", "device"], how="left"),
            "gpu_losses": losses.with_columns(estimated_s=pl.col("estimated_ns") / 1e9),
        }
        host_calls = origins.filter(pl.col("calls") > 0, group="CUDA").with_columns(
            time_s=pl.col("ticks") * pl.col("tick_s"),
            min_s=(pl.col("min_ticks_plus_1") - 1) * pl.col("tick_s"),
            max_s=pl.col("max_ticks") * pl.col("tick_s"),
            size_class=0,
            transfers=0,
            received_bytes=0,
        )
        return tables, host_calls

    def _find_call_sites(self, origins: pl.DataFrame, locations: pl.DataFrame, kernels: pl.Series) -> pl.DataFrame:
        """source, origin and location: the innermost frame in user code, or else the innermost that is not a stub."""
        level = origins.select("source", "origin", "call", callee="frame", depth=0)
        if self._frames.is_empty():
            return level.select("source", "origin", location=pl.lit(None, pl.UInt64))
        levels = []
        while level.height:
            level = level.rename({"callee": "frame"}).join(self._frames, on=["source", "frame"])
            levels.append(level)
            level = level.select("source", "origin", "call", "callee", depth=pl.col("depth") + 1)
        function = pl.col("function")
        # A static runtime has the call's own name on the stack, and nvcc's host stub has the kernel's.
        is_stub = (
            function.str.starts_with(pl.col("call").str.strip_suffix("_other")).fill_null(False)
            | function.is_in(kernels.implode())
            | function.str.contains(_STUB)
            | pl.col("file").str.contains(CUDA_STUB_FILE).fill_null(False)
            | (pl.col("group") == "CUDA")
        )
        is_launcher = function.str.contains(_LAUNCHER) | pl.col("group").is_in(["ETC", "OMP"])
        return (
            pl.concat(levels)
            .join(locations.select("location", "function", "group", "file"), on="location")
            .sort(is_stub, is_launcher, -pl.col("depth"))
            .unique(["source", "origin"], keep="first")
            .select("source", "origin", "location")
        )
