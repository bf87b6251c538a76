"""Memory, sensors and hardware counters."""

from dataclasses import dataclass

import polars as pl

from hpcaudit.analysis.selection import Selection
from hpcaudit.model.gpu import sum_or_null

_RUSAGE_COUNTS = ("minor_faults", "major_faults", "voluntary_switches", "involuntary_switches")
_HISTORY_POINTS = 100


@dataclass(frozen=True)
class MemorySummary:
    peak_rank_bytes: int | None
    peak_node_bytes: int | None
    """The sum of the peaks of a node's ranks. An upper bound: peaks need not coincide, and pages may be shared."""
    minor_faults: int | None
    major_faults: int | None
    voluntary_switches: int | None
    involuntary_switches: int | None
    ranks: pl.DataFrame
    nodes: pl.DataFrame
    over_time: pl.DataFrame


@dataclass(frozen=True)
class CounterSummary:
    """Event counts in user code, excluding MPI, OpenMP, I/O or the kernel."""

    cycles: float | None
    instructions: float | None
    ipc: float | None
    cache_misses: float | None
    events: pl.DataFrame
    """event, value, and `counted`: the fraction of the time that the counter ran, from which `value` is scaled."""


def summarise_memory(selection: Selection) -> MemorySummary:
    ranks = selection.ranks.select("rank", "host", pl.col("peak_memory_bytes").alias("peak_bytes"), *_RUSAGE_COUNTS)
    nodes = ranks.drop_nulls("peak_bytes").group_by("host").agg(pl.sum("peak_bytes"), ranks=pl.len()).sort("host")
    activity = selection.run.get_table("activity")
    step_s = (activity.select(pl.max("time_s")).collect().item() or 1) / _HISTORY_POINTS
    shards = selection.summarise_shards(
        activity,
        lambda rows: rows.group_by(time_s=(pl.col("time_s") / step_s).ceil() * step_s).agg(
            total_bytes=pl.col("memory_bytes").cast(pl.Float64).sum(),
            points=pl.count("memory_bytes"),
            max_bytes=pl.max("memory_bytes"),
        ),
    )
    over_time = shards.group_by("time_s").agg(
        mean_bytes=(pl.sum("total_bytes") / pl.sum("points")).fill_nan(None), max_bytes=pl.max("max_bytes")
    )
    return MemorySummary(
        peak_rank_bytes=ranks.select(pl.max("peak_bytes")).item() or selection.run.source.peak_rank_bytes,
        peak_node_bytes=nodes.select(pl.max("peak_bytes")).item(),
        **ranks.select(*map(sum_or_null, _RUSAGE_COUNTS)).row(0, named=True),
        ranks=ranks,
        nodes=nodes,
        over_time=over_time.sort("time_s"),
    )


def build_sensor_table(selection: Selection) -> pl.DataFrame | None:
    """Readings of whole nodes over the whole run, including other jobs on them."""
    sensors = selection.run.get_table("sensors").sort("kind", "name", "host").collect()
    return None if sensors.is_empty() else sensors


def summarise_counters(selection: Selection) -> CounterSummary | None:
    reported = {
        event: float(value) for event, value in sorted(selection.run.source.counters.items()) if value is not None
    }
    events = (
        pl.DataFrame({"event": list(reported), "value": list(reported.values()), "counted": 1.0})
        if reported
        else _scale_counts(selection)
    )
    if events.is_empty():
        return None
    values = dict(events.select("event", "value").iter_rows())
    cycles, instructions = values.get("cycles"), values.get("instructions")
    ipc = instructions / cycles if cycles and instructions else None
    return CounterSummary(cycles, instructions, ipc, values.get("cache-misses"), events)


def _scale_counts(selection: Selection) -> pl.DataFrame:
    """Extrapolates each multiplexed count to all of its thread's time outside timed calls."""
    thread_key = ["rank", "thread"]
    call_times = selection.select_rows("calls").select(*thread_key, "phase", user_code_s=-pl.col("time_s"))
    user_code_times = pl.concat(
        [selection.select_rows("scopes").select(*thread_key, "phase", user_code_s="elapsed_s"), call_times]
    )
    return (
        selection.select_rows("counters")
        .filter(selection.in_window, pl.col("counted_s") > 0)
        .group_by(*thread_key, "event")
        .agg(pl.sum("value", "counted_s"))
        .join(
            user_code_times.filter(selection.in_window).group_by(thread_key).agg(pl.sum("user_code_s")), on=thread_key
        )
        .filter(pl.col("user_code_s") > 0)
        .with_columns(counted_s=pl.min_horizontal("counted_s", "user_code_s"))
        .group_by("event")
        .agg(
            value=(pl.col("value") * pl.col("user_code_s") / pl.col("counted_s")).sum().round(),
            counted=pl.sum("counted_s") / pl.sum("user_code_s"),
        )
        .sort("event")
        .collect()
    )
