"""The vendor-neutral tables of GPU work. `model.tables` has the conventions that they follow.

The host's calls to the vendor's runtime are rows of `calls` and `profile`, in one of `GPU_GROUPS`. Their `kind` is
"launch", "copy", "synchronise", "poll", "allocate" (with the size in `sent_bytes`, where known), "free" or "other".
"""

import polars as pl

from hpcaudit.model.categories import GPU_GROUPS

IN_GPU_RUNTIME = pl.col("group").is_in(GPU_GROUPS)
# NCCL's and RCCL's kernels spin until their peers arrive, so they are communication and not compute.
COLLECTIVE_KERNEL_PATTERN = r"^(void )?(nccl|rccl|msccl)\w*[Kk]ernel"
IS_COLLECTIVE = pl.col("operation").is_not_null()
UNKNOWN_OPERATION = "(unknown)"
_OPERATION_PATTERN = "AllReduce|AllGather|ReduceScatter|Broadcast|Reduce|All[tT]oAll|Gather|Scatter|Send|Recv"
_OPERATION_ALIASES = {"AllToAll": "AlltoAll", "Send": "SendRecv", "Recv": "SendRecv"}

_COUNT, _REAL, _TEXT = pl.Int64, pl.Float64, pl.String
# The fields of the host call that submitted an operation, and the device that ran it.
_SUBMISSION = {"rank": pl.Int32, "phase": _TEXT, "context": pl.UInt64, "location": pl.UInt64, "device": pl.Int32}
# A communicator ID is equal on all members, and 0 if unknown.
_COLLECTIVE = {"operation": _TEXT, "communicator": _COUNT}
# "sm" marks the capacity of one streaming multiprocessor. The driver reserves some shared memory for each block.
DEVICE_LIMITS = (
    *("compute_major", "sm_count", "sm_threads", "sm_blocks", "sm_registers", "sm_shared_bytes"),
    "reserved_shared_bytes",
)

GPU_SCHEMAS: dict[str, dict[str, pl.DataType | type[pl.DataType]]] = {
    # The devices that a rank can see, used or not. `device` is the rank's index for one. `identity`, such as a UUID,
    # is equal on all ranks; without it, ranks are assumed not to share devices.
    "gpu_devices": {
        "rank": pl.Int32,
        "device": pl.Int32,
        "identity": _TEXT,
        "name": _TEXT,
        "memory_bytes": _COUNT,
        **dict.fromkeys(DEVICE_LIMITS, _COUNT),
    },
    # Sums over operations with equal attributes.
    "gpu_work": {
        **_SUBMISSION,
        "call": _TEXT,
        "stream": _COUNT,
        "kind": _TEXT,  # "kernel", "copy", "memset" or "migration" (of unified memory)
        "name": _TEXT,  # of a kernel, demangled
        **_COLLECTIVE,  # null except for collective kernels
        "direction": _TEXT,  # "in" (to the device), "out", "device" (within it), "peer" or "host"
        "pageable": pl.Boolean,  # the host's side of a copy was not pinned
        "grid": _TEXT,  # blocks, as "128x128x1"; of the longest launch
        "block": _TEXT,  # threads in a block, likewise
        "registers": _COUNT,  # per thread
        "shared_bytes": _COUNT,  # per block
        "calls": _COUNT,
        "time_s": _REAL,
        "min_s": _REAL,
        "max_s": _REAL,
        "bytes": _COUNT,
        # Operations overlap, so `time_s` does not add up to a device's time. These three do: each instant with a
        # compute kernel, with any kernel, or with any kernel or copy on the device counts in exactly one row.
        "kernel_s": _REAL,
        "any_kernel_s": _REAL,
        "active_s": _REAL,
    },
    # Single collective kernels: all of them, or a sample that is the same on all ranks. The kernels of one
    # collective call have equal `operation`, `communicator` and `sequence`.
    "gpu_collective_samples": {**_SUBMISSION, **_COLLECTIVE, "sequence": _COUNT, "time_s": _REAL},
    # Operations that are missing from `gpu_work`, those that are in it without a time, and how much of `active_s`
    # is an estimate because records arrived too late to be merged with their neighbours.
    "gpu_losses": {"rank": pl.Int32, "dropped": _COUNT, "untimed": _COUNT, "estimated_s": _REAL},
}

