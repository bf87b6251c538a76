"""Wait states, summed by call site and by cause."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from hpcaudit.analysis.trace.causes import CauseAnalysis
from hpcaudit.analysis.trace.chunks import ChunkIndex
from hpcaudit.analysis.trace.dependencies import DependencyGraph, get_wait_ns
from hpcaudit.analysis.trace.sample_index import SampleIndex
from hpcaudit.model.jit import compile_kernel
from hpcaudit.model.trace import OperationKind, Trace
from hpcaudit.model.trace_scratch import Array

_KIND_NAMES = {
    kind: "collective"
    if kind >= OperationKind.BARRIER
    else "late_sender"
    if kind >= OperationKind.RECEIVE
    else "late_receiver"
    for kind in OperationKind
}
# A rank's excess of GPU waits over the other ranks' is noise if it is below this fraction of its GPU waits.
_MIN_EXCESS_FRACTION = 0.05
_CHARGE = np.dtype([("kind", "i4"), ("site", "i4"), ("origin", "i4"), ("stream", "i4"), ("time_ns", "i8")])


@dataclass(frozen=True)
class WaitState:
    kind: str
    call: str
    function: str | None
    file: str | None
    line: int | None
    time_s: float
    caused_by: str | None
    caused_by_rank: int  # The rank that caused most of the wait.
    rank_share: float  # The fraction that this rank caused.
    basis: str  # "samples", "timed" (a timed call), or "call_site" (no samples: the function that made the late call).


@dataclass(frozen=True)
class WaitSummary:
    waits: list[WaitState]
    caused_s: dict[int, float]  # By causing rank; like `WaitState.time_s`, a mean over the waiting ranks.
    collective: pl.DataFrame


def find_wait_states(
    trace: Trace,
    chunks: ChunkIndex,
    graph: DependencyGraph,
    ranges: Array,
    sample_index: SampleIndex,
    gpu_waits: pl.DataFrame | None,
) -> WaitSummary:
    """`gpu_waits` is the result of `explain_gpu_waits`, if the trace includes GPU streams."""
    cause_analysis = CauseAnalysis(trace, chunks, graph, ranges, sample_index)
    keys = ["kind", "site", "origin", "stream"]
    totals = []
    collective_ns = np.zeros((len(trace.streams), len(trace.sites)), np.int64)
    for rows in chunks.iterate_call_rows("Summing waits"):
        charges = np.empty(len(rows), _CHARGE)
        count = _charge_waits(
            rows, trace.calls, graph.nodes, cause_analysis.origins, trace.first_gpu_site, charges, collective_ns
        )
        totals.append(pl.from_numpy(charges[:count]).group_by(keys).agg(pl.sum("time_ns")))
    total = pl.concat(totals).select(
        "site",
        "origin",
        "stream",
        kind=pl.col("kind").replace_strict(
            {int(kind): name for kind, name in _KIND_NAMES.items()}, return_dtype=pl.String
        ),
        time_s=pl.col("time_ns") / 1e9 / len(trace.main_streams),
    )
    origins = total.select("origin", "stream").unique().filter(pl.col("origin") < trace.first_gpu_site)
    causes = cause_analysis.attribute_causes(origins)
    causes = causes.with_columns(rank=pl.lit(pl.Series(trace.stream_ranks)).gather(pl.col("stream")))
    columns, parts = ("kind", "site", "caused_by", "basis", "rank", "time_s"), []
    if gpu_waits is not None:
        causes = pl.concat([causes, _attribute_propagated_waits(gpu_waits).select(causes.columns)])
        time_s = pl.col("time_s") / len(trace.main_streams)
        parts.append(gpu_waits.filter("is_gpu_wait").with_columns(time_s, kind=pl.lit("gpu")).select(columns))
    total = total.join(causes, on=["origin", "stream"]).with_columns(pl.col("time_s") * pl.col("fraction"))
    total = pl.concat([total.select(columns), *parts])
    caused = total.group_by("rank").agg(pl.sum("time_s")).sort("time_s", "rank", descending=[True, False])
    return WaitSummary(_sum_by_cause(trace, total), dict(caused.iter_rows()), _sum_by_thread(trace, collective_ns))


def _attribute_propagated_waits(gpu_waits: pl.DataFrame) -> pl.DataFrame:
    """The causes of an MPI wait for a rank that was waiting for its GPU: what it waited for longer than other ranks."""
    time_s, waiter = pl.col("time_s"), ("site", "stream")
    cause_s = time_s.sum().over(*waiter, "caused_by")
    mean_s = time_s.sum().over("site", "caused_by") / pl.col("stream").n_unique().over("site")
    excess_s = pl.col("excess_s")
    weight = pl.when(excess_s.sum().over(waiter) > _MIN_EXCESS_FRACTION * time_s.sum().over(waiter))
    return (
        gpu_waits.with_columns(excess_s=time_s * (1 - mean_s / cause_s).clip(0))
        .with_columns(weight.then(excess_s).otherwise(time_s).alias("weight"), origin="site")
        .filter(pl.col("weight") > 0)
        .with_columns(fraction=pl.col("weight") / pl.col("weight").sum().over(waiter))
    )


def _sum_by_thread(trace: Trace, times_ns: Array) -> pl.DataFrame:
    rows = [
        (trace.streams[stream].rank, trace.streams[stream].thread, trace.sites[site].call, times_ns[stream, site] / 1e9)
        for stream, site in np.argwhere(times_ns)
    ]
    schema = {"rank": pl.Int32, "thread": pl.Int32, "name": pl.String, "wait_s": pl.Float64}
    return pl.DataFrame(rows, schema, orient="row").group_by("rank", "thread", "name").agg(pl.sum("wait_s"))


def _sum_by_cause(trace: Trace, total: pl.DataFrame) -> list[WaitState]:
    time_s = pl.col("time_s")
    rows = (
        total.group_by("kind", "site", "caused_by", "basis", "rank")
        .agg(time_s.sum())
        .sort("rank")
        .group_by("kind", "site", "caused_by", "basis")
        .agg(time_s.sum(), caused_by_rank=pl.col("rank").get(time_s.arg_max()), rank_share=time_s.max() / time_s.sum())
        .sort("time_s", "site", "kind", "caused_by", descending=[True, False, False, False])
    )
    return [
        WaitState(**row, **vars(trace.sites[site]))
        for site, row in zip(rows["site"], rows.drop("site").iter_rows(named=True), strict=True)
    ]


@compile_kernel
def _charge_waits(
    rows: Array, calls: Array, nodes: Array, origins: Array, first_gpu_site: int, charges: Array, collective_ns: Array
) -> int:
    """Charges each MPI wait to the late call at its origin, or to the origin itself if that waited for a GPU."""
    count = 0
    for call in rows:
        if not origins[call] or calls[call]["site"] >= first_gpu_site:
            continue
        origin = call
        while origins[origin] - 1 != origin:
            origin = origins[origin] - 1
        visited = call  # Path compression, as in union-find.
        while visited != origin:
            following = origins[visited] - 1
            origins[visited], visited = origin + 1, following
        charge = charges[count]
        late = calls[origin if calls[origin]["site"] >= first_gpu_site else nodes[origin]["cause"]]
        charge["kind"], charge["site"] = nodes[call]["kind"], calls[call]["site"]
        charge["origin"], charge["stream"] = late["site"], late["stream"]
        charge["time_ns"] = get_wait_ns(call, calls, nodes)
        if charge["kind"] >= OperationKind.BARRIER:
            collective_ns[calls[call]["stream"], charge["site"]] += charge["time_ns"]
        count += 1
    return count
