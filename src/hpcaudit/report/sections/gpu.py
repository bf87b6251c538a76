"""GPU efficiency, and device work by host function, kernel, collective, copy, call site, region and device."""

from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from hpcaudit.analysis.gpu.summary import GpuSummary
from hpcaudit.model.formatting import format_duration, format_percent
from hpcaudit.model.naming import format_list, format_ranges
from hpcaudit.report.blocks import Block, JsonValue, Note, select_fields
from hpcaudit.report.columns import (
    BYTES,
    BYTES_PER_S,
    CALL,
    CALLS,
    COUNT,
    DEFINITION,
    EFFICIENCY_BAR,
    FRACTION,
    FUNCTION,
    METRIC,
    NAME,
    RANGES,
    SECONDS,
    SOURCE,
    TEXT,
    TIME,
    build_fraction_column,
    format_source_line,
)
from hpcaudit.report.model import Report
from hpcaudit.report.sections import Section
from hpcaudit.report.table import Cell, Column, Row, Table, Unit

_SUMMARY_ROWS = 6
_DIRECTIONS = {
    "in": "host to device",
    "out": "device to host",
    "device": "within a device",
    "peer": "device to device",
    "host": "host to host",
}
# The depth in the tree, the name and the definition, by field of `DeviceEfficiency`.
_METRICS = {
    "offload": (0, "Offload", "host time outside MPI and GPU calls / host time outside MPI"),
    "parallel": (0, "Device efficiency", "mean compute kernel time / elapsed time"),
    "load_balance": (1, "Load balance", "mean / max kernel time of a device"),
    "communication": (1, "Communication", "kernel time / busy time; the rest is copies, collectives"),
    "orchestration": (1, "Orchestration", "max busy time of a device / elapsed time"),
}
_SHAPE = Unit(None, lambda shape: shape.removesuffix("x1x1"))
_LIMIT = Unit(None, lambda limit: limit.replace("_", " "))
_WAVES = Unit("count", lambda waves: f"{waves:,.2f}" if waves >= 0.01 else "<0.01")
_DEVICE_TIME = replace(TIME, description="mean over ranks; overlapping operations each count in full")
_TRANSFERS = (
    Column("Copy in", lambda row: row["copy_in_bytes"] or None, BYTES),
    Column("Copy out", lambda row: row["copy_out_bytes"] or None, BYTES),
    Column("Events", "events", COUNT, "kernels, copies and memsets"),
)
_BUSY = (
    Column("Busy", "active_s", SECONDS, "with a kernel or a copy; overlaps count once"),
    Column("Kernels", "kernel_s", SECONDS, "compute kernels, without collectives"),
)


def build_blocks(report: Report) -> Iterator[Block]:
    yield JsonValue("gpu", select_fields(report.gpu, exclude=("work", "warnings")))
    if gpu := report.gpu:
        yield _build_efficiency_block(gpu)
        for table in _build_tables(gpu, report.run.elapsed_s):
            # On an idle GPU every row is short, so none is hidden for its time.
            yield replace(table, summary_rows=_SUMMARY_ROWS, summary_filter=lambda _: True)


def _build_efficiency_block(gpu: GpuSummary) -> Block:
    rows = [
        # A host that only drives its GPU is a sound design, so a low offload efficiency is not rated.
        {
            "depth": depth,
            "name": name,
            "definition": definition,
            "value": Cell(format_percent(value), value) if field == "offload" else value,
        }
        for field, (depth, name, definition) in _METRICS.items()
        if (value := getattr(gpu.efficiency, field)) is not None
    ]
    if not rows:
        return Note("not measured", title="GPU efficiency")
    columns = [METRIC, Column("Value", lambda row: row["value"], EFFICIENCY_BAR), DEFINITION]
    return Table("gpu.efficiency", "GPU efficiency", rows, columns, _describe_devices(gpu), is_tree=True)


