"""The MPI operations of a Chrome JSON trace."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from hpcaudit.importers.builders.events import TIMED_OPERATION
from hpcaudit.importers.builders.trace_builder import TraceBuilder
from hpcaudit.model.trace import NONE, OperationKind
from hpcaudit.model.trace_scratch import Array

_MAX_MESSAGE_BYTES = 2**48


def add_messages(trace: TraceBuilder, flows: Array, streams: Mapping[int, int]) -> bool:
    """Adds the messages that hpcaudit's own exports hold as flow events. `streams` maps tracks to streams."""
    ends = pl.from_numpy(flows).filter(pl.col("track").is_in(list(streams))).unique(["flow", "is_start"], keep="last")
    ends = ends.with_columns(stream=pl.col("track").replace_strict(streams, return_dtype=pl.Int64))
    messages = ends.filter(is_start=1).join(ends.filter(is_start=0), "flow", suffix="_end").sort("time_ns", "flow")
    ranks, sizes = np.array([thread.rank for thread in trace.threads]), messages["bytes"].to_numpy()
    for kind, side, peer_side in ((OperationKind.SEND, "", "_end"), (OperationKind.RECEIVE, "_end", "")):
        operations = np.zeros(messages.height, TIMED_OPERATION)
        operations["posted_ns"] = operations["done_ns"] = messages[f"time_ns{side}"]
        operations["stream"], operations["peer"] = messages[f"stream{side}"], ranks[messages[f"stream{peer_side}"]]
        operations["kind"], operations["tag"] = kind, messages["tag"].clip(0) % 2**31
        operations["received_bytes" if side else "sent_bytes"] = np.where(sizes < _MAX_MESSAGE_BYTES, sizes.clip(0), 0)
        trace.add_operations(operations)
    return not messages.is_empty()


def add_collectives(trace: TraceBuilder, calls_by_stream: Mapping[int, tuple[Array, list[str]]]) -> None:
    """Takes each main thread's collective calls, in order, and their names.

    The format has no communicators. If all ranks make the same sequence of calls, MPI_COMM_WORLD is assumed.
    """
    sequences = [names for _, names in calls_by_stream.values()]
    if not any(sequences) or any(names != sequences[0] for names in sequences):
        return
    trace.run.imported.missing_fields.add("collective_sizes")
    trace.run.mark_estimated(
        "The file names no communicators, so waits in collectives are estimates for all ranks together.",
        *("waits", "efficiency.serialisation", "efficiency.transfer"),
    )
    for stream, (calls, _) in calls_by_stream.items():
        operations = np.zeros(len(calls), TIMED_OPERATION)
        operations["posted_ns"], operations["done_ns"] = calls["start_ns"], calls["end_ns"]
        operations["stream"], operations["kind"], operations["peer"] = stream, OperationKind.COLLECTIVE, NONE
        trace.add_operations(operations)
