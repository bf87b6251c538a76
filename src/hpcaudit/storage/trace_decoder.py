"""Decodes a thread's blocks, whose format probe/trace/records.h defines, into the rows of a trace.

The kernel runs twice. The first pass only counts rows and collects detail records, so that the second can write
directly into tables of the right size.
"""

import numpy as np

from hpcaudit.model.jit import compile_inline, compile_kernel
from hpcaudit.model.trace import NONE, OperationKind
from hpcaudit.model.trace_scratch import Array

_SAMPLE, _CONTEXT, _REPEAT, _BURST_COUNTS, CHANNEL_COUNT, COMPLETE, _RESOLVE, _CANCEL, COMMUNICATOR = range(9)
_COMPLETE_RECENT, _CALL, _FAR_CALL, _OPERATION = 0x10, 0x20, 0x60, 0x80
_HAS_CHANNEL, _HAS_PEER, _HAS_BYTES, _IS_PENDING = 1, 2, 4, 8
_FIELD_COUNTS = (3, 2, 1, 2, 5, 2, 2, 0, 6)
# Zero padding after the last block, so that a truncated LEB128 number stays inside the buffer.
PADDING_BYTES = 128

# Decoder state: the next row of each of `TABLES`, and the values that carry over between batches of blocks.
TABLES = ("calls", "operations", "repeats", "burst_counts", "samples", "spans")
_STATE_FIELDS = (
    "stream thread base_ns limit_ticks "  # Inputs.
    "first_operation operation_offset "  # Row of the thread's first operation; row minus sequence number.
    "committed_operations uncommitted "  # End of the last complete call's operations; count after that.
    "details completed completed_detail context polls has_ended begin_ns last_ns"
)
STATE = np.dtype(
    [*((name, "i8") for name in [*TABLES, *_STATE_FIELDS.split()]), ("ns_per_tick", "f8"), ("samples_per_tick", "f8")]
)

# A detail record is a head byte and its fields. These are the fields of a completion of another thread's operation.
DETAIL_COLUMNS = 8
THREAD, NUMBER, CALL_ROW, PEER_PLUS_1, TAG, IS_CANCELLED = range(1, 7)

# Maps a process's site index to an MPI call site, or to a span's label and site. Both are NONE for an unknown site.
SITE_MAPPING = np.dtype([("site", "i4"), ("label", "i4")])
CONTEXT = np.dtype([("parent", "i4"), ("label", "i4")])
# By a process's communicator index: the index in the trace, and the slice of `members` with the peers' world ranks.
PEERS = np.dtype([("communicator", "i8"), ("first", "i8"), ("count", "i8")])


@compile_inline
def _read_leb128(data: Array, offset: int) -> tuple[int, int]:
    number, shift = 0, 0
    while data[offset] >= 0x80 and shift < 63:
        number |= (data[offset] & 0x7F) << shift
        offset, shift = offset + 1, shift + 7
    return number | (data[offset] & 0x7F) << shift, offset + 1


@compile_inline
def _record_time_ns(state: Array, ticks: int) -> int:
    time_ns = int(state["base_ns"] + int(ticks * state["ns_per_tick"]))
    state["begin_ns"], state["last_ns"] = min(state["begin_ns"], time_ns), max(state["last_ns"], time_ns)
    return time_ns


@compile_inline
def _switch_context(context: int, time_ns: int, state: Array, contexts: Array, open_spans: Array, spans: Array) -> None:
    """Closes the spans of regions that are not in `context`, and opens those of the regions that it adds."""
    context = context if 0 <= context < len(contexts) else 0
    old_context = state["context"]
    while old_context:
        label, new_context = contexts[old_context]["label"], context
        while new_context and contexts[new_context]["label"] != label:
            new_context = contexts[new_context]["parent"]
        if not new_context and open_spans[label] != NONE:
            if len(spans):
                spans[open_spans[label]]["end_ns"] = time_ns
            open_spans[label] = NONE
        old_context = contexts[old_context]["parent"]
    state["context"] = new_context = context
    while new_context:
        label = contexts[new_context]["label"]
        if open_spans[label] == NONE:
            open_spans[label] = state["spans"]
            _add_span(label, 0, time_ns, time_ns, state, spans)
        new_context = contexts[new_context]["parent"]


@compile_inline
def _add_span(label: int, site: int, start_ns: int, end_ns: int, state: Array, spans: Array) -> None:
    if len(spans):
        span = spans[state["spans"]]
        span["start_ns"], span["end_ns"], span["stream"], span["label"] = start_ns, end_ns, state["stream"], label
        span["site"] = site
    state["spans"] += 1


