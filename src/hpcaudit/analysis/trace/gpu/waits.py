"""The time that host threads wait for the GPU, attributed to what the GPU was running or itself waiting for."""

import numpy as np
import polars as pl

from hpcaudit.analysis.trace.chunks import ChunkIndex
from hpcaudit.analysis.trace.dependencies import DependencyGraph
from hpcaudit.analysis.trace.gpu.chains import CHAIN_QUERY, explain_intervals
from hpcaudit.analysis.trace.gpu.combined import CombinedTrace
from hpcaudit.analysis.trace.gpu.sites import SiteRole
from hpcaudit.analysis.trace.sample_index import SampleIndex
from hpcaudit.model.trace import NONE


def explain_gpu_waits(
    combined: CombinedTrace, chunks: ChunkIndex, graph: DependencyGraph, sample_index: SampleIndex
) -> pl.DataFrame:
    """site and stream of the waiting call, is_gpu_wait (or else it waited for a thread), and the cause's columns."""
    trace, parts = combined.trace, [np.zeros(0, CHAIN_QUERY)]
    for rows in chunks.iterate_call_rows("Finding GPU waits"):
        calls, causes = trace.calls[rows], graph.nodes["cause"][rows]
        is_host_call = (calls["site"] >= trace.first_gpu_site) & (combined.stream_devices[calls["stream"]] == NONE)
        is_waiting = is_host_call & (causes != NONE)
        calls, causes = calls[is_waiting], causes[is_waiting]
        queries = np.zeros(len(calls), CHAIN_QUERY)
        queries["group"] = calls["stream"].astype(np.int64) * len(trace.sites) + calls["site"]
        queries["stream"], queries["call"] = trace.calls["stream"][causes], causes
        queries["from_ns"] = calls["start_ns"]
        queries["to_ns"] = np.minimum(trace.calls["start_ns"][causes], calls["end_ns"])
        parts.append(queries[queries["to_ns"] > queries["from_ns"]])
    site, stream = pl.col("group") % len(trace.sites), pl.col("group") // len(trace.sites)
    return (
        explain_intervals(trace, graph, combined.window.ranges, sample_index, np.concatenate(parts))
        .group_by("rank", "basis", site=site.cast(pl.Int32), stream=stream.cast(pl.Int32), caused_by="name")
        .agg(pl.sum("time_s"))
        .with_columns(
            is_gpu_wait=pl.col("site").is_in(np.flatnonzero(combined.site_roles > SiteRole.DEVICE_GAP).tolist())
        )
    )
