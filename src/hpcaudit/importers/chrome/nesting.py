"""Turns the intervals of one track into properly nested enter and leave events."""

from collections.abc import Iterator

import numpy as np

from hpcaudit.importers.builders.events import EVENT, EventKind
from hpcaudit.importers.builders.stack_walk import MAX_DEPTH
from hpcaudit.importers.chrome.event_store import BEGIN_MARK, END_MARK
from hpcaudit.importers.parsing.input_file import InputFile
from hpcaudit.model.jit import compile_inline, compile_kernel
from hpcaudit.model.trace import NONE
from hpcaudit.model.trace_scratch import Array

_BATCH_ROWS = 2**18
_TOO_DEEP = f"has over {MAX_DEPTH:,} levels of nested events, which is the limit. It may be corrupt."


def pair_marks(source: InputFile, rows: Array, last_ns: int) -> Array:
    """Joins "B" and "E" events into intervals. One that is never closed ends at `last_ns`."""
    if rows["end_ns"].min(initial=0) >= 0:
        return rows
    order = np.argsort(rows["start_ns"], kind="stable")
    open_count, unmatched_count = _pair_marks(rows, order, last_ns, np.empty(MAX_DEPTH, np.int64))
    if open_count == MAX_DEPTH:
        raise source.build_error(_TOO_DEEP)
    if open_count:
        source.add_warning("Some intervals begin and never end. They are closed at the end of the trace.")
    if unmatched_count:
        source.add_warning("Some intervals end without having begun, and are omitted.")
    paired: Array = rows[rows["end_ns"] != END_MARK]
    return paired


@compile_kernel
def _pair_marks(rows: Array, order: Array, last_ns: int, stack: Array) -> tuple[int, int]:
    depth = unmatched_count = 0
    for position in range(len(order)):
        row = rows[order[position]]
        if row["end_ns"] == BEGIN_MARK:
            row["end_ns"], stack[depth] = last_ns, order[position]
            depth += 1
            if depth == len(stack):
                break
        elif row["end_ns"] == END_MARK:
            unmatched_count += depth == 0
            if depth:
                depth -= 1
                rows[stack[depth]]["end_ns"] = row["start_ns"]
    return depth, unmatched_count


def iter_nested_events(source: InputFile, rows: Array, is_sample: Array, stream: int) -> Iterator[Array]:
    """`label` must be a region ID, which indexes `is_sample`. Sets each row's `stream` to its parent region."""
    order = np.lexsort((-rows["end_ns"], rows["start_ns"]))
    stack, depth = np.zeros((MAX_DEPTH, 2), np.int64), 0
    for first in range(0, len(order), _BATCH_ROWS):
        batch = order[first : first + _BATCH_ROWS]
        events = np.empty(2 * len(batch) + depth, EVENT)
        count, depth = _nest_intervals(rows, batch, is_sample, stack, depth, first + _BATCH_ROWS >= len(order), events)
        if depth == MAX_DEPTH:
            raise source.build_error(_TOO_DEEP)
        events["stream"] = stream
        yield events[:count]


@compile_kernel
def _nest_intervals(
    rows: Array, order: Array, is_sample: Array, stack: Array, depth: int, is_last: bool, events: Array
) -> tuple[int, int]:
    """Each row of `stack` is an open interval's end time and region. Returns the event count and the stack's depth."""
    count = 0
    for position in range(len(order)):
        row = rows[order[position]]
        start_ns, end_ns = row["start_ns"], row["end_ns"]
        # Rounded times make neighbours overlap slightly, so an interval is nested in another if its midpoint is.
        while depth and 2 * stack[depth - 1, 0] <= start_ns + end_ns:
            depth -= 1
            count = _emit_event(events, count, min(stack[depth, 0], start_ns), EventKind.LEAVE.value, stack[depth, 1])
        row["stream"] = stack[depth - 1, 1] if depth else NONE
        if is_sample[row["label"]]:
            count = _emit_event(events, count, start_ns, EventKind.SAMPLE.value, row["label"])
            continue
        stack[depth, 0], stack[depth, 1] = min(end_ns, stack[depth - 1, 0]) if depth else end_ns, row["label"]
        depth += 1
        if depth == len(stack):
            return count, depth
        count = _emit_event(events, count, start_ns, EventKind.ENTER.value, row["label"])
    while is_last and depth:
        depth -= 1
        count = _emit_event(events, count, stack[depth, 0], EventKind.LEAVE.value, stack[depth, 1])
    return count, depth


@compile_inline
def _emit_event(events: Array, count: int, time_ns: int, kind: int, region: int) -> int:
    event = events[count]
    event["time_ns"], event["kind"], event["value"] = time_ns, kind, region
    return count + 1