@compile_inline
def _read_operation(head: int, data: Array, offset: int, last_fields: Array) -> tuple[int, int]:
    """Returns kind and next offset. `last_fields[kind]` gets communicator, tag, peer + 1, bytes sent and received."""
    kind = (head - _OPERATION >> 4) + 1
    last_fields[kind, 1] += kind >= OperationKind.BARRIER
    field_mask = (
        (head & _HAS_CHANNEL) * 3
        + (head & _HAS_PEER) * 2
        + (head & _HAS_BYTES) * (6 if kind >= OperationKind.BARRIER else 2)
    )
    for field in range(5):
        if field_mask >> field & 1:
            last_fields[kind, field], offset = _read_leb128(data, offset)
    return kind, offset


@compile_inline
def _fill_operation(operation: Array, kind: int, fields: Array, peers: Array, members: Array) -> None:
    group = peers[fields[0] if 0 < fields[0] < len(peers) else 0]
    operation["kind"] = kind if group["count"] else 0
    operation["communicator"], operation["tag"] = group["communicator"], fields[1] & 0x7FFFFFFF
    operation["peer"] = members[group["first"] + fields[2] - 1] if 0 < fields[2] <= group["count"] else NONE
    operation["sent_bytes"], operation["received_bytes"] = fields[3], fields[4]
    if kind == OperationKind.RECEIVE and not fields[2]:
        operation["tag"] = fields[0]  # A wildcard stores its communicator index for `_resolve_operation`.


@compile_inline
def _add_call(site: int, start_ns: int, end_ns: int, state: Array, calls: Array, repeats: Array) -> None:
    if len(calls):
        call = calls[state["calls"]]
        call["start_ns"], call["end_ns"], call["stream"], call["site"] = start_ns, end_ns, state["stream"], site
    if state["polls"] and len(repeats):
        repeats[state["repeats"]]["call"], repeats[state["repeats"]]["count"] = state["calls"], state["polls"]
    state["repeats"] += state["polls"] != 0
    state["calls"] += 1
    state["committed_operations"], state["polls"] = state["operations"], 0


@compile_inline
def _add_sample(fields: Array, state: Array, stacks: Array, samples: Array) -> None:
    time_ns = _record_time_ns(state, fields[0])
    if len(samples):
        sample = samples[state["samples"]]
        sample["time_ns"], sample["stream"], sample["stack"] = time_ns, state["stream"], stacks[fields[1]]
        sample["weight"] = fields[2] * state["samples_per_tick"]
    state["samples"] += 1


@compile_inline
def _add_detail(head: int, fields: Array, state: Array, details: Array) -> None:
    details[state["details"], 0] = head
    for field in range(6):
        details[state["details"], field + 1] = fields[field]
    state["details"] += 1


@compile_inline
def _complete_operation(
    thread: int, number: int, fields: Array, state: Array, operations: Array, details: Array
) -> None:
    """Stores in `state` the operation or detail record that a following resolve or cancel record refers to."""
    row = number + state["operation_offset"]
    state["completed"] = state["completed_detail"] = NONE
    if thread != state["thread"]:
        state["completed_detail"] = state["details"]
        fields[2], fields[3], fields[4], fields[5] = state["calls"], 0, 0, 0
        _add_detail(COMPLETE, fields, state, details)
    elif state["first_operation"] <= row < min(state["operations"], len(operations)):
        state["completed"], operations[row]["completed"] = row, state["calls"]