def _build_tables(gpu: GpuSummary, elapsed_s: float | None) -> Iterator[Table]:
    fraction = build_fraction_column(elapsed_s)
    columns = [
        FUNCTION,
        build_fraction_column(elapsed_s, "host_s"),
        Column("Host", "host_s", SECONDS, "in its GPU calls, including waits"),
        Column("Device", "device_s", SECONDS, "of the work that it issued"),
        *_TRANSFERS,
    ]
    yield Table("gpu.functions", "Accelerator", gpu.functions, columns, "by the host function that issued the work")
    columns = [
        Column("Kernel", lambda row: row["name"] or "(unnamed)", NAME),
        fraction,
        _DEVICE_TIME,
        CALLS,
        Column("Mean", "mean_s", SECONDS),
        Column("Grid", "grid", _SHAPE, "of the longest launch"),
        Column("Block", "block", _SHAPE),
        Column("Occupancy", "occupancy", FRACTION, "theoretical: resident warps / the multiprocessor's maximum"),
        Column("Limit", "occupancy_limit", _LIMIT, "the resource that caps occupancy", is_detail=True),
        Column("Waves", "waves", _WAVES, "blocks / blocks that fit on the device at once", is_detail=True),
        Column("Registers", "registers", COUNT, "per thread", is_detail=True),
        Column("Shared", "shared_bytes", BYTES, "memory per block", is_detail=True),
        Column("Streams", "streams", RANGES, is_detail=True),
        Column("Launched by", "function", NAME, is_detail=True),
    ]
    yield Table("gpu.kernels", "GPU kernels", gpu.kernels, columns)
    columns = [
        Column("Operation", "name", TEXT),
        fraction,
        _DEVICE_TIME,
        Column("Wait", _format_wait, SECONDS, "for the slowest rank; ~ marks an estimate from sampled calls"),
        CALLS,
        Column("Bytes", "bytes", BYTES, "count x element size, sum over ranks"),
        Column("Bus bandwidth", "bus_bytes_per_s", BYTES_PER_S, "as in nccl-tests, excluding the wait"),
        Column("Call site", lambda row: f"{row['function']} {format_source_line(row['file'], row['line'])}", NAME),
    ]
    yield Table("gpu.collectives", "GPU collectives", gpu.collectives, columns, "NCCL and RCCL")
    bandwidth = Column("Bandwidth", "bytes_per_s", BYTES_PER_S, "of one copy at a time")
    columns = [
        Column("Kind", _describe_copy, NAME),
        fraction,
        _DEVICE_TIME,
        CALLS,
        Column("Bytes", "bytes", BYTES),
        bandwidth,
    ]
    yield Table("gpu.copies", "GPU copies", gpu.copies, columns)
    columns = [Column("Direction", _describe_copy, NAME), *columns[1:]]
    yield Table("gpu.migrations", "Unified-memory migrations", gpu.migrations, columns)
    columns = [CALL, FUNCTION, SOURCE, fraction, TIME, CALLS, Column("Allocated", "allocated_bytes", BYTES)]
    yield Table("gpu.calls", "GPU call sites", gpu.calls, columns, is_detail=True, html_rows=30)
    columns = [Column("Region", "name", NAME), *_BUSY, *_TRANSFERS]
    yield Table("gpu.regions", "GPU work by region", gpu.regions, columns, "where it was issued", is_detail=True)
    ranks = Column("Ranks", lambda row: format_ranges(row["ranks"]) or "none", TEXT)
    columns = [Column("Device", _describe_device, NAME), *_BUSY, Column("Memory", "memory_bytes", BYTES), ranks]
    yield Table("gpu.devices", "GPUs", gpu.devices, columns, is_detail=True)


def _describe_copy(row: Row) -> str:
    return f"{_DIRECTIONS.get(row['direction'], row.get('kind'))}{', pageable' if row.get('pageable') else ''}"


def _format_wait(row: Row) -> Cell | None:
    if row["wait_s"] is None:
        return None
    return Cell("~" * row["is_wait_estimate"] + format_duration(row["wait_s"]), row["wait_s"])


def _describe_device(row: Row) -> str:
    return " ".join(filter(None, (row["host"], row["name"] or f"GPU {row['device']}", (row["identity"] or "")[:8])))


def _describe_devices(gpu: GpuSummary) -> str:
    used = gpu.devices.filter(pl.col("ranks").list.len() > 0)
    counts = used["name"].fill_null("GPU").value_counts().sort("name")
    remarks = [
        format_list(f"{count} x {name}" for name, count in counts.iter_rows()),
        f"{gpu.devices.height - used.height} more unused" * (used.height < gpu.devices.height),
        "upper bounds, as ranks share a device" * gpu.efficiency.is_estimate,
    ]
    return "; ".join(filter(None, remarks))


SECTION = Section("gpu", "GPU", 50, build_blocks)
