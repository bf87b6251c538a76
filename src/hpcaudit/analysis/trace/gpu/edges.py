"""Finds which GPU operations each host call, and each other GPU operation, of one rank had to wait for.

Recorded events and synchronisations are used where the trace has them. The rest (blocking copies, implicit
synchronisation, the default stream, edges inside graphs, a full launch queue) is inferred from the timestamps.
"""

from collections.abc import Iterator

import numpy as np

from hpcaudit.analysis.trace.gpu.sites import SiteRole
from hpcaudit.model.gpu_trace import OrderingKind
from hpcaudit.model.trace import NONE
from hpcaudit.model.trace_scratch import Array

# The GPU operations of a rank. `call` is the index of the launching host call, or NONE.
WORK = np.dtype(
    [*((name, "i8") for name in ("launch_ns", "start_ns", "end_ns", "call", "queue", "device")), ("track", "i4")]
)

# The device clock is converted to the host's, so an operation can appear to end this long after a call that awaited it.
_CLOCK_TOLERANCE_NS = 20_000
# An inferred dependency must explain a delay at least this long,
_MIN_INFERRED_WAIT_NS = 20_000
# and the waiter must resume within this time of its end.
_MAX_RESUME_NS = 50_000
# With this many operations pending, a launch may have blocked on a full queue.
_MIN_FULL_QUEUE_DEPTH = 100
_MAX_SEARCHED_OPERATIONS = 64

type Edges = tuple[Array, Array]
"""Indices of the waiters, and of the operations whose end they awaited."""


def find_dependencies(work: Array, calls: Array, roles: Array, orderings: Array) -> tuple[Edges, Edges]:
    """The edges from `calls`, and those from `work`, which is sorted by track and start.

    `calls` are the rank's runtime calls, sorted by start, and `roles` has the role of each.
    """
    ordering_calls = np.searchsorted(calls["start_ns"], orderings["time_ns"], side="right") - 1
    is_inside = (ordering_calls != NONE) & (orderings["time_ns"] <= np.r_[calls["end_ns"], 0][ordering_calls])
    ordering_calls[~is_inside] = NONE
    is_device_sync = is_inside & (orderings["kind"] == OrderingKind.DEVICE_SYNC)
    devices = np.full(len(calls), NONE)
    devices[ordering_calls[is_device_sync]] = orderings["event"][is_device_sync]
    is_recorded = roles == SiteRole.DEVICE_SYNC
    is_recorded[ordering_calls[is_inside]] = True

    sync_edges, event_edges = _follow_orderings(work, orderings, ordering_calls)
    host_edges = _concatenate_edges(sync_edges, *_find_device_sync_edges(work, calls, roles, devices))
    host_edges = _select_causal_edges(host_edges, calls["end_ns"], work)
    event_edges = _select_causal_edges(event_edges, work["start_ns"], work)
    return (
        _concatenate_edges(
            host_edges,
            _find_own_work_edges(work, calls, roles),
            _infer_host_edges(work, calls, roles, is_recorded, host_edges),
        ),
        _concatenate_edges(event_edges, _infer_device_edges(work, event_edges)),
    )


def _concatenate_edges(*edges: Edges) -> Edges:
    waiters, awaited = zip(*edges, strict=True)
    return np.concatenate(waiters), np.concatenate(awaited)


def _select_causal_edges(edges: Edges, resumed_ns: Array, work: Array) -> Edges:
    waiters, awaited = edges
    is_causal = work["end_ns"][awaited] <= resumed_ns[waiters] + _CLOCK_TOLERANCE_NS
    return waiters[is_causal], awaited[is_causal]