@compile_kernel
def decode_blocks(
    data: Array,
    blocks: Array,
    states: Array,
    site_mappings: Array,
    contexts: Array,
    stacks: Array,
    peers: Array,
    members: Array,
    open_spans: Array,
    last_fields: Array,
    details: Array,
    calls: Array,
    operations: Array,
    repeats: Array,
    burst_counts: Array,
    samples: Array,
    spans: Array,
) -> int:
    """Writes rows to the non-empty tables. Returns the number of detail records; `details` has a row per 3 bytes.

    `blocks` holds each block's start and end in `data`. `last_fields` has a row for each kind of operation.
    """
    state, fields = states[0], last_fields[0]
    state["details"] = 0
    for block in range(len(blocks)):
        offset = blocks[block, 0]
        for field in range(6):
            fields[field], offset = _read_leb128(data, offset)
        if fields[2] > state["limit_ticks"] or state["has_ended"]:
            break
        call_end, context_ticks = fields[3], 0
        state["completed"] = state["completed_detail"] = NONE
        if state["first_operation"] == NONE:
            state["first_operation"], state["operation_offset"] = state["operations"], state["operations"] - fields[4]
            _switch_context(fields[5], _record_time_ns(state, fields[2]), state, contexts, open_spans, spans)
        for kind in range(1, len(last_fields)):
            for field in range(5):
                last_fields[kind, field] = field == 2  # Peer 0, plus 1.

        while offset < blocks[block, 1] and not state["has_ended"]:
            head, offset = data[offset] + 0, offset + 1
            if head < len(_FIELD_COUNTS):
                for field in range(_FIELD_COUNTS[head]):
                    fields[field], offset = _read_leb128(data, offset)

            if head >= _OPERATION:
                kind, offset = _read_operation(head, data, offset, last_fields)
                if state["operations"] < len(operations):
                    operation = operations[state["operations"]]
                    _fill_operation(operation, kind, last_fields[kind], peers, members)
                    operation["posted"] = state["calls"]
                    operation["completed"] = NONE if head & _IS_PENDING else state["calls"]
                state["operations"] += 1
            elif head >= _CALL:
                site = head - _CALL
                if head >= _FAR_CALL:
                    high, offset = _read_leb128(data, offset)
                    site = high * 32 + head - _FAR_CALL
                gap, offset = _read_leb128(data, offset)
                length, offset = _read_leb128(data, offset)
                call_end += gap + length
                if call_end > state["limit_ticks"] or not 0 <= site < len(site_mappings) or min(gap, length) < 0:
                    state["has_ended"] = 1
                    break
                start_ns, end_ns = _record_time_ns(state, call_end - length), _record_time_ns(state, call_end)
                mapping = site_mappings[site]
                if mapping["label"] != NONE:
                    _add_span(mapping["label"], mapping["site"] + 0, start_ns, end_ns, state, spans)
                    state["polls"] = 0
                elif mapping["site"] != NONE:
                    _add_call(mapping["site"], start_ns, end_ns, state, calls, repeats)
            elif head >= _COMPLETE_RECENT:
                number = state["operations"] - state["operation_offset"] - 1 - (head - _COMPLETE_RECENT)
                _complete_operation(state["thread"], number, fields, state, operations, details)
            elif head == COMPLETE:
                _complete_operation(fields[0], fields[1], fields, state, operations, details)
            elif _RESOLVE <= head <= _CANCEL:
                if state["completed"] != NONE:
                    _resolve_operation(
                        operations[state["completed"]], head == _CANCEL, fields[0], fields[1], peers, members
                    )
                elif state["completed_detail"] != NONE:
                    detail = details[state["completed_detail"]]
                    detail[PEER_PLUS_1], detail[TAG], detail[IS_CANCELLED] = fields[0], fields[1], head == _CANCEL
            elif head == _REPEAT:
                state["polls"] = fields[0]
            elif head == _BURST_COUNTS:
                if len(burst_counts):
                    counts = burst_counts[state["burst_counts"]]
                    counts["call"], counts["instructions"], counts["cycles"] = state["calls"], fields[0], fields[1]
                state["burst_counts"] += 1
            elif head == _CONTEXT:
                context_ticks += fields[0]
                if context_ticks <= state["limit_ticks"]:
                    _switch_context(
                        fields[1], _record_time_ns(state, context_ticks), state, contexts, open_spans, spans
                    )
            elif head == _SAMPLE:
                if 0 < fields[1] < len(stacks) and fields[0] <= state["limit_ticks"]:
                    _add_sample(fields, state, stacks, samples)
            elif head <= COMMUNICATOR:
                _add_detail(head, fields, state, details)
            else:
                state["has_ended"] = 1
    return int(state["details"])


@compile_inline
def _resolve_operation(
    operation: Array, is_cancelled: bool, peer_plus_1: int, tag: int, peers: Array, members: Array
) -> None:
    if is_cancelled:
        operation["kind"] = 0
    elif operation["peer"] == NONE and 0 <= operation["tag"] < len(peers):
        group = peers[operation["tag"]]
        if 0 < peer_plus_1 <= group["count"]:
            operation["peer"], operation["tag"] = members[group["first"] + peer_plus_1 - 1], tag


@compile_kernel
def complete_across_threads(details: Array, rows: Array, operations: Array, peers: Array, members: Array) -> None:
    """`rows` holds the operation that each of these completions names."""
    for offset in range(len(rows)):
        detail, operation = details[offset], operations[rows[offset]]
        operation["completed"] = detail[CALL_ROW]
        if detail[IS_CANCELLED] or detail[PEER_PLUS_1]:
            _resolve_operation(operation, detail[IS_CANCELLED] != 0, detail[PEER_PLUS_1], detail[TAG], peers, members)
