"""Aggregates an imported trace into the tables of a run."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import polars as pl

from hpcaudit.importers.builders.events import TraceRegion, TraceThread
from hpcaudit.importers.builders.mpi_names import get_call_kind
from hpcaudit.importers.builders.run_builder import RunBuilder
from hpcaudit.importers.builders.runtime_names import get_gpu_call_kind
from hpcaudit.model.categories import GPU_GROUPS
from hpcaudit.model.imported import UNKNOWN_CALLER
from hpcaudit.model.tables import PHASES
from hpcaudit.model.trace import OperationKind, Trace
from hpcaudit.model.trace_scratch import Array
from hpcaudit.model.trace_timeline import look_up_values

_SCOPE = ["rank", "thread", "phase"]
_SIZES = ("sent_bytes", "received_bytes")
_IDLE = "(idle)"


@dataclass(frozen=True)
class CallTreeTotals:
    """`parents` and `regions` are indexed by call tree node; `threads` and `windows_ns` by stream."""

    threads: list[TraceThread]
    parents: list[int]
    regions: list[TraceRegion]
    totals: pl.DataFrame
    windows_ns: Array
    has_launch_sites: bool
    """Whether the trace links GPU operations to the host calls that launched them."""


def add_summary(run: RunBuilder, trace: Trace, call_tree: CallTreeTotals) -> None:
    ranks = Counter(stream.rank for stream in trace.streams)
    hosts = {thread.rank: thread.host for thread in call_tree.threads if thread.host}
    run.add_ranks(ranks, bool(trace.sites) or len(ranks) > 1, hosts if len(hosts) == len(ranks) else None)
    run.imported.threads = max(ranks.values())
    for stream, thread in zip(trace.streams, call_tree.threads, strict=True):
        run.add_row("threads", rank=stream.rank, thread=stream.thread, kind=thread.kind if stream.thread else "main")
    scope = {
        "rank": look_up_values("stream", trace.stream_ranks, pl.Int32),
        "thread": look_up_values("stream", [stream.thread for stream in trace.streams], pl.Int32),
        "phase": look_up_values("phase", PHASES),
    }
    _add_times(run, call_tree, call_tree.totals.with_columns(**scope))
    if len(trace.calls):
        _add_calls(run, trace, call_tree, scope)
    else:
        run.imported.missing_fields.add("waits")


def _build_node_table(run: RunBuilder, call_tree: CallTreeTotals) -> pl.DataFrame:
    """One row per node. An MPI call or a state has a `name`, and the `path` of the function that encloses it."""
    rows, paths = [], [0] * len(call_tree.regions)
    for node, (parent, region) in enumerate(zip(call_tree.parents, call_tree.regions, strict=True)):
        is_code = region.role in ("function", "sample")
        paths[node] = paths[parent]
        if is_code:
            paths[node] = run.intern_path(run.intern_location(region.name, region.group), paths[parent])
        elif region.caller and (not parent or call_tree.regions[parent].name != region.caller):
            paths[node] = run.intern_path(run.intern_location(region.caller, "USER"), paths[parent])
        name, counted_name = None if is_code else region.name, region.name if region.role == "function" else None
        rows.append((node, parent, paths[node], name, counted_name, region.group, region.is_useful))
    texts = dict.fromkeys(("name", "call", "group"), pl.String)
    schema = pl.Schema({"node": pl.Int64, "parent": pl.Int64, "path": pl.UInt64} | texts | {"is_useful": pl.Boolean})
    return pl.DataFrame(rows, schema, orient="row")


def _add_times(run: RunBuilder, call_tree: CallTreeTotals, totals: pl.DataFrame) -> None:
    rows = totals.join(_build_node_table(run, call_tree), "node").with_columns(self_s=pl.col("self_ns") / 1e9)
    if not any(region.role == "state" for region in call_tree.regions[1:]):
        # Without states, a worker is known to run only while it is in some function.
        is_idle = (pl.col("node") == 0) & (pl.col("thread") > 0)
        rows = rows.with_columns(
            name=pl.when(is_idle).then(pl.lit(_IDLE)).otherwise("name"),
            group=pl.when(is_idle).then(pl.lit("ETC")).otherwise("group"),
            is_useful=pl.col("is_useful") & ~is_idle,
        )
    self_s = pl.col("self_s")
    # Extrae leaves some calls that do not communicate in the state Running, and POP's tools count them as useful.
    local_calls = [
        region.name for region in call_tree.regions if region.role == "call" and get_call_kind(region.name) == "other"
    ]
    running_s = pl.col("running_ns").filter(pl.col("name").is_in(local_calls)).sum() / 1e9
    scopes = rows.group_by(_SCOPE).agg(
        elapsed_s=self_s.sum(),
        useful_s=self_s.filter("is_useful").sum() + running_s,
        mpi_s=self_s.filter(pl.col("group") == "MPI").sum() - running_s,
    )
    run.add_frame("scopes", scopes)
    run.add_frame("profile", _distribute_over_samples(rows).filter(self_s > 0))
    calls = rows.filter(pl.col("entries") > 0).drop_nulls("call").rename({"entries": "calls"})
    run.add_frame("calls", _add_gpu_call_sites(run, call_tree, calls) if call_tree.has_launch_sites else calls)
    # The counters cover the whole elapsed time, so they need no extrapolation.
    counter_rows = rows.group_by(_SCOPE).agg(
        pl.col("instructions", "cycles").filter("is_useful").sum(), counted_s=self_s.sum()
    )
    for event in ("instructions", "cycles"):
        if counter_rows[event].sum() > 0 and event not in run.imported.missing_fields:
            run.add_frame("counters", counter_rows.with_columns(event=pl.lit(event), value=pl.col(event)))


def _add_gpu_call_sites(run: RunBuilder, call_tree: CallTreeTotals, calls: pl.DataFrame) -> pl.DataFrame:
    """Gives each GPU API call its kind, its time, and its caller as the call site."""
    kinds: list[str | None] = [None] * len(call_tree.regions)
    locations: list[int | None] = [None] * len(call_tree.regions)
    for node, (parent, region) in enumerate(zip(call_tree.parents, call_tree.regions, strict=True)):
        if region.group in GPU_GROUPS:
            kinds[node] = get_gpu_call_kind(region.name)
            locations[node] = run.intern_location(call_tree.regions[parent].name, "USER")
    return calls.with_columns(
        kind=look_up_values("node", kinds),
        location=look_up_values("node", locations, pl.UInt64),
        time_s=pl.when(pl.col("group").is_in(GPU_GROUPS)).then("self_s"),
    )


def _distribute_over_samples(rows: pl.DataFrame) -> pl.DataFrame:
    """Distributes the useful time of each node over the samples that were taken in it."""
    key = ["stream", "phase", "parent"]
    sampled = rows.filter(pl.col("samples") > 0)
    owners = rows.filter("is_useful").select("stream", "phase", parent="node", owner_s="self_s")
    weighted = sampled.join(owners, key).with_columns(
        self_s=pl.col("owner_s") * pl.col("samples") / pl.sum("samples").over(key)
    )
    unsampled = rows.join(weighted, left_on=["stream", "phase", "node"], right_on=key, how="anti")
    return pl.concat([unsampled, weighted.drop("owner_s")])


def _add_calls(run: RunBuilder, trace: Trace, call_tree: CallTreeTotals, scope: dict[str, pl.Expr]) -> None:
    step = trace.scratch.rows_per_chunk
    chunk_starts = range(0, len(trace.calls), step)
    bounds = trace.search_sorted(trace.operations["posted"], np.array([*chunk_starts, len(trace.calls)]))
    sums, pairs = [], []
    for first in trace.scratch.iterate_steps("Aggregating calls", chunk_starts):
        operations = trace.operations[bounds[first // step] : bounds[first // step + 1]]
        sums.append(_sum_calls(trace.calls[first : first + step], operations, first, call_tree.windows_ns))
        sends = operations[np.isin(operations["kind"], (OperationKind.SEND, OperationKind.SYNCHRONOUS_SEND))]
        sent = {"rank": trace.stream_ranks[trace.calls["stream"][sends["posted"]]], "peer": sends["peer"]}
        messages = pl.DataFrame({**sent, "sent_bytes": sends["sent_bytes"]})
        pairs.append(messages.group_by("rank", "peer").agg(pl.sum("sent_bytes"), messages=pl.len().cast(pl.Int64)))
    locations = [
        run.intern_location(site.function or UNKNOWN_CALLER, "USER", site.file, site.line) for site in trace.sites
    ]
    calls = pl.concat(sums).with_columns(
        **scope,
        call=look_up_values("site", [site.call for site in trace.sites]),
        kind=look_up_values("site", [get_call_kind(site.call) for site in trace.sites]),
        location=look_up_values("site", locations, pl.UInt64),
        group=pl.lit("MPI"),
    )
    peers = pl.concat(pairs).group_by("rank", "peer").sum()
    run.add_frame(
        "calls", _mask_unknown_sizes(run, calls, has_messages=not peers.is_empty(), rank_count=trace.rank_count)
    )
    if peers.height:
        run.add_frame("peers", peers)


def _sum_calls(calls: Array, operations: Array, first: int, windows_ns: Array) -> pl.DataFrame:
    def sum_by_call(weights: Array) -> Array:
        return np.bincount(operations["posted"] - first, weights, len(calls))

    sizes = {name: sum_by_call(operations[name]) for name in _SIZES}
    is_receive = operations["kind"] == OperationKind.RECEIVE
    non_receives = sum_by_call(~is_receive & (operations["kind"] != OperationKind.CANCELLED))
    transfers = np.where(non_receives > 0, non_receives, sum_by_call(is_receive))
    bytes_per_transfer = np.maximum(*sizes.values()) // np.maximum(transfers, 1)
    window_start_ns, window_end_ns = (column[calls["stream"]] for column in windows_ns.T)
    frame = pl.DataFrame(
        {
            "stream": calls["stream"],
            "site": calls["site"],
            "phase": np.where(calls["start_ns"] >= window_end_ns, 2, calls["start_ns"] >= window_start_ns),
            "size_class": np.minimum(np.frexp(bytes_per_transfer)[1], 62),
            "time_s": (calls["end_ns"] - calls["start_ns"]) / 1e9,
            "transfers": transfers,
            **sizes,
        }
    )
    return (
        frame.group_by("stream", "site", "phase", "size_class")
        .agg(pl.sum("time_s", "transfers", *_SIZES), calls=pl.len(), min_s=pl.min("time_s"), max_s=pl.max("time_s"))
        .with_columns(pl.col(_SIZES).clip(0, 2.0**62))
    )


def _mask_unknown_sizes(run: RunBuilder, calls: pl.DataFrame, has_messages: bool, rank_count: int) -> pl.DataFrame:
    """Sets the sizes of a communication call to null if the trace has no message record for that call."""
    is_communication = pl.col("kind").is_in(["send", "receive", "collective", "icollective"])
    is_unknown = (pl.col("kind") == "io") | (is_communication & (pl.sum("transfers").over("call") == 0))
    untraced_calls = calls.filter(is_communication, is_unknown)["call"].unique().sort().to_list()
    if rank_count > 1 and untraced_calls and not (has_messages or calls["transfers"].sum()):
        run.imported.missing_fields |= {"waits", "message_sizes"}
        run.source.add_warning("The trace has no message records, so waits, serialisation and transfer are unknown.")
    elif rank_count > 1 and untraced_calls:
        run.mark_estimated(
            f"The trace has no messages for {', '.join(untraced_calls)}. Waits in those calls are unknown, "
            "so serialisation and transfer are estimates.",
            *("efficiency.serialisation", "efficiency.transfer"),
        )
    if "collective_sizes" in run.imported.missing_fields:
        is_unknown |= pl.col("kind") == "collective"
    return calls.with_columns(pl.when(~is_unknown).then(pl.col(*_SIZES, "transfers")))
