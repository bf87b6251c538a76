"""Splits the busiest rank's MPI time, which load balancing cannot remove, into transfer time and waiting time.

A profile cannot separate the two for each call. So transfer time is bounded by a latency-bandwidth model of a slow
network, and only the excess counts as waiting. A trace measures the total transfer time, which caps the model.
"""

import math
from dataclasses import dataclass

import polars as pl

SMALL_MESSAGE_BYTES = 4096

_SLOW_LATENCY_S = 5e-6
_SLOW_BYTES_PER_S = 1e9
_POINT_TO_POINT = ("send", "receive", "wait", "rma", "icollective")
_IS_SMALL = pl.col("size_class") < SMALL_MESSAGE_BYTES.bit_length()
_BYTES = pl.max_horizontal("sent_bytes", "received_bytes")


@dataclass(frozen=True)
class MpiTime:
    rank: int
    small: pl.DataFrame
    """The rows of `calls` that moved small messages."""
    small_s: float
    large: pl.DataFrame
    large_s: float
    collectives: pl.DataFrame
    """By site: call, function, file, line, calls, bytes, time_s, and `transfer_s`, the part that is not waiting."""
    polls: pl.DataFrame
    blocking: pl.DataFrame
    """The rows in which the rank can have waited."""
    waiting_s: float


def split_mpi_time(calls: pl.DataFrame, rank: int, rank_count: int, max_transfer_s: float) -> MpiTime:
    """`calls` holds the MPI calls of all ranks."""
    # This rank may have waited in every instance of a collective, so take the minimum time over all ranks.
    calls = calls.with_columns(pl.min("min_s").over("call", "location", "size_class")).filter(rank=rank)
    # A message's time falls in whichever call completes it, so point-to-point calls are taken together.
    point_to_point = calls.filter(pl.col("kind").is_in(_POINT_TO_POINT))
    small, large = (
        point_to_point.filter(pl.col("transfers") > 0, size_filter) for size_filter in (_IS_SMALL, ~_IS_SMALL)
    )
    modelled_time = pl.col("transfers") * _SLOW_LATENCY_S + _BYTES / _SLOW_BYTES_PER_S
    small_s, large_s = (rows.select(modelled_time.sum()).item() for rows in (small, large))
    point_to_point_s = float(point_to_point["time_s"].sum())
    scale = min(1, point_to_point_s / (small_s + large_s)) if small_s + large_s else 0

    # The fastest instance of a collective includes no waiting, so up to twice its time counts as transfer.
    per_call_s = pl.max_horizontal(2 * pl.col("min_s"), _SLOW_LATENCY_S * math.ceil(math.log2(rank_count)))
    collectives = (
        calls.filter(kind="collective")
        .with_columns(modelled_s=pl.col("calls") * per_call_s + _BYTES / _SLOW_BYTES_PER_S, bytes=_BYTES)
        .group_by("call", "function", "file", "line")
        .agg(pl.sum("calls", "bytes", "time_s", "modelled_s"))
        .with_columns(transfer_s=pl.min_horizontal("time_s", "modelled_s"))
    )
    transfer_s = scale * (small_s + large_s) + float(collectives["transfer_s"].sum())
    if transfer_s > max_transfer_s:
        scale *= max_transfer_s / transfer_s
        collectives = collectives.with_columns(pl.col("transfer_s") * max_transfer_s / transfer_s)
    waiting_s = (
        point_to_point_s - scale * (small_s + large_s) + (collectives["time_s"] - collectives["transfer_s"]).sum()
    )
    blocking = calls.filter(pl.col("kind").is_in([*_POINT_TO_POINT, "collective"]))
    polls = calls.filter(kind="poll")
    return MpiTime(rank, small, scale * small_s, large, scale * large_s, collectives, polls, blocking, float(waiting_s))
