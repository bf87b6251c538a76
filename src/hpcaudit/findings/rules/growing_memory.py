"""A rank's memory grows from the start of the run to its end, as it does with a leak."""

from collections.abc import Iterator

import polars as pl

from hpcaudit.findings.evidence import Evidence
from hpcaudit.findings.rules import register_rule
from hpcaudit.model.finding import Finding
from hpcaudit.model.formatting import format_bytes
from hpcaudit.model.naming import format_ranks
from hpcaudit.model.tables import OFF_CPU

_INTERVAL_COUNT = 4
_MIN_GROWTH_BYTES = 32_000_000
_MIN_GROWTH_FRACTION = 0.2
# In each interval, memory grows by at least this fraction of the mean growth per interval.
_MIN_STEP_FRACTION = 0.4
# The native functions that load code, and the frames that stand for Python's import statements.
_IS_LOADER = pl.col("name").str.contains(r"^(dlopen$|PyImport_ImportModuleLevelObject$|import )")


@register_rule("Growing memory")
def find_growing_memory(evidence: Evidence) -> Iterator[Finding]:
    # The first interval is skipped, because programs initialise their data there. Loading modules can last longer.
    loading_s = evidence.analysis.functions.filter(_IS_LOADER)["total_s"]
    on_cpu_s = float(evidence.analysis.functions.filter(pl.col("name") != OFF_CPU)["self_s"].sum())
    if evidence.analysis.run.focus or (loading_s > on_cpu_s / (_INTERVAL_COUNT + 1)).any():
        return
    interval = (pl.col("time_s") / pl.max("time_s").over("rank") * (_INTERVAL_COUNT + 1)).ceil()
    steps = pl.col("memory_bytes").diff().drop_nulls()
    growths = (
        evidence.selection.run.get_table("activity")
        .sort("rank", "time_s")
        .group_by("rank", interval=interval, maintain_order=True)
        .agg(pl.max("memory_bytes"), pl.max("time_s"))
        .filter(pl.col("interval") > 0)
        .group_by("rank")
        .agg(
            interval_count=steps.len(),
            growth_bytes=steps.sum(),
            min_step_bytes=steps.min(),
            peak_bytes=pl.max("memory_bytes"),
            span_s=pl.max("time_s") - pl.min("time_s"),
        )
        .filter(
            pl.col("interval_count") == _INTERVAL_COUNT,
            pl.col("growth_bytes") >= pl.max_horizontal(_MIN_GROWTH_BYTES, _MIN_GROWTH_FRACTION * pl.col("peak_bytes")),
            pl.col("min_step_bytes") >= _MIN_STEP_FRACTION * pl.col("growth_bytes") / _INTERVAL_COUNT,
        )
        .join(evidence.selection.ranks.lazy().select("rank", "system_s"), on="rank")
        .sort("growth_bytes", "rank")
        .collect()
    )
    if growths.is_empty():
        return
    worst = growths.row(-1, named=True)
    yield Finding(
        kind="growing_memory",
        gain_s=(worst["system_s"] or 0) * worst["growth_bytes"] / worst["peak_bytes"],
        gain_if="the system time is due to page faults on the new memory",
        text=f"Memory keeps growing, by {format_bytes(worst['growth_bytes'] / worst['span_s'])} per second",
        evidence=[
            f"Rank {worst['rank']} grows steadily by {format_bytes(worst['growth_bytes'])}, to "
            f"{format_bytes(worst['peak_bytes'])}.",
            f"This happens on {format_ranks(growths['rank'].sort().to_list())}. A longer run may exhaust the node.",
        ],
        next_step="Look for what each step allocates and keeps, including MPI requests and datatypes; heaptrack shows "
        "it.",
        is_risk=True,
    )
