"""A few nodes are slower than the others in every function, which indicates a hardware or system problem."""

from collections.abc import Iterator

import polars as pl

from hpcaudit.analysis.rank_breakdown import build_node_table
from hpcaudit.findings.evidence import Evidence
from hpcaudit.findings.rules import register_rule
from hpcaudit.model.finding import Finding
from hpcaudit.model.formatting import format_duration
from hpcaudit.model.naming import format_list

_MIN_NODES = 3
_MIN_EXCESS = 0.1
# The others agree with one another to within this fraction of the slowest node's excess.
_MAX_SPREAD_FRACTION = 0.5
_MAX_OUTLIER_FRACTION = 0.1
_MIN_HOT_FRACTION = 0.05


@register_rule("A slow node")
def find_outlier_node(evidence: Evidence) -> Iterator[Finding]:
    nodes = build_node_table(evidence.selection).drop_nulls("excess")
    if nodes.height < _MIN_NODES or nodes["excess"][0] < _MIN_EXCESS:
        return
    slowest = nodes.row(0, named=True)
    hosts = nodes.filter(pl.col("excess") > _MAX_SPREAD_FRACTION * slowest["excess"])["host"].to_list()
    if len(hosts) > max(1, _MAX_OUTLIER_FRACTION * nodes.height):
        return
    median_s = slowest["outside_s"] / (1 + slowest["excess"])
    slowdowns = _compute_slowdowns(evidence, slowest["host"], median_s)
    # Load imbalance affects only some functions, whereas a slow node affects all of them.
    if any(slowdown - 1 < _MAX_SPREAD_FRACTION * slowest["excess"] for slowdown in slowdowns):
        return
    host_list = format_list(hosts, 4)
    subject = f"Node {host_list} is" if len(hosts) == 1 else f"Nodes {host_list} are up to"
    yield Finding(
        kind="outlier_node",
        gain_s=slowest["outside_s"] - median_s,
        gain_if="all nodes were as fast as the median one",
        text=f"{subject} {slowest['excess']:.0%} slower than the others",
        evidence=[
            f"The ranks of {slowest['host']} compute for {format_duration(slowest['outside_s'])}, and those of the "
            "median of "
            f"{nodes.height:,} nodes for {format_duration(median_s)}.",
            f"Each of the {len(slowdowns)} hot functions is slower there."
            if len(slowdowns) > 1
            else "It may instead have more work; a run that excludes it would show which.",
        ],
        next_step=f"Run again without {host_list} (sbatch --exclude). If that helps, tell the system's support staff.",
    )


def _compute_slowdowns(evidence: Evidence, host: str, median_s: float) -> list[float]:
    times = evidence.self_times.join(evidence.ranks.select("rank", "host"), on="rank")
    is_on_host, rank_count = pl.col("host") == host, evidence.ranks.filter(host=host).height
    means = times.group_by("function").agg(
        on_host_s=pl.col("time_s").filter(is_on_host).sum() / rank_count,
        elsewhere_s=pl.col("time_s").filter(~is_on_host).sum() / (evidence.ranks.height - rank_count),
    )
    hot = means.filter(pl.col("elsewhere_s") > _MIN_HOT_FRACTION * median_s)
    return (hot["on_host_s"] / hot["elsewhere_s"]).to_list()