def _find_queue_positions(work: Array, orderings: Array) -> tuple[Array, Array]:
    """For each ordering record: the operation launched before it on its queue that ends last, and the next one."""
    previous, following = np.full((2, len(orderings)), NONE)
    for queue in np.unique(orderings["queue"]):
        members, records = np.flatnonzero(work["queue"] == queue), orderings["queue"] == queue
        members = members[np.lexsort((work["start_ns"][members], work["launch_ns"][members]))]
        ends_ns = work["end_ns"][members]
        latest = np.maximum.accumulate(np.arange(len(members)) * (ends_ns == np.maximum.accumulate(ends_ns)))
        counts = np.searchsorted(work["launch_ns"][members], orderings["time_ns"][records], side="right")
        previous[records], following[records] = np.r_[NONE, members[latest]][counts], np.r_[members, NONE][counts]
    return previous, following


def _follow_orderings(work: Array, orderings: Array, ordering_calls: Array) -> tuple[Edges, Edges]:
    """Replays the event and stream records in time order. Returns the edges from host calls and from operations."""
    # A frontier is the last operation, by track, that must end before an event or a stream is complete.
    events: dict[int, dict[int, int]] = {}
    # By queue: the frontier of the events that it waits for, and the operation that will carry that wait.
    pending: dict[int, tuple[dict[int, int], int]] = {}
    sync_edges: list[tuple[int, int]] = []
    event_edges: list[tuple[int, int]] = []
    previous_operations, next_operations = _find_queue_positions(work, orderings)
    previous_tracks = np.r_[work["track"], NONE][previous_operations]
    columns = (orderings["kind"], orderings["queue"], orderings["event"], ordering_calls)
    for kind, queue, event, call, previous, track, following in zip(
        *(column.tolist() for column in (*columns, previous_operations, previous_tracks, next_operations)), strict=True
    ):
        frontier, carrier = pending.get(queue, ({}, NONE))
        frontier = _merge_frontiers(
            frontier if carrier == following else {}, {} if previous == NONE else {track: previous}
        )
        if kind == OrderingKind.EVENT_RECORD:
            events[event] = frontier
        elif kind == OrderingKind.STREAM_WAIT:
            pending[queue] = _merge_frontiers(frontier, events.get(event, {})), following
            event_edges += [(following, awaited) for awaited in events.get(event, {}).values() if following != NONE]
        elif kind != OrderingKind.DEVICE_SYNC and call != NONE:
            frontier = frontier if kind == OrderingKind.STREAM_SYNC else events.get(event, {})
            sync_edges += [(call, awaited) for awaited in frontier.values()]
    sync_rows, event_rows = (np.array(edges, np.int64).reshape(-1, 2) for edges in (sync_edges, event_edges))
    return (sync_rows[:, 0], sync_rows[:, 1]), (event_rows[:, 0], event_rows[:, 1])


def _merge_frontiers(first: dict[int, int], second: dict[int, int]) -> dict[int, int]:
    return first | {track: max(operation, first.get(track, NONE)) for track, operation in second.items()}


def _find_device_sync_edges(work: Array, calls: Array, roles: Array, devices: Array) -> Iterator[Edges]:
    """A device synchronisation awaits the last operation of each track on its device, or on any if that is NONE."""
    all_syncs = np.flatnonzero(roles == SiteRole.DEVICE_SYNC)
    for members in np.split(np.arange(len(work)), np.flatnonzero(np.diff(work["track"])) + 1) if len(work) else ():
        syncs = all_syncs[np.isin(devices[all_syncs], (NONE, work["device"][members[0]]))]
        launches_ns = np.maximum.accumulate(work["launch_ns"][members])
        counts = np.searchsorted(launches_ns, calls["start_ns"][syncs], side="right")
        # An operation that the same thread's previous synchronisation awaited needs no second edge.
        is_new = (counts > 0) & ((np.diff(counts, prepend=0) > 0) | (np.diff(calls["stream"][syncs], prepend=0) != 0))
        yield syncs[is_new], members[counts[is_new] - 1]


