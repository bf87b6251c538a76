"""Merges span tracks back into threads. hpcaudit's exports give each span group of a thread a separate track."""

import re
from collections.abc import Hashable, Mapping
from typing import NamedTuple

import numpy as np

from hpcaudit.importers.builders.events import EventKind, TraceRegion
from hpcaudit.model.categories import SPAN_GROUPS
from hpcaudit.model.trace_scratch import Array

_TRACK_NAME = re.compile(r"(Thread \d+): (Function|OpenMP|OpenMP runtime|Waiting|CUDA|I/O|Region .*)", re.DOTALL)


class SpanTrack[TrackId: Hashable](NamedTuple):
    name: str
    owner: TrackId | None
    """The thread's MPI track, or else its first span track. None for user regions, which need not nest."""


def find_span_tracks[TrackId: Hashable](
    tracks: Mapping[TrackId, tuple[Hashable, str]],
) -> dict[TrackId, SpanTrack[TrackId]]:
    """`tracks` maps each track ID to its process and track name."""
    owners = {(process, name.removesuffix(": MPI")): track_id for track_id, (process, name) in tracks.items()}
    return {
        track_id: SpanTrack(
            match[2], None if match[2].startswith("Region") else owners.setdefault((process, match[1]), track_id)
        )
        for track_id, (process, name) in tracks.items()
        if (match := _TRACK_NAME.fullmatch(name))
    }


def interleave_events(span_tracks: list[tuple[str, Array]]) -> Array:
    """Merges one thread's tracks by time. At equal times, inner tracks are left first and outer ones entered first."""
    tie_breakers = []
    for span_track, events in span_tracks:
        entered_ns = np.maximum.accumulate(np.where(events["kind"] == EventKind.ENTER, events["time_ns"], -1))
        depth = {"Function": 1, "OpenMP": 2}.get(span_track, 3)
        tie_breakers.append(np.where(entered_ns == events["time_ns"], depth, -depth))
    merged = np.concatenate([events for _, events in span_tracks])
    return merged.take(np.lexsort((np.concatenate(tie_breakers), merged["time_ns"])))


def get_span_track(region: TraceRegion) -> str:
    return "Function" if region.group == "ETC" else SPAN_GROUPS.get(region.group, "Function")


def create_span_region(span_track: str, name: str) -> TraceRegion:
    if span_track == "CUDA":
        return TraceRegion(name, "HIP" if name.startswith("hip") else "CUDA", is_useful=False)
    if span_track not in ("OpenMP runtime", "Waiting"):
        return TraceRegion(name, "IO" if span_track == "I/O" else "USER")
    # Paraver has one event type for both tracks, so the name decides.
    if re.fullmatch(r"\w*sleep|\w?poll|p?select|epoll_\w+", name):
        return TraceRegion(name, "ETC")
    return TraceRegion(name, "PTHREAD" if name.startswith(("pthread", "sem_")) else "OMP", is_useful=False)
