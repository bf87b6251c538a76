"""The records of one traced process, in the form that the readers of all output formats produce."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import batched
from pathlib import Path
from typing import Any

import polars as pl

from hpcaudit.importers.parsing.input_file import InputFile
from hpcaudit.model.naming import format_list

_INTEGER, _TEXT = pl.Int64, pl.String
# Timestamps are CLOCK_BOOTTIME. A GPU operation has the `correlation` ID of the host call that launched it.
_INTERVAL = {"correlation": _INTEGER, "start_ns": _INTEGER, "end_ns": _INTEGER}
# `device` is the agent's logical node ID. Grids are in threads, not in blocks.
KERNEL_SCHEMA = pl.Schema(
    {"name": _TEXT, **_INTERVAL}
    | dict.fromkeys(("device", "stream", "queue", "registers", "shared_bytes"), _INTEGER)
    | {f"{shape}_{axis}": _INTEGER for shape in ("grid", "block") for axis in "xyz"}
)
COPY_SCHEMA = pl.Schema(
    {"name": _TEXT, **_INTERVAL} | dict.fromkeys(("source_device", "target_device", "stream", "bytes"), _INTEGER)
)
# `name` is the message of a ROCTx range. The handles are the values of a HIP call's `stream` and `event` arguments.
CALL_SCHEMA = pl.Schema(
    {"name": _TEXT, **_INTERVAL, "thread_id": _INTEGER}
    | dict.fromkeys(("domain", "stream_handle", "event_handle"), _TEXT)
)

COPY_DIRECTIONS = {
    "HOST_TO_DEVICE": "in",
    "DEVICE_TO_HOST": "out",
    "DEVICE_TO_DEVICE": "device",
    "HOST_TO_HOST": "host",
}
KERNEL_SUFFIX_PATTERN = r"(\.kd| \[clone \.kd\]| \(\.kd\))$"
# Domains are spelt in several ways, such as HIP_RUNTIME_API_EXT, hip_api and rocm_hip_api.
_DOMAIN_PATTERN = r"(?i)^(?:rocm_)?(hip|hsa|rccl|marker)(?:_(?:\w*_)?api(?:_ext)?)$"
_IGNORED_MARKER_PATTERN = r"^roctx(GetThreadId|Profiler|Name)"
_BATCH_ROWS = 1 << 16


@dataclass(frozen=True)
class Agent:
    node_id: int
    """Unlike the logical ID, this is the same in all processes of a host, whichever devices they may use."""
    name: str


@dataclass
class RocprofProcess:
    path: Path
    work: pl.DataFrame
    """kind, name, direction, device, stream, grid, block, registers, shared_bytes, bytes and the interval columns."""
    calls: pl.DataFrame
    """`CALL_SCHEMA`, with the domains "HIP", "HSA", "RCCL" and "MARKER"."""
    host: str | None = None
    directory_host: str | None = None
    """For a CSV file with the default name: its directory, which is the host's name unless the file was moved."""
    pid: int | None = None
    thread_ids: set[int] = field(default_factory=set)
    """Set by the CSV reader, whose files may lack the PID. That equals the ID of the main thread."""
    command: str = ""
    lifetime_ns: tuple[int, int] | None = None
    agents: Mapping[int, Agent] = field(default_factory=dict)
    has_counters: bool = False
    """Counter collection runs kernels one at a time, with long pauses."""

    @property
    def extent_ns(self) -> tuple[int, int]:
        """The interval that holds the process's lifetime, if known, and all its records."""
        times = pl.concat(rows.select("start_ns", "end_ns") for rows in (self.work, self.calls))
        bounds = (*times.select(pl.min("start_ns"), pl.max("end_ns")).row(0), *(self.lifetime_ns or ()))
        return min(bounds), max(bounds)


def build_frame(rows: Iterable[Sequence[Any]], schema: pl.Schema) -> pl.DataFrame:
    """Converts `rows` in batches, so that they never all exist as Python objects."""
    batches = (pl.DataFrame(batch, schema, orient="row") for batch in batched(rows, _BATCH_ROWS, strict=False))
    return pl.concat([pl.DataFrame(schema=schema), *batches])


