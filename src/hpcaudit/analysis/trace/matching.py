"""Pairs each send with its receive, and groups the members of each collective.

MPI delivers the messages of one channel (communicator, sender, receiver, tag) in posting order, and a wildcard receive
is recorded with the channel that it matched. So the n-th send of a channel matches its n-th receive.
"""

from dataclasses import dataclass

import numpy as np

from hpcaudit.analysis.trace.chunks import ChunkIndex
from hpcaudit.model.jit import compile_inline, compile_kernel
from hpcaudit.model.trace import NONE, SKIPPED_MESSAGES, OperationKind, Trace
from hpcaudit.model.trace_scratch import Array

# `partner` is the other endpoint of a message, or the row of a collective. `next` links a collective's members.
LINK = np.dtype([("partner", "i4"), ("next", "i4")])

# `first` is the head of the list of traced members, and `root` is the row of the root's call.
COLLECTIVE = np.dtype([("first", "i4"), ("root", "i4"), ("members", "i4"), ("size", "i4")])

# Hash table entry. Its queue holds either unmatched sends or unmatched receives, linked by `next`.
_CHANNEL = np.dtype([*SKIPPED_MESSAGES.descr, ("used", "i8"), ("head", "i4"), ("tail", "i4")])


@dataclass(frozen=True)
class Matches:
    links: Array
    collectives: Array


def match_operations(trace: Trace, chunks: ChunkIndex) -> Matches:
    links = trace.scratch.allocate_zeros(len(trace.operations), LINK)
    channels = np.zeros(len(trace.skipped_messages), _CHANNEL)
    channels[list(SKIPPED_MESSAGES.names or ())] = trace.skipped_messages
    channels["head"] = NONE
    channels, free_slots = _rehash_channels(channels)
    # The min and max sequence number of the collectives on each communicator.
    sequence_ranges = np.tile(np.array([2**31, -1]), (len(trace.communicators), 1))
    for rows in chunks.iterate_operation_rows("Matching messages"):
        if trace.has_threaded_calls:
            rows = rows[np.argsort(trace.calls["start_ns"][trace.operations["posted"][rows]], kind="stable")]
        while len(rows):
            matched_count, free_slots = _match_messages(
                rows, trace.operations, trace.calls, trace.stream_ranks, links, channels, free_slots, sequence_ranges
            )
            rows = rows[matched_count:]
            if not free_slots:
                channels, free_slots = _rehash_channels(channels)

    counts = np.maximum(sequence_ranges[:, 1] - sequence_ranges[:, 0] + 1, 0)
    collectives = trace.scratch.allocate_zeros(counts.sum(), COLLECTIVE)
    if len(collectives):
        offsets = np.cumsum(counts) - counts - sequence_ranges[:, 0]
        sizes = np.array([communicator.size for communicator in trace.communicators])
        for rows in chunks.iterate_operation_rows("Matching collectives"):
            _gather_collectives(
                rows, trace.operations, trace.calls, trace.stream_ranks, links, collectives, offsets, sizes
            )
    return Matches(links, collectives)


def _rehash_channels(channels: Array) -> tuple[Array, int]:
    """A new hash table and its free slot count. Idle channels are dropped, or unique tags would exhaust memory."""
    active = channels[(channels["excess"] != 0) | ((channels["used"] != 0) & (channels["head"] != NONE))]
    table = np.zeros(1 << max(14, (4 * len(active)).bit_length()), _CHANNEL)
    if len(active):
        active["used"] = 1
        _insert_channels(active, table)
    return table, len(table) // 2 - len(active)


@compile_inline
def _find_slot(table: Array, communicator: int, sender: int, receiver: int, tag: int) -> int:
    key_hash = ((communicator * 1000003 + sender) * 1000003 + receiver) * 1000003 + tag
    slot = (key_hash * 0x2545F4914F6CDD1D >> 32) & (len(table) - 1)
    while table[slot]["used"]:
        entry = table[slot]
        same_ranks = entry["sender"] == sender and entry["receiver"] == receiver
        if same_ranks and entry["tag"] == tag and entry["communicator"] == communicator:
            break
        slot = (slot + 1) & (len(table) - 1)
    return slot


@compile_kernel
def _insert_channels(channels: Array, table: Array) -> None:
    for channel in channels:
        table[_find_slot(table, channel["communicator"], channel["sender"], channel["receiver"], channel["tag"])] = (
            channel
        )


@compile_kernel
def _match_messages(
    rows: Array,
    operations: Array,
    calls: Array,
    ranks: Array,
    links: Array,
    table: Array,
    free_slots: int,
    sequence_ranges: Array,
) -> tuple[int, int]:
    for matched_count in range(len(rows)):
        if not free_slots:
            return matched_count, free_slots
        row = rows[matched_count]
        operation = operations[row]
        kind, communicator, tag = operation["kind"], operation["communicator"], operation["tag"]
        links[row]["partner"] = links[row]["next"] = NONE
        if kind >= OperationKind.BARRIER:
            sequence_ranges[communicator, 0] = min(sequence_ranges[communicator, 0], tag)
            sequence_ranges[communicator, 1] = max(sequence_ranges[communicator, 1], tag)
            continue
        if kind <= OperationKind.CANCELLED or operation["peer"] == NONE:
            continue

        is_send = kind < OperationKind.RECEIVE
        rank, peer = ranks[calls[operation["posted"]]["stream"]], operation["peer"]
        sender, receiver = (rank, peer) if is_send else (peer, rank)
        channel = table[_find_slot(table, communicator, sender, receiver, tag)]
        if not channel["used"]:
            channel["communicator"], channel["tag"] = communicator, tag
            channel["sender"], channel["receiver"] = sender, receiver
            channel["used"], channel["head"] = 1, NONE
            free_slots -= 1

        side = -1 if is_send else 1
        if channel["excess"] * side > 0:  # Its partner precedes the trace.
            if kind != OperationKind.PROBE:
                channel["excess"] -= side
        elif not _take_partner(row, operations, links, channel):
            if channel["head"] == NONE:
                channel["head"] = row
            else:
                links[channel["tail"]]["next"] = row
            channel["tail"] = row
    return len(rows), free_slots


@compile_inline
def _take_partner(row: int, operations: Array, links: Array, channel: Array) -> bool:
    kind = operations[row]["kind"]
    while channel["head"] != NONE:
        other = channel["head"]
        other_kind = operations[other]["kind"]
        if (other_kind < OperationKind.RECEIVE) == (kind < OperationKind.RECEIVE):
            break
        if kind != OperationKind.PROBE:
            channel["head"] = links[other]["next"]
            links[other]["partner"] = row
        if other_kind != OperationKind.PROBE:
            links[row]["partner"] = other
            return True
    return False


@compile_kernel
def _gather_collectives(
    rows: Array,
    operations: Array,
    calls: Array,
    ranks: Array,
    links: Array,
    collectives: Array,
    offsets: Array,
    sizes: Array,
) -> None:
    for row in rows:
        operation = operations[row]
        if operation["kind"] < OperationKind.BARRIER:
            continue
        collective_row = offsets[operation["communicator"]] + operation["tag"]
        collective = collectives[collective_row]
        if not collective["members"]:
            collective["first"] = collective["root"] = NONE
            collective["size"] = sizes[operation["communicator"]]
        links[row]["partner"], links[row]["next"] = collective_row, collective["first"]
        collective["first"] = row
        collective["members"] += 1
        if operation["peer"] == ranks[calls[operation["posted"]]["stream"]]:
            collective["root"] = operation["posted"]
