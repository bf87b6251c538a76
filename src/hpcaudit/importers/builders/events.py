"""The format-independent event types that every trace importer produces."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

# One row of a NumPy record array, as a Numba kernel sees it.
Record = Any


class EventKind(IntEnum):
    ENTER = 0  # `value` is a region
    LEAVE = 1  # `value` is a region, or NONE for the innermost
    SAMPLE = 2  # `value` is a region
    INSTRUCTIONS = 3  # `value` is the count since the previous event of this kind
    CYCLES = 4
    ALIVE = 5  # only extends the thread's lifetime
    STATE = 6  # STATE + region: time outside MPI is charged to that region until the timestamp `value`


EVENT = np.dtype([("time_ns", "i8"), ("value", "i8"), ("stream", "i4"), ("kind", "i4")])

# An MPI operation whose posting and completing calls are identified by a timestamp inside each call.
# `done_ns` is NONE if the operation never completed.
TIMED_OPERATION = np.dtype(
    [
        *((name, "i8") for name in ("posted_ns", "done_ns", "sent_bytes", "received_bytes")),
        *((name, "i4") for name in ("stream", "kind", "communicator", "peer", "tag")),
    ]
)

# The region ID of the state "Running", in which time is charged to the innermost open function.
RUNNING_REGION = 0


class TraceRegion(NamedTuple):
    """A function, a thread state, or an MPI call at one call site."""

    name: str
    group: str = "USER"
    is_useful: bool = True
    role: str = "function"  # or "call", "state", "sample" or "device"
    caller: str | None = None
    file: str | None = None
    line: int | None = None


def create_mpi_region(
    call: str, caller: str | None = None, file: str | None = None, line: int | None = None
) -> TraceRegion:
    return TraceRegion(call, "MPI", False, "call", caller, file, line)


@dataclass(frozen=True)
class TraceThread:
    """The thread of one event stream. A rank's threads have consecutive stream indices, main thread first."""

    rank: int
    thread: int
    host: str | None = None
    kind: str = "pthread"
