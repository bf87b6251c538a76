"""GPU activity in a trace: every kernel, copy and memset, and the host call that launched it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum

import numpy as np

from hpcaudit.model.jit import compile_kernel
from hpcaudit.model.trace_scratch import Array

# By direction: what follows "Memcpy" in the name of a copy.
COPY_NAME_SUFFIXES = {"in": " HtoD", "out": " DtoH", "device": " DtoD", "peer": " PtoP", "host": " HtoH"}
_MAX_LAYERS = 256
# Consecutive operations can appear to overlap by this much after the conversion between clocks.
_OVERLAP_TOLERANCE_NS = 100

# Sorted by stream and `time_ns`. The operations of one track never overlap or touch.
GPU_OPERATION = np.dtype(
    [
        ("time_ns", "i8"),  # The earlier of `launch_ns` and `start_ns`.
        # Start of the launching host call, or `start_ns` if that is unknown. The device clock is only approximately
        # aligned with the host's, so this can be slightly later than `start_ns`.
        ("launch_ns", "i8"),
        ("start_ns", "i8"),
        ("end_ns", "i8"),
        ("bytes", "i8"),  # NONE if unknown.
        ("stream", "i4"),  # The rank's main thread.
        ("from_stream", "i4"),  # The thread that made the call, or NONE.
        ("track", "i4"),
        ("name", "i4"),
        ("communicator", "i8"),  # Of an NCCL kernel: equal on all members, or 0 if unknown.
        ("is_kernel", "?"),
        ("is_from_mpi", "?"),  # Launched inside an MPI call, not by a call of the GPU runtime.
    ]
)


class OrderingKind(IntEnum):
    """A host call that orders GPU work. The values equal those in probe/trace/records.h."""

    EVENT_RECORD = 1
    STREAM_WAIT = 2  # Later work on `queue` waits for `event`.
    STREAM_SYNC = 3
    EVENT_SYNC = 4
    DEVICE_SYNC = 5  # `event` holds the device.


# Sorted by stream, which is the rank's main thread, and by `time_ns`, an instant inside the host call.
GPU_ORDERING = np.dtype([("time_ns", "i8"), ("queue", "i8"), ("event", "i8"), ("stream", "i4"), ("kind", "i4")])


@dataclass(frozen=True, order=True)
class GpuTrack:
    """A stream of a device. Where its operations overlap, as a graph's can, it has several layers."""

    rank: int
    device: int
    queue: int  # The GPU stream ID, or NONE if the probe merged streams because there were too many.
    layer: int = 0

    @property
    def name(self) -> str:
        queue = f"stream {self.queue}" if self.queue >= 0 else "other streams"
        return f"GPU {self.device} {queue}" + f" ({self.layer + 1})" * (self.layer > 0)


@dataclass(frozen=True)
class GpuTrace:
    operations: Array = field(default_factory=lambda: np.zeros(0, GPU_OPERATION))
    tracks: list[GpuTrack] = field(default_factory=list)
    names: list[str] = field(default_factory=list)
    orderings: Array = field(default_factory=lambda: np.zeros(0, GPU_ORDERING))


def assign_tracks(operations: Array, queues: Sequence[GpuTrack], first_track: int) -> list[GpuTrack]:
    """Sorts one rank's operations, and replaces each `track`, an index into `queues`, with a final track index."""
    order = np.lexsort((operations["start_ns"], operations["track"]))
    _assign_layers(operations, order, np.zeros(_MAX_LAYERS, np.int64))
    codes, tracks = np.unique(operations["track"], return_inverse=True)
    operations["track"] = tracks + first_track
    operations[:] = operations[np.lexsort((operations["start_ns"], operations["time_ns"]))]
    queue_layers = (divmod(code, _MAX_LAYERS) for code in codes.tolist())
    return [
        GpuTrack(queues[index].rank, queues[index].device, queues[index].queue, layer) for index, layer in queue_layers
    ]


@compile_kernel
def _assign_layers(operations: Array, order: Array, ends_ns: Array) -> None:
    """Assigns each operation to the lowest layer of its queue that is idle at its start."""
    queue, layer_count = -1, 0
    for row in order:
        operation = operations[row]
        if operation["track"] != queue:
            queue, layer_count = operation["track"], 0
        layer = 0
        while (
            layer < min(layer_count, _MAX_LAYERS - 1) and operation["start_ns"] < ends_ns[layer] - _OVERLAP_TOLERANCE_NS
        ):
            layer += 1
        if layer < layer_count:
            operation["start_ns"] = max(operation["start_ns"], ends_ns[layer] + 1)
        layer_count = max(layer_count, layer + 1)
        ends_ns[layer] = operation["end_ns"] = max(operation["end_ns"], operation["start_ns"] + 1)
        operation["track"] = queue * _MAX_LAYERS + layer
