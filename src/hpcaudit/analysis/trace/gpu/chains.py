"""Explains a time interval by the chain of dependent work that filled it, like a local critical path."""

import numpy as np
import polars as pl

from hpcaudit.analysis.trace.dependencies import MAX_STALLED_JUMPS, DependencyGraph, get_wait_ns, is_in_window
from hpcaudit.analysis.trace.sample_index import SampleIndex, find_first_sample
from hpcaudit.model.jit import compile_inline, compile_kernel
from hpcaudit.model.tables import NOT_SAMPLED
from hpcaudit.model.trace import NONE, Trace
from hpcaudit.model.trace_scratch import Array

# The interval `from_ns:to_ns`, explained by walking back from the start of `call` on `stream`. `call` may also be the
# `stop` of that stream's range. Results are summed by `group`.
CHAIN_QUERY = np.dtype([(name, "i8") for name in ("group", "stream", "call", "from_ns", "to_ns")])

# `stack` is a sampled stack, and then `amount` is its weight; or _CALL or _BURST, and then `amount` is nanoseconds.
_SEGMENT = np.dtype([("group", "i8"), ("amount", "f8"), ("site", "i4"), ("stream", "i4"), ("stack", "i4")])
_CALL, _BURST = -1, -2
_QUERIES_PER_BATCH = 1 << 15
_LOCATION_SCHEMA = {"name": pl.String, "function": pl.String, "file": pl.String, "line": pl.Int64}


def explain_intervals(
    trace: Trace, graph: DependencyGraph, ranges: Array, sample_index: SampleIndex, queries: Array
) -> pl.DataFrame:
    """group, rank, name, function, file, line, basis and time_s, where `basis` is that of `WaitState`.

    `name` is a timed call or GPU operation, located at its call site, or a function, located at its sampled line.
    """
    keys, tables = ["group", "site", "stream", "stack"], (trace.calls, graph.nodes, ranges, *sample_index.tables[:2])
    totals = [pl.from_numpy(np.zeros(0, _SEGMENT)).select(*keys, "amount")]
    for first in trace.scratch.iterate_steps("Explaining GPU waits", range(0, len(queries), _QUERIES_PER_BATCH)):
        arguments = (queries[first : first + _QUERIES_PER_BATCH], *tables, trace.first_gpu_site)
        segments = np.empty(_walk_chains(*arguments, np.empty(0, _SEGMENT)), _SEGMENT)
        _walk_chains(*arguments, segments)
        totals.append(pl.from_numpy(segments).group_by(keys).agg(pl.sum("amount")))
    total = pl.concat(totals).with_columns(rank=pl.lit(pl.Series(trace.stream_ranks)).gather(pl.col("stream")))
    total = total.group_by("group", "site", "rank", "stack").agg(pl.sum("amount"))

    sites = _build_location_table("site", [(site.call, site.function, site.file, site.line) for site in trace.sites])
    stacks = _build_location_table(
        "stack", [(stack.function, stack.function, stack.file, stack.line) for stack in trace.stacks]
    )
    # The bursts before one site are split by their samples, pooled over groups and ranks since samples are sparse.
    fractions = (
        total.filter(pl.col("stack") >= 0, pl.col("amount") > 0)
        .group_by("site", "stack")
        .agg(pl.sum("amount"))
        .select("site", "stack", fraction=pl.col("amount") / pl.col("amount").sum().over("site"))
    )
    bursts = total.filter(stack=_BURST).drop("stack")
    unsampled = bursts.join(fractions, on="site", how="anti").join(sites, on="site", how="left")
    sampled = bursts.join(fractions, on="site").with_columns(pl.col("amount") * pl.col("fraction"))
    parts = (
        ("timed", total.filter(stack=_CALL).join(sites, on="site")),
        ("samples", sampled.join(stacks, on="stack")),
        ("samples", unsampled.filter(pl.col("function").is_null()).with_columns(name=pl.lit(NOT_SAMPLED))),
        ("call_site", unsampled.drop_nulls("function").with_columns(name="function")),
    )
    return pl.concat(
        rows.select("group", "rank", *_LOCATION_SCHEMA, basis=pl.lit(basis), time_s=pl.col("amount") / 1e9)
        for basis, rows in parts
    )


def _build_location_table(key: str, rows: list[tuple[str, str | None, str | None, int | None]]) -> pl.DataFrame:
    return pl.DataFrame(rows, _LOCATION_SCHEMA, orient="row").with_row_index(key).cast({key: pl.Int32})


@compile_inline
def _add_segment(segments: Array, count: int, group: int, site: int, stream: int, stack: int, amount: float) -> int:
    if amount > 0 and len(segments):
        segment = segments[count]
        segment["group"], segment["site"], segment["stream"] = group, site, stream
        segment["stack"], segment["amount"] = stack, amount
    return count + (amount > 0)


@compile_kernel
def _walk_chains(
    queries: Array,
    calls: Array,
    nodes: Array,
    ranges: Array,
    samples: Array,
    sample_offsets: Array,
    first_gpu_site: int,
    segments: Array,
) -> int:
    """Returns the number of segments, and writes them unless `segments` is empty. MPI waits are not followed."""
    count = 0
    for query in queries:
        group, stream, call, limit_ns = query["group"], query["stream"], query["call"], query["from_ns"]
        # The part of the interval after `position_ns` is explained.
        position_ns, stalled_jumps = query["to_ns"], 0
        while position_ns > limit_ns:
            stream_range = ranges[stream]
            is_first = call == stream_range["first"]
            site = NONE if call == stream_range["stop"] else calls[call]["site"] + 0
            burst_start_ns = max(limit_ns, stream_range["begin_ns"] if is_first else calls[call - 1]["end_ns"])
            count = _add_segment(segments, count, group, site, stream, _BURST, float(position_ns - burst_start_ns))
            row = find_first_sample(stream, burst_start_ns, samples, sample_offsets)
            while row < sample_offsets[stream + 1] and samples[row]["time_ns"] < position_ns:
                stack = samples[row]["stack"] + 0
                count = _add_segment(segments, count, group, site, stream, stack, samples[row]["weight"])
                row += 1
            if is_first:
                break

            call -= 1
            site, cause, waited_ns = calls[call]["site"] + 0, nodes[call]["cause"] + 0, get_wait_ns(call, calls, nodes)
            follows_cause = waited_ns > 0 and site >= first_gpu_site and stalled_jumps <= MAX_STALLED_JUMPS
            follows_cause = follows_cause and is_in_window(cause, calls, ranges)
            end_ns = min(position_ns, burst_start_ns)
            start_ns = min(end_ns, max(limit_ns, calls[call]["start_ns"] + waited_ns * follows_cause))
            count = _add_segment(segments, count, group, site, stream, _CALL, float(end_ns - start_ns))
            stalled_jumps = stalled_jumps + 1 if start_ns == position_ns else 0
            position_ns = start_ns
            if follows_cause:
                stream, call = calls[cause]["stream"] + 0, cause
    return count
