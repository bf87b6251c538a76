"""The dependency graph between calls, from which wait states, the critical path and replay are computed."""

from dataclasses import dataclass

import numpy as np

from hpcaudit.analysis.trace.chunks import ChunkIndex
from hpcaudit.analysis.trace.matching import Matches
from hpcaudit.model.jit import compile_inline, compile_kernel
from hpcaudit.model.trace import GPU_DEPENDENCY, NONE, OperationKind, Trace
from hpcaudit.model.trace_scratch import Array

# Larger messages use the rendezvous protocol. This is the limit of Dimemas, and so of published POP metrics.
EAGER_LIMIT_BYTES = 32 * 1024
# A call that MPI allows to return at once counts as waiting if its partner starts this much later, before it ends.
_MIN_OBSERVED_WAIT_NS = 5000

ALL_MEMBERS = -2
UNKNOWN = -3

# Zero-length calls and imprecise GPU timestamps can form a cycle. A walk along dependencies stops following them after
# this many jumps that reach no earlier time.
MAX_STALLED_JUMPS = 10_000

# For each operation: the call whose start it awaited, or NONE, ALL_MEMBERS or UNKNOWN (the partner is not in the
# trace). `next` links the operations that one call completed.
EDGE = np.dtype([("awaited", "i4"), ("next", "i4")])

# For each call: the head of that list, the awaited call that started last, and the kind of operation that awaited it.
NODE = np.dtype([("first", "i4"), ("cause", "i4"), ("kind", "i4")])

# For each collective: the call of the member that entered it last.
_ENTRY = np.dtype([("time_ns", "i8"), ("call", "i4"), ("is_known", "i4")])

# Indices into `DependencyGraph.counts`.
MESSAGES, UNMATCHED_SENDS, UNMATCHED_RECEIVES, INCOMPLETE_COLLECTIVES, EARLY_ARRIVALS = range(5)


@dataclass(frozen=True)
class DependencyGraph:
    matches: Matches
    edges: Array
    nodes: Array
    counts: Array


def build_graph(
    trace: Trace, chunks: ChunkIndex, matches: Matches, ranges: Array, trust_clocks: bool = True
) -> DependencyGraph:
    """With `trust_clocks`, a call never awaits one that started after its end, so the graph is acyclic.

    Otherwise the graph holds exactly the dependencies that MPI guarantees, regardless of the timestamps.
    """
    edges = trace.scratch.allocate_zeros(len(trace.operations), EDGE)
    nodes = trace.scratch.allocate_zeros(len(trace.calls), NODE)
    last_entries = trace.scratch.allocate_zeros(len(matches.collectives), _ENTRY)
    counts = np.zeros(5, np.int64)
    for first in trace.scratch.iterate_steps("", range(0, len(nodes), 8 * trace.scratch.rows_per_chunk)):
        nodes[first : first + 8 * trace.scratch.rows_per_chunk].view(np.int32)[:] = NONE
    tables = (trace.calls, trace.operations, matches.links, matches.collectives)
    for rows in chunks.iterate_operation_rows("Following collectives") if len(last_entries) else ():
        _find_last_entries(rows, trace.calls, trace.operations, matches.links, last_entries)
    for rows in chunks.iterate_operation_rows("Following dependencies"):
        _add_edges(rows, *tables, last_entries, ranges, edges, nodes, counts, trust_clocks)
    return DependencyGraph(matches, edges, nodes, counts)


@compile_inline
def is_in_window(call: int, calls: Array, ranges: Array) -> bool:
    stream_range = ranges[calls[call]["stream"]]
    return bool((stream_range["first"] <= call) & (call < stream_range["stop"]))


@compile_inline
def get_wait_ns(call: int, calls: Array, nodes: Array) -> int:
    cause = nodes[call]["cause"]
    return 0 if cause == NONE else max(0, int(calls[cause]["start_ns"] - calls[call]["start_ns"]))


