"""Replays the recorded calls with modified compute bursts or on a modelled network."""

from dataclasses import dataclass

import numpy as np

from hpcaudit.analysis.trace.chunks import ChunkIndex
from hpcaudit.analysis.trace.dependencies import ALL_MEMBERS, EAGER_LIMIT_BYTES, UNKNOWN, DependencyGraph, get_wait_ns
from hpcaudit.model.jit import compile_inline, compile_kernel
from hpcaudit.model.trace import NONE, OperationKind, Trace
from hpcaudit.model.trace_scratch import Array


@dataclass(frozen=True)
class Network:
    latency_s: float
    bytes_per_s: float


IDEAL_NETWORK = Network(0.0, float("inf"))

# By stream and the site that ends a burst (last column: the end of the window): its new duration is `scale` times the
# measured one, plus `extra_ns`. `call_scale` scales the non-waiting time of the call itself, such as a kernel.
BURST_CHANGE = np.dtype([("scale", "f8"), ("extra_ns", "f8"), ("call_scale", "f8")])

# The cost model for a call once its dependencies are met. _REPAIR only delays calls that end before their cause.
_AS_MEASURED, _MODELLED, _REPAIR = range(3)

# A stream has started every call up to `call`, and advances until it has started `target`, which stream `requester` is
# waiting for.
_CURSOR = np.dtype(
    [("call", "i8"), ("target", "i8"), ("requester", "i8"), ("edge", "i8"), ("ready_ns", "i8"), ("end_ns", "i8")]
)
_IDLE, _NO_REQUESTER = -2, -1

# The members before `next` in the collective's list have entered it, the last of them at `entered_ns`.
_COLLECTIVE_STATE = np.dtype([("entered_ns", "i8"), ("next", "i4"), ("is_initialised", "i4")])


def replay_trace(
    trace: Trace,
    chunks: ChunkIndex,
    graph: DependencyGraph,
    ranges: Array,
    network: Network | None,
    changes: Array | None = None,
) -> Array:
    """The replayed end time of each stream. Without `network`, a call keeps its measured non-waiting time."""
    mode = _AS_MEASURED if network is None else _MODELLED
    return _run_replay(trace, chunks, graph, ranges, mode, network or IDEAL_NETWORK, changes)["end_ns"]


def repair_causal_order(trace: Trace, chunks: ChunkIndex, graph: DependencyGraph, ranges: Array) -> int:
    """Delays the end of each call that appears to precede its cause. Returns the longest delay in nanoseconds."""
    return int(_run_replay(trace, chunks, graph, ranges, _REPAIR, IDEAL_NETWORK, None)["end_ns"].max())


def _run_replay(
    trace: Trace,
    chunks: ChunkIndex,
    graph: DependencyGraph,
    ranges: Array,
    mode: int,
    network: Network,
    changes: Array | None,
) -> Array:
    starts_ns = trace.scratch.allocate_zeros(len(trace.calls), np.int64)
    collective_states = trace.scratch.allocate_zeros(len(graph.matches.collectives), _COLLECTIVE_STATE)
    cursors = np.zeros(len(ranges), _CURSOR)
    cursors["call"], cursors["requester"] = ranges["first"] - 1, _IDLE
    # The duration of these calls does not depend on the network.
    is_local_site = np.array(
        [site.call.startswith(("MPI_File_", "MPI_Init", "MPI_Finalize")) for site in trace.sites], bool
    )
    changes = np.zeros((0, 0), BURST_CHANGE) if changes is None else changes
    tables = (trace.calls, trace.operations, graph.matches.links, graph.matches.collectives, graph.edges, graph.nodes)
    model = (is_local_site, trace.first_gpu_site, changes, mode, network.latency_s * 1e9, 1e9 / network.bytes_per_s)
    for chunk_index in chunks.iterate_indices("Replaying"):
        target_calls = np.clip(chunks.call_bounds[chunk_index + 1], ranges["first"], ranges["stop"])
        _advance_streams(target_calls, ranges, *tables, *model, cursors, collective_states, starts_ns)
    return cursors


@compile_inline
def _get_replayed_start_ns(call: int, calls: Array, ranges: Array, starts_ns: Array) -> int:
    """Calls outside the analysis window keep their measured start."""
    stream_range = ranges[calls[call]["stream"]]
    return int(starts_ns[call] if stream_range["first"] <= call < stream_range["stop"] else calls[call]["start_ns"])


@compile_inline
def _is_pending(call: int, calls: Array, ranges: Array, cursors: Array) -> bool:
    stream = calls[call]["stream"]
    return bool((cursors[stream]["call"] < call) & (call < ranges[stream]["stop"]))


@compile_inline
def _find_pending_member(
    collective_state: Array,
    calls: Array,
    operations: Array,
    links: Array,
    ranges: Array,
    cursors: Array,
    starts_ns: Array,
) -> int:
    """Returns the call of a member that has yet to enter, or NONE."""
    while collective_state["next"] != NONE:
        entry: int = operations[collective_state["next"]]["posted"]
        if _is_pending(entry, calls, ranges, cursors):
            return entry
        collective_state["entered_ns"] = max(
            collective_state["entered_ns"], _get_replayed_start_ns(entry, calls, ranges, starts_ns)
        )
        collective_state["next"] = links[collective_state["next"]]["next"]
    return NONE


