"""Trace data model: the MPI calls of every thread, their messages and collectives, samples and spans.

The large tables are NumPy structured arrays that refer to one another by row index. Timestamps are nanoseconds on each
host's clock until `analysis.trace.clocks` aligns them.
"""

from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property

import numpy as np

from hpcaudit.model.gpu_trace import GpuTrace
from hpcaudit.model.trace_scratch import Array, ScratchAllocator

NONE = -1
MAX_ROWS = 2**31 - 2


# The `kind` of an operation that only `analysis.trace.gpu` creates: its call awaits the start of the call in `peer`.
GPU_DEPENDENCY = -1


class OperationKind(IntEnum):
    """Type of an MPI operation. The values equal `enum operation_kind` in probe/trace/records.h."""

    CANCELLED = 0
    SEND = 1
    SYNCHRONOUS_SEND = 2
    RECEIVE = 3
    PROBE = 4  # Matches the message that the next receive on its channel consumes.
    BARRIER = 5  # Any collective that no member can leave before all have entered.
    FROM_ROOT = 6
    TO_ROOT = 7
    COLLECTIVE = 8  # A collective with no ordering guarantee, such as MPI_Alltoallv.


# Sorted by stream and time. The calls of a stream never overlap; the gap before a call is its compute burst.
CALL = np.dtype([("start_ns", "i8"), ("end_ns", "i8"), ("stream", "i4"), ("site", "i4")])

# One endpoint of a message, or one member's share of a collective. Sorted by `posted`.
OPERATION = np.dtype(
    [
        ("sent_bytes", "i8"),
        ("received_bytes", "i8"),  # Collectives only: the size of a message is stored with its send.
        ("posted", "i4"),  # Row of the call that posted the operation.
        ("completed", "i4"),  # Row of the call that completed it, or NONE.
        ("kind", "i4"),
        ("communicator", "i4"),
        ("peer", "i4"),  # World rank of the other endpoint or of the root; NONE if absent or unknown.
        ("tag", "i4"),  # For a collective: its sequence number on the communicator.
    ]
)

# For a trace that begins after the run did: per channel, the sends minus the receives that precede the trace.
SKIPPED_MESSAGES = np.dtype(
    [("communicator", "i4"), ("sender", "i4"), ("receiver", "i4"), ("tag", "i4"), ("excess", "i8")]
)

# Calls that merge `count` polls, sorted by call. Such a call ends with the last poll and has their total duration.
REPEAT = np.dtype([("call", "i8"), ("count", "i8")])

# Hardware counter deltas over the compute burst before a call, sorted by call.
BURST_COUNTS = np.dtype([("call", "i8"), ("instructions", "i8"), ("cycles", "i8")])

# Call stacks sampled outside MPI, sorted by stream and time. `weight` is the time that a sample represents, in sampling
# periods: a blocking call such as a sleep or a read yields one sample, whatever its duration.
SAMPLE = np.dtype([("time_ns", "i8"), ("stream", "i4"), ("stack", "i4"), ("weight", "f8")])

# OpenMP regions, I/O calls and user regions, sorted by stream and start. They may overlap without nesting.
# `site` is an index into `Trace.span_sites`.
SPAN = np.dtype([("start_ns", "i8"), ("end_ns", "i8"), ("stream", "i4"), ("label", "i4"), ("site", "i4")])


@dataclass(frozen=True)
class ThreadStream:
    """The event stream of one thread. Streams are sorted by rank, and a rank's main thread comes first."""

    rank: int
    thread: int
    host: str
    clock: int  # Streams with the same clock ID share a time base.
    begin_ns: int
    end_ns: int
    process_age_ns: int = 0  # Time from the start of the process to `begin_ns`.
    is_start_missing: bool = False
    is_end_missing: bool = False


@dataclass(frozen=True)
class CallSite:
    call: str
    function: str | None = None
    file: str | None = None
    line: int | None = None


@dataclass(frozen=True)
class SampledStack:
    function: str  # The function that the sample's time is attributed to.
    frames: tuple[str, ...]  # Outermost first.
    file: str | None = None  # The source location in `function`.
    line: int | None = None


@dataclass(frozen=True)
class SpanLabel:
    group: str  # "Region", "OpenMP", "OpenMP runtime", "I/O", "CUDA" or "Waiting".
    name: str


