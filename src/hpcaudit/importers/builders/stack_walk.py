"""Replays one stream's enter and leave events to produce its calls, spans and exclusive time per call tree node."""

from enum import IntEnum

import numpy as np

from hpcaudit.importers.builders.events import RUNNING_REGION, EventKind, Record
from hpcaudit.model.jit import compile_inline, compile_kernel
from hpcaudit.model.trace import NONE
from hpcaudit.model.trace_scratch import Array

MAX_DEPTH = 2**14
END_OF_TIME_NS = 2**62
# How many stack levels are searched for the region of a LEAVE event that does not match the innermost one.
_MAX_LEAVE_SEARCH_DEPTH = 64
_SAMPLE_PERIOD_NS = 1e6
HASH_SLOTS = 2**18


class RegionRole(IntEnum):
    FUNCTION = 0
    CALL = 1
    INITIALISE = 2
    FINALISE = 3


class StopReason(IntEnum):
    DONE = 0
    NEEDS_NODES = 1
    TOO_DEEP = 2


REGION = np.dtype([("role", "i4"), ("is_useful", "i4")])
# Node 0 is the root. `next` chains the nodes of one hash slot.
NODE = np.dtype([("parent", "i4"), ("region", "i4"), ("next", "i4")])
# One row per node and phase (startup, window, shutdown).
# `running_ns` is a call's time in the state Running.
NODE_TOTAL = np.dtype(
    [(name, "i8") for name in ("self_ns", "running_ns", "entries", "samples", "instructions", "cycles")]
)
WALK_STATE = np.dtype(
    [
        (name, "i8")
        for name in (
            # Persist across streams: output row counts, the count of misordered events, and the stop reason.
            *("nodes", "calls", "spans", "samples", "counts", "has_samples", "misordered", "stop"),
            # The rank's analysis window, which its main thread sets.
            *("window_start_ns", "window_end_ns"),
            *("stream", "is_main", "now_ns", "node", "depth", "in_call", "since_ns", "state", "until_ns", "idle"),
            # The node and phase charged last, and the hardware counts since the last MPI call.
            *("charged", "charged_phase", "instructions", "cycles"),
        )
    ]
)


@compile_kernel
def walk_events(
    events: Array, states: Array, regions: Array, tree: tuple[Array, Array, Array], rows: tuple[Array, ...]
) -> int:
    """Returns the number of events consumed. The `site`, `label` and `stack` that it writes are node indices."""
    state, (nodes, slots, totals) = states[0], tree
    for index in range(len(events)):
        if state["nodes"] + 4 > len(nodes) or state["depth"] >= MAX_DEPTH:
            state["stop"] = StopReason.TOO_DEEP if state["depth"] >= MAX_DEPTH else StopReason.NEEDS_NODES
            return index
        event = events[index]
        kind, value = event["kind"], event["value"]
        _advance_time(state, event["time_ns"], nodes, slots, totals)
        if kind >= EventKind.STATE:
            state["state"], state["until_ns"] = kind - EventKind.STATE.value, value
        elif kind == EventKind.ENTER:
            _enter_region(state, value, regions, tree, rows)
        elif kind == EventKind.LEAVE:
            _leave_region(state, value, regions, nodes, rows)
        elif kind == EventKind.SAMPLE and not state["in_call"]:
            node = _intern_child(state, value, nodes, slots)
            totals[node, _get_phase(state)]["samples"] += 1
            _add_sample(state, state["now_ns"], node, 1.0, rows[2])
        elif (
            kind in (EventKind.INSTRUCTIONS, EventKind.CYCLES)
            and regions[nodes[state["charged"]]["region"]]["is_useful"]
        ):
            instructions = value if kind == EventKind.INSTRUCTIONS else 0
            totals[state["charged"], state["charged_phase"]]["instructions"] += instructions
            totals[state["charged"], state["charged_phase"]]["cycles"] += value - instructions
            state["instructions"] += instructions
            state["cycles"] += value - instructions
    state["stop"] = StopReason.DONE
    return len(events)


@compile_inline
def _get_phase(state: Record) -> int:
    return 2 if state["now_ns"] >= state["window_end_ns"] else 1 if state["now_ns"] >= state["window_start_ns"] else 0


@compile_inline
def _intern_child(state: Record, region: int, nodes: Array, slots: Array) -> int:
    slot = (state["node"] * 40503 + region) & (HASH_SLOTS - 1)
    node = int(slots[slot])
    while node and (nodes[node]["parent"] != state["node"] or nodes[node]["region"] != region):
        node = nodes[node]["next"]
    if not node:
        node = state["nodes"]
        state["nodes"] += 1
        nodes[node]["parent"], nodes[node]["region"], nodes[node]["next"] = state["node"], region, slots[slot]
        slots[slot] = node
    return node