@compile_inline
def _get_transfer_size(operation: Array, partner: int, operations: Array, collectives: Array) -> tuple[int, int]:
    """The bytes that an operation transfers, and its rounds: one per level of a binary tree for a collective."""
    rounds = 1
    while operation["kind"] >= OperationKind.BARRIER and 1 << rounds < collectives[partner]["size"]:
        rounds += 1
    if operation["kind"] == OperationKind.RECEIVE:
        return int(operations[partner]["sent_bytes"]), rounds
    return max(int(operation["sent_bytes"]), int(operation["received_bytes"])), rounds


@compile_kernel
def _advance_streams(
    target_calls: Array,
    ranges: Array,
    calls: Array,
    operations: Array,
    links: Array,
    collectives: Array,
    edges: Array,
    nodes: Array,
    is_local_site: Array,
    first_gpu_site: int,
    changes: Array,
    mode: int,
    latency_ns: float,
    ns_per_byte: float,
    cursors: Array,
    collective_states: Array,
    starts_ns: Array,
) -> None:
    """Depth-first traversal: a stream that awaits a call not yet replayed switches to the stream of that call.

    If that stream is itself blocked, the trace has a cycle and the dependency is dropped, so replay cannot deadlock.
    """
    for root_stream in range(len(target_calls)):
        stream = root_stream
        cursors[stream]["target"], cursors[stream]["requester"] = target_calls[stream], _NO_REQUESTER
        while stream != _NO_REQUESTER:
            cursor, stream_range = cursors[stream], ranges[stream]
            call = cursor["call"]
            if call >= cursor["target"]:
                stream, cursor["requester"] = cursor["requester"], _IDLE
                continue

            measured_ns = replayed_ns = stream_range["begin_ns"]
            if call >= stream_range["first"]:
                blocker, site = NONE, calls[call]["site"]
                is_modelled = mode == _MODELLED and site < first_gpu_site
                while cursor["edge"] != NONE:
                    row = cursor["edge"]
                    awaited, partner = edges[row]["awaited"], links[row]["partner"]
                    ready_ns = starts_ns[call]
                    if awaited == ALL_MEMBERS:
                        collective_state = collective_states[partner]
                        if not collective_state["is_initialised"]:
                            collective_state["next"] = collectives[partner]["first"]
                            collective_state["is_initialised"], collective_state["entered_ns"] = 1, -(2**62)
                        blocker = _find_pending_member(
                            collective_state, calls, operations, links, ranges, cursors, starts_ns
                        )
                        ready_ns = collective_state["entered_ns"]
                    elif awaited >= 0:
                        if _is_pending(awaited, calls, ranges, cursors):
                            blocker = awaited
                        else:
                            ready_ns = _get_replayed_start_ns(awaited, calls, ranges, starts_ns)
                    if blocker != NONE:
                        if cursors[calls[blocker]["stream"]]["requester"] == _IDLE:
                            break
                        blocker = NONE

                    if is_modelled and awaited == UNKNOWN:
                        ready_ns += calls[call]["end_ns"] - calls[call]["start_ns"]
                    elif is_modelled and awaited != NONE:
                        size_bytes, rounds = _get_transfer_size(operations[row], partner, operations, collectives)
                        posted = operations[row]["posted"]
                        if size_bytes > EAGER_LIMIT_BYTES and not _is_pending(posted, calls, ranges, cursors):
                            ready_ns = max(ready_ns, _get_replayed_start_ns(posted, calls, ranges, starts_ns))
                        ready_ns += int(rounds * latency_ns + size_bytes * ns_per_byte)
                    cursor["ready_ns"], cursor["edge"] = max(cursor["ready_ns"], ready_ns), edges[row]["next"]
                if blocker != NONE:
                    requester, stream = stream, calls[blocker]["stream"]
                    cursors[stream]["target"], cursors[stream]["requester"] = blocker, requester
                    continue

                measured_ns, replayed_ns = calls[call]["end_ns"], cursor["ready_ns"]
                if mode == _REPAIR:
                    cursor["end_ns"] = max(cursor["end_ns"], replayed_ns - measured_ns)
                    replayed_ns = max(replayed_ns, measured_ns)
                    calls[call]["start_ns"], calls[call]["end_ns"] = starts_ns[call], replayed_ns
                elif not is_modelled or is_local_site[site]:
                    busy_ns = measured_ns - calls[call]["start_ns"] - get_wait_ns(call, calls, nodes)
                    replayed_ns += int(busy_ns * changes[stream, site]["call_scale"]) if len(changes) else busy_ns

            call += 1
            is_last = call == stream_range["stop"]
            burst_ns = (stream_range["end_ns"] if is_last else calls[call]["start_ns"]) - measured_ns
            if len(changes):
                change = changes[stream, -1 if is_last else calls[call]["site"]]
                burst_ns = int(burst_ns * change["scale"] + change["extra_ns"] + 0.5)
            cursor["call"] = call
            if not is_last:
                replayed_ns = max(replayed_ns, calls[call]["start_ns"]) if mode == _REPAIR else replayed_ns + burst_ns
                starts_ns[call] = cursor["ready_ns"] = replayed_ns
                cursor["edge"] = nodes[call]["first"]
            elif mode != _REPAIR:
                cursor["end_ns"] = replayed_ns + burst_ns