def build_process(
    source: InputFile, kernels: pl.DataFrame, copies: pl.DataFrame, calls: pl.DataFrame, **metadata: Any
) -> RocprofProcess:
    """Validates and normalises frames of the three schemas. `metadata` are further fields of `RocprofProcess`."""
    kernels, copies, calls = (_drop_invalid_rows(source, rows) for rows in (kernels, copies, _classify(source, calls)))
    # Streams are known only if HIP is traced, and are otherwise all 0. The hardware queue is the next best thing.
    has_streams = kernels["stream"].max() or ((calls["domain"] == "HIP").any() and not kernels["stream"].has_nulls())
    kernels = kernels.with_columns(
        pl.col("name").str.replace(KERNEL_SUFFIX_PATTERN, ""),
        stream=pl.coalesce(("stream", "queue") if has_streams else ("queue", "stream")),
        kind=pl.lit("kernel"),
        grid=_format_shape(-(-pl.col(f"grid_{axis}") // pl.col(f"block_{axis}")) for axis in "xyz"),
        block=_format_shape(pl.col(f"block_{axis}") for axis in "xyz"),
    )
    work = pl.concat([kernels, _convert_copies(copies)], how="diagonal_relaxed")
    work = work.drop("queue", "^(grid|block)_.$", "^.*_device$")
    # A copy between host buffers has no device of its own.
    device = pl.col("device").fill_null(pl.min("device")).fill_null(0).cast(pl.Int32, strict=False)
    return RocprofProcess(source.path, work.with_columns(device), calls, **metadata)


def check_record_count(source: InputFile, noun: str, actual_count: int, reported_count: int | None) -> None:
    if reported_count is not None and actual_count != reported_count:
        source.mark_incomplete(f"has {actual_count:,} {noun}, but rocprofv3 counted {reported_count:,}")


def _format_shape(sides: Iterable[pl.Expr]) -> pl.Expr:
    return pl.concat_str(sides, separator="x", ignore_nulls=True).replace("", None)


def _convert_copies(copies: pl.DataFrame) -> pl.DataFrame:
    direction = pl.col("name").str.strip_prefix("MEMORY_COPY_").replace_strict(COPY_DIRECTIONS, default=None)
    is_peer = (direction == "device") & (pl.col("source_device") != pl.col("target_device"))
    return copies.with_columns(
        kind=pl.lit("copy"),
        name=pl.lit(None, pl.String),
        direction=pl.when(is_peer).then(pl.lit("peer")).otherwise(direction),
        device=pl.when(direction == "in").then("target_device").when(direction != "host").then("source_device"),
    )


def _classify(source: InputFile, calls: pl.DataFrame) -> pl.DataFrame:
    domain = pl.col("domain").str.extract(_DOMAIN_PATTERN).str.to_uppercase()
    if ignored := calls.filter(domain.is_null())["domain"].fill_null("unnamed").unique().sort().to_list():
        source.add_warning(f"The host records of {format_list(ignored, 5)} are not read.")
    # A ROCTx mark is an instant, and not a range.
    is_mark = (pl.col("start_ns") == pl.col("end_ns")) | pl.col("name").str.contains(_IGNORED_MARKER_PATTERN)
    return calls.with_columns(domain).filter(
        pl.col("domain").is_not_null(), ~((pl.col("domain") == "MARKER") & is_mark).fill_null(False)
    )


def _drop_invalid_rows(source: InputFile, rows: pl.DataFrame) -> pl.DataFrame:
    valid = rows.filter(pl.col("start_ns") > 0, pl.col("end_ns") >= pl.col("start_ns"), pl.col("name").is_not_null())
    if invalid_count := rows.height - valid.height:
        source.mark_invalid(f"the times or names in {invalid_count:,} of {rows.height:,} rows")
    return valid