@compile_inline
def _advance_time(state: Record, time_ns: int, nodes: Array, slots: Array, totals: Array) -> None:
    """Charges the time until `time_ns`, split at the bounds of the analysis window and of the thread state."""
    if time_ns < state["now_ns"]:
        state["misordered"] += 1
    while state["now_ns"] < time_ns:
        end_ns, phase = time_ns, _get_phase(state)
        for bound_ns in (state["window_start_ns"], state["window_end_ns"], state["until_ns"]):
            if state["now_ns"] < bound_ns < end_ns:
                end_ns = bound_ns
        region = state["state"] if state["now_ns"] < state["until_ns"] else state["idle"]
        node = (
            state["node"]
            if state["in_call"] or region == RUNNING_REGION
            else _intern_child(state, region, nodes, slots)
        )
        totals[node, phase]["self_ns"] += end_ns - state["now_ns"]
        if state["in_call"] and region == RUNNING_REGION and state["now_ns"] < state["until_ns"]:
            totals[node, phase]["running_ns"] += end_ns - state["now_ns"]
        state["now_ns"], state["charged"], state["charged_phase"] = end_ns, node, phase


@compile_inline
def _add_sample(state: Record, time_ns: int, node: int, weight: float, samples: Array) -> None:
    sample = samples[state["samples"]]
    sample["time_ns"], sample["stream"], sample["stack"], sample["weight"] = time_ns, state["stream"], node, weight
    state["samples"] += 1


@compile_inline
def _close_interval(state: Record, samples: Array) -> None:
    """Emits one synthetic sample, weighted by duration, for the interval just spent in a function.

    The trace analyses attribute time to functions through samples only.
    """
    duration_ns = state["now_ns"] - state["since_ns"]
    if state["node"] and duration_ns and not (state["in_call"] or state["has_samples"]):
        _add_sample(
            state, state["since_ns"] + duration_ns // 2, state["node"], duration_ns / _SAMPLE_PERIOD_NS, samples
        )
    state["since_ns"] = state["now_ns"]


@compile_inline
def _enter_region(
    state: Record, region: int, regions: Array, tree: tuple[Array, Array, Array], rows: tuple[Array, ...]
) -> None:
    (nodes, slots, totals), (calls, spans, samples, _, open_spans) = tree, rows
    if state["in_call"]:  # regions nested in an MPI call count as that call's exclusive time
        state["in_call"] += 1
        return
    _close_interval(state, samples)
    role = regions[region]["role"]
    if role == RegionRole.FINALISE and state["is_main"]:
        state["window_end_ns"] = min(state["window_end_ns"], state["now_ns"])
    state["node"] = node = _intern_child(state, region, nodes, slots)
    totals[node, _get_phase(state)]["entries"] += 1
    if role == RegionRole.FUNCTION:
        span = spans[state["spans"]]
        span["start_ns"], span["stream"], span["label"] = state["now_ns"], state["stream"], node
        open_spans[state["depth"]] = state["spans"]
        state["spans"] += 1
        state["depth"] += 1
        return
    call = calls[state["calls"]]
    call["start_ns"], call["stream"], call["site"] = state["now_ns"], state["stream"], node
    state["in_call"], state["charged"] = 1, node  # also for a call of zero duration


@compile_inline
def _leave_region(state: Record, region: int, regions: Array, nodes: Array, rows: tuple[Array, ...]) -> None:
    calls, spans, samples, counts, open_spans = rows
    if state["in_call"] > 1:
        state["in_call"] -= 1
        return
    node, levels = state["node"], 1
    while node and region != NONE and region != nodes[node]["region"] and levels < _MAX_LEAVE_SEARCH_DEPTH:
        node, levels = nodes[node]["parent"], levels + 1
    state["misordered"] += levels > 1
    if not node or levels == _MAX_LEAVE_SEARCH_DEPTH:
        return
    _close_interval(state, samples)
    for _ in range(levels):
        if state["in_call"]:
            if regions[nodes[state["node"]]["region"]]["role"] == RegionRole.INITIALISE and state["is_main"]:
                state["window_start_ns"] = min(state["window_start_ns"], state["now_ns"])
            if state["instructions"] or state["cycles"]:
                count = counts[state["counts"]]
                count["call"], count["instructions"], count["cycles"] = (
                    state["calls"],
                    state["instructions"],
                    state["cycles"],
                )
                state["counts"] += 1
            calls[state["calls"]]["end_ns"] = state["now_ns"]
            state["calls"] += 1
            state["in_call"] = state["instructions"] = state["cycles"] = 0
        else:
            state["depth"] -= 1
            spans[open_spans[state["depth"]]]["end_ns"] = state["now_ns"]
        state["node"] = nodes[state["node"]]["parent"]