@compile_kernel
def _find_last_entries(rows: Array, calls: Array, operations: Array, links: Array, last_entries: Array) -> None:
    """A separate pass, since following each collective's member list would access the trace at random."""
    for row in rows:
        if operations[row]["kind"] >= OperationKind.BARRIER:
            call, last = operations[row]["posted"], last_entries[links[row]["partner"]]
            if not last["is_known"] or calls[call]["start_ns"] >= last["time_ns"]:
                last["time_ns"], last["call"], last["is_known"] = calls[call]["start_ns"], call, True


@compile_inline
def _link_edge(
    row: int, call: int, kind: int, awaited: int, cause: int, calls: Array, edges: Array, nodes: Array
) -> None:
    """Adds operation `row` to the list of `call`, and makes `cause` that call's cause if it is the latest so far."""
    node = nodes[call]
    edges[row]["awaited"], edges[row]["next"] = awaited, node["first"]
    node["first"] = row
    if cause != NONE and (node["cause"] == NONE or calls[cause]["start_ns"] > calls[node["cause"]]["start_ns"]):
        node["cause"], node["kind"] = cause, kind


@compile_kernel
def _add_edges(
    rows: Array,
    calls: Array,
    operations: Array,
    links: Array,
    collectives: Array,
    last_entries: Array,
    ranges: Array,
    edges: Array,
    nodes: Array,
    counts: Array,
    trust_clocks: bool,
) -> None:
    for row in rows:
        operation, partner = operations[row], links[row]["partner"]
        kind, call = operation["kind"], operation["completed"]
        if kind == OperationKind.CANCELLED:
            continue
        if kind == GPU_DEPENDENCY:
            _link_edge(row, call, kind, operation["peer"], operation["peer"], calls, edges, nodes)
            continue
        if is_in_window(operation["posted"], calls, ranges):
            if kind < OperationKind.RECEIVE:
                counts[UNMATCHED_SENDS if partner == NONE else MESSAGES] += 1
            elif kind == OperationKind.RECEIVE:
                counts[UNMATCHED_RECEIVES] += partner == NONE and call != NONE
            elif kind >= OperationKind.BARRIER and collectives[partner]["first"] == row:
                counts[INCOMPLETE_COLLECTIVES] += collectives[partner]["members"] < collectives[partner]["size"]
        if call == NONE or not is_in_window(call, calls, ranges):
            continue

        # `candidate` is the call that this operation may have awaited.
        awaited, candidate, is_guaranteed, is_likely = UNKNOWN, NONE, False, False
        if kind >= OperationKind.BARRIER:
            collective = collectives[partner]
            candidate = last_entries[partner]["call"]
            awaited = ALL_MEMBERS
            is_guaranteed = kind == OperationKind.BARRIER or (
                kind == OperationKind.TO_ROOT and collective["root"] == operation["posted"]
            )
            is_likely = kind == OperationKind.COLLECTIVE
        elif partner != NONE:
            awaited = candidate = operations[partner]["posted"]
            is_guaranteed, is_likely = kind != OperationKind.SEND, operation["sent_bytes"] > EAGER_LIMIT_BYTES

        if candidate != NONE and not is_guaranteed:
            late_ns = calls[candidate]["start_ns"] - calls[call]["start_ns"]
            is_causal = calls[candidate]["start_ns"] <= calls[call]["end_ns"]
            if not (trust_clocks and is_causal and (is_likely or late_ns > _MIN_OBSERVED_WAIT_NS)):
                awaited = candidate = collectives[partner]["root"] if kind == OperationKind.FROM_ROOT else NONE
        if trust_clocks and candidate != NONE and calls[candidate]["start_ns"] > calls[call]["end_ns"]:
            counts[EARLY_ARRIVALS] += 1
            awaited, candidate = UNKNOWN, NONE
        if (
            kind >= OperationKind.BARRIER
            and collectives[partner]["members"] < collectives[partner]["size"]
            and trust_clocks
        ):
            awaited = UNKNOWN

        _link_edge(row, call, kind, awaited, candidate, calls, edges, nodes)
