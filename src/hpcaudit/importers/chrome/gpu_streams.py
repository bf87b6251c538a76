"""The kernels and copies of a Chrome JSON trace, and the host calls that launched them."""

import numpy as np
import polars as pl

from hpcaudit.importers.builders.device_work import parse_device_index
from hpcaudit.importers.builders.run_builder import RunBuilder
from hpcaudit.importers.chrome.event_store import ChromeEvent, ChromeTrack, EventArguments, EventStore
from hpcaudit.importers.chrome.producers import TORCH_PROFILER, TraceLayout
from hpcaudit.model.imported import COMPUTATION
from hpcaudit.model.trace import NONE
from hpcaudit.model.trace_scratch import Array

_LABEL_SCHEMA = pl.Schema(
    {"label": pl.Int32, "name": pl.String, "device": pl.Int64, "grid": pl.String, "block": pl.String}
    | dict.fromkeys(("registers", "shared_bytes", "bytes"), pl.Int64)
)


class GpuStreams:
    def __init__(self, run: RunBuilder, store: EventStore, layout: TraceLayout) -> None:
        self._run, self._store, self._layout = run, store, layout
        self._operations: list[pl.DataFrame] = []
        self._launches = [
            pl.DataFrame(schema={"rank": pl.Int32, "correlation": pl.Int32, "call": pl.String, "location": pl.UInt64})
        ]

    def add_operations(self, track: ChromeTrack, rows: Array) -> None:
        # Kineto gives the stream as the thread ID and the device as the process ID.
        is_torch = self._layout.tool == TORCH_PROFILER
        device = track.pid if is_torch and track.pid in range(1024) else None
        frame = pl.from_numpy(rows).with_columns(
            rank=self._layout.ranks[track],
            track_device=parse_device_index(self._store.track_names.get(track, "")) if device is None else device,
            stream=pl.lit(track.tid if is_torch and isinstance(track.tid, int) else len(self._operations), pl.Int64),
        )
        self._operations.append(frame)

    def add_launches(self, rank: int, rows: Array, region_names: list[str]) -> None:
        """`rows` are host calls with a correlation ID, whose `label` and `stream` are their region and their parent."""
        parents, positions = np.unique(rows["stream"], return_inverse=True)
        names = [COMPUTATION if parent == NONE else region_names[parent] for parent in parents.tolist()]
        locations = np.array([self._run.intern_location(name, "USER") for name in names], np.uint64)
        calls = pl.Series(region_names, dtype=pl.String).gather(rows["label"])
        launches = {"correlation": rows["correlation"], "call": calls, "location": locations[positions]}
        self._launches.append(pl.DataFrame(launches).select(pl.lit(rank, pl.Int32).alias("rank"), pl.all()))

    def build_frames(self) -> list[pl.DataFrame]:
        """Returns the argument of `add_device_work`."""
        if not self._operations:
            return []
        labels = [
            (index, region.name, *_parse_arguments(self._store.labels[index]))
            for index, region in enumerate(self._layout.regions)
            if region and region.role == "device"
        ]
        operations = pl.concat(self._operations).join(
            pl.DataFrame(labels, _LABEL_SCHEMA, orient="row"), "label", maintain_order="left"
        )
        launches = pl.concat(self._launches).unique(["rank", "correlation"], keep="first")
        operations = operations.join(launches, ["rank", "correlation"], "left", maintain_order="left")
        return [operations.with_columns(device=pl.coalesce("device", "track_device").clip(0, 2**20).cast(pl.Int32))]


def _parse_arguments(event: ChromeEvent) -> tuple[object, ...]:
    def parse_count(value: object) -> int | None:
        return value if type(value) is int and 0 <= value < 2**48 else None

    def format_shape(value: object) -> str | None:
        return "x".join(map(str, value)) if isinstance(value, list) and value else None

    arguments = event.args or EventArguments()
    counts = map(parse_count, (arguments.registers, arguments.shared_bytes, arguments.bytes))
    return parse_count(arguments.device), format_shape(arguments.grid), format_shape(arguments.block), *counts