_SUMMED_COLUMNS = ("calls", "time_s", "bytes", "kernel_s", "any_kernel_s", "active_s")
SHAPE_COLUMNS = ("grid", "block", "registers", "shared_bytes")


def build_gpu_table(name: str, rows: pl.DataFrame) -> pl.DataFrame:
    """`rows` as the table `name`. Missing columns are null, except rank 0, device 0, "startup" and context 0."""
    defaults = {"rank": 0, "device": 0, "phase": "startup", "context": 0}
    absent = {column: pl.lit(defaults.get(column)) for column in GPU_SCHEMAS[name] if column not in rows.columns}
    table = rows.with_columns(**absent).select(pl.col(column).cast(kind) for column, kind in GPU_SCHEMAS[name].items())
    return classify_collectives(table) if name == "gpu_work" else table


def classify_collectives(work: pl.DataFrame) -> pl.DataFrame:
    """Fills in `operation` and `communicator` for the collective kernels of `work`, and zeroes their `kernel_s`."""
    is_collective = pl.col("name").str.contains(COLLECTIVE_KERNEL_PATTERN)
    # A kernel's name is the last resort: NCCL runs many operations through one generic kernel.
    named_operations = (pl.col(column).str.extract(_OPERATION_PATTERN, 0) for column in ("call", "name"))
    operation = pl.coalesce("operation", *named_operations, pl.lit(UNKNOWN_OPERATION)).replace(_OPERATION_ALIASES)
    return work.with_columns(
        operation=pl.when(is_collective).then(operation),
        communicator=pl.when(is_collective).then(pl.col("communicator").fill_null(0)),
        any_kernel_s=pl.coalesce("any_kernel_s", "kernel_s"),
        kernel_s=pl.when(is_collective).then(pl.col("kernel_s") * 0).otherwise("kernel_s"),
    )


def _sort_operations(operations: pl.DataFrame) -> pl.DataFrame:
    rows = build_gpu_table("gpu_work", operations).hstack(operations.select(pl.col("start_ns", "end_ns").cast(_COUNT)))
    return rows.sort("start_ns", "end_ns").with_columns(time_s=(pl.col("end_ns") - pl.col("start_ns")) / 1e9)


def sum_gpu_operations(operations: pl.DataFrame) -> pl.DataFrame:
    """`gpu_work` from single operations, which have `start_ns`, `end_ns` and any of its key columns."""
    start, end, is_kernel = pl.col("start_ns"), pl.col("end_ns"), pl.col("kind") == "kernel"

    def compute_added_coverage_s(is_included: pl.Expr) -> pl.Expr:
        covered_until = pl.when(is_included).then(end).cum_max().forward_fill().shift().over("rank", "device")
        return pl.when(is_included).then((end - pl.max_horizontal(start, covered_until)).clip(0) / 1e9).otherwise(0)

    measured = _sort_operations(operations).with_columns(
        calls=1,
        kernel_s=compute_added_coverage_s(is_kernel & ~IS_COLLECTIVE),
        any_kernel_s=compute_added_coverage_s(is_kernel),
        active_s=compute_added_coverage_s(start.is_not_null()),
    )
    aggregated = (*_SUMMED_COLUMNS, *SHAPE_COLUMNS, "min_s", "max_s")
    keys = [column for column in GPU_SCHEMAS["gpu_work"] if column not in aggregated]
    summed = measured.group_by(keys, maintain_order=True).agg(
        *(sum_or_null(column) for column in _SUMMED_COLUMNS),
        pl.col(SHAPE_COLUMNS).get(pl.col("time_s").arg_max()),
        min_s=pl.min("time_s"),
        max_s=pl.max("time_s"),
    )
    return build_gpu_table("gpu_work", summed)


def list_collective_samples(operations: pl.DataFrame) -> pl.DataFrame:
    """`gpu_collective_samples` from the argument of `sum_gpu_operations`."""
    sequence = pl.int_range(pl.len()).over("rank", "device", *_COLLECTIVE)
    samples = _sort_operations(operations).filter(IS_COLLECTIVE).with_columns(sequence=sequence)
    return build_gpu_table("gpu_collective_samples", samples)


def sum_or_null(column: str) -> pl.Expr:
    """Null, and not 0, where no row has a value."""
    return pl.when(pl.col(column).count() > 0).then(pl.col(column).sum()).alias(column)