def _find_own_work_edges(work: Array, calls: Array, roles: Array) -> Edges:
    """A call that returned only after its own operation had ended: a blocking copy, or a blocking launch."""
    launched = np.flatnonzero(work["call"] != NONE)
    callers, ends_ns = work["call"][launched], work["end_ns"][launched]
    is_blocking = np.where(
        roles[callers] == SiteRole.BLOCKING_COPY,
        ends_ns <= calls["end_ns"][callers] + _CLOCK_TOLERANCE_NS,
        (ends_ns <= calls["end_ns"][callers]) & (ends_ns - calls["start_ns"][callers] > _MIN_INFERRED_WAIT_NS),
    )
    return callers[is_blocking], launched[is_blocking]


def _find_last_ended(work: Array, times_ns: Array, launched_by_ns: Array) -> Array:
    """For each time, the last operation to end by then among those launched by `launched_by_ns`, or NONE."""
    by_end = np.r_[np.argsort(work["end_ns"], kind="stable"), NONE]
    positions = np.searchsorted(work["end_ns"][by_end[:-1]], times_ns, side="right") - 1
    unresolved = np.flatnonzero(positions != NONE)
    for _ in range(_MAX_SEARCHED_OPERATIONS):
        unresolved = unresolved[work["launch_ns"][by_end[positions[unresolved]]] > launched_by_ns[unresolved]]
        positions[unresolved] -= 1
        unresolved = unresolved[positions[unresolved] != NONE]
    positions[unresolved] = NONE
    operations: Array = by_end[positions]
    return operations


def _infer_host_edges(work: Array, calls: Array, roles: Array, is_recorded: Array, known_edges: Edges) -> Edges:
    ready_ns = calls["start_ns"].copy()
    np.maximum.at(ready_ns, known_edges[0], work["end_ns"][known_edges[1]])
    is_unrecorded_sync = np.isin(roles, (SiteRole.SYNC, SiteRole.POLL)) & ~is_recorded
    tolerance_ns = _CLOCK_TOLERANCE_NS * (is_unrecorded_sync & (roles == SiteRole.SYNC))
    awaited = _find_last_ended(work, calls["end_ns"] + tolerance_ns, calls["start_ns"])
    ends_ns = np.r_[work["end_ns"], 0][awaited]
    queue_depths = np.searchsorted(np.sort(work["launch_ns"]), calls["start_ns"]) - np.searchsorted(
        np.sort(work["end_ns"]), calls["start_ns"]
    )
    was_delayed = ends_ns - ready_ns > _MIN_INFERRED_WAIT_NS
    may_resume_late = np.isin(roles, (SiteRole.FREE, SiteRole.BLOCKING_COPY))
    is_inferred = (
        is_unrecorded_sync
        | (queue_depths >= _MIN_FULL_QUEUE_DEPTH) & ~np.isin(roles, (SiteRole.SYNC, SiteRole.DEVICE_SYNC))
        | was_delayed & (may_resume_late | (calls["end_ns"] - ends_ns < _MAX_RESUME_NS))
    )
    waiters = np.flatnonzero(is_inferred & (awaited != NONE) & (ends_ns > ready_ns))
    return waiters, awaited[waiters]


def _infer_device_edges(work: Array, known_edges: Edges) -> Edges:
    """An operation that started late, and just after one on another track had ended, waited for that one."""
    ready_ns = np.where(work["call"] == NONE, np.iinfo(np.int64).min // 2, work["launch_ns"])
    successors = np.flatnonzero(np.diff(work["track"]) == 0) + 1
    ready_ns[successors] = np.maximum(ready_ns[successors], work["end_ns"][successors - 1])
    np.maximum.at(ready_ns, known_edges[0], work["end_ns"][known_edges[1]])
    delayed = np.flatnonzero(work["start_ns"] - ready_ns > _MIN_INFERRED_WAIT_NS)
    awaited = _find_last_ended(work, work["start_ns"][delayed], work["launch_ns"][delayed])
    ends_ns = work["end_ns"][awaited]
    is_inferred = (
        (awaited != NONE) & (ends_ns > ready_ns[delayed]) & (work["start_ns"][delayed] - ends_ns < _MAX_RESUME_NS)
    )
    return delayed[is_inferred], awaited[is_inferred]
