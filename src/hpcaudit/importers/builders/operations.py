"""Finds the calls that posted and completed each MPI operation, and sorts the operations by posting call."""

import numpy as np

from hpcaudit.importers.builders.prefetch import prefetch_items
from hpcaudit.importers.builders.spool import Spool
from hpcaudit.model.jit import compile_inline, compile_kernel
from hpcaudit.model.trace import NONE, OPERATION, OperationKind, Trace
from hpcaudit.model.trace_scratch import Array


def assign_operations(trace: Trace, timed_operations: Spool, stream_indices: Array, kinds: Array) -> Array:
    """Returns `trace.operations`, by a two-pass counting sort that holds one batch in memory at a time.

    `stream_indices` maps the importer's streams to the trace's, and `kinds` maps call sites to operation kinds.
    """
    scratch, hints = trace.scratch, trace.call_offsets[:-1].copy()
    ends = scratch.allocate_zeros(len(trace.calls) + 1, np.int32)
    operations = np.zeros(0, OPERATION)
    for is_second_pass in (False, True):
        for batch in prefetch_items(timed_operations.iter_batches()):
            batch["stream"] = stream_indices[batch["stream"]]
            _sort_batch(batch, trace.calls, trace.call_offsets, hints, ends, operations, is_second_pass)
            scratch.release_pages()
        if not is_second_pass:
            operations = scratch.allocate_zeros(np.cumsum(ends, out=ends)[-1], OPERATION)
    # Per communicator: the rank whose collectives are being numbered, and its collective count so far.
    counters = np.full((len(trace.communicators), 2), NONE)
    for first in scratch.iterate_steps("", range(0, len(operations), scratch.rows_per_chunk)):
        _classify_operations(
            operations[first : first + scratch.rows_per_chunk], trace.calls, trace.stream_ranks, kinds, counters
        )
    return operations


@compile_inline
def _find_call_at(calls: Array, first: int, stop: int, hint: int, time_ns: int) -> int:
    """Returns the last call that starts at or before `time_ns`, else `first - 1`, by galloping search from `hint`."""
    low, high, step = hint, hint + 1, 1
    while low >= first and calls[low]["start_ns"] > time_ns:
        low, high, step = max(first - 1, low - step), low, 2 * step
    while high < stop and calls[high]["start_ns"] <= time_ns:
        low, high, step = high, min(stop, high + step), 2 * step
    while high - low > 1:
        middle = (low + high) >> 1
        low, high = (middle, high) if calls[middle]["start_ns"] <= time_ns else (low, middle)
    return low


@compile_kernel
def _sort_batch(
    timed_operations: Array,
    calls: Array,
    call_offsets: Array,
    hints: Array,
    ends: Array,
    operations: Array,
    is_second_pass: bool,
) -> None:
    """Counts the operations of each call into `ends`, or, if `is_second_pass`, writes them to `operations`."""
    for row in range(len(timed_operations)):
        timed_operation = timed_operations[row]
        stream = timed_operation["stream"]
        if stream == NONE or call_offsets[stream] == call_offsets[stream + 1]:
            continue
        first, stop = call_offsets[stream], call_offsets[stream + 1]
        hints[stream] = posted = max(
            first, _find_call_at(calls, first, stop, hints[stream], timed_operation["posted_ns"])
        )
        if not is_second_pass:
            ends[posted + 1] += 1
            continue
        completed = NONE
        if timed_operation["done_ns"] != NONE:
            completed = max(posted, _find_call_at(calls, first, stop, posted, timed_operation["done_ns"] - 1))
            completed += (
                calls[completed]["end_ns"] < timed_operation["done_ns"]
                and completed + 1 < stop
                and (calls[completed + 1]["start_ns"] <= timed_operation["done_ns"])
            )
        operation = operations[ends[posted]]
        ends[posted] += 1
        operation["posted"], operation["completed"] = posted, completed
        operation["sent_bytes"], operation["received_bytes"] = (
            timed_operation["sent_bytes"],
            timed_operation["received_bytes"],
        )
        operation["kind"], operation["communicator"] = timed_operation["kind"], timed_operation["communicator"]
        operation["peer"], operation["tag"] = timed_operation["peer"], timed_operation["tag"]


@compile_kernel
def _classify_operations(operations: Array, calls: Array, ranks: Array, kinds: Array, counters: Array) -> None:
    """Sets each operation's kind from its call site, and each collective's sequence number on its communicator."""
    for row in range(len(operations)):
        operation = operations[row]
        call = calls[operation["posted"]]
        if operation["kind"] == OperationKind.SEND and kinds[call["site"]] == OperationKind.SYNCHRONOUS_SEND:
            operation["kind"] = OperationKind.SYNCHRONOUS_SEND
        elif operation["kind"] >= OperationKind.BARRIER:
            counter = counters[operation["communicator"]]
            if counter[0] != ranks[call["stream"]]:
                counter[0], counter[1] = ranks[call["stream"]], 0
            operation["kind"] = (
                kinds[call["site"]] if kinds[call["site"]] >= OperationKind.BARRIER else OperationKind.COLLECTIVE.value
            )
            operation["tag"] = counter[1]
            counter[1] += 1
