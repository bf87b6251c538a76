"""Merges the ranks' records of their communicators and channels."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np
import polars as pl

from hpcaudit.model.trace import NONE, SKIPPED_MESSAGES, Communicator
from hpcaudit.model.trace_scratch import Array
from hpcaudit.storage.trace_decoder import CHANNEL_COUNT, COMMUNICATOR, PEERS

_WORLD = (0, 0)
_MAX_PLAUSIBLE_VALUE = 1 << 27


def _extract_declarations(details: Array) -> Array:
    """Drops implausible records, since the program may have overwritten the probe's memory."""
    rows = np.unique(details[details[:, 0] == COMMUNICATOR, 1:7], axis=0)
    counts = np.delete(rows, 1, axis=1)
    plausible: Array = rows[
        ((counts >= 0) & (counts < _MAX_PLAUSIBLE_VALUE)).all(axis=1) & (rows[:, 3] > 0) & (rows[:, 5] < 2)
    ]
    return plausible


class CommunicatorRegistry:
    """Communicators of the whole trace. `details` maps each rank to the decoder's detail records."""

    def __init__(self, details: Mapping[int, Array], world_size: int) -> None:
        self._details = details
        declared = {rank: _extract_declarations(rows) for rank, rows in details.items()}
        # The world ranks of each group, by communicator ID and side (an intercommunicator has two).
        groups = {_WORLD: np.arange(world_size, dtype=np.int32)}
        for rank, rows in declared.items():
            for _, communicator_id, position, size, remote_size, side in rows.tolist():
                for key, length in (((communicator_id, side), size), ((communicator_id, 1 - side), remote_size)):
                    if length and key not in groups:
                        groups[key] = np.full(length, NONE, np.int32)
                if position < len(groups[communicator_id, side]):
                    groups[communicator_id, side][position] = rank
        self.members = np.concatenate(list(groups.values()))
        group_offsets = dict(zip(groups, np.cumsum([0, *map(len, groups.values())]).tolist(), strict=False))

        sides: dict[int, list[int]] = defaultdict(list)
        for (communicator_id, _), group in groups.items():
            sides[communicator_id] += group.tolist()
        indices = {communicator_id: index for index, communicator_id in enumerate(sides)}
        self.table = [
            Communicator(len(ranks), tuple(rank for rank in ranks if rank != NONE)) for ranks in sides.values()
        ]
        self.peers = {}
        for rank, rows in declared.items():
            self.peers[rank] = np.zeros(rows[:, 0].max(initial=0) + 1, PEERS)
            for index, communicator_id, _, _, remote_size, side in rows.tolist():
                key = (communicator_id, 1 - side if remote_size else side)
                self.peers[rank][index] = (indices[communicator_id], group_offsets[key], len(groups[key]))

    def count_skipped_messages(self) -> Array:
        """The minimum count on each side of a channel is the number of messages before that side's trace."""
        frames = []
        for rank, details in self._details.items():
            is_receive, index, position, tag, count = details[details[:, 0] == CHANNEL_COUNT, 1:6].T
            peers = self.peers[rank][np.where(index < len(self.peers[rank]), index, 0)]
            is_known = position < peers["count"]
            peer = self.members[np.where(is_known, peers["first"] + position, 0)]
            ends = {"sender": np.where(is_receive, peer, rank), "receiver": np.where(is_receive, rank, peer)}
            columns = {"communicator": peers["communicator"], **ends, "tag": tag, "side": is_receive, "count": count}
            frames.append(pl.DataFrame(columns).filter(pl.Series(is_known)))
        sent, received = (pl.col("count").filter(side=side).min() for side in (0, 1))
        channels = pl.concat(frames).group_by("communicator", "sender", "receiver", "tag").agg(excess=sent - received)
        return channels.filter(pl.col("excess") != 0).to_numpy(structured=True).astype(SKIPPED_MESSAGES)
