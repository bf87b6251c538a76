"""Extracts messages and collectives from one OTF2 location's events."""

import numpy as np

from hpcaudit.importers.builders.events import TIMED_OPERATION
from hpcaudit.importers.otf2.definitions import GlobalDefinitions
from hpcaudit.importers.otf2.records import ENTERED, FIELDS, TICK, TYPE, RecordType
from hpcaudit.model.trace import NONE, Communicator, OperationKind
from hpcaudit.model.trace_scratch import Array

MPI = 4
_SELF = 6
_MAX_MESSAGE_BYTES = 2**48
_SENDS, _RECEIVES = (RecordType.SEND, RecordType.BEGIN_SEND), (RecordType.RECEIVE, RecordType.END_RECEIVE)
_COLLECTIVES = (RecordType.COLLECTIVE, RecordType.END_COLLECTIVE)
_ONLY_REQUESTS = (RecordType.END_SEND, RecordType.BEGIN_RECEIVE, RecordType.BEGIN_COLLECTIVE)
_PAIRS = {
    RecordType.BEGIN_SEND: RecordType.END_SEND,
    RecordType.BEGIN_RECEIVE: RecordType.END_RECEIVE,
    RecordType.BEGIN_COLLECTIVE: RecordType.END_COLLECTIVE,
}
IS_OPERATION = np.isin(np.arange(256), (*_SENDS, *_RECEIVES, *_COLLECTIVES, *_ONLY_REQUESTS))


class CommunicatorMap:
    def __init__(self, definitions: GlobalDefinitions, world: list[int]) -> None:
        """`world` maps each rank of MPI_COMM_WORLD to the rank in the imported run."""
        self.communicators: list[Communicator] = []
        self._peers: dict[int, tuple[int, Array]] = {}
        for communicator_id, group_id in definitions.communicators.items():
            group = definitions.groups.get(group_id)
            if group and group.paradigm == MPI and group.kind != _SELF and group.members:
                members = [world[member] if 0 <= member < len(world) else NONE for member in group.members]
                self._peers[communicator_id] = (
                    len(self.communicators),
                    np.array(world if group.has_global_ranks else members, np.int32),
                )
                self.communicators.append(
                    Communicator(len(members), tuple(dict.fromkeys(member for member in members if member != NONE)))
                )

    def extract_operations(self, rows: Array, local_id_map: dict[int, int], stream: int) -> Array:
        """`rows` have their times in nanoseconds. Operations on unknown communicators are left out."""
        types, fields = rows[:, TYPE], rows[:, FIELDS:]
        is_send, is_receive, is_collective = (
            np.isin(types, record_types) for record_types in (_SENDS, _RECEIVES, _COLLECTIVES)
        )
        operations = np.zeros(len(rows), TIMED_OPERATION)
        operations["stream"], operations["communicator"], operations["peer"] = stream, NONE, NONE
        operations["kind"] = np.select(
            [is_send, is_receive], [OperationKind.SEND, OperationKind.RECEIVE], OperationKind.COLLECTIVE
        )
        operations["tag"] = np.where(is_collective, 0, fields[:, 2] & (2**31 - 1))
        sizes = np.where((fields >= 0) & (fields < _MAX_MESSAGE_BYTES), fields, 0)
        operations["sent_bytes"] = np.select([is_send, is_collective], [sizes[:, 3], sizes[:, 2]])
        operations["received_bytes"] = np.where(is_send, 0, sizes[:, 3])
        operations["posted_ns"], operations["done_ns"] = (
            rows[:, ENTERED],
            np.where(types == RecordType.BEGIN_SEND, NONE, rows[:, TICK]),
        )
        _join_requests(rows, operations)

        communicator_ids = np.where(is_collective, fields[:, 0], np.where(is_send | is_receive, fields[:, 1], NONE))
        positions = np.where(is_collective, fields[:, 1], fields[:, 0])
        order = np.argsort(communicator_ids, kind="stable")
        for row_indices in np.split(order, np.flatnonzero(np.diff(communicator_ids[order])) + 1):
            local_id = int(communicator_ids[row_indices[0]])
            if peers := self._peers.get(local_id_map.get(local_id, local_id)):
                operations["communicator"][row_indices] = peers[0]
                row_indices = row_indices[(positions[row_indices] >= 0) & (positions[row_indices] < len(peers[1]))]
                operations["peer"][row_indices] = peers[1][positions[row_indices]]
        return operations.compress(
            (operations["communicator"] != NONE) & (is_collective | (operations["peer"] != NONE))
        )


def _join_requests(rows: Array, operations: Array) -> None:
    """Request IDs are reused, so a completion belongs to the latest posting with the same ID."""
    types = rows[:, TYPE]
    requests = np.where(np.isin(types, _ONLY_REQUESTS), rows[:, FIELDS], rows[:, FIELDS + 4])
    for begin, end in _PAIRS.items():
        row_indices = np.flatnonzero((types == begin) | (types == end))
        row_indices = row_indices[np.argsort(requests[row_indices], kind="stable")]
        begins, ends = row_indices[:-1], row_indices[1:]
        is_pair = (types[begins] == begin) & (types[ends] == end) & (requests[begins] == requests[ends])
        begins, ends = begins[is_pair], ends[is_pair]
        operations["done_ns"][begins] = rows[ends, TICK]
        operations["posted_ns"][ends] = rows[begins, ENTERED]