@dataclass(frozen=True)
class Communicator:
    size: int
    members: tuple[int, ...]  # World ranks in communicator order, without ranks whose trace is missing.


@dataclass
class Trace:
    rank_count: int
    streams: list[ThreadStream]
    sites: list[CallSite]
    communicators: list[Communicator]
    calls: Array
    operations: Array
    skipped_messages: Array = field(default_factory=lambda: np.zeros(0, SKIPPED_MESSAGES))
    repeats: Array = field(default_factory=lambda: np.zeros(0, REPEAT))
    burst_counts: Array = field(default_factory=lambda: np.zeros(0, BURST_COUNTS))
    samples: Array = field(default_factory=lambda: np.zeros(0, SAMPLE))
    stacks: list[SampledStack] = field(default_factory=list)
    spans: Array = field(default_factory=lambda: np.zeros(0, SPAN))
    labels: list[SpanLabel] = field(default_factory=list)
    span_sites: list[CallSite | None] = field(default_factory=lambda: [None])  # Index 0 means unknown.
    gpu: GpuTrace = field(default_factory=GpuTrace)
    # Only in a trace that `analysis.trace.gpu` built: sites from this index on are not MPI calls.
    first_gpu_site: int = MAX_ROWS
    # The requested --trace-from and --trace-region. The tables may hold events outside them.
    from_s: float = 0.0
    region: str | None = None
    warnings: list[str] = field(default_factory=list)
    scratch: ScratchAllocator = field(default_factory=ScratchAllocator)

    @property
    def origin_ns(self) -> int:
        """Time zero of reports and exports: the start of the first process."""
        return min(stream.begin_ns - stream.process_age_ns for stream in self.streams)

    @cached_property
    def stream_ranks(self) -> Array:
        return np.array([stream.rank for stream in self.streams], np.int32)

    @cached_property
    def main_streams(self) -> Array:
        return np.unique(self.stream_ranks, return_index=True)[1]

    @cached_property
    def call_offsets(self) -> Array:
        return self.find_stream_offsets(self.calls)

    @cached_property
    def has_threaded_calls(self) -> bool:
        """Whether any thread other than a main thread calls MPI."""
        return bool(np.diff(self.call_offsets)[self.main_streams].sum() < len(self.calls))

    def find_stream_offsets(self, table: Array) -> Array:
        """The index of each stream's first row in `table`, followed by the table's length."""
        return self.search_sorted(table["stream"], np.arange(len(self.streams) + 1))

    def search_sorted(self, column: Array, values: Array) -> Array:
        """`np.searchsorted` that does not copy `column`, and releases its mapped pages between batches of `values`."""
        indices = np.zeros(len(values), np.int64)
        for first in range(0, len(values), 256):
            indices[first : first + 256] = np.searchsorted(column, values[first : first + 256].astype(column.dtype))
            self.scratch.release_pages()
        return indices

    def compute_chunk_boundaries(self) -> Array:
        """Timestamps that split the trace into chunks of about `rows_per_chunk` rows; the outer two are infinite."""
        stride = max(1, self.scratch.rows_per_chunk // 8)
        columns = (
            self.calls["start_ns"],
            self.spans["start_ns"],
            self.samples["time_ns"],
            self.gpu.operations["time_ns"],
        )
        sampled_ns = [
            column[row] for column in columns for row in self.scratch.iterate_steps("", range(0, len(column), stride))
        ]
        limits = np.iinfo(np.int64)
        return np.array([limits.min, *np.unique(np.sort(sampled_ns)[8::8]), limits.max], np.int64)

    def find_rows_at(self, column: Array, offsets: Array, times_ns: Array) -> Array:
        """For each of `times_ns` and each stream, the first row of `column` at or after that time."""
        return np.column_stack(
            [
                offsets[stream] + self.search_sorted(column[offsets[stream] : offsets[stream + 1]], times_ns)
                for stream in range(len(self.streams))
            ]
        )


def concatenate_ranges(first: Array, stop: Array) -> Array:
    """The concatenation of all ranges `first[i]:stop[i]`."""
    lengths = stop - first
    rows: Array = np.repeat(first - np.cumsum(lengths) + lengths, lengths)
    rows += np.arange(len(rows))
    return rows
